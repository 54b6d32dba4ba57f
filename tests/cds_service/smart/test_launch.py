"""The launch, against an authorisation server that can misbehave in each way. The demo has an honest one."""

import base64
import hashlib
import json
import logging
from urllib.parse import parse_qsl, urlsplit

import jwt
import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from sqlalchemy import select

from agents.core.errors import BadSetting
from cds_service.app import create_app
from cds_service.cli import main
from cds_service.store.schema import launches
from tests.builders import observation, patient
from tests.servers.scripted_smart import KEY, scripted_smart
from tests.service import PUBLIC_URL, Client, about, hook

OTHER_KEY = rsa.generate_private_key(65537, 2048)
TOKEN = "token-4f9c1e"


@pytest.fixture(scope="module")
def server():
    with scripted_smart() as running:
        yield running


class Site:
    def __init__(self, ehr, service, client):
        self.ehr, self.service, self.client = ehr, service, client

    def get(self, url, browser=None, **query):
        return (browser or self.service.http).get(url, query_string=query or None)

    def begin(self, **query):
        """The authorisation request's parameters."""
        response = self.get("/smart/launch", **{"iss": self.ehr.fhir, "launch": "xyz"} | query)
        assert response.status_code == 302, response.text
        return dict(parse_qsl(urlsplit(response.location).query))

    def finish(self, asked, browser=None, claims=None, key=KEY, algorithm="RS256", **grant):
        usual = self.ehr.claims(asked["nonce"], self.service.now)
        whole = {name: value for name, value in (usual | (claims or {})).items() if value is not None}
        self.ehr.allow(whole, key, algorithm, access_token=TOKEN)
        self.ehr.grant |= grant
        return self.get("/smart/callback", browser, state=asked["state"], code="c0de")

    def launch(self, **options):
        return self.finish(self.begin(), **options)

    def card(self, id="p1", potassium=7.1):
        result = observation("potassium", potassium) | {"subject": {"reference": f"Patient/{id}"}}
        body = hook(patient() | {"id": id}, result, fhirServer=self.ehr.fhir)
        return self.service.cards(body, client=self.client)[0]

    def follow(self, card, **grant):
        """Where the card's link ends up."""
        return self.launch(appContext=card["links"][0]["appContext"], **grant).location


@pytest.fixture
def start_site(server, start_service, tmp_path):
    def start(others=(), settings=None, **entry):
        server.reset()
        client = Client(tmp_path)
        own = client.entry(**{"fhir_servers": [server.fhir], "smart_client_id": "chartside"} | entry)
        return Site(server, start_service(ehr=[own, *others], **settings or {}), client)

    return start


@pytest.fixture
def site(start_site):
    return start_site()


def stopped(response, status, title):
    assert (response.status_code, response.mimetype) == (status, "text/html")
    assert title in response.text
    assert "Potassium" not in response.text
    assert not any(cookie.startswith("chartside") for cookie in response.headers.getlist("Set-Cookie"))


def pem(path, key):
    plain = serialization.NoEncryption()
    path.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, plain))
    return path


def test_a_cards_link_leads_through_pkce_to_its_finding(site):
    card = site.card()
    (link,) = card["links"]
    assert (link["type"], link["url"]) == ("smart", f"{PUBLIC_URL}/smart/launch")
    asked = site.begin()
    assert (asked["aud"], asked["launch"], asked["code_challenge_method"]) == (site.ehr.fhir, "xyz", "S256")
    assert {"launch", "openid", "fhirUser", "patient/Observation.read"} <= set(asked["scope"].split())
    page = site.get(site.finish(asked, appContext=link["appContext"]).location)
    ((form, basic),) = site.ehr.token_requests
    challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
    assert challenge.decode().rstrip("=") == asked["code_challenge"]
    assert (form["client_id"], form["redirect_uri"], basic) == ("chartside", asked["redirect_uri"], None)
    assert "Potassium 7.1" in page.text
    assert page.headers["Cache-Control"] == "no-store"
    policy = page.headers["Content-Security-Policy"]
    assert policy.endswith(f"frame-ancestors {site.ehr.url}")
    assert "unsafe" not in policy


def test_without_a_client_id_there_is_no_link_and_no_launch(start_site):
    site = start_site(smart_client_id=None)
    assert "links" not in site.card()
    stopped(site.get("/smart/launch", iss=site.ehr.fhir, launch="x"), 403, "not set up")


def test_a_standalone_launch_asks_for_a_patient_in_the_servers_scope_syntax(site):
    site.ehr.configuration["capabilities"] = ["permission-v2"]
    asked = site.begin(iss="", launch="")
    assert "launch" not in asked
    assert {"launch/patient", "patient/Observation.rs"} <= set(asked["scope"].split())
    assert site.finish(asked).status_code == 303


@pytest.mark.parametrize("suffix", ["2", "/other", "?x=1", "@example.invalid"])
def test_only_a_configured_issuer_is_asked(site, suffix):
    stopped(site.get("/smart/launch", iss=site.ehr.fhir + suffix, launch="x"), 403, "not set up")


@pytest.mark.parametrize("url", ["javascript:alert(1)", "http://ehr.invalid/authorize", 7])
def test_an_unsafe_authorisation_endpoint_is_refused(site, url):
    site.ehr.configuration["authorization_endpoint"] = url
    stopped(site.get("/smart/launch", iss=site.ehr.fhir, launch="x"), 502, "could not sign you in")


def test_a_client_with_a_secret_uses_http_basic(start_site, monkeypatch):
    monkeypatch.setenv("SMART_SECRET", "s3cret")
    site = start_site(smart_client_secret_env="SMART_SECRET")
    assert site.launch().status_code == 303
    ((_, basic),) = site.ehr.token_requests
    assert (basic.username, basic.password) == ("chartside", "s3cret")


@pytest.mark.parametrize("key", [OTHER_KEY, ec.generate_private_key(ec.SECP384R1())], ids=["rsa", "ec"])
def test_a_client_with_a_key_signs_an_assertion_that_its_published_key_verifies(start_site, tmp_path, key):
    site = start_site(smart_key_file=pem(tmp_path / "smart.pem", key))
    assert site.launch().status_code == 303
    (published,) = site.get("/smart/jwks.json").json["keys"]
    assertion = site.ehr.token_requests[0][0]["client_assertion"]
    options = {"verify_exp": False, "verify_iat": False}
    claims = jwt.decode(assertion, jwt.PyJWK(published), audience=f"{site.ehr.url}/token", options=options)
    assert claims["iss"] == claims["sub"] == "chartside"
    assert 0 < claims["exp"] - site.service.now.timestamp() <= 300
    assert jwt.get_unverified_header(assertion)["kid"] == published["kid"]
    assert "d" not in published


def test_settings_that_cannot_work_are_refused_at_the_start(start_site, server, tmp_path):
    with pytest.raises(BadSetting, match="UNSET_SECRET"):
        start_site(smart_client_secret_env="UNSET_SECRET")
    with pytest.raises(BadSetting, match="P-384"):
        start_site(smart_key_file=pem(tmp_path / "weak.pem", ec.generate_private_key(ec.SECP256R1())))
    twin = Client(tmp_path, "twin", "https://twin.example.org")
    with pytest.raises(BadSetting, match="both list"):
        start_site([twin.entry(fhir_servers=[server.fhir], smart_client_id="chartside")])


def test_a_server_that_publishes_no_keys_is_asked_through_openid_discovery(site):
    del site.ehr.configuration["issuer"], site.ehr.configuration["jwks_uri"]
    absolute = {"fhirUser": f"{site.ehr.fhir}/PractitionerRole/r1", "nonce": None}
    assert site.launch(claims=absolute, expires_in="570", patient=123).status_code == 303


def test_an_id_token_that_cannot_be_trusted_lets_nobody_in(site):
    for wrong in (
        {"key": OTHER_KEY},
        {"key": None, "algorithm": "none"},
        {"key": "x" * 32, "algorithm": "HS256"},
        {"id_token": None},
        {"id_token": "a.b.c"},
        *({"claims": {name: "other"}} for name in ("aud", "iss", "nonce", "azp", "exp")),
        *({"claims": {name: None}} for name in ("aud", "exp", "fhirUser")),
        {"claims": {"exp": site.service.now.timestamp() - 600}},
    ):
        stopped(site.launch(**wrong), 403, "could not be verified")


def test_only_clinicians_get_in_and_only_with_a_patient(site):
    for user in ("Patient/p1", f"{site.ehr.fhir}/RelatedPerson/r", "Person/x", "NoPractitioner/u1"):
        stopped(site.launch(claims={"fhirUser": user}), 403, "for clinicians")
    stopped(site.launch(patient=None), 400, "No patient")


def test_a_denied_launch_says_so_and_repeats_nothing_of_the_ehrs(site, caplog):
    state = site.begin()["state"]
    page = site.get("/smart/callback", state=state, error="access_denied", error_description="<b>Doe</b>")
    stopped(page, 403, "did not allow")
    assert "Doe" not in page.text + caplog.text
    site.ehr.status = 400
    stopped(site.launch(error="invalid_grant"), 400, "already used")


def test_a_state_is_good_once_in_its_own_browser_and_for_ten_minutes(site):
    asked, stranger = site.begin(), create_app(site.service.runtime).test_client()
    stopped(site.finish(asked, stranger), 400, "expired")
    stopped(site.finish(asked | {"state": asked["state"][:-2] + "!!"}), 400, "expired")
    assert site.ehr.token_requests == []
    (copied,) = site.service.http._cookies.values()
    assert site.finish(asked).status_code == 303
    stranger.set_cookie(copied.key, copied.value)
    stopped(site.finish(asked, stranger), 400, "already used")
    late = site.begin()
    site.service.wait(minutes=11)
    stopped(site.finish(late), 400, "expired")
    assert len(site.ehr.token_requests) == 1


def test_cookies_are_fit_for_a_cross_site_iframe(site):
    for cookie in site.launch().headers.getlist("Set-Cookie"):
        assert {"Secure", "HttpOnly", "SameSite=None", "Partitioned"} <= set(cookie.split("; "))


def test_two_launches_in_one_browser_never_mix(site):
    first, second = site.card("p1", 7.1), site.card("p2", 6.9)
    asked = site.begin(), site.begin()
    one = site.finish(asked[0], appContext=first["links"][0]["appContext"]).location
    two = site.finish(asked[1], appContext=second["links"][0]["appContext"], patient="p2").location
    assert ["7.1 mmol" in site.get(url).text for url in (one, two)] == [True, False]
    assert ["6.9 mmol" in site.get(url).text for url in (one, two)] == [False, True]
    stopped(site.get(one, create_app(site.service.runtime).test_client()), 401, "has ended")


def test_app_context_is_no_permission_and_each_view_is_audited(site):
    own, others = site.card("p1"), site.card("p2")
    assert site.get(site.follow(own)).status_code == 200
    site.service.wait(seconds=1)
    url = site.follow(others)
    refused = site.get(url)
    stopped(refused, 404, "not available")
    assert refused.text == site.get(url.replace(about(others)["trajectory"][:8], "0" * 8)).text
    printed = CliRunner().invoke(main, ["audit", "views", "--ehr", "general", "--json"], env=_env(site))
    views = [json.loads(line) for line in printed.stdout.splitlines()]
    assert [(view["user"], view["patient"], view["trajectory"], view.get("refused")) for view in views] == [
        ("Practitioner/u1", "p1", about(others)["trajectory"], True),
        ("Practitioner/u1", "p1", about(own)["trajectory"], None),
    ]


def _env(site):
    entry = site.client.entry(fhir_servers=[site.ehr.fhir], tenant="t")
    return {"CHARTSIDE_EHR": json.dumps([entry], default=str)}


@pytest.mark.parametrize("app_context", [None, "//example.invalid", {"run": 1}, "../../x"])
def test_an_absent_or_foreign_app_context_opens_the_overview(site, app_context):
    assert site.launch(appContext=app_context).location.count("/") == 3


@pytest.mark.parametrize(("expires_in", "minutes"), [(300, 5), (86400, 30), (None, 30)])
def test_a_launch_ends_with_its_token_or_after_half_an_hour(site, expires_in, minutes):
    url = site.follow(site.card(), expires_in=expires_in)
    site.service.wait(minutes=minutes - 1)
    assert site.get(url).status_code == 200
    site.service.wait(minutes=1)
    stopped(page := site.get(url), 401, "has ended")
    assert page.headers["Content-Security-Policy"].endswith(site.ehr.url)


def test_the_token_is_encrypted_and_goes_when_it_expires(start_site, database_url, caplog):
    caplog.set_level(logging.DEBUG)
    CliRunner().invoke(main, ["db", "upgrade"], env={"CHARTSIDE_DATABASE_URL": database_url})
    site = start_site(settings={"database_url": database_url})
    callback = site.launch(appContext=site.card()["links"][0]["appContext"])
    page = site.get(callback.location)
    assert page.status_code == 200
    assert TOKEN not in f"{callback.headers}{page.text}{caplog.text}"
    site.service.wait(hours=1)
    site.launch()
    with site.service.store.database.reading() as connection:
        (row,) = connection.execute(select(launches))
    assert TOKEN.encode() not in row.body
    assert b"Practitioner" not in row.body


def test_a_form_needs_its_own_launchs_csrf_token(site):
    root = site.launch().location
    stopped(site.service.http.post(f"{root}message", data={"text": "Hello"}), 403, "could not be accepted")
    stopped(site.service.http.post(f"{root}message", data={"csrf_token": "é"}), 403, "could not be accepted")


def test_each_tenant_has_its_own_frame_ancestors(start_site, tmp_path):
    other = Client(tmp_path, "other", "https://other.example.org").entry(smart_client_id="c")
    site = start_site([other], frame_ancestors=["https://Portal.example.org:443"])
    policy = site.get(site.follow(site.card())).headers["Content-Security-Policy"]
    assert policy.endswith("frame-ancestors https://portal.example.org")
    assert site.get("/app/unknown/").headers["Content-Security-Policy"].endswith("frame-ancestors 'none'")


def test_behind_a_path_prefix_links_and_cookies_carry_it(start_site):
    site = start_site(settings={"public_url": f"{PUBLIC_URL}/cds"})
    begun = site.get("/smart/launch", iss=site.ehr.fhir, launch="x")
    assert "Path=/cds/smart/callback" in begun.headers["Set-Cookie"]
    asked = dict(parse_qsl(urlsplit(begun.location).query))
    assert asked["redirect_uri"] == f"{PUBLIC_URL}/cds/smart/callback"
    site.service.http.set_cookie(*begun.headers["Set-Cookie"].split(";")[0].split("=", 1))
    done = site.finish(asked)
    assert done.location.startswith("/cds/app/")
    assert f"Path={done.location.rstrip('/')};" in done.headers["Set-Cookie"]
