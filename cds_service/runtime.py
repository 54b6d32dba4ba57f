"""What a running service holds: its tenants, its store, its connections, and what its processes share."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Self

from agents.core.errors import BadSetting
from agents.pipelines.warming import load_assets
from cds_service.health import Health
from cds_service.hooks.client_auth import ClientAuthenticator
from cds_service.hooks.key_sets import KeySet, KeysUnavailable
from cds_service.metrics import Metrics
from cds_service.rate_limits import Buckets, ThreadShares
from cds_service.settings import Settings
from cds_service.store import Store
from cds_service.tenants import Tenant, load_tenant
from cds_service.turns import Turns
from cds_service.web import THREADS
from fhir_adapter.ehr import Connections
from fhir_adapter.emit import load_validators
from fhir_adapter.units import load_unit_registry

log = logging.getLogger(__name__)

SANDBOX_HOST = "sandbox.cds-hooks.org"


@dataclass
class Runtime:
    settings: Settings
    tenants: tuple[Tenant, ...]
    store: Store
    connections: Connections
    authenticator: ClientAuthenticator | None = None
    """None under `--no-auth`, when the one tenant is the local one."""
    api_keys: Mapping[str, Tenant] = field(default_factory=dict, repr=False)
    now: Callable[[], datetime] = field(default=lambda: datetime.now(UTC))
    health: Health = field(init=False)
    metrics: Metrics = field(init=False)
    buckets: Buckets = field(init=False)
    thread_shares: ThreadShares = field(init=False)
    turns: Turns = field(init=False, default_factory=Turns)

    def __post_init__(self) -> None:
        names = [tenant.name for tenant in self.tenants]
        self.health, self.metrics = Health(self.store.database), Metrics(names)
        self.buckets = Buckets({tenant.name: tenant.options.rate_limits for tenant in self.tenants})
        self.thread_shares = ThreadShares(names, THREADS)
        for tenant in self.tenants:
            tenant.database.lent = self.store.database

    @classmethod
    def authenticated(cls, settings: Settings) -> Self:
        """For the [[ehr]] entries. Raises BadSetting."""
        tenants = trusted_tenants(settings)
        keys = api_keys(tenants)
        store = Store.open(settings)
        authenticator = ClientAuthenticator(tenants, settings.public_url or "", store.clients.first_use)
        return cls(settings, tenants, store, Connections(settings.max_calls_per_server), authenticator, keys)

    @classmethod
    def open_to_all(
        cls, settings: Settings, fhir_servers: tuple[str, ...] = (), cors_origins: tuple[str, ...] = ()
    ) -> Self:
        """For synthetic data on loopback. Raises BadSetting."""
        local = load_tenant(settings, fhir_servers=fhir_servers, cors_origins=cors_origins)
        return cls(settings, (local,), Store.open(settings), Connections(settings.max_calls_per_server))

    def warm(self) -> None:
        """Load all that is loaded on demand, so that the first hook is as quick as the rest."""
        load_unit_registry()
        load_validators()
        self.connections.preload()
        for tenant in self.tenants:
            load_assets(tenant.context)

    def close(self) -> None:
        self.connections.close()
        self.store.close()


def trusted_tenants(settings: Settings) -> tuple[Tenant, ...]:
    """The [[ehr]] entries, if they are fit for production. Raises BadSetting."""
    if not settings.ehr:
        raise BadSetting("No EHR is trusted. Add an [[ehr]] entry or, for synthetic data, pass --no-auth.")
    for ehr in settings.ehr:
        if SANDBOX_HOST in f"{ehr.issuer} {ehr.jwks_url}".lower():
            raise BadSetting(
                f"[[ehr]] {ehr.name!r} trusts the CDS Hooks sandbox, whose private key is public, so anyone "
                f"could sign as it. Remove it, and try the sandbox with --no-auth --cors-origin "
                f"https://{SANDBOX_HOST}."
            )
        if ehr.jwks_file:
            try:
                KeySet(ehr).read()
            except KeysUnavailable as error:
                raise BadSetting(f"The jwks_file of [[ehr]] {ehr.name!r} cannot be read: {error}.") from None
    if not settings.public_url:
        raise BadSetting("Set public_url to the URL that EHRs call: a JWT's audience is checked against it.")
    return tuple(load_tenant(settings, ehr.name) for ehr in settings.ehr)


def api_keys(tenants: tuple[Tenant, ...]) -> dict[str, Tenant]:
    """A tenant whose variable is unset has no key, and cannot use the API. Raises BadSetting."""
    keys: dict[str, Tenant] = {}
    for tenant in tenants:
        variable = tenant.ehr.api_key_env if tenant.ehr else None
        key = os.environ.get(variable, "").strip() if variable else ""
        if variable and not key:
            log.warning("The variable in %s's api_key_env is not set, so it cannot use /api/v1.", tenant.name)
        if key and (other := keys.setdefault(key, tenant)) is not tenant:
            raise BadSetting(
                f"[[ehr]] {other.name!r} and {tenant.name!r} have one API key. Give each its own."
            )
    return keys
