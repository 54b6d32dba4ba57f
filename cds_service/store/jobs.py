"""Jobs. Each change of state is one conditional statement, so any number of processes can race safely.

queued ─▶ running ─▶ done
  │  ▲       │
  │  └───────┼─▶ failed      a crash or an outage is an attempt; after the last, the job has failed
  └─▶ replaced               by a newer job for the same patient; a question never is
"""

import uuid
from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, Select, bindparam, delete, func, select, update

from cds_service.assessment import Assessment
from cds_service.settings import Jobs
from cds_service.store.database import Database
from cds_service.store.formats import (
    JobInput,
    Unreadable,
    pack_evenly,
)
from cds_service.store.keys import RecordKey
from cds_service.store.runs import RunStore
from cds_service.store.schema import job_steps, jobs
from cds_service.store.sealing import JOB_ERROR, JOB_INPUT, JOB_STEP

CRASHED = "The worker stopped, or passed its time limit."

QUESTION = "ask"
"""The pipeline of a clinician's question. Someone is waiting for it, so it goes before other jobs."""

ENDED: dict[str, Any] = {"lease": None, "format": None, "body": None}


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
    read_input: Callable[[], JobInput]
    """Raises Unreadable."""


FIELDS = tuple(column for column in jobs.c if column.name not in ("format", "body"))
_TURN = (jobs.c.pipeline != QUESTION, jobs.c.due_at)
_OF_PATIENT = (
    select(*FIELDS)
    .where(jobs.c.tenant == bindparam("tenant"), jobs.c.patient_key == bindparam("patient_key"))
    .order_by(jobs.c.asked_at.desc())
)
_OLD = jobs.alias()
_SUCCESSOR = select(jobs.c.id).where(
    _OLD.c.id == bindparam("id"),
    _OLD.c.state == "replaced",
    jobs.c.state == "queued",
    *(jobs.c[name] == _OLD.c[name] for name in ("tenant", "patient_key", "pipeline")),
)


class JobStore:
    def __init__(self, database: Database, key: RecordKey, runs: RunStore, limits: Jobs) -> None:
        self._database, self._key, self._runs, self.limits = database, key, runs, limits
        self._lease = timedelta(seconds=limits.lease_seconds)

    def get(self, tenant: str, job_id: str) -> Job | None:
        query = select(*FIELDS).where(jobs.c.tenant == tenant, jobs.c.id == job_id)
        return self._one(query) if job_id.isprintable() else None

    def questions(self, tenant: str, patient_key: str, limit: int) -> list[Job]:
        """The latest that were asked about a patient, newest first."""
        query = _OF_PATIENT.where(jobs.c.pipeline == QUESTION).limit(limit)
        with self._database.reading() as connection:
            rows = connection.execute(query, {"tenant": tenant, "patient_key": patient_key}).all()
        return [read_job(self._key, row) for row in rows]

    def that_made(self, tenant: str, patient_key: str, run_id: str) -> Job | None:
        return self._one(_OF_PATIENT.where(jobs.c.run_id == run_id), tenant=tenant, patient_key=patient_key)

    def input_of(self, job: Job) -> JobInput | None:
        """None once the job has ended."""
        with self._database.reading() as connection:
            row = connection.execute(select(jobs).where(jobs.c.id == job.id)).first()
        return JOB_INPUT.decode(self._key, row._mapping, JobInput) if row and row.body else None

    def due(self, queues: Collection[str], now: datetime, limit: int = 1) -> list[str]:
        """The ids of jobs that may start, questions first, and then the longest waiting."""
        query = select(jobs.c.id).where(_is_due(now), jobs.c.queue.in_(queues)).order_by(*_TURN)
        with self._database.reading() as connection:
            return list(connection.scalars(query.limit(limit)))

    def claim(self, job_id: str, now: datetime) -> Claim | None:
        """Begin an attempt at it, or at its replacement. None if that is not due, or someone else has it."""
        lease = str(uuid.uuid4())
        begun = {
            "state": "running",
            "lease": lease,
            "attempts": jobs.c.attempts + 1,
            "due_at": now + self._lease,
        }
        begin = update(jobs).where(_is_due(now)).values(begun).returning(jobs)
        with self._database.writing() as connection:
            row = connection.execute(begin.where(jobs.c.id == job_id)).first()
            if row is None and (successor := connection.scalar(_SUCCESSOR, {"id": job_id})):
                row = connection.execute(begin.where(jobs.c.id == successor)).first()
        if row is None:
            return None
        return Claim(
            read_job(self._key, row), lease, lambda: JOB_INPUT.decode(self._key, row._mapping, JobInput)
        )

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
                self._key.refresh(connection)
                sealed = JOB_STEP.sealed(self._key, row, pack_evenly(line.encode()))
                connection.execute(job_steps.insert(), sealed)

    def progress(self, job: Job) -> list[str]:
        query = select(job_steps).where(job_steps.c.job_id == job.id).order_by(job_steps.c.number)
        with self._database.reading() as connection:
            rows = connection.execute(query).mappings().all()
        return [JOB_STEP.read(self._key, row).decode() for row in rows]

    def finish(self, claim: Claim, run: Assessment, now: datetime) -> bool:
        """Store the run and end the job, together.

        False if the claim had lapsed, or the patient was erased meanwhile: the run is then dropped.
        """
        error = next((item.reason for item in run.result.not_assessed if item.failed), None)
        if claim.job.pipeline == QUESTION and run.result.answer:  # a rule that failed costs no answer
            error = None
        ended = {"state": "failed" if error else "done", "run_id": run.id, "due_at": now} | ENDED
        prepared = self._runs.prepare(claim.job.tenant, run)
        with self._database.writing() as connection:
            ended |= self._error(connection, claim.job, error)
            held = connection.execute(update(jobs).where(_holds(claim)).values(ended)).rowcount == 1
            if held:
                _clear_progress(connection, claim.job.id)
                self._runs.save_in(connection, prepared, now)
        return held

    def give_back(self, claim: Claim, error: str, now: datetime) -> None:
        """End an attempt that failed."""
        self._retry_or_fail(claim.job, _holds(claim), error, now)

    def hand_back(self, claim: Claim, now: datetime) -> None:
        """End an attempt because its worker is stopping. It does not count, and goes before later jobs."""
        place = min(claim.job.asked_at, now)
        again = {"state": "queued", "attempts": jobs.c.attempts - 1, "due_at": place, "lease": None}
        with self._database.writing() as connection:
            if connection.execute(update(jobs).where(_holds(claim)).values(rung_at=None, **again)).rowcount:
                _clear_progress(connection, claim.job.id)

    def sweep(self, now: datetime) -> int:
        """End the attempts whose worker has gone silent, and return their number."""
        lapsed = (jobs.c.state == "running") & (jobs.c.due_at < now)
        with self._database.reading() as connection:
            found = connection.execute(select(*FIELDS).where(lapsed)).all()
        for row in found:
            self._retry_or_fail(read_job(self._key, row), lapsed & (jobs.c.lease == row.lease), CRASHED, now)
        return len(found)

    def next_to_start(self, queue: str, now: datetime, limit: int) -> dict[str, datetime | None]:
        """As `due`, each with when the broker was last told of it."""
        query = select(jobs.c.id, jobs.c.rung_at).where(_is_due(now), jobs.c.queue == queue).order_by(*_TURN)
        with self._database.reading() as connection:
            return {row.id: row.rung_at for row in connection.execute(query.limit(limit))}

    def note_rung(self, job_ids: Collection[str], now: datetime) -> None:
        with self._database.writing() as connection:
            connection.execute(update(jobs).where(jobs.c.id.in_(job_ids), _is_due(now)).values(rung_at=now))

    def _retry_or_fail(self, job: Job, held: ColumnElement[bool], error: str, now: datetime) -> None:
        if job.attempts < self.limits.max_attempts:
            pause = timedelta(seconds=min(self.limits.retry_seconds * 4 ** min(job.attempts - 1, 10), 3600))
            changes: dict[str, Any] = {
                "state": "queued",
                "due_at": now + pause,
                "lease": None,
                "rung_at": None,
            }
        else:
            changes = {"state": "failed", "due_at": now, **ENDED}
        with self._database.writing() as connection:
            changes |= self._error(connection, job, error)
            if connection.execute(update(jobs).where(held).values(changes)).rowcount:
                _clear_progress(connection, job.id)

    def _error(self, connection: Connection, job: Job, error: str | None) -> dict[str, Any]:
        """The columns that hold it."""
        if error is None:
            return {"error_format": None, "error_body": None}
        self._key.refresh(connection)
        return JOB_ERROR.seal(self._key, job._asdict(), pack_evenly(error.encode()))

    def _one(self, query: Select[Any], **values: str) -> Job | None:
        with self._database.reading() as connection:
            row = connection.execute(query, values).first()
        return read_job(self._key, row) if row else None


def read_job(key: RecordKey, row: Row[Any]) -> Job:
    """From a row that has the FIELDS."""
    fields = row._mapping
    try:
        error = JOB_ERROR.read(key, fields).decode() if row.error_body else None
    except Unreadable:
        error = "The reason cannot be read."
    return Job._make(error if name == "error" else fields[name] for name in Job._fields)


def backlog(database: Database, now: datetime) -> dict[str, tuple[int, timedelta]]:
    """For each queue with jobs that are due: how many, and the longest wait."""
    query = select(jobs.c.queue, func.count(), func.min(jobs.c.due_at)).where(_is_due(now))
    with database.reading() as connection:
        rows = connection.execute(query.group_by(jobs.c.queue))
        return {queue: (count, now - since) for queue, count, since in rows}


def _clear_progress(connection: Connection, job_id: str) -> None:
    connection.execute(delete(job_steps).where(job_steps.c.job_id == job_id))


def _is_due(now: datetime) -> ColumnElement[bool]:
    return (jobs.c.state == "queued") & (jobs.c.due_at <= now)


def _holds(claim: Claim) -> ColumnElement[bool]:
    return (jobs.c.id == claim.job.id) & (jobs.c.lease == claim.lease)
