"""`chartside serve` as an operator runs it: several processes, real sockets, signed calls."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from http.client import HTTPConnection

import pytest

from tests.builders import ago, observation, patient
from tests.servers.chartside import environment, eventually, group_of, serving
from tests.servers.scripted_fhir import Answer, ScriptedFhir
from tests.service import PUBLIC_URL, REVIEW, Client, hook, ids

pytestmark = pytest.mark.server


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    client = Client(folder)
    chart = (
        patient(name=[{"family": "Plantedname"}]),
        observation("potassium", 7.1, at=ago(datetime.now(UTC), hours=1)),
    )
    with ScriptedFhir(*chart, token="planted-token") as fhir, ScriptedFhir(*chart) as unlisted:
        entry = client.entry(jwks_file=str(client.jwks_file), fhir_servers=[fhir.url], deadline_seconds=5)
        env = environment(data_dir=str(folder), public_url=PUBLIC_URL, ehr=[entry], max_body_mb=1)
        with serving(folder / "serve.log", env, "--workers", "2") as http:
            http.client, http.fhir, http.unlisted, http.log = client, fhir, unlisted, folder / "serve.log"
            yield http


def fetching(site, server):
    request = hook(fhirServer=server.url, fhirAuthorization={"access_token": "planted-token"}) | {
        "prefetch": {}
    }
    return site.post(REVIEW, json=request, headers=site.client.headers())


def test_a_signed_hook_with_no_prefetch_gets_its_card_and_leaves_nothing_in_the_log(site):
    assert ids(fetching(site, site.fhir).json()["cards"]) == ["critical-lab"]
    assert "patient-review for general" in site.log.read_text()
    assert "planted" not in site.log.read_text().lower()


def test_a_server_that_is_not_the_tenants_is_never_called(site):
    assert (fetching(site, site.unlisted).status_code, site.unlisted.requests) == (412, [])


@pytest.mark.parametrize("fault", [Answer(401), Answer(200, "<html></html>"), Answer(delay=600)])
def test_a_broken_or_hung_search_costs_only_its_section(site, fault):
    site.fhir.on("AllergyIntolerance", fault, times=1)
    cards = fetching(site, site.fhir).json()["cards"]
    assert ids(cards) == ["critical-lab", "incomplete"]
    assert "allergies" in cards[1]["summary"]


def test_one_token_sent_many_times_at_once_works_once(site):
    headers = site.client.headers()
    with ThreadPoolExecutor(12) as pool:
        statuses = pool.map(lambda _: site.post(REVIEW, json=hook(), headers=headers).status_code, range(12))
    assert sorted(statuses) == [200] + [401] * 11


def test_a_body_beyond_the_limit_is_refused_by_its_length_before_it_is_sent(site):
    head = f"POST {REVIEW} HTTP/1.1\r\nHost: x\r\nAuthorization: {site.client.headers()['Authorization']}\r\n"
    with socket.create_connection((site.base_url.host, site.base_url.port), timeout=60) as connection:
        connection.sendall(f"{head}Content-Length: 99999999\r\n\r\n".encode())
        answer = connection.recv(1000)
    assert answer.startswith(b"HTTP/1.1 413")
    assert b"Connection: close" in answer


def test_a_connection_serves_the_next_hook_after_a_large_one_was_refused_unread(site):
    body = json.dumps(hook()).ljust(900_000)
    with closing(HTTPConnection(site.base_url.host, site.base_url.port, timeout=60)) as connection:
        for headers, status in (({}, 401), (site.client.headers(), 200)):
            connection.request("POST", REVIEW, body, headers)
            response = connection.getresponse()
            assert (response.status, bool(response.read())) == (status, True)


def test_a_chunked_body_is_read_and_has_the_same_limit(site):
    def send(padding):
        chunks = iter([json.dumps(hook()).encode(), b" " * padding])
        return site.post(REVIEW, content=chunks, headers=site.client.headers())

    assert send(10).json() == {"cards": []}
    assert send(2**20).status_code == 413


@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_no_process_outlives_the_server(tmp_path, stop):
    with serving(tmp_path / "serve.log", environment(), "--no-auth", "--workers", "1") as http:
        eventually(lambda: len(group_of(http.process)) == 3)  # master, web worker, job process
        getattr(http.process, stop)()
        assert http.process.wait(60) == (0 if stop == "terminate" else -9)
        eventually(lambda: not group_of(http.process))
