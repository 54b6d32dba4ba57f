"""The slow lane as real processes, also when they are killed, hung or robbed of their messages."""

import json
import threading
import uuid
from base64 import b64decode
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path

import httpx
import psutil
import pytest
from click.testing import CliRunner
from sqlalchemy import select

from cds_service.cli import main
from cds_service.settings import Settings
from cds_service.store import Store, migrate, schema
from cds_service.store.database import Database
from tests.builders import ago
from tests.radiographs import MRN, chest_dicom, generated_weights, patient_with_mrn, store, study_resources
from tests.servers.chartside import environment, eventually, group_of, serving, working
from tests.service import PUBLIC_URL, REVIEW, Client, about, hook, ids

pytestmark = [pytest.mark.server, pytest.mark.imaging]

QUICK = {"retry_seconds": 0.1, "max_attempts": 5}
"""With the usual lease: on a busy machine, importing torch can hold the heartbeat up for seconds."""


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return generated_weights(tmp_path_factory.mktemp("weights"))


class Site:
    """One installation, whose processes end with the test."""

    def __init__(self, stack, folder, **settings):
        self._stack, self._folder, self.settings = stack, folder, settings

    def serve(self, *arguments, **settings):
        self.settings |= settings
        with closing(Database(self._stored)) as database:
            migrate.upgrade(database)
        self.http = self._stack.enter_context(serving(self._log(), self.env, "--workers", "1", *arguments))

    def worker(self):
        return self._stack.enter_context(working(self._log(), self.env, "--queue", "imaging"))

    def cards(self, body, headers=dict):
        return self.http.post(REVIEW, json=body, headers=headers()).raise_for_status().json()["cards"]

    def settled(self, body, headers=dict):
        """The first cards that are not the pending one."""
        return eventually(lambda: ids(cards := self.cards(body, headers)) != ["pending"] and [cards])[0]

    def record(self):
        """The ids of the slow runs, and the jobs."""
        with closing(Store.open(self._stored)) as opened, opened.database.reading() as connection:
            jobs = connection.execute(select(schema.jobs)).all()
            headers = opened.runs.latest(jobs[0].tenant, 10_000)
        return [header.id for header in headers if header.pipeline == "chest"], jobs

    @property
    def env(self):
        return environment(**self.settings)

    @property
    def _stored(self):
        return Settings(database_url=self.settings.get("database_url"))

    def _log(self):
        return self._folder / f"{uuid.uuid4()}.log"


@pytest.fixture
def built_in(tmp_path, weights):
    with ExitStack() as stack:
        yield Site(stack, tmp_path, imaging=weights, jobs=QUICK)


@pytest.fixture
def production(tmp_path, weights, postgres_url, broker):
    with ExitStack() as stack:
        yield Site(
            stack, tmp_path, imaging=weights, jobs=QUICK, database_url=postgres_url, broker_url=broker.url
        )


@pytest.fixture
def held(archive):
    """An archive that answers nothing until its `gate` is set. Its `hook` names its one study."""
    archive.files, archive.gate = [chest_dicom()], threading.Event()
    archive.script = lambda request: archive.gate.wait() and None
    archive.hook = hook(patient_with_mrn(), *study_of(*archive.files, url=archive.url))
    yield archive
    archive.gate.set()


def study_of(file, url, **fields):
    return study_resources(file, url=url, at=ago(datetime.now(UTC), hours=2), **fields)


def job_process(process):
    """A Celery worker's one child, or the child of `serve` that is no web worker."""
    children = psutil.Process(process.pid).children()
    return next(child for child in children if "serve" not in child.cmdline())


def assert_done_once(site, body, attempts):
    [card] = site.settled(body)
    runs, [job] = site.record()
    assert (about(card)["id"], runs) == ("chest-xray", [about(card)["trajectory"]])
    assert (job.state, job.attempts) == ("done", attempts)


def test_from_a_signed_hook_through_hapi_redis_celery_orthanc_and_postgresql_to_a_card(
    production, hapi, orthanc, tmp_path
):
    patient_id, client = f"chest-{uuid.uuid4()}", Client(tmp_path)
    store(orthanc, file := chest_dicom(MRN))
    study, endpoint = study_of(file, orthanc, subject={"reference": f"Patient/{patient_id}"})
    for resource in (patient_with_mrn(id=patient_id), endpoint, study):
        url = f"{hapi}/{resource['resourceType']}/{resource['id']}"
        written = httpx.put(url, json=resource, timeout=300, trust_env=False)
        assert written.is_success, written.text
    servers = {"fhir_servers": [hapi], "dicomweb_servers": [{"url": orthanc}], "deadline_seconds": 120}
    production.serve(public_url=PUBLIC_URL, ehr=[client.entry(jwks_file=str(client.jwks_file), **servers)])
    body = hook(patient_with_mrn(id=patient_id), fhirServer=hapi) | {"prefetch": {}}

    assert ids(production.cards(body, client.headers)) == ["pending"]
    production.worker()
    [card] = production.settled(body, client.headers)

    assert (about(card)["id"], production.record()[0]) == ("chest-xray", [about(card)["trajectory"]])
    assert "torchxrayvision" in card["detail"]
    for pid in group_of(production.http.process):
        assert "libtorch" not in Path(f"/proc/{pid}/maps").read_text()
    report = CliRunner().invoke(main, ["doctor", "--json"], env=production.env).stdout.splitlines()
    said = {line["check"]: line["status"] for line in map(json.loads, report)}
    assert [said[check] for check in ("workers", "backlog", "imaging", "archives")] == ["ok"] * 4


def test_killing_a_workers_pool_process_in_the_middle_of_a_job_loses_nothing(production, held):
    production.serve("--no-auth")
    worker = production.worker()
    assert ids(production.cards(held.hook)) == ["pending"]
    eventually(lambda: held.requests)
    job_process(worker).kill()
    held.gate.set()
    assert_done_once(production, held.hook, attempts=2)


def test_flushing_redis_before_and_during_a_job_loses_nothing(production, held, broker):
    production.serve("--no-auth")
    production.cards(held.hook)
    [message] = eventually(lambda: broker.lrange("imaging", 0, -1))
    arguments, keywords, _ = json.loads(b64decode(json.loads(message)["body"]))
    assert (arguments, keywords) == ([production.record()[1][0].id], {})

    broker.flushall()
    production.worker()
    eventually(lambda: held.requests)
    broker.flushall()
    broker.lpush("imaging", message)  # and a copy that turns up late
    held.gate.set()
    assert_done_once(production, held.hook, attempts=1)
    eventually(lambda: not broker.llen("imaging") and not broker.hlen("unacked"))
    assert_done_once(production, held.hook, attempts=1)


def test_the_built_in_worker_is_replaced_when_it_is_killed_in_the_middle_of_a_job(built_in, held):
    built_in.serve("--no-auth")
    assert ids(built_in.cards(held.hook)) == ["pending"]
    eventually(lambda: held.requests)
    job_process(built_in.http.process).kill()
    held.gate.set()
    assert_done_once(built_in, held.hook, attempts=2)


@pytest.mark.parametrize("kind", ["built_in", "production"])
def test_a_hung_job_ends_at_its_time_limit_and_the_next_job_still_runs(request, kind, held):
    site = request.getfixturevalue(kind)
    site.serve("--no-auth", jobs=QUICK | {"time_limit_seconds": 8, "max_attempts": 1})
    if kind == "production":
        site.worker()
    [card] = site.settled(held.hook)
    assert "passed its time limit" in card["detail"]

    held.files = [chest_dicom()[:-100_000]]
    held.gate.set()
    [card] = site.settled(hook(patient_with_mrn(), *study_of(*held.files, url=held.url)))
    assert (about(card)["id"], "cut short" in card["detail"]) == ("incomplete", True), card
