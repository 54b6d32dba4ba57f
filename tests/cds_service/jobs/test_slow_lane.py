"""The job system, on both databases, with a slow pipeline of the tests' own and a clock that they move."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest
from sqlalchemy import select

from agents.core.check import check
from agents.core.errors import CheckFailed, NotApplicable, TryLater
from agents.core.finding import Evidence, Finding, Guideline
from agents.core.pipeline import Pipeline
from agents.pipelines import catalogue
from cds_service.jobs.runner import Runner
from cds_service.settings import Settings
from cds_service.store import migrate, schema
from cds_service.store.database import Database
from fhir_adapter.chart import Chart
from fhir_adapter.needs import Needs
from tests.builders import ago, bundle, observation, patient, resource
from tests.service import REVIEW, about, hook, ids


class Reader:
    """A slow pipeline that finds something in the newest study."""

    def __init__(self):
        self.calls, self.meanwhile = 0, lambda: None

        @check("shadow", "shadow", needs={"imaging": None})
        def shadow(run):
            """A shadow."""
            self.calls += 1
            self.meanwhile()
            source = run.chart.studies[-1].source
            run.images["map"] = b"png"
            evidence, guideline = (Evidence(source),), Guideline("test")
            yield Finding(
                id="shadow",
                key="shadow",
                summary=source,
                severity="info",
                evidence=evidence,
                guideline=guideline,
            )

        self.check = shadow
        self.pipeline = Pipeline("shadows", "1", "slow", (shadow,), id, Needs.of({}), self.select, "imaging")

    def select(self, run):
        if not run.chart.studies:
            raise NotApplicable("No study.")
        return Chart(patient=run.chart.patient, as_of=run.chart.as_of, studies=run.chart.studies)

    def raises(self, error):
        def fail():
            raise error

        self.meanwhile = fail


@pytest.fixture
def reader(monkeypatch):
    reader, usual = Reader(), catalogue.pipeline
    usual("review")  # assembled, and cached, before the check is added
    monkeypatch.setitem(catalogue.all_checks(), "shadow", reader.check)
    monkeypatch.setattr(catalogue, "slow_pipelines", lambda: (reader.pipeline,))
    monkeypatch.setattr(
        catalogue, "pipeline", lambda name: reader.pipeline if name == "shadows" else usual(name)
    )
    return reader


@pytest.fixture
def start(start_service, database_url, reader):
    with closing(Database(Settings(database_url=database_url))) as database:
        migrate.upgrade(database)
    return lambda **settings: start_service(database_url=database_url, **settings)


@pytest.fixture
def service(start):
    return start()


def study(name="a", days=2, **fields):
    return resource("ImagingStudy", id=name, status="available", started=ago(days=days), **fields)


def jobs(service):
    with service.store.database.reading() as connection:
        return connection.execute(select(schema.jobs).order_by(schema.jobs.c.asked_at)).all()


def states(service):
    return [job.state for job in jobs(service)]


def work(service):
    runner = Runner(service.runtime.settings, service.store, lambda: service.now)
    for job_id in service.store.jobs.due(["imaging"], service.now, 99):
        runner.run(job_id)


def test_the_first_hook_says_pending_and_the_next_has_the_result(service):
    [pending] = service.cards(hook(study()))
    assert (about(pending)["id"], pending["indicator"]) == ("pending", "info")
    work(service)
    [card] = service.cards(hook(study()))
    [job] = jobs(service)
    assert (card["summary"], about(card)["trajectory"], job.body) == ("ImagingStudy/a", job.run_id, None)
    assert service.http.get(f"/api/v1/trajectories/{job.run_id}").json["images"] == ["map"]
    assert service.http.get(f"/api/v1/trajectories/{job.run_id}/images/map").data == b"png"


def test_a_chart_with_nothing_for_the_lane_starts_no_job(service):
    assert (service.cards(hook()), jobs(service)) == ([], [])


def test_ten_clinicians_opening_one_chart_start_one_job_and_ten_workers_run_it_once(service, reader):
    def open_chart(user):
        return service.http.application.test_client().post(
            REVIEW, json=hook(study(), user=f"Practitioner/{user}")
        )

    with ThreadPoolExecutor(10) as pool:
        assert [ids(answer.json["cards"]) for answer in pool.map(open_chart, range(10))] == [["pending"]] * 10
        list(pool.map(lambda _: work(service), range(10)))
    assert (states(service), reader.calls) == (["done"], 1)


def test_time_and_a_new_heart_rate_do_not_outdate_a_result(service):
    service.cards(hook(study()))
    work(service)
    service.wait(hours=5)
    assert [card["summary"] for card in service.cards(hook(study(), observation("heart-rate", 70)))] == [
        "ImagingStudy/a"
    ]


def test_a_new_study_leaves_the_old_result_marked_as_outdated_until_its_own_is_ready(service):
    service.cards(hook(study()))
    work(service)
    service.wait(minutes=1)
    both = hook(study(), study("b", 1))
    assert [card["summary"] for card in service.cards(both)] == ["Outdated: ImagingStudy/a"]
    work(service)
    assert [card["summary"] for card in service.cards(both)] == ["ImagingStudy/b"]


def test_a_result_is_not_shown_to_a_viewer_whose_chart_lacks_its_source(service):
    service.cards(hook(study(), study("restricted", 1)))
    work(service)
    assert ids(service.cards(hook(study(), user="Practitioner/other"))) == ["pending"]
    retracted = study("restricted", 1) | {"status": "entered-in-error"}
    assert ids(service.cards(hook(study(), retracted))) == ["pending"]


def test_the_same_id_on_another_server_gets_its_own_job(service):
    service.cards(hook(study(), fhirServer="https://here.invalid"))
    work(service)
    assert ids(service.cards(hook(study(), fhirServer="https://there.invalid"))) == ["pending"]


def test_a_newer_job_replaces_a_queued_one_which_can_be_asked_for_again(service):
    for studies in ([study()], [study(), study("b", 1)]):
        service.cards(hook(*studies))
        service.wait(seconds=1)
    assert states(service) == ["replaced", "queued"]
    service.cards(hook(study()))
    assert (states(service), jobs(service)[0].body) == (["replaced", "queued"], None)


def test_a_full_queue_refuses_more_and_the_card_says_so(start):
    service = start(jobs={"max_queued": 1})
    service.cards(hook(study()))
    [card] = service.cards(hook(patient(id="p2"), study(subject=None)))
    assert "Too many jobs" in card["detail"]
    assert ids(service.cards(hook(study(), study("b", 1)))) == ["pending"]


def test_an_outage_is_retried_with_growing_pauses_and_then_reported(service, reader):
    reader.raises(TryLater("The archive did not answer."))
    service.cards(hook(study()))
    calls = []
    for seconds in (0, 4, 1, 19, 1, 600):
        service.wait(seconds=seconds)
        work(service)
        calls.append(reader.calls)
    assert calls == [1, 1, 2, 2, 3, 3]
    [card] = service.cards(hook(study()))
    assert (about(card)["id"], states(service)) == ("incomplete", ["failed"])
    assert "The archive did not answer." in card["detail"]


def test_a_refusal_is_recorded_and_not_retried_until_it_is_asked_for_much_later(service, reader):
    reader.raises(CheckFailed("The file is truncated."))
    service.cards(hook(study()))
    work(service)
    service.wait(minutes=29)
    assert "truncated" in service.cards(hook(study()))[0]["detail"]
    work(service)
    stored = service.http.get(f"/api/v1/trajectories/{jobs(service)[0].run_id}").json
    assert (reader.calls, stored["not_assessed"][0]["reason"]) == (1, "The file is truncated.")
    service.wait(minutes=1)
    assert ids(service.cards(hook(study()))) == ["pending"]


def test_a_crash_counts_as_an_attempt(service):
    service.cards(hook(study()))
    for _ in range(3):
        assert service.store.jobs.claim(jobs(service)[0].id, service.now)
        assert service.store.jobs.sweep(service.now) == 0
        service.wait(seconds=21)
        assert service.store.jobs.sweep(service.now) == 1
        service.wait(seconds=60)
    assert "The worker stopped" in service.cards(hook(study()))[0]["detail"]


def test_a_worker_that_was_given_up_for_dead_cannot_store_a_second_result(service, reader):
    def overtaken():
        reader.meanwhile = lambda: None
        service.wait(seconds=21)
        service.store.jobs.sweep(service.now)
        service.wait(seconds=5)
        work(service)

    reader.meanwhile = overtaken
    service.cards(hook(study()))
    work(service)
    slow_runs = [
        header.id for header in service.store.runs.latest("local", 9) if header.pipeline == "shadows"
    ]
    assert (reader.calls, slow_runs) == (2, [jobs(service)[0].run_id])


def test_a_live_worker_keeps_renewing_its_lease(start, reader):
    service = start(jobs={"lease_seconds": 1})
    service.cards(hook(study()))

    def wait_for_renewal():
        first, give_up = jobs(service)[0].due_at, time.monotonic() + 30
        while jobs(service)[0].due_at == first:
            assert time.monotonic() < give_up
            time.sleep(0.05)

    reader.meanwhile = wait_for_renewal
    Runner(service.runtime.settings, service.store, lambda: datetime.now(UTC)).run(jobs(service)[0].id)
    assert states(service) == ["done"]


def test_work_that_no_worker_takes_does_not_stay_pending_for_ever(service):
    service.cards(hook(study()))
    service.wait(minutes=16)
    assert "overdue" in service.cards(hook(study()))[0]["detail"]


def test_work_on_a_chart_that_keeps_changing_does_not_stay_pending_for_ever(service):
    for number in range(2):
        assert ids(service.cards(hook(study(f"s{number}")))) == ["pending"]
        service.wait(minutes=8)
    assert "overdue" in service.cards(hook(study("s2")))[0]["detail"]
    assert sorted(states(service)) == ["queued", "replaced", "replaced"]


def test_a_slow_result_can_be_dismissed_like_any_other(service):
    service.cards(hook(study()))
    work(service)
    service.answer(service.cards(hook(study()))[0])
    assert service.cards(hook(study())) == []


@pytest.mark.parametrize(("mode", "started"), [("silent", 1), ("off", 0)])
def test_a_slow_check_that_is_silent_or_off_shows_no_pending_card(start, mode, started):
    service = start(findings={"shadow": {"mode": mode}})
    assert (service.cards(hook(study())), len(jobs(service))) == ([], started)


def test_a_broken_lane_does_not_cost_the_fast_lanes_cards(service):
    with service.store.database.writing() as connection:
        connection.exec_driver_sql("DROP TABLE jobs")
    assert ids(service.cards(hook(study(), observation("potassium", 7.1)))) == ["critical-lab", "incomplete"]


def test_the_api_warms_the_lane_so_that_the_first_hook_has_the_result(service):
    [job] = service.http.post("/api/v1/assessments", json=bundle(patient(), study())).json["jobs"]
    assert service.http.get(f"/api/v1/jobs/{job['id']}").json["state"] == "queued"
    work(service)
    [card] = service.cards(hook(study()))
    assert service.http.get(f"/api/v1/jobs/{job['id']}").json["trajectory"] == about(card)["trajectory"]
    assert service.store.jobs.get("another-tenant", job["id"]) is None
