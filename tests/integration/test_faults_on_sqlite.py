"""`serve` alone, which keeps the record in SQLite and runs the jobs itself: a full disk, and SIGTERM."""

import socket

import pytest

from tests import faults
from tests.faults import PATIENTS, next_answers, statuses, under_load
from tests.servers.chartside import eventually
from tests.servers.installation import Installation
from tests.service import REVIEW
from tests.traffic import Traffic

pytestmark = pytest.mark.server


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    folder, serve = tmp_path_factory.mktemp("site"), ("--drain-seconds", "3")
    with Installation(folder, shared=False, serve=serve, jobs=faults.QUICK) as installation:
        yield installation


@pytest.fixture
def site(installation):
    return installation.whole()


def test_on_a_full_disk_hooks_get_503_until_there_is_room(site):
    with under_load(site) as traffic, faults.chartside_disk_full(site):
        assert statuses(next_answers(traffic)) == {503}


def test_a_stopping_server_turns_unready_answers_what_it_has_begun_and_hands_its_job_back(site):
    traffic, body = Traffic(site, PATIENTS.needing_workup, clients=0), PATIENTS.needing_workup()
    head = f"POST {REVIEW} HTTP/1.1\r\nHost: x\r\nAuthorization: {site.ehr.headers()['Authorization']}\r\n"
    with (
        site.model.held(traffic.call),
        site.server.stopping(),
        socket.create_connection(("127.0.0.1", site.server.port), timeout=120) as begun,
        begun.makefile("rb") as answer,
    ):
        begun.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body[:100])
        site.server.process.terminate()
        eventually(lambda: site.server.readiness() == 503)
        assert traffic.call().status == 200
        eventually(lambda: site.server.readiness() is None)
        begun.sendall(body[100:])
        assert answer.readline().startswith(b"HTTP/1.1 200")
    assert site.rows("SELECT state, attempts FROM jobs WHERE state <> 'done'") == [("queued", 0)] * 3
