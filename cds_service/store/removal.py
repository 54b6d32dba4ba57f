"""Lawful removal of content: erasure of one patient, and retention. Each is an entry in the chain."""

import json
import time
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, delete, exists, select, tuple_

from cds_service.settings import LOCAL, Settings
from cds_service.store import Store, schema
from cds_service.store.files import empty_log
from cds_service.store.schema import events, job_steps, jobs, patient_links, run_contents, snapshots
from fhir_adapter.times import format_time

__all__ = ["AGE_OF", "ERASABLE", "GOES_WITH", "Erased", "erase", "expire", "expire_all", "is_on_record"]

ERASABLE = tuple(
    table
    for table in reversed(schema.metadata.sorted_tables)
    if "patient_key" in table.c and table not in (schema.run_headers, events)
)
"""Every table about patients but the chain's own, children first."""

AGE_OF = {
    jobs: jobs.c.asked_at,
    run_contents: run_contents.c.at,
    schema.views: schema.views.c.at,
    schema.outcomes: schema.outcomes.c.received_at,
    schema.launches: schema.launches.c.expires_at,
}
GOES_WITH = {
    job_steps: jobs,
    snapshots: run_contents,
    patient_links: run_contents,
    schema.cards: run_contents,
    schema.feedback: run_contents,
}
"""A table about patients is in one of these two: its rows expire by their own age, or with another's."""

_BATCH = 50
_PAUSE_SECONDS = 0.02
"""Between batches, so that another process gets its turn at SQLite's one lock."""


class Erased(NamedTuple):
    records: int
    """The patient's own, and those merged with it."""
    rows: dict[str, int]
    """By table."""
    log_emptied: bool
    """False if a reader kept SQLite's log, which may hold copies, from being emptied."""


def is_on_record(store: Store, tenant: str, patient_key: str) -> bool:
    """Whether there is anything to erase."""
    with store.database.reading() as connection:
        keys = _same_person(connection, tenant, patient_key)
        return any(connection.scalar(select(exists().where(_of(table, tenant, keys)))) for table in ERASABLE)


def erase(store: Store, tenant: str, patient_key: str, now: datetime, by: str, reference: str = "") -> Erased:
    """Remove all that is held of a patient and of the records merged with theirs, in one transaction.

    A job under way loses its row, and with it the right to store its run.
    """
    rows = dict.fromkeys((table.name for table in ERASABLE), 0)

    def remove(tables: Collection[Table], keys: Collection[str]) -> None:
        for table in tables:
            rows[table.name] += connection.execute(delete(table).where(_of(table, tenant, keys))).rowcount

    with store.database.writing() as connection:
        remove([jobs], _same_person(connection, tenant, patient_key))  # before the chain is locked
        with store.chains.extending(connection, tenant) as chain:
            remove(ERASABLE, keys := _same_person(connection, tenant, patient_key))
            for key in keys:
                chain.add_event("erasure", now, key, by=by, reference=reference)
    return Erased(len(keys), {name: n for name, n in rows.items() if n}, empty_log(store.database))


def expire_all(store: Store, settings: Settings, now: datetime, seconds: float | None = None) -> bool:
    """Apply each tenant's `retention_days`, for about that long at most. True if more is left."""
    started, removed, more = time.monotonic(), False, False
    for _ in expire(store, settings, now):
        removed = True
        if more := seconds is not None and time.monotonic() - started > seconds:
            break
    if removed:
        empty_log(store.database)
    return more


def expire(store: Store, settings: Settings, now: datetime) -> Iterator[tuple[str, str, int]]:
    """Remove what is past its tenant's retention. After each short batch: the tenant, the table, the rows.

    A tenant that has left the settings keeps its content, since its own retention is no longer known.
    """
    for ehr in (None, *settings.ehr):
        if days := settings.options_of(ehr).retention_days:
            tenant = ehr.name if ehr else LOCAL
            # On the hour, so that however many processes do this, an hour adds one entry.
            before = (now - timedelta(days=days)).replace(minute=0, second=0, microsecond=0)
            for table in AGE_OF:
                while count := _expire_batch(store, tenant, table, before, now):
                    yield tenant, table.name, count
                    if count == _BATCH:
                        time.sleep(_PAUSE_SECONDS)


def _expire_batch(store: Store, tenant: str, table: Table, before: datetime, now: datetime) -> int:
    names = list(table.primary_key)
    old = (table.c.tenant == tenant) & (AGE_OF[table] < before)
    with store.database.reading() as connection:
        found = [tuple(row) for row in connection.execute(select(*names).where(old).limit(_BATCH))]
    if not found:
        return 0
    removal, detail = delete(table).where(old, tuple_(*names).in_(found)), {"before": format_time(before)}
    with store.database.writing() as connection:
        if table is jobs:  # before the chain is locked
            ids = connection.scalars(removal.returning(jobs.c.id)).all()
            connection.execute(delete(job_steps).where(job_steps.c.job_id.in_(ids)))
            return len(ids)
        with store.chains.extending(connection, tenant) as chain:
            said = select(events.c.id).filter_by(tenant=tenant, kind="expiry", detail=json.dumps(detail))
            if connection.scalar(said.limit(1)) is None:
                chain.add_event("expiry", now, before=detail["before"])
            keys = connection.scalars(removal.returning(table.c.patient_key)).all()
            if table is run_contents:
                _remove_unread(connection, tenant, set(keys))
    return len(keys)


def _remove_unread(connection: Connection, tenant: str, keys: Collection[str]) -> None:
    """The charts that no run reads any more, and the links of patients who have no run left."""
    for table in (snapshots, patient_links):
        runs = exists().where(
            run_contents.c.tenant == tenant, run_contents.c.patient_key == table.c.patient_key
        )
        if table is snapshots:
            runs = runs.where(run_contents.c.snapshot_digest == snapshots.c.digest)
        connection.execute(delete(table).where(_of(table, tenant, keys), ~runs))


def _same_person(connection: Connection, tenant: str, patient_key: str) -> list[str]:
    """Links are followed both ways: the surviving record's chart holds the data of the one merged into it."""
    links, keys = patient_links.c, {patient_key}
    while True:
        touching = links.patient_key.in_(keys) | links.other_key.in_(keys)
        pairs = connection.execute(
            select(links.patient_key, links.other_key).where(links.tenant == tenant, touching)
        )
        if not (more := {key for pair in pairs for key in pair} - keys):
            return sorted(keys)
        keys |= more


def _of(table: Table, tenant: str, keys: Collection[str]) -> ColumnElement[bool]:
    return (table.c.tenant == tenant) & table.c.patient_key.in_(keys)
