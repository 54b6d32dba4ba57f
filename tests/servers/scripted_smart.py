"""An authorisation server on loopback, whose token endpoint gives whatever a test last granted."""

import json
import threading
from contextlib import contextmanager

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server

from tests.service import public_jwk

KEY = rsa.generate_private_key(65537, 2048)


class ScriptedSmart:
    def __init__(self, url):
        self.url, self.fhir = url, f"{url}/fhir"
        self.reset()

    def reset(self):
        self.configuration = {
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "issuer": self.url,
            "jwks_uri": f"{self.url}/keys",
        }
        self.grant, self.status, self.token_requests = {}, 200, []

    def claims(self, nonce, now):
        """Those of a clinician's valid id token."""
        usual = {"iss": self.url, "aud": "chartside", "sub": "u", "nonce": nonce}
        return usual | {"exp": now.timestamp() + 300, "fhirUser": "Practitioner/u1"}

    def allow(self, claims, key=KEY, algorithm="RS256", **grant):
        id_token = jwt.PyJWS().encode(json.dumps(claims).encode(), key, algorithm, {"kid": "k"})
        usual = {"token_type": "bearer", "expires_in": 3600, "patient": "p1", "id_token": id_token}
        self.grant = usual | grant

    def __call__(self, environ, start_response):
        request, status = Request(environ), 200
        if request.path == "/token":
            self.token_requests.append((request.form.to_dict(), request.authorization))
            body, status = self.grant, self.status
        elif request.path == "/fhir/.well-known/smart-configuration":
            body = self.configuration
        elif request.path == "/.well-known/openid-configuration":
            body = {"jwks_uri": f"{self.url}/keys"}
        elif request.path == "/keys":
            body = {"keys": [public_jwk(KEY, "k")]}
        else:
            body, status = {}, 404
        return Response(json.dumps(body), status, mimetype="application/json")(environ, start_response)


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


@contextmanager
def scripted_smart():
    http = make_server("127.0.0.1", 0, None, threaded=True, request_handler=_Quiet)
    http.app = ScriptedSmart(f"http://127.0.0.1:{http.server_port}")
    thread = threading.Thread(target=http.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield http.app
    finally:
        http.shutdown()
        thread.join()
