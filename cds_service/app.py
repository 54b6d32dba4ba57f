"""The Flask application."""

import logging
from urllib.parse import urlsplit
from wsgiref.types import WSGIApplication

from flask import Flask, Response, g, request
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException, MethodNotAllowed, RequestEntityTooLarge

from cds_service.addresses import is_loopback
from cds_service.admission import release
from cds_service.api.routes import api_routes
from cds_service.hooks.routes import hook_routes
from cds_service.logs import log_failure
from cds_service.model_cards import model_routes
from cds_service.rate_limits import OverLimit
from cds_service.refusal import Refusal
from cds_service.runtime import Runtime
from cds_service.smart.routes import smart_routes
from cds_service.store import StoreUnavailable
from cds_service.watching import watch
from cds_service.web import FHIR_JSON, json_response
from fhir_adapter.emit import operation_outcome

log = logging.getLogger(__name__)


def create_app(runtime: Runtime) -> Flask:
    app = Flask(__name__, static_folder="smart/static", template_folder="smart/templates")
    app.jinja_options = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    app.config["MAX_CONTENT_LENGTH"] = int(runtime.settings.max_body_mb * 2**20)
    app.url_map.strict_slashes = False
    app.register_blueprint(hook_routes(runtime))
    app.register_blueprint(api_routes(runtime))
    app.register_blueprint(smart_routes(runtime))
    app.register_blueprint(model_routes(runtime.settings))
    watch(app, runtime)
    app.teardown_request(lambda _: release(runtime))
    origins = {origin for tenant in runtime.tenants for origin in tenant.cors_origins}

    if prefix := urlsplit(runtime.settings.public_url or "").path:
        app.wsgi_app = _behind(prefix, app.wsgi_app)  # type: ignore[method-assign, assignment]

    @app.before_request
    def keep_web_pages_out() -> None:
        """With no authentication, any page in the user's browser could otherwise use this service."""
        if runtime.authenticator is not None:
            return
        host = urlsplit(f"//{request.host}").hostname
        if not is_loopback(host) and host != urlsplit(runtime.settings.public_url or "").hostname:
            raise Refusal(
                403, "forbidden", "With --no-auth, call this service as localhost or by public_url."
            )
        allowed = (None, request.host_url.rstrip("/"), runtime.settings.public_url, *origins)
        if request.method == "POST" and request.origin not in allowed:
            raise Refusal(403, "forbidden", "This origin is not allowed. Name it with --cors-origin.")

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers["Cache-Control"] = "no-store"
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.vary.add("Origin")
        if isinstance(refusal := g.get("refusal"), OverLimit):
            response.headers["Retry-After"] = str(refusal.retry_after)
        if request.origin in origins and request.path.startswith("/cds-services"):
            _allow_origin(response, request.origin or "")
        return response

    @app.errorhandler(Exception)
    def refuse(error: Exception) -> Response:
        refusal = g.refusal = _as_refusal(error, runtime)
        response = json_response(operation_outcome(refusal.code, refusal.message), refusal.status, FHIR_JSON)
        if refusal.status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        if isinstance(error, MethodNotAllowed):
            response.allow.update(error.valid_methods or ())
        return response

    return app


def _behind(prefix: str, application: WSGIApplication) -> WSGIApplication:
    """A proxy takes the path of public_url off each request, and links and cookies need it back."""
    return lambda environ, start_response: application(environ | {"SCRIPT_NAME": prefix}, start_response)


def _allow_origin(response: Response, origin: str) -> None:
    """On errors too, or a browser client could not tell a 412 from a network fault."""
    response.headers["Access-Control-Allow-Origin"] = origin
    response.headers["Access-Control-Expose-Headers"] = "Retry-After"
    if request.method == "OPTIONS":
        response.headers["Access-Control-Allow-Methods"] = "GET, POST, OPTIONS"
        response.headers["Access-Control-Allow-Headers"] = "Authorization, Content-Type"
        response.headers["Access-Control-Allow-Private-Network"] = "true"
        response.headers["Access-Control-Max-Age"] = "600"


def _as_refusal(error: Exception, runtime: Runtime) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, RequestEntityTooLarge):
        limit = runtime.settings.max_body_mb
        message = f"The body is larger than {limit:g} MB, the limit set by max_body_mb."
        return Refusal(413, "too-long", message, logged=message)
    if isinstance(error, HTTPException) and error.code and error.code < 500:
        code = {404: "not-found", 405: "not-supported"}.get(error.code, "invalid")
        return Refusal(error.code, code, f"{error.name}. The services are listed at GET /cds-services.")
    if isinstance(error, StoreUnavailable):
        message = "The database is not available, and no answer leaves without its record."
        return Refusal(503, "no-store", message, logged=str(error))
    log_failure(log, "A request failed", error)
    return Refusal(503, "exception", "Chartside failed on this request, and has logged where.")
