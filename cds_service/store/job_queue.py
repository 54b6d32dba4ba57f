"""Asking for a job. A hook waits for this, so it usually takes one read and at most one write."""

import uuid
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, func, or_, select, update

from cds_service.settings import Jobs
from cds_service.store.database import Database
from cds_service.store.formats import JobInput, encode_snapshot, pack
from cds_service.store.jobs import ENDED, FIELDS, QUESTION, Job, read_job
from cds_service.store.keys import NUMBER_HELD, RecordKey, key_number_in
from cds_service.store.schema import jobs
from cds_service.store.sealing import JOB_INPUT

__all__ = ["COOL_OFF", "MOST_QUESTIONS", "Asked", "JobQueue"]

COOL_OFF = timedelta(minutes=30)
"""After this, asking again for work that failed gives it fresh attempts. Nothing retries it unasked."""
MOST_QUESTIONS = 5
"""Waiting, about one patient."""

_FRESH = {"state": "queued", "attempts": 0} | dict.fromkeys(
    ("rung_at", "run_id", "error_format", "error_body")
)
_RENEWED = (*_FRESH, "asked_at", "due_at", "format", "body")
_NEW = {
    name: bindparam(f"new_{name}", type_=jobs.c[name].type)
    for name in ("id", "tenant", "patient_key", "pipeline", "queue", "key", *_RENEWED)
}

_SAME_WORK = [jobs.c[name] == _NEW[name] for name in ("tenant", "patient_key", "pipeline")]
_QUEUED = jobs.c.state == "queued"
_BY_KEY = select(*FIELDS).where(jobs.c.key == _NEW["key"])
_LAST_DONE = (
    select(jobs.c.id).where(*_SAME_WORK, jobs.c.state == "done").order_by(jobs.c.asked_at.desc()).limit(1)
)
_THAT_MATTER = select(*FIELDS).where(
    *_SAME_WORK,
    or_(jobs.c.key == _NEW["key"], _QUEUED, jobs.c.id == _LAST_DONE.correlate(None).scalar_subquery()),
)
_WAITING = select(func.count()).where(_QUEUED, jobs.c.tenant == _NEW["tenant"], jobs.c.queue == _NEW["queue"])
_OWN_WAITING = _WAITING.where(*_SAME_WORK)
_REPLACE_OLDER = (
    update(jobs)
    .where(*_SAME_WORK, _QUEUED, jobs.c.key != _NEW["key"])
    .values(state="replaced", due_at=_NEW["asked_at"], **ENDED)
)


class Asked(NamedTuple):
    job: Job | None
    """None if too many are waiting."""
    last_done: Job | None
    """Of the patient's finished jobs of this pipeline, the one asked for last."""


class JobQueue:
    def __init__(self, database: Database, key: RecordKey, limits: Jobs) -> None:
        self._database, self._key, self._limits = database, key, limits
        unless_rotated = select(*_NEW.values()).where(NUMBER_HELD.scalar_subquery() == bindparam("number"))
        insert = database.insert(jobs).from_select(list(_NEW), unless_rotated)
        self._add = insert.on_conflict_do_update(
            index_elements=["key"],
            set_={name: insert.excluded[name] for name in _RENEWED},
            where=(jobs.c.state == "replaced")
            | ((jobs.c.state == "failed") & (jobs.c.due_at <= bindparam("cooled"))),
        ).returning(*FIELDS)

    def ask(
        self, tenant: str, pipeline: str, queue: str, given: JobInput, recipe: bytes, now: datetime
    ) -> Asked:
        """The job for this work, queued now if there was none.

        `recipe` is all else that decides the result: versions and settings. Hooks that ask in the same
        instant may each add one beyond `max_queued`, and miss one another's when they replace older jobs.
        """
        patient_key = self._key.patient(tenant, given.caller.fhir_server, given.chart.patient.id)
        key = self._key.digest("job", patient_key, pipeline, recipe, encode_snapshot(given.chart))
        work = {
            "tenant": tenant,
            "patient_key": patient_key,
            "pipeline": pipeline,
            "queue": queue,
            "key": key,
        }
        with self._database.reading() as connection:
            rows = connection.execute(_THAT_MATTER, _as_new(work))
            known = {row.key: read_job(self._key, row) for row in rows.all()}
            finished = (job for job in known.values() if job.state == "done")
            last_done, job = max(finished, key=lambda job: job.asked_at, default=None), known.get(key)
            if job and job.state != "replaced" and (job.state != "failed" or now - job.due_at < COOL_OFF):
                return Asked(job, last_done)
            replaced = [job for job in known.values() if job.state == "queued" and pipeline != QUESTION]
            if not replaced and self._is_full(connection, work):
                return Asked(None, last_done)
        # Otherwise a chart that is opened often would go to the back each time, and never have its turn.
        place = min([now, *(job.due_at for job in replaced)])
        row = work | _FRESH | {"id": str(uuid.uuid4()), "asked_at": now, "due_at": place}
        return Asked(self._queued(row, pack(msgspec.msgpack.encode(given))), last_done)

    def _is_full(self, connection: Connection, work: dict[str, str]) -> bool:
        return connection.execute(_WAITING, _as_new(work)).scalar_one() >= self._limits.max_queued

    def _queued(self, row: dict[str, Any], packed: bytes) -> Job | None:
        is_question = row["pipeline"] == QUESTION
        if not is_question and (
            added := self._database.write(self._add, self._values(row, packed), _REPLACE_OLDER)
        ):
            return read_job(self._key, added)
        # Or else another process has just queued it, or the key has been rotated.
        with self._database.writing() as connection:
            if is_question and _has_too_many(connection, row):
                return None
            self._key.refresh(connection)
            added = connection.execute(self._add, values := self._values(row, packed)).first()
            return read_job(self._key, added or connection.execute(_BY_KEY, values).one())

    def _values(self, row: dict[str, Any], packed: bytes) -> dict[str, Any]:
        sealed = JOB_INPUT.sealed(self._key, row, packed)
        return _as_new(sealed) | {
            "number": key_number_in(sealed["body"]),
            "cooled": row["asked_at"] - COOL_OFF,
        }


def _has_too_many(connection: Connection, row: dict[str, Any]) -> bool:
    return connection.execute(_OWN_WAITING, _as_new(row)).scalar_one() >= MOST_QUESTIONS


def _as_new(row: dict[str, Any]) -> dict[str, Any]:
    """A value under a column's own name would be taken as one to set."""
    return {f"new_{name}": value for name, value in row.items()}
