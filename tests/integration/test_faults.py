"""Parts of an installation fail while hooks keep coming. After each, the record must be whole."""

import os
import signal
import time
from contextlib import ExitStack

import pytest

from tests import faults
from tests.faults import PATIENTS, next_answers, statuses, under_load
from tests.servers.breakable import alive
from tests.servers.chartside import eventually
from tests.servers.installation import Installation
from tests.traffic import Traffic

pytestmark = pytest.mark.server


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    with Installation(tmp_path_factory.mktemp("site"), jobs=faults.QUICK) as installation:
        yield installation


@pytest.fixture
def site(installation):
    return installation.whole()


@pytest.mark.parametrize("fault", [faults.web_worker_killed, faults.master_killed])
def test_a_killed_server_costs_only_the_hooks_that_it_did_not_answer(site, fault):
    with under_load(site) as traffic, fault(site):
        pass
    assert statuses(traffic.answers) <= {200, None}
    eventually(lambda: len(site.server.web_workers()) == 2)


@pytest.mark.parametrize(
    "fault",
    [
        faults.dispatcher_killed,
        faults.job_worker_killed,
        faults.redis_killed,
        faults.redis_frozen,
        faults.chartside_disk_full,
    ],
)
def test_no_hook_fails_for_the_slow_lane_or_the_log(site, fault):
    with under_load(site) as traffic, fault(site):
        during = next_answers(traffic, 16)
    assert statuses(traffic.answers) == {200}
    assert all("anaemia" in [card[0] for card in answer.cards] for answer in during)


@pytest.mark.parametrize("fault", [faults.postgres_killed, faults.postgres_frozen, faults.postgres_disk_full])
def test_without_its_database_every_hook_gets_503_and_none_is_left_waiting(site, fault):
    with under_load(site) as traffic, fault(site):
        began = time.monotonic()
        eventually(lambda: len({answer.client for answer in traffic.since(began)}) == 3)
        assert statuses(next_answers(traffic)) == {503}
        eventually(lambda: site.server.readiness() == 503 or fault is faults.postgres_disk_full)
    assert statuses(traffic.answers) == {200, 503}
    eventually(lambda: site.server.readiness() == 200)


def test_connections_that_postgresql_ended_while_they_were_idle_cost_no_hook(site):
    traffic = Traffic(site, PATIENTS, clients=0)
    traffic.call()
    others = "FROM pg_stat_activity WHERE application_name = 'chartside' AND pid <> pg_backend_pid()"
    assert site.rows(f"SELECT pg_terminate_backend(pid, 60000) {others}")
    assert statuses(traffic.call() for _ in range(4)) == {200}
    assert faults.losses(site, traffic.answers) == {}


def test_a_frozen_web_worker_loses_its_hold_on_the_chain(site):
    with under_load(site) as traffic, faults.web_worker_frozen_in_the_chain(site) as worker:
        eventually(lambda: traffic.call().status == 200)
        assert alive(worker), "The lock was freed only by the worker's death."


def test_a_stopping_worker_hands_back_a_long_job_and_finishes_a_short_one(site):
    traffic = Traffic(site, PATIENTS.needing_workup, clients=0)
    latest = "SELECT state, attempts FROM jobs ORDER BY asked_at DESC LIMIT 1"
    with site.model.held(traffic.call), site.worker.stopping():
        os.killpg(site.worker.process.pid, signal.SIGTERM)  # as systemd does
    assert site.rows(latest) == [("queued", 0)]

    with ExitStack() as stopped, site.model.held(site.worker.start):
        stopped.enter_context(site.worker.stopping())
        site.worker.process.terminate()
        eventually(lambda: "Stopping" in site.worker.log.read_text())
    assert site.rows(latest) == [("done", 1)]
    assert faults.losses(site, traffic.answers) == {}
