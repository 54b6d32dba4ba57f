from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest

from cds_service.jobs.broker import Doorbell
from cds_service.settings import Jobs, Settings
from cds_service.store import Store, StoreUnavailable, schema
from cds_service.store.database import Database
from cds_service.store.formats import JobInput
from cds_service.store.job_queue import JobQueue
from cds_service.store.jobs import backlog
from cds_service.store.keys import key_number_in
from tests.builders import NOW
from tests.cds_service.store.records import CALLER, chartside, rows, run_of


def ask(queue, patient="p1", recipe=b"", pipeline="workup", at=NOW):
    return queue.ask("local", pipeline, "agents", JobInput(run_of(patient).chart, CALLER), recipe, at)


def states(store):
    return sorted(row["state"] for row in rows(store, schema.jobs))


def test_a_newer_job_replaces_a_waiting_one_even_when_the_queue_is_full(store):
    queue = JobQueue(store.database, store.key, Jobs(max_queued=2))
    first, other = ask(queue).job, ask(queue, "p2").job
    assert ask(queue, "p3").job is None
    assert ask(queue, recipe=b"newer").job.id not in (first.id, other.id)
    assert store.jobs.get("local", first.id).state == "replaced"
    assert ask(queue).job.id == first.id
    assert states(store) == ["queued", "queued", "replaced"]
    assert store.jobs.input_of(first).chart.patient.id == "p1"


def test_a_chart_that_is_opened_again_and_again_keeps_its_place_in_the_queue(store):
    first, later = ask(store.queue).job, NOW + timedelta(minutes=9)
    other = ask(store.queue, "p2", at=NOW + timedelta(minutes=1)).job
    ask(store.queue, recipe=b"newer", at=NOW + timedelta(minutes=2))
    newest = ask(store.queue, recipe=b"newest", at=later).job
    assert store.jobs.due(["agents"], later, limit=3) == [newest.id, other.id]
    assert backlog(store.database, later) == {"agents": (2, timedelta(minutes=9))}
    assert store.jobs.get("local", first.id).due_at == NOW + timedelta(minutes=2)


def test_the_message_for_a_replaced_job_starts_the_one_that_replaced_it(store):
    first = ask(store.queue).job
    ask(store.queue, "p2")
    ask(store.queue, pipeline="ask")
    newer = ask(store.queue, recipe=b"newer").job
    assert store.jobs.claim(first.id, NOW).job.id == newer.id
    assert store.jobs.claim(first.id, NOW) is store.jobs.claim(newer.id, NOW) is None
    ask(store.queue, recipe=b"newest")
    assert store.jobs.claim(newer.id, NOW) is None


def test_a_job_that_is_handed_back_goes_before_those_that_came_after_it(store):
    first, later = ask(store.queue).job, NOW + timedelta(minutes=2)
    claim = store.jobs.claim(first.id, NOW)
    ask(store.queue, "p2", at=NOW + timedelta(minutes=1))
    store.jobs.hand_back(claim, later)
    assert store.jobs.due(["agents"], later) == [first.id]


def test_a_newer_job_does_not_wait_out_the_pause_after_an_older_ones_failure(store):
    failed = ask(store.queue).job
    store.jobs.give_back(store.jobs.claim(failed.id, NOW), "No answer.", NOW)
    assert store.jobs.due(["agents"], NOW) == []
    newer = ask(store.queue, recipe=b"newer").job
    assert store.jobs.due(["agents"], NOW) == [newer.id]


def test_the_last_finished_job_comes_with_the_new_one(store):
    for minutes in (1, 2):
        job = ask(store.queue, recipe=b"%d" % minutes, at=(at := NOW + timedelta(minutes=minutes))).job
        assert store.jobs.finish(store.jobs.claim(job.id, at), run_of(), at)
    assert ask(store.queue, recipe=b"3").last_done.id == job.id
    assert ask(store.queue, recipe=b"1").last_done.id == job.id
    assert ask(store.queue, "p2").last_done is None


def test_hooks_that_race_for_the_same_work_get_one_job(store):
    with ThreadPoolExecutor(8) as pool:
        ids = {asked.job.id for asked in pool.map(ask, [store.queue] * 8)}
    assert (len(ids), states(store)) == (1, ["queued"])


def test_a_process_that_has_missed_a_rotation_queues_nothing_under_the_old_key(store):
    chartside("db", "rotate-key")
    assert store.key.number == 1
    job = ask(store.queue).job
    assert [key_number_in(row["body"]) for row in rows(store, schema.jobs)] == [2]
    assert store.jobs.input_of(job).chart.patient.id == "p1"


@pytest.mark.server
def test_the_broker_is_told_of_a_few_jobs_at_a_time_so_a_question_passes_the_rest(broker):
    settings = Settings(broker_url=broker.url)
    with closing(Store.open(settings)) as store, closing(Doorbell(settings)) as doorbell:
        for number in range(20):
            ask(store.queue, f"p{number}")
        assert [doorbell.ring(store, NOW), doorbell.ring(store, NOW)] == [True, False]
        assert broker.llen("agents") == 8
        question = ask(store.queue, pipeline="ask").job
        broker.rpop("agents")
        doorbell.ring(store, NOW)
        rung = [row["id"] for row in rows(store, schema.jobs) if row["rung_at"]]
        assert (len(rung), question.id in rung) == (9, True)


@pytest.mark.server
def test_lost_messages_are_sent_again_before_the_backlog_behind_them(broker):
    settings = Settings(broker_url=broker.url)
    with closing(Store.open(settings)) as store, closing(Doorbell(settings)) as doorbell:
        for number in range(20):
            ask(store.queue, f"p{number}", at=NOW - timedelta(minutes=number))
        doorbell.ring(store, NOW)
        first = {row["id"] for row in rows(store, schema.jobs) if row["rung_at"]}
        broker.flushall()
        assert not doorbell.ring(store, NOW + timedelta(seconds=1))
        assert doorbell.ring(store, later := NOW + timedelta(seconds=6))
        assert {row["id"] for row in rows(store, schema.jobs) if row["rung_at"] == later} == first
        assert not doorbell.ring(store, NOW + timedelta(hours=1))


@pytest.mark.server
@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_hook_that_gives_up_on_a_lock_leaves_nothing_waiting_for_it(store, settings):
    store.database.hurry()
    assert store.clients.first_use("local", "after which no sweep is due", NOW, NOW)
    with closing(Database(settings)) as other, other.writing() as connection:
        connection.exec_driver_sql("LOCK TABLE used_tokens")
        with pytest.raises(StoreUnavailable):
            store.clients.first_use("local", "token", NOW, NOW)
        assert connection.exec_driver_sql("SELECT count(*) FROM pg_locks WHERE NOT granted").scalar() == 0
