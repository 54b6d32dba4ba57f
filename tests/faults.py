"""The faults that an installation is put through, by the tests and by benchmarks/faults.py.

Each is a context manager: the fault lasts for its block, and then its cause is gone. Nothing is done for
Chartside but what an init system does, which is to start a program that has ended.
"""

import json
import time
from collections import Counter
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import count

import psycopg

from cds_service.store import Store
from cds_service.store.verify import verify
from tests.builders import ago, observation, patient
from tests.servers.breakable import alive, frozen
from tests.servers.chartside import eventually
from tests.service import hook
from tests.traffic import Traffic


@contextmanager
def web_worker_killed(site):
    eventually(lambda: len(site.server.web_workers()) > 1)
    site.server.web_workers()[0].kill()
    yield


@contextmanager
def dispatcher_killed(site):
    eventually(site.server.job_processes)[0].kill()
    yield


@contextmanager
def master_killed(site):
    master, *children = site.server.family()
    master.kill()
    yield
    site.server.start()
    eventually(lambda: not any(map(alive, children)))


@contextmanager
def job_worker_killed(site):
    with site.model.held():
        site.worker.kill()
    yield
    site.worker.start()


@contextmanager
def redis_killed(site):
    with site.model.held():
        site.redis.kill()
    yield
    site.redis.start()


@contextmanager
def redis_frozen(site):
    with site.redis.frozen():
        yield


@contextmanager
def postgres_killed(site):
    with site.model.held():
        site.postgres.kill()
    yield
    site.postgres.start()


@contextmanager
def postgres_frozen(site):
    """With a hook in the middle of its transaction."""
    with _hook_waiting_for_the_chain(site), site.postgres.frozen():
        yield


@contextmanager
def postgres_disk_full(site):
    """PostgreSQL ends when it cannot write its log, and may do so only after there is room again."""
    with site.postgres.disk_full():
        yield
    site.postgres.kill()
    site.postgres.start()


@contextmanager
def chartside_disk_full(site):
    """That of its logs and, without PostgreSQL, of its database."""
    with site.server.disk_full():
        if site.worker:
            with site.worker.disk_full():
                yield
        else:
            yield


@contextmanager
def web_worker_frozen_in_the_chain(site):
    """It gets the tenant's lock while it is frozen, so it will not let go."""
    with _hook_waiting_for_the_chain(site) as (worker, holder), frozen([worker]):
        holder.rollback()
        yield worker


@contextmanager
def _hook_waiting_for_the_chain(site):
    """Gives the web worker that waits, and the connection that holds the lock."""

    def waiting():
        ports = {
            port
            for [port] in site.rows("SELECT client_port FROM pg_stat_activity WHERE wait_event_type = 'Lock'")
        }
        workers = site.server.web_workers()
        return next(
            (w for w in workers if any(c.laddr.port in ports for c in w.net_connections("tcp"))), None
        )

    with closing(psycopg.connect(f"{site.postgres.url}/postgres")) as holder:
        holder.execute("SELECT * FROM chains FOR UPDATE")
        yield eventually(waiting), holder


class Patients:
    """Makes hooks' bodies. Each is of a new patient with anaemia, and some need a workup too."""

    def __init__(self, workup_every):
        self._every, self._numbers = workup_every, count()

    def __call__(self):
        number = next(self._numbers)
        return self._body(number, number % self._every == 0)

    def needing_workup(self):
        return self._body(next(self._numbers), True)

    def _body(self, number, workup):
        whose = {"subject": {"reference": f"Patient/p{number}"}, "at": ago(datetime.now(UTC), hours=1)}
        results = [observation("haemoglobin", 10, **whose)]
        if workup:
            results.append(observation("potassium", 7.1, **whose))
        return json.dumps(hook(patient(id=f"p{number}"), *results)).encode()


PATIENTS = Patients(workup_every=12)
QUICK = {"lease_seconds": 2, "retry_seconds": 0.1, "max_attempts": 5}
"""The [jobs] of tests, which do not wait for the usual lease."""


@contextmanager
def under_load(site):
    """Afterwards hooks must be answered again, new jobs be done, and nothing have been lost."""
    with Traffic(site, PATIENTS, clients=3, pause=0.1) as traffic:
        eventually(lambda: 200 in statuses(traffic.answers))
        yield traffic
        before = sum(site.jobs().values())
        eventually(lambda: statuses(traffic.answers[-6:]) == {200} and sum(site.jobs().values()) > before)
    assert losses(site, traffic.answers) == {}


def statuses(answers):
    return {answer.status for answer in answers}


def next_answers(traffic, count=6):
    now = time.monotonic()
    return eventually(lambda: len(answers := traffic.since(now)) >= count and answers)


def unrecorded(site, answers):
    """How many of the cards that were answered are not in the record.

    A slow result's card is stored with the hook that showed it, but names its job's run.
    """
    cards = {uuid for [uuid] in site.rows("SELECT uuid FROM cards JOIN run_headers ON id = run_id")}
    runs = {run for [run] in site.rows("SELECT id FROM run_headers")}
    return sum(uuid not in cards or run not in runs for answer in answers for _, uuid, run in answer.cards)


def losses(site, answers):
    """What is wrong with the record once the jobs have ended. No hook may be under way."""
    eventually(lambda: not site.jobs().keys() & {"queued", "running"})
    headers = dict(site.rows("SELECT id, pipeline FROM run_headers"))
    jobs = site.rows("SELECT state, run_id FROM jobs")
    made, slow_runs = Counter(run for _, run in jobs), Counter(r for r in headers if headers[r] != "review")
    with closing(Store.open(site.settings)) as store:
        broken = [fault for report in verify(store) for fault in report.faults]
    found = {
        "cards with no record": unrecorded(site, answers),
        "jobs that are not done": sum(state != "done" for state, _ in jobs),
        "jobs without exactly one run": ((made - slow_runs) + (slow_runs - made)).total(),
        "faults in the chain": len(broken),
    }
    return {what: number for what, number in found.items() if number}
