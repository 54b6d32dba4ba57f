"""SIGTERM: what has been begun is finished or handed back, and no process is left."""

import os
import signal
import socket

import pytest

from tests import faults
from tests.servers.breakable import alive
from tests.servers.chartside import eventually
from tests.servers.installation import Installation
from tests.service import REVIEW
from tests.traffic import Traffic

pytestmark = pytest.mark.server

PATIENTS = faults.Patients(workup_every=1)
JOBS = "SELECT state, attempts FROM jobs ORDER BY asked_at"


def assert_ends_with_no_orphan(command, family):
    assert command.process.wait(120) == 0
    eventually(lambda: not any(map(alive, family)), 10)


def test_the_server_turns_unready_answers_what_it_has_begun_and_hands_its_job_back(tmp_path):
    with Installation(tmp_path, shared=False, serve=("--drain-seconds", "3")) as site:
        traffic, body = Traffic(site, PATIENTS, clients=0), PATIENTS()
        head = (
            f"POST {REVIEW} HTTP/1.1\r\nHost: x\r\nAuthorization: {site.ehr.headers()['Authorization']}\r\n"
        )
        with (
            site.model.held(traffic.call),
            socket.create_connection(("127.0.0.1", site.server.port), timeout=120) as begun,
        ):
            begun.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body[:100])
            family = site.server.family()
            site.server.process.terminate()
            eventually(lambda: site.server.readiness() == 503)
            assert traffic.call().status == 200
            eventually(lambda: site.server.readiness() is None)
            begun.sendall(body[100:])
            assert begun.makefile("rb").read().startswith(b"HTTP/1.1 200")
            begun.close()
            assert_ends_with_no_orphan(site.server, family)
        assert site.rows(JOBS) == [("queued", 0)] * 3


def test_a_worker_finishes_a_short_job_and_hands_back_a_long_one(tmp_path):
    with Installation(tmp_path, workers=1) as site:
        traffic = Traffic(site, PATIENTS, clients=0)
        with site.model.held(traffic.call):
            family = site.worker.family()
            os.killpg(site.worker.process.pid, signal.SIGTERM)  # as systemd does
            assert_ends_with_no_orphan(site.worker, family)
        assert site.rows(JOBS) == [("queued", 0)]

        with site.model.held(site.worker.start):
            family = site.worker.family()
            site.worker.process.terminate()
            eventually(lambda: "Stopping" in site.worker.log.read_text())
        assert_ends_with_no_orphan(site.worker, family)
        assert site.rows(JOBS) == [("done", 1)]
        assert faults.losses(site, traffic.answers) == {}
