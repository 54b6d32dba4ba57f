"""Jobs. Each change of state is one conditional statement, so any number of processes can race safely.

queued ─▶ running ─▶ done
  │  ▲       │
  │  └───────┼─▶ failed      a crash or an outage is an attempt; after the last, the job has failed
  └─▶ replaced               by a newer job for the same patient; a question never is
"""

import uuid
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, func, or_, select, update

from cds_service.assessment import Assessment
from cds_service.settings import Jobs
from cds_service.store.database import Database
from cds_service.store.formats import (
    JobInput,
    decode_job_input,
    encode_job_input,
    encode_snapshot,
    pack,
    unpack,
)
from cds_service.store.keys import RecordKey
from cds_service.store.runs import RunStore
from cds_service.store.schema import job_steps, jobs

COOL_OFF = timedelta(minutes=30)
"""After this, asking again for work that failed gives it fresh attempts. Nothing retries it unasked."""

CRASHED = "The worker stopped, or passed its time limit."

QUESTION = "ask"
"""The pipeline of a clinician's question. Someone is waiting for it, so it goes before other jobs."""
MOST_QUESTIONS = 5
"""Waiting, about one patient."""

_ENDED: dict[str, Any] = {"lease": None, "format": None, "body": None}


class Job(NamedTuple):
    id: str
    tenant: str
    pipeline: str
    state: Literal["queued", "running", "done", "failed", "replaced"]
    attempts: int
    asked_at: datetime
    due_at: datetime
    """Queued: when it may start. Running: when its lease ends. Otherwise: when it ended."""
    run_id: str | None
    error: str | None
    """For a clinician: why the last attempt failed."""
    patient_key: str


class Claim(NamedTuple):
    """One attempt's right to a job. It lapses unless it is renewed."""

    job: Job
    lease: str
    format: int
    body: bytes

    def read_input(self) -> JobInput:
        return decode_job_input(unpack(self.format, self.body))


_JOB = tuple(jobs.c[name] for name in Job._fields)
_TURN = (jobs.c.pipeline != QUESTION, jobs.c.due_at)


class JobStore:
    def __init__(self, database: Database, key: RecordKey, runs: RunStore, limits: Jobs) -> None:
        self._database, self._key, self._runs, self.limits = database, key, runs, limits
        self._lease = timedelta(seconds=limits.lease_seconds)

    def ask(
        self, tenant: str, pipeline: str, queue: str, given: JobInput, recipe: bytes, now: datetime
    ) -> Job | None:
        """The job for this work, queued now if there was none; None if too many are waiting.

        `recipe` is all else that decides the result: versions and settings.
        """
        patient_key = self._key.patient(tenant, given.caller.fhir_server, given.chart.patient.id)
        key = self._key.digest("job", patient_key, pipeline, recipe, encode_snapshot(given.chart))
        is_it = jobs.c.key == key
        with self._database.reading() as connection:
            job = _one(connection, is_it)
        if job and job.state != "replaced" and not (job.state == "failed" and now - job.due_at >= COOL_OFF):
            return job
        owner = {"tenant": tenant, "patient_key": patient_key, "pipeline": pipeline}
        waiting = (jobs.c.state == "queued") & (jobs.c.tenant == tenant) & (jobs.c.queue == queue)
        same_patient = (jobs.c.patient_key == patient_key) & (jobs.c.pipeline == pipeline)
        fresh = {
            "state": "queued",
            "attempts": 0,
            "asked_at": now,
            "due_at": now,
            **pack(encode_job_input(given)),
        }
        fresh |= {"rung_at": None, "run_id": None, "error": None}
        with self._database.writing() as connection:
            if _count(connection, waiting, ~same_patient) >= self.limits.max_queued:
                return None
            if pipeline == QUESTION and _count(connection, waiting, same_patient) >= MOST_QUESTIONS:
                return None
            connection.execute(
                self._database.insert(jobs)
                .values(id=str(uuid.uuid4()), queue=queue, key=key, **owner, **fresh)
                .on_conflict_do_update(
                    index_elements=["key"],
                    set_=fresh,
                    where=(jobs.c.state == "replaced")
                    | ((jobs.c.state == "failed") & (jobs.c.due_at <= now - COOL_OFF)),
                )
            )
            if pipeline != QUESTION:
                older = update(jobs).where(waiting, same_patient, ~is_it)
                connection.execute(older.values(state="replaced", due_at=now, **_ENDED))
            return _one(connection, is_it)

    def get(self, tenant: str, job_id: str) -> Job | None:
        with self._database.reading() as connection:
            return (
                _one(connection, jobs.c.tenant == tenant, jobs.c.id == job_id)
                if job_id.isprintable()
                else None
            )

    def last_done(self, tenant: str, pipeline: str, fhir_server: str, patient_id: str) -> Job | None:
        """Of this patient's finished jobs, the one asked for last."""
        patient_key = self._key.patient(tenant, fhir_server, patient_id)
        whose = (jobs.c.tenant == tenant, jobs.c.patient_key == patient_key, jobs.c.pipeline == pipeline)
        with self._database.reading() as connection:
            return _one(connection, *whose, jobs.c.state == "done")

    def questions(self, tenant: str, patient_key: str, limit: int) -> list[Job]:
        """The latest that were asked about a patient, newest first."""
        whose = (jobs.c.tenant == tenant, jobs.c.patient_key == patient_key, jobs.c.pipeline == QUESTION)
        query = select(*_JOB).where(*whose).order_by(jobs.c.asked_at.desc()).limit(limit)
        with self._database.reading() as connection:
            return [Job._make(row) for row in connection.execute(query)]

    def that_made(self, tenant: str, patient_key: str, run_id: str) -> Job | None:
        whose = (jobs.c.tenant == tenant, jobs.c.patient_key == patient_key)
        with self._database.reading() as connection:
            return _one(connection, *whose, jobs.c.run_id == run_id)

    def input_of(self, job: Job) -> JobInput | None:
        """None once the job has ended."""
        with self._database.reading() as connection:
            row = connection.execute(select(jobs.c.format, jobs.c.body).where(jobs.c.id == job.id)).first()
        return decode_job_input(unpack(row.format, row.body)) if row and row.body else None

    def due(self, queues: Collection[str], now: datetime, limit: int = 1) -> list[str]:
        """The ids of jobs that may start, questions first, and then the longest waiting."""
        query = select(jobs.c.id).where(_is_due(now), jobs.c.queue.in_(queues)).order_by(*_TURN)
        with self._database.reading() as connection:
            return list(connection.scalars(query.limit(limit)))

    def claim(self, job_id: str, now: datetime) -> Claim | None:
        """Begin an attempt; None if the job is not due, or someone else has it."""
        lease = str(uuid.uuid4())
        begun = {
            "state": "running",
            "lease": lease,
            "attempts": jobs.c.attempts + 1,
            "due_at": now + self._lease,
        }
        statement = update(jobs).where(jobs.c.id == job_id, _is_due(now)).values(begun)
        with self._database.writing() as connection:
            row = connection.execute(statement.returning(*_JOB, jobs.c.format, jobs.c.body)).first()
        return Claim(Job._make(row[: len(_JOB)]), lease, row.format, row.body) if row else None

    def renew(self, claim: Claim, now: datetime) -> None:
        with self._database.writing() as connection:
            connection.execute(update(jobs).where(_holds(claim)).values(due_at=now + self._lease))

    def note_progress(self, claim: Claim, number: int, line: str, now: datetime) -> None:
        """Add to what a running attempt has done. The lines last only as long as the attempt."""
        job = claim.job
        row = {"job_id": job.id, "number": number, "tenant": job.tenant, "patient_key": job.patient_key}
        with self._database.writing() as connection:
            # The update locks the job, so that no line is written after the attempt's end has cleared them.
            if connection.execute(
                update(jobs).where(_holds(claim)).values(due_at=now + self._lease)
            ).rowcount:
                connection.execute(job_steps.insert(), row | pack(line.encode()))

    def progress(self, job: Job) -> list[str]:
        query = select(job_steps.c.format, job_steps.c.body).where(job_steps.c.job_id == job.id)
        with self._database.reading() as connection:
            return [unpack(*row).decode() for row in connection.execute(query.order_by(job_steps.c.number))]

    def finish(self, claim: Claim, run: Assessment, now: datetime) -> bool:
        """Store the run and end the job, together. False if the claim had lapsed: the run is then dropped."""
        error = next((item.reason for item in run.result.not_assessed if item.failed), None)
        if claim.job.pipeline == QUESTION and run.result.answer:  # a rule that failed costs no answer
            error = None
        ended = {"state": "failed" if error else "done", "error": error, "run_id": run.id, "due_at": now}
        with self._database.writing() as connection:
            held = connection.execute(update(jobs).where(_holds(claim)).values(ended | _ENDED)).rowcount == 1
            if held:
                _clear_progress(connection, claim.job.id)
                self._runs.save_in(connection, claim.job.tenant, run, now)
        return held

    def give_back(self, claim: Claim, error: str, now: datetime) -> None:
        """End an attempt that failed."""
        with self._database.writing() as connection:
            self._retry_or_fail(connection, _holds(claim), claim.job.attempts, error, now)

    def sweep(self, now: datetime) -> int:
        """End the attempts whose worker has gone silent, and return their number."""
        lapsed = (jobs.c.state == "running") & (jobs.c.due_at < now)
        with self._database.reading() as connection:
            found = connection.execute(select(jobs.c.lease, jobs.c.attempts).where(lapsed)).all()
        for lease, attempts in found:
            with self._database.writing() as connection:
                self._retry_or_fail(connection, lapsed & (jobs.c.lease == lease), attempts, CRASHED, now)
        return len(found)

    def to_ring(self, queue: str, rung_before: datetime, now: datetime) -> list[str]:
        """The due jobs that the broker has not been told of, or not lately."""
        unheard = or_(jobs.c.rung_at.is_(None), jobs.c.rung_at < rung_before)
        query = select(jobs.c.id).where(_is_due(now), jobs.c.queue == queue, unheard).order_by(*_TURN)
        with self._database.reading() as connection:
            return list(connection.scalars(query.limit(500)))

    def note_rung(self, job_ids: Collection[str], now: datetime) -> None:
        with self._database.writing() as connection:
            connection.execute(update(jobs).where(jobs.c.id.in_(job_ids), _is_due(now)).values(rung_at=now))

    def _retry_or_fail(
        self, connection: Connection, which: ColumnElement[bool], attempts: int, error: str, now: datetime
    ) -> None:
        if attempts < self.limits.max_attempts:
            pause = timedelta(seconds=min(self.limits.retry_seconds * 4 ** min(attempts - 1, 10), 3600))
            changes: dict[str, Any] = {
                "state": "queued",
                "due_at": now + pause,
                "lease": None,
                "rung_at": None,
            }
        else:
            changes = {"state": "failed", "due_at": now, **_ENDED}
        ended = update(jobs).where(which).values(error=error, **changes).returning(jobs.c.id)
        for job_id in connection.scalars(ended).all():
            _clear_progress(connection, job_id)


def backlog(database: Database, now: datetime) -> dict[str, tuple[int, timedelta]]:
    """For each queue with jobs that are due: how many, and the longest wait."""
    query = select(jobs.c.queue, func.count(), func.min(jobs.c.due_at)).where(_is_due(now))
    with database.reading() as connection:
        rows = connection.execute(query.group_by(jobs.c.queue))
        return {queue: (count, now - since) for queue, count, since in rows}


def _one(connection: Connection, *conditions: ColumnElement[bool]) -> Job | None:
    row = connection.execute(
        select(*_JOB).where(*conditions).order_by(jobs.c.asked_at.desc()).limit(1)
    ).first()
    return Job._make(row) if row else None


def _count(connection: Connection, *conditions: ColumnElement[bool]) -> int:
    return connection.execute(select(func.count()).where(*conditions)).scalar_one()


def _clear_progress(connection: Connection, job_id: str) -> None:
    connection.execute(delete(job_steps).where(job_steps.c.job_id == job_id))


def _is_due(now: datetime) -> ColumnElement[bool]:
    return (jobs.c.state == "queued") & (jobs.c.due_at <= now)


def _holds(claim: Claim) -> ColumnElement[bool]:
    return (jobs.c.id == claim.job.id) & (jobs.c.lease == claim.lease)
