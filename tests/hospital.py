"""A tenant with all three ways in: signed hooks, an API key, and SMART launches into its own FHIR server."""

import secrets
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

from tests.servers.scripted_fhir import ScriptedFhir
from tests.servers.scripted_smart import scripted_smart
from tests.service import Client


class Hospital:
    def __init__(self, folder, name, fhir, smart):
        self.name, self.fhir, self.smart = name, fhir, smart
        self.client = Client(folder, name, f"https://{name}.example.org")
        self.api_key, self._variable = secrets.token_hex(24), f"{name.upper()}_API_KEY"
        fhir.on("smart-configuration", smart.configuration)

    @property
    def variables(self):
        """What the service needs in its environment."""
        return {self._variable: self.api_key}

    @property
    def api(self):
        return {"Authorization": f"Bearer {self.api_key}"}

    def entry(self, **more):
        """Its [[ehr]]. The deadline is long, so that a busy machine changes no answer."""
        own = {"fhir_servers": [self.fhir.url], "api_key_env": self._variable, "smart_client_id": "chartside"}
        return self.client.entry(jwks_file=str(self.client.jwks_file), deadline_seconds=60, **own | more)

    def begin(self, browser, now, claims=dict, **grant):
        """The callback's URL of a launch that is granted. `claims` may change those of the id token."""
        sent = browser.get(f"/smart/launch?iss={self.fhir.url}&launch=xyz")
        assert sent.status_code == 302, sent.text
        asked = dict(parse_qsl(urlsplit(sent.headers["Location"]).query))
        self.smart.allow(claims(self.smart.claims(asked["nonce"], now)), **{"access_token": "token"} | grant)
        return f"/smart/callback?state={asked['state']}&code=c0de"


@contextmanager
def hospital(folder, name, *resources):
    with ScriptedFhir(*resources) as fhir, scripted_smart() as smart:
        yield Hospital(folder, name, fhir, smart)
