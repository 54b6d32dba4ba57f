"""Letting a request in as a tenant's, within that tenant's limits."""

from collections.abc import Callable

from flask import g

from cds_service import logs
from cds_service.rate_limits import Allowance, OverLimit
from cds_service.refusal import Refusal
from cds_service.runtime import Runtime
from cds_service.tenants import Tenant
from cds_service.web import THREAD_WAIT

__all__ = ["admit", "admitted_tenant", "not_authenticated", "release"]


def admit(
    runtime: Runtime, tenant: Tenant, allowance: Allowance, use_token: Callable[[], None] = lambda: None
) -> None:
    """Only for a caller who has proved who it is, so that no stranger spends the allowance. Raises OverLimit.

    `use_token` is the last step of that proof, if it writes to the database: a request over the limit never
    gets that far, and one that fails it spends nothing.
    """
    g.tenant = tenant.name
    logs.note(tenant=tenant.name)
    try:
        runtime.buckets.check(tenant.name, allowance)
        g.thread_taken_at = runtime.thread_shares.enter(tenant.name, THREAD_WAIT.get())
    except OverLimit as refusal:
        g.refusal = refusal  # for Retry-After and the log, whichever handler writes the answer
        raise
    use_token()
    runtime.buckets.spend(tenant.name, allowance)


def release(runtime: Runtime) -> None:
    """At the end of every request."""
    if (taken_at := g.pop("thread_taken_at", None)) is not None:
        runtime.thread_shares.leave(g.tenant, taken_at)


def admitted_tenant() -> str:
    """Whose request this is, even if it was then refused; "" if that was never proved."""
    name: str = g.get("tenant", "")
    return name


def not_authenticated(runtime: Runtime, claimed: str, cause: str, detail: str) -> Refusal:
    """The 401 to raise. Only the operator learns why."""
    runtime.metrics.unauthenticated(claimed, cause)
    logs.note(cause=cause, **{"tenant": claimed} if claimed else {})
    return Refusal(401, "login", "The client could not be authenticated.", logged=detail)
