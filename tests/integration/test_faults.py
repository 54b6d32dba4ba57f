"""Parts of an installation fail while hooks keep coming. After each, the record must be whole."""

import time
from contextlib import contextmanager

import pytest

from tests import faults
from tests.servers.breakable import alive
from tests.servers.chartside import eventually
from tests.servers.installation import Installation
from tests.traffic import Traffic

pytestmark = pytest.mark.server

QUICK = {"lease_seconds": 2, "retry_seconds": 0.1, "max_attempts": 5}
PATIENTS = faults.Patients(workup_every=8)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Installation(tmp_path_factory.mktemp("site"), jobs=QUICK) as site:
        yield site


@contextmanager
def under_load(site):
    """Afterwards hooks must be answered again, new jobs be done, and nothing have been lost."""
    with Traffic(site, PATIENTS, clients=3, pause=0.1) as traffic:
        eventually(lambda: 200 in statuses(traffic.answers))
        yield traffic
        before = sum(site.jobs().values())
        eventually(lambda: statuses(traffic.answers[-6:]) == {200} and sum(site.jobs().values()) > before)
    assert faults.losses(site, traffic.answers) == {}


def statuses(answers):
    return {answer.status for answer in answers}


def next_answers(traffic, count=6):
    now = time.monotonic()
    return eventually(lambda: len(answers := traffic.since(now)) >= count and answers)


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


def test_a_frozen_web_worker_loses_its_hold_on_the_chain(site):
    with under_load(site) as traffic, faults.web_worker_frozen_in_the_chain(site) as worker:
        eventually(lambda: traffic.call().status == 200)
        assert alive(worker), "The lock was freed only by the worker's death."


def test_sqlite_on_a_full_disk_refuses_hooks_and_recovers(tmp_path):
    with (
        Installation(tmp_path, shared=False, jobs=QUICK) as site,
        under_load(site) as traffic,
        faults.chartside_disk_full(site),
    ):
        assert statuses(next_answers(traffic)) == {503}
