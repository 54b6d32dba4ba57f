"""/smart/launch and /smart/callback, and the gate in front of every page under /app."""

import base64
import hmac
import logging
import re
import secrets
from datetime import timedelta
from typing import Any

import msgspec
from flask import Blueprint, Response, g, make_response, redirect, render_template, request, url_for
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from cds_service import admission
from cds_service.addresses import base_url
from cds_service.logs import log_failure
from cds_service.refusal import Refusal
from cds_service.runtime import Runtime
from cds_service.smart import stops
from cds_service.smart.authorization import SIGN_IN_TIME, Attempt, authorization_url, oauth_error, redeem
from cds_service.smart.clients import Client, load_clients
from cds_service.smart.cookies import get_cookie, set_cookie
from cds_service.smart.discovery import Discovery
from cds_service.smart.pages import PAGES
from cds_service.smart.visit import RUN_ID, Visit
from cds_service.store import StoreUnavailable
from cds_service.store.formats import Unreadable
from cds_service.store.keys import RecordKey
from cds_service.web import json_response, page_policy

log = logging.getLogger(__name__)

_SESSION = "chartside"
_POINTER = re.compile(rf"({RUN_ID.pattern})(?:/([0-9]{{1,5}}))?")
_MARK = 8
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
_TEXT_BOXES = ("text", "question", "comment")


def tenant_mark(key: RecordKey, tenant: str) -> str:
    """How a state and a launch id begin, so that even an expired one's page may show in its EHR's panel."""
    return key.digest("mark", tenant)[:_MARK]


def smart_routes(runtime: Runtime) -> Blueprint:
    """Raises BadSetting."""
    store, public_url = runtime.store, runtime.settings.public_url
    clients = {tenant_mark(store.key, each.tenant.name): each for each in load_clients(runtime.tenants)}
    discovery, https = Discovery(), (public_url or "").startswith("https:")
    routes = Blueprint("smart", __name__)
    pages = Blueprint("app", __name__, url_prefix="/app/<launch_id>")

    @routes.get("/smart/launch")
    def launch() -> Response:
        mark, fhir_server = _launched_from(request.args.get("iss"), clients)
        client = g.client = clients[mark]
        callback = f"{public_url or request.url_root.rstrip('/')}/smart/callback"
        attempt, state = Attempt.begin(fhir_server, callback, runtime.now()), mark + secrets.token_urlsafe(24)
        found = discovery.of(fhir_server, client.tenant)
        url = authorization_url(client, found, attempt, state, request.args.get("launch"))
        response = make_response(redirect(url))
        store.key.follow()  # or an idle process would seal it under a key that has been retired
        sealed = base64.urlsafe_b64encode(
            store.key.encrypt(msgspec.msgpack.encode(attempt), "attempt", state)
        )
        set_cookie(
            response, _attempt_cookie(state), sealed.decode(), url_for(".callback"), SIGN_IN_TIME, https
        )
        return response

    def attempt_of(state: str) -> Attempt:
        """The sign-in that this browser began under that state, once. Raises Stop."""
        if not (cookie := get_cookie(_attempt_cookie(state), https)):
            raise stops.spent("the browser has no cookie for that state")
        try:
            content = store.key.decrypt(base64.urlsafe_b64decode(cookie), "attempt", state)
        except ValueError:
            content = None
        if content is None:
            raise stops.spent("the state is not this browser's")
        attempt, now = msgspec.msgpack.decode(content, type=Attempt), runtime.now()
        if now >= attempt.expires_at:
            raise stops.spent("the sign-in took too long")
        if not store.clients.first_use(g.client.tenant.name, f"state {state}", attempt.expires_at, now):
            raise stops.spent("the state was used before")
        return attempt

    @routes.get("/smart/callback")
    def callback() -> Response:
        state = request.args.get("state", "")
        client = g.client = clients.get(state[:_MARK])
        if client is None:
            raise stops.spent("the callback has no state of ours")
        attempt, code, now = attempt_of(state), request.args.get("code"), runtime.now()
        if not code or "error" in request.args:
            raise stops.denied(f"the EHR answered with {oauth_error(request.args.get('error', ''))}")
        found = discovery.of(attempt.fhir_server, client.tenant)
        granted, app_context = redeem(code, client, found, attempt, now)
        launch_id, secret = state[:_MARK] + secrets.token_urlsafe(12), secrets.token_urlsafe(32)
        store.launches.save(launch_id, secret, granted, now)
        response = make_response(redirect(_first_page(launch_id, app_context), 303))
        # The browser sends this secret to this launch's pages only, so two launches cannot mix.
        own_path = f"{request.script_root}/app/{launch_id}"
        set_cookie(response, _SESSION, secret, own_path, granted.expires_at - now, https)
        set_cookie(response, _attempt_cookie(state), "", url_for(".callback"), timedelta(0), https)
        return response

    @routes.get("/smart/jwks.json")
    def public_keys() -> Response:
        keys = {client.key.public["kid"]: client.key.public for client in clients.values() if client.key}
        return json_response({"keys": list(keys.values())})

    @routes.route("/smart/<path:rest>", methods=_METHODS)
    @routes.route("/app", defaults={"rest": ""}, methods=_METHODS)
    @routes.route("/app/<path:rest>", methods=_METHODS)
    def no_such_page(rest: str) -> Response:
        g.client = clients.get(rest[:_MARK])
        raise stops.not_found()

    @pages.url_value_preprocessor
    def take_launch_id(endpoint: str | None, values: dict[str, Any] | None) -> None:
        g.launch_id = (values or {}).pop("launch_id")

    @pages.url_defaults
    def give_launch_id(endpoint: str, values: dict[str, Any]) -> None:
        values.setdefault("launch_id", g.get("launch_id"))

    @pages.before_request
    def admit() -> None:
        launch_id, secret, now = g.launch_id, get_cookie(_SESSION, https), runtime.now()
        client = g.client = clients.get(launch_id[:_MARK])
        granted = store.launches.load(launch_id, secret, now) if client and secret else None
        if not (client and secret and granted and client.tenant.may_call(granted.fhir_server)):
            raise stops.ended()
        csrf_token = store.key.digest("csrf", launch_id, secret)
        if request.method not in ("GET", "HEAD"):
            sent = request.headers.get("X-CSRF-Token") or request.form.get("csrf_token", "")
            if not hmac.compare_digest(sent.encode(errors="replace"), csrf_token.encode()):
                raise stops.forged()
        admission.admit(runtime, client.tenant, "app")
        page = (request.endpoint or "").rpartition(".")[2]
        g.visit = Visit(runtime, client.tenant, granted, launch_id, csrf_token, page, now)

    @pages.context_processor
    def with_visit() -> dict[str, Any]:
        return {"visit": g.get("visit")}

    @routes.errorhandler(Exception)
    def stop_page(error: Exception) -> Response:
        stop = _as_stop(error)
        if stop.cause:
            log.warning("The app stopped with %d: %s.", stop.status, stop.cause)
        return make_response(render_template("stop.html", stop=stop, unsent=_unsent()), stop.status)

    @routes.after_request
    def add_policy(response: Response) -> Response:
        # With one tenant, the page for an unknown EHR can still show in the panel that was meant for it.
        client = g.get("client") or (next(iter(clients.values())) if len(clients) == 1 else None)
        return page_policy(response, client.frame_ancestors if client else ())

    for blueprint in PAGES:
        pages.register_blueprint(blueprint)
    routes.register_blueprint(pages)
    return routes


def _launched_from(issuer: str | None, clients: dict[str, Client]) -> tuple[str, str]:
    """The mark of the tenant that an `iss` belongs to, and its FHIR server. Raises Stop."""
    if not issuer:
        servers = [(mark, url) for mark, client in clients.items() for url in client.tenant.fhir_servers]
        if len(servers) != 1 or request.args.get("launch"):
            raise stops.unknown_ehr("the launch has no iss")
        return servers[0]
    try:
        server = base_url(issuer)
    except ValueError:
        raise stops.unknown_ehr("the launch's iss is no URL") from None
    for mark, client in clients.items():
        if client.tenant.may_call(server):
            return mark, server
    raise stops.unknown_ehr(f"no [[ehr]] with a smart_client_id has {server[:200]!r} in fhir_servers")


def _attempt_cookie(state: str) -> str:
    return f"sign-in-{state[_MARK : _MARK + 10]}"


def _first_page(launch_id: str, app_context: str | None) -> str:
    """Where a card's link points. That page decides whether this launch may see it."""
    pointer = _POINTER.fullmatch((app_context or "").strip())
    if pointer is None:
        return url_for("smart.app.overview.home", launch_id=launch_id)
    if pointer[2] is None:
        return url_for("smart.app.overview.run", launch_id=launch_id, run_id=pointer[1])
    return url_for(
        "smart.app.findings.finding", launch_id=launch_id, run_id=pointer[1], place=int(pointer[2])
    )


def _unsent() -> str:
    """What was typed into one of our own pages, to hand back. Another site cannot put its words on ours."""
    if request.headers.get("Sec-Fetch-Site") != "same-origin":
        return ""
    try:
        return "".join(request.form.get(name, "") for name in _TEXT_BOXES).strip()
    except HTTPException:
        return ""


def _as_stop(error: Exception) -> stops.Stop:
    if isinstance(error, stops.Stop):
        return error
    if isinstance(error, RequestEntityTooLarge):
        return stops.Stop(413, "That was too much to send", "Go back, shorten it and try again.")
    if isinstance(error, Refusal):
        return stops.Stop(error.status, "This request could not be answered", error.message)
    if isinstance(error, HTTPException) and (error.code or 500) < 500:
        return stops.not_found()
    if isinstance(error, Unreadable):
        return stops.damaged("something stored beside a run")
    if isinstance(error, StoreUnavailable):
        return stops.unavailable(str(error))
    log_failure(log, "A page failed", error)
    return stops.unavailable()
