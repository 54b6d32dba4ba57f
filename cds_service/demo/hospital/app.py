"""The sample EHR's Flask application, the guards around it, and serving it on a thread."""

import hmac
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
from flask import Flask, Response, abort, make_response, redirect, render_template, request
from jinja2 import StrictUndefined
from werkzeug.exceptions import HTTPException
from werkzeug.serving import WSGIRequestHandler, make_server

from cds_service.demo.ehr import Ehr
from cds_service.demo.hospital.api import auth_routes, fhir_routes
from cds_service.demo.hospital.hooks import HookClient
from cds_service.demo.hospital.pages import page_routes
from cds_service.demo.hospital.state import Hospital

_HOOK_SECONDS = 30


def create_app(hospital: Hospital, chartside: httpx.Client) -> Flask:
    app = Flask(__name__)
    app.jinja_options = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.globals["hospital"] = hospital
    app.config["MAX_CONTENT_LENGTH"] = 1 << 16
    app.register_blueprint(fhir_routes(hospital))
    app.register_blueprint(auth_routes(hospital))
    app.register_blueprint(page_routes(HookClient(hospital, Ehr(chartside))))
    policy = (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        f"frame-src 'self' {hospital.chartside_url}; form-action 'self' {hospital.chartside_url}; "
        "base-uri 'none'; frame-ancestors 'self'"
    )

    @app.before_request
    def keep_other_sites_out() -> Response | None:
        """Nobody signs in here, so any page in the user's browser could otherwise act as the user."""
        origin = request.host_url.rstrip("/")
        if origin == hospital.url.replace("localhost", "127.0.0.1") and request.path == "/":
            return make_response(redirect(hospital.url))
        if origin != hospital.url:
            return Response(f"The sample EHR answers only at {hospital.url}\n", 403, mimetype="text/plain")
        if request.method == "POST" and request.origin not in (None, hospital.url):
            abort(403, "That request came from another site.")
        if request.method == "POST" and request.endpoint != "auth.token":
            sent = request.form.get("csrf_token", "")
            if not hmac.compare_digest(sent.encode(), hospital.csrf_token.encode()):
                abort(403, "That page is from an earlier run of the demo. Load it again.")
        return None

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = policy
        response.headers["Cache-Control"] = "no-store"
        response.headers["Referrer-Policy"] = "same-origin"
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    @app.errorhandler(HTTPException)
    def error_page(error: HTTPException) -> Response:
        return make_response(render_template("error.html", error=error), error.code or 500)

    return app


@contextmanager
def serving(hospital: Hospital, listener: socket.socket) -> Iterator[None]:
    client = httpx.Client(base_url=hospital.chartside_url, timeout=_HOOK_SECONDS, trust_env=False)
    with client, on_a_thread(create_app(hospital, client), listener):
        yield


class _Quiet(WSGIRequestHandler):
    disable_nagle_algorithm = True

    def log(self, type: str, message: str, *args: object) -> None:
        """Its lines would hold launch handles, and bury the demo's own."""


@contextmanager
def on_a_thread(app: Flask, listener: socket.socket) -> Iterator[None]:
    """Serve on a listening loopback socket, and close that."""
    with listener:
        server = make_server("127.0.0.1", 0, app, True, request_handler=_Quiet, fd=listener.fileno())
    thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.shutdown()
        thread.join()
