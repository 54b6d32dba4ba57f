import io
import json
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from agents.core.errors import BadSetting
from cds_service.hooks.key_sets import FRESH_SECONDS, RETRY_SECONDS, STALE_SECONDS, KeySet, KeysUnavailable
from cds_service.settings import Ehr
from tests.builders import NOW, observation
from tests.service import PUBLIC_URL, REVIEW, Client, about, cause, hook, ids, public_jwk

SECONDS = int(NOW.timestamp())
CERNER = "https://cds-hooks.cerner.com"


@pytest.fixture
def client(tmp_path):
    return Client(tmp_path)


@pytest.fixture
def service(start_service, client):
    return start_service(ehr=[client.entry(cors_origins=["https://ehr.example.org"])])


@pytest.fixture
def key_server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.calls += 1
            self.send_response(server.status)
            self.end_headers()
            self.wfile.write(json.dumps({"keys": server.keys}).encode())

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.keys, server.calls, server.status = [], 0, 200
        server.url = f"http://127.0.0.1:{server.server_port}/jwks"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def status(service, headers):
    return service.http.post(REVIEW, json=hook(), headers=headers).status_code


@pytest.mark.parametrize(
    ("method", "path"), [("GET", "/cds-services"), ("POST", REVIEW), ("POST", f"{REVIEW}/feedback")]
)
def test_every_call_needs_a_token_made_for_its_own_url(service, client, method, path):
    def call(headers):
        return service.http.open(
            path, method=method, json=hook() | {"feedback": []}, headers=headers
        ).status_code

    assert [call(h) for h in (client.headers(path, NOW), {}, client.headers("/elsewhere", NOW))] == [
        200,
        401,
        401,
    ]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({"iss": "https://stranger.example"}, "issuer"),
        ({"iss": ["a", "b"]}, "issuer"),
        ({"aud": "sand_man"}, "audience"),
        ({"aud": None}, "audience"),
        ({"aud": f"http://localhost{REVIEW}"}, "audience"),
        ({"exp": SECONDS}, "expired"),
        ({"exp": None}, "claims"),
        ({"exp": "soon"}, "claims"),
        ({"exp": 10**400}, "claims"),
        ({"exp": SECONDS + 90_000}, "lifetime"),
        ({"iat": None}, "claims"),
        ({"iat": SECONDS + 301}, "not-yet-valid"),
        ({"nbf": SECONDS + 301}, "not-yet-valid"),
        ({"jti": None}, "claims"),
        ({"algorithm": "none"}, "algorithm"),
        ({"algorithm": "HS384", "key": "s" * 64}, "algorithm"),
        ({"key": ec.generate_private_key(ec.SECP384R1())}, "signature"),
        ({"key": ec.generate_private_key(ec.SECP256R1()), "algorithm": "ES256"}, "signature"),
        ({"key": rsa.generate_private_key(65537, 2048), "algorithm": "RS384"}, "signature"),
        ({"header": {}}, "key"),
        ({"header": {"kid": "other"}}, "key"),
        ({"header": {"kid": "key-1", "typ": "at+jwt"}}, "claims"),
    ],
)
def test_a_bad_token_gets_401_and_only_the_operator_learns_why(service, client, caplog, fault, expected):
    headers = client.headers(now=NOW, **fault)
    response = service.http.post(REVIEW, json=hook(), headers=headers)
    assert (response.status_code, cause(response)) == (401, "The client could not be authenticated.")
    [refused] = service.store.clients.refusals("general", NOW - timedelta(hours=1))
    assert refused.cause == expected
    assert refused.detail in caplog.text
    assert headers["Authorization"].split(".")[1] not in caplog.text


@pytest.mark.parametrize("header", ["Bearer", "Bearer a.b.c", "Basic dTpw", "Bearer W10.W10.", "Bearer é"])
def test_something_that_is_no_jwt_gets_401(service, header):
    assert status(service, {"Authorization": header}) == 401


def test_the_token_is_checked_before_any_of_the_body_is_read(service):
    body = io.BytesIO(b"{" * 1000)
    assert service.http.post(REVIEW, input_stream=body).status_code == 401
    assert body.tell() == 0


def test_the_audience_may_be_one_of_several_or_one_that_the_site_lists(start_service, client):
    service = start_service(ehr=[client.entry(audiences=["sand_man"])])
    for audience in (["other", PUBLIC_URL + REVIEW], "sand_man"):
        assert status(service, client.headers(now=NOW, aud=audience)) == 200


def test_a_token_works_once_whichever_process_sees_it(start_service, client):
    one, another = (start_service(ehr=[client.entry()]) for _ in range(2))
    headers = client.headers(now=NOW)
    assert [status(service, headers) for service in (one, another, one)] == [200, 401, 401]


def test_a_forged_token_does_not_use_up_a_real_ones_id(service, client):
    status(service, client.headers(now=NOW, jti="1", key=ec.generate_private_key(ec.SECP384R1())))
    assert status(service, client.headers(now=NOW, jti="1")) == 200


def test_epics_token_is_taken_and_a_jku_must_be_the_listed_one(start_service, client, key_server):
    key = rsa.generate_private_key(65537, 2048)
    key_server.keys = [public_jwk(key, "epic")]
    service = start_service(ehr=[client.entry(jwks_file=None, jwks_url=key_server.url)])

    def epic(jku):
        return client.headers(REVIEW, NOW, key, "RS384", {"kid": "epic", "jku": jku}, sub="id", nbf=SECONDS)

    assert (status(service, epic(key_server.url + "/other")), key_server.calls) == (401, 0)
    assert [status(service, epic(key_server.url)) for _ in range(3)] == [200] * 3
    assert key_server.calls == 1


class TestKeySet:
    @pytest.fixture(autouse=True)
    def keys(self, key_server):
        self.now = 0
        key_server.keys = [{"kid": "old"}]
        self.set = KeySet(Ehr(name="e", issuer="i", jwks_url=key_server.url), lambda: self.now)
        assert self.set.find("old")

    def test_a_new_key_is_found_at_once_and_unknown_ones_cannot_flood_the_ehr(self, key_server):
        key_server.keys.append({"kid": "new"})
        assert self.set.find("new")
        assert not any(self.set.find(f"made-up-{n}") for n in range(20))
        assert key_server.calls == 2

    def test_a_withdrawn_key_stops_working(self, key_server):
        key_server.keys, self.now = [{"kid": "new"}], FRESH_SECONDS + 1
        assert self.set.find("old") == []

    def test_known_keys_outlast_an_outage_but_not_for_ever(self, key_server):
        key_server.status, self.now = 503, FRESH_SECONDS + 1
        assert all(self.set.find("old") for _ in range(5))
        assert key_server.calls == 2
        self.now = STALE_SECONDS + 1
        with pytest.raises(KeysUnavailable, match="503"):
            self.set.find("old")
        key_server.status, self.now = 200, self.now + RETRY_SECONDS
        assert self.set.find("old")


class TestTenants:
    @pytest.fixture(autouse=True)
    def hospitals(self, tmp_path, start_service, monkeypatch):
        self.north, self.south = (Client(tmp_path, name, CERNER, tenant=name) for name in ("north", "south"))
        monkeypatch.setenv("NORTH_KEY", "north-secret")
        monkeypatch.setenv("SOUTH_KEY", "south-secret")
        self.service = start_service(
            ehr=[
                self.north.entry(api_key_env="NORTH_KEY"),
                self.south.entry(api_key_env="SOUTH_KEY", findings={"anaemia": {"mode": "off"}}),
            ]
        )
        self.request = hook(observation("potassium", 7.1), observation("haemoglobin", 10.4))

    @pytest.mark.parametrize("tenant", [None, "east", "south"])
    def test_hospitals_that_share_an_issuer_are_told_apart_by_the_tenant_claim(self, tenant):
        assert status(self.service, self.north.headers(now=NOW, tenant=tenant)) == 401

    def test_two_with_one_api_key_stop_the_start(self, start_service):
        with pytest.raises(BadSetting, match="'north' and 'south' have one API key"):
            start_service(ehr=[client.entry(api_key_env="NORTH_KEY") for client in (self.north, self.south)])

    def test_an_unset_api_key_is_logged_at_the_start_and_hooks_are_still_answered(
        self, start_service, caplog
    ):
        service = start_service(ehr=[self.north.entry(api_key_env="UNSET_KEY"), self.south.entry()])
        [warning] = [line for line in caplog.messages if "api_key_env" in line]
        assert "north" in warning
        assert service.cards(self.request, client=self.north)

    def test_each_has_its_own_settings(self):
        assert ids(self.service.cards(self.request, client=self.north)) == ["critical-lab", "anaemia"]
        assert ids(self.service.cards(self.request, client=self.south)) == ["critical-lab"]

    def test_nothing_stored_crosses_between_them(self):
        card = self.service.cards(self.request, client=self.north)[0]
        assert self.service.answer(card, client=self.south).json == {"recorded": 0, "unknownCards": 1}
        assert self.service.cards(self.request, client=self.south)[0]["indicator"] == "critical"
        assert "critical-lab" in ids(self.service.cards(self.request, client=self.north))
        path = f"/api/v1/trajectories/{about(card)['trajectory']}"
        statuses = [
            self.service.http.get(path, headers={"Authorization": f"Bearer {key}"}).status_code
            for key in ("north-secret", "south-secret", "", "é")
        ]
        assert statuses == [200, 404, 401, 401]


def test_the_sandbox_whose_private_key_is_public_is_refused(start_service, client):
    with pytest.raises(BadSetting, match="private key is public"):
        start_service(ehr=[client.entry(issuer="https://sandbox.cds-hooks.org")])


def test_a_listed_origin_gets_cors_headers_on_preflights_and_errors_and_no_other_does(service):
    def allowed(method, origin):
        response = service.http.open(REVIEW, method=method, headers={"Origin": origin})
        return response.status_code, response.headers.get("Access-Control-Allow-Origin")

    listed = "https://ehr.example.org"
    assert [allowed("OPTIONS", listed), allowed("POST", listed)] == [(200, listed), (401, listed)]
    assert allowed("OPTIONS", "https://other.example") == (200, None)
    preflight = service.http.options(REVIEW, headers={"Origin": listed})
    assert "authorization" in preflight.headers["Access-Control-Allow-Headers"].lower()


def test_without_authentication_only_named_web_pages_can_call(start_service):
    service = start_service(no_auth={"cors_origins": ("https://sandbox.cds-hooks.org",)})
    assert status(service, {"Origin": "https://sandbox.cds-hooks.org"}) == 200
    assert status(service, {"Origin": "https://other.example"}) == 403
    assert status(service, {"Host": "rebound.example"}) == 403
