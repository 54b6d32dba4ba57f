"""What an operator sees: a line and a count for each request, and the routes to watch it by."""

import hmac
import logging
import random
import time
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import Blueprint, Flask, Response, g, request

from cds_service import logs
from cds_service.admission import admitted_tenant
from cds_service.health import NOT_READY
from cds_service.hooks.services import SERVICES
from cds_service.metrics import CONTENT_TYPE
from cds_service.rate_limits import OverLimit
from cds_service.refusal import Refusal
from cds_service.runtime import Runtime
from cds_service.web import THREAD_WAIT, bearer_token, json_response

__all__ = ["watch"]

log = logging.getLogger(__name__)

_AREAS = {"hooks.discover": "discovery", "hooks.feedback": "feedback", "api": "api", "smart": "app"}
_ROUTINE = ("watching", "static")
"""Asked for all day, and of interest only when they fail."""


def watch(app: Flask, runtime: Runtime) -> None:
    app.register_blueprint(_routes(runtime))
    application = app.wsgi_app

    def with_own_log_fields(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        environ["chartside.began"] = time.monotonic() - THREAD_WAIT.get()
        with logs.about(request=f"{random.getrandbits(48):012x}"):
            return application(environ, start_response)

    app.wsgi_app = with_own_log_fields  # type: ignore[method-assign]

    @app.after_request
    def report(response: Response) -> Response:
        _report(runtime, response.status_code)
        return response


def _routes(runtime: Runtime) -> Blueprint:
    routes = Blueprint("watching", __name__)
    health, token = runtime.health, runtime.settings.metrics_token

    @routes.get("/healthz")
    def alive() -> Response:
        return json_response({"status": "ok"})

    @routes.get("/readyz")
    def ready() -> Response:
        if trouble := health.trouble():
            code = "transient" if trouble == "draining" else "no-store"
            raise Refusal(503, code, NOT_READY[trouble], logged=NOT_READY[trouble])
        return json_response({"status": "ok"})

    @routes.get("/metrics")
    def metrics() -> Response:
        """Behind a proxy on the same machine every caller looks local, so only a token can earn the names."""
        if token and not hmac.compare_digest(token.get_secret_value().strip().encode(), bearer_token()):
            raise Refusal(401, "login", "Send the metrics_token as a bearer token.")
        trouble = health.database_trouble()
        queues = None if trouble in ("database", "schema") else health.queues(runtime.now())
        text = runtime.metrics.exposition(trouble is None, queues, tenants=token is not None)
        return Response(text, content_type=CONTENT_TYPE)

    return routes


def _report(runtime: Runtime, status: int) -> None:
    """A request is named by its route's pattern, never by its URL, which is the caller's text."""
    endpoint, tenant = request.endpoint or "", admitted_tenant()
    group, seconds = endpoint.partition(".")[0], time.monotonic() - request.environ["chartside.began"]
    if group in _ROUTINE and status < 400:
        return
    name = request.url_rule.rule if request.url_rule else "No route"
    if endpoint == "hooks.invoke" and request.method == "POST":
        service = (request.view_args or {})["service_id"]
        runtime.metrics.hook(tenant, service, status, seconds)
        name = service if service in SERVICES else name
    elif group not in _ROUTINE:
        runtime.metrics.request(tenant, _AREAS.get(endpoint) or _AREAS.get(group, "other"), status)
    refusal: Refusal | None = g.get("refusal")
    # A hook's refusals for lack of data are in our own words, and tell the operator what to mend.
    why = refusal and (refusal.logged or (refusal.message if status == 412 else ""))
    if isinstance(refusal, OverLimit):
        runtime.metrics.rate_limited(tenant, refusal.limit)
    milliseconds = round(seconds * 1000, 1)
    logs.note(route=name, status=status, ms=milliseconds)
    log.log(
        logging.INFO if status < 400 else logging.WARNING if status < 500 else logging.ERROR,
        "%s%s: %d in %.0f ms%s",
        name,
        f" for {tenant}" if tenant else "",
        status,
        milliseconds,
        f". {why}" if why else "",
    )
