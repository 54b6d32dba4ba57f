"""The sample EHR's FHIR and authorisation servers, called as an app would call them."""

from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

import jwt
import pytest
from fhir.resources.R4B.bundle import Bundle

from cds_service.demo import SAMPLES
from cds_service.demo.ehr import CLIENT_ID
from cds_service.demo.hospital import Hospital
from cds_service.demo.hospital.app import create_app
from tests.builders import NOW

EHR, CHARTSIDE = "http://localhost", "http://127.0.0.1:8000"
CALLBACK = f"{CHARTSIDE}/smart/callback"
# The example in RFC 7636.
VERIFIER = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk"
CHALLENGE = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM"


class App:
    def __init__(self):
        self.now = NOW
        self.ehr = Hospital(EHR, CHARTSIDE, SAMPLES.values(), lambda: self.now)
        self.http = create_app(self.ehr, chartside=None).test_client()

    def handle(self, patient="demo-kidney"):
        return self.ehr.authority.launches.issue(self.ehr.context(patient, "pointer"))

    def authorize(self, **changes):
        query = {
            "response_type": "code",
            "client_id": CLIENT_ID,
            "redirect_uri": CALLBACK,
            "scope": "launch openid fhirUser patient/*.read",
            "state": "s1",
            "nonce": "n1",
            "aud": f"{EHR}/fhir",
            "code_challenge": CHALLENGE,
            "code_challenge_method": "S256",
            "launch": self.handle(),
        } | changes
        return self.http.get("/auth/authorize", query_string={k: v for k, v in query.items() if v})

    def redeem(self, redirected, **changes):
        form = {"grant_type": "authorization_code", "client_id": CLIENT_ID, "redirect_uri": CALLBACK}
        form |= {"code": returned(redirected)["code"], "code_verifier": VERIFIER}
        return self.http.post("/auth/token", data=form | changes)

    def reader(self, **changes):
        token = self.redeem(self.authorize(**changes)).json["access_token"]
        return lambda url: self.http.get(url, headers={"Authorization": f"Bearer {token}"})


def returned(response):
    assert response.location.startswith(f"{CALLBACK}?")
    return dict(parse_qsl(urlsplit(response.location).query))


@pytest.fixture(scope="module")
def app():
    return App()


def test_a_code_gives_the_context_and_an_id_token_that_the_published_key_verifies(app):
    found = app.http.get("/fhir/.well-known/smart-configuration").json
    granted = app.redeem(app.authorize()).json
    assert (granted["patient"], granted["appContext"]) == ("demo-kidney", "pointer")
    assert granted["encounter"] == "demo-kidney-encounter-3"
    key = jwt.PyJWK(app.http.get(found["jwks_uri"]).json["keys"][0])
    options = {"verify_exp": False, "verify_iat": False}
    claims = jwt.decode(
        granted["id_token"], key, ["RS256"], options, audience=CLIENT_ID, issuer=found["issuer"]
    )
    assert (claims["fhirUser"], claims["nonce"]) == (f"{EHR}/fhir/{app.ehr.user}", "n1")


@pytest.mark.parametrize("change", [{"client_id": "other"}, {"redirect_uri": f"{CALLBACK}/elsewhere"}])
def test_the_browser_is_never_sent_to_an_address_that_is_not_registered(app, change):
    response = app.authorize(**change)
    assert (response.status_code, response.location) == (400, None)


@pytest.mark.parametrize(
    "change",
    [
        {"aud": f"{EHR}/other"},
        {"code_challenge": None},
        {"code_challenge_method": "plain"},
        {"response_type": "token"},
        {"launch": "made-up"},
        {"scope": "openid fhirUser"},
    ],
)
def test_a_request_that_is_not_in_order_gets_an_error_and_no_code(app, change):
    assert returned(app.authorize(**change)).keys() == {"error", "error_description", "state"}


def test_a_launch_and_its_code_work_once(app):
    handle = app.handle()
    redirected = app.authorize(launch=handle)
    assert "error" in returned(app.authorize(launch=handle))
    assert app.redeem(redirected).status_code == 200
    assert app.redeem(redirected).json["error"] == "invalid_grant"


@pytest.mark.parametrize("change", [{"code_verifier": "é" * 43}, {"redirect_uri": EHR}])
def test_a_code_is_bound_to_its_verifier_and_its_address(app, change):
    assert app.redeem(app.authorize(), **change).json["error"] == "invalid_grant"


def test_codes_and_tokens_expire(app):
    redirected, read = app.authorize(), app.reader()
    app.now += timedelta(minutes=2)
    assert (app.redeem(redirected).status_code, read("/fhir/Patient/demo-kidney").status_code) == (400, 200)
    app.now += timedelta(hours=1)
    assert read("/fhir/Patient/demo-kidney").status_code == 401


def test_a_token_reads_its_own_patient_within_its_scopes(app):
    read = app.reader(scope="launch patient/Patient.read patient/Observation.rs user/*.read")
    statuses = {
        "Patient/demo-kidney": 200,
        "Patient/demo-ward": 404,
        "Observation/demo-ward-sodium-1": 404,
        "Observation?patient=demo-ward": 403,
        "Condition?patient=demo-kidney": 403,
        "Observation?subject=demo-ward": 400,
        "Observation?date=soon": 400,
        "Observation?_count=-1": 400,
    }
    assert {path: read(f"/fhir/{path}").status_code for path in statuses} == statuses
    assert "demo-ward" not in read("/fhir/Observation").text
    assert app.http.get("/fhir/Patient/demo-kidney").status_code == 401


def test_a_search_filters_and_pages_with_the_newest_first(app):
    read, since = app.reader(launch=app.handle("demo-icu")), NOW - timedelta(hours=10)
    url, times = f"/fhir/Observation?patient=demo-icu&code=8867-4&date=ge{since:%FT%TZ}&_count=4", []
    while url:
        page = read(url).json
        times += [entry.resource.effectiveDateTime for entry in Bundle.model_validate(page).entry]
        url = page.get("link", [{}])[0].get("url")
    assert times == [NOW - timedelta(hours=hours + 0.5) for hours in range(10)]


def test_other_sites_and_other_host_names_are_kept_out(app):
    token, user = {"csrf_token": app.ehr.csrf_token}, app.ehr.user
    refused = [
        app.http.get("/", base_url="http://rebound.example"),
        app.http.post("/reset"),
        app.http.post("/reset", data={"csrf_token": "é"}),
        app.http.post("/reset", data=token, headers={"Origin": "http://other.example"}),
        app.http.get("/patients/demo-kidney/launch", headers={"Sec-Fetch-Site": "cross-site"}),
    ]
    assert ([response.status_code for response in refused], app.ehr.user) == ([403] * 5, user)
    assert app.ehr.csrf_token not in refused[0].text
    assert app.http.get("/", base_url="http://127.0.0.1").location == EHR
    headers = app.http.get("/").headers
    assert (headers["Cache-Control"], "unsafe" in headers["Content-Security-Policy"]) == ("no-store", False)


def test_the_service_itself_has_no_sample_ehr(service):
    paths = ("/patients/demo-kidney", "/auth/authorize", "/fhir/.well-known/smart-configuration")
    assert {service.http.get(path).status_code for path in paths} == {404}
