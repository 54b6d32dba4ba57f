"""Runs: a header that never changes, chained to the one before, and content that can be erased."""

import json
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, Select, bindparam, select, update

from cds_service.assessment import Assessment
from cds_service.store.cards import CardStore
from cds_service.store.database import Database
from cds_service.store.formats import Unreadable, decode_run, encode_content, encode_snapshot, pack, unpack
from cds_service.store.keys import RecordKey
from cds_service.store.schema import chains, run_contents, run_headers, snapshots
from fhir_adapter.times import format_time

_SNAPSHOT = select(snapshots.c.format, snapshots.c.body).where(
    snapshots.c.tenant == bindparam("tenant"),
    snapshots.c.patient_key == bindparam("patient_key"),
    snapshots.c.digest == bindparam("digest"),
)
_HAS_SNAPSHOT = _SNAPSHOT.with_only_columns(snapshots.c.format)
_END_CHAIN = update(chains).where(chains.c.tenant == bindparam("name")).values(digest=bindparam("end"))


class Header(NamedTuple):
    id: str
    tenant: str
    sequence: int
    patient_key: str
    pipeline: str
    sealed_at: datetime
    versions: str
    """A JSON object."""
    key_number: int
    content_digest: str
    chain_digest: str = ""

    def chained_to(self, previous: str, key: RecordKey) -> str:
        """The digest of this header and, through the one before, of all the tenant's earlier ones."""
        fields = (format_time(value) if isinstance(value, datetime) else value for value in self[:-1])
        return key.digest("header", previous, *fields)


class StoredRun(NamedTuple):
    header: Header
    assessment: Assessment | None
    """None once its content has been erased."""


class RunStore:
    def __init__(self, database: Database, key: RecordKey, cards: CardStore) -> None:
        self._database, self._key, self._cards = database, key, cards
        self._add_snapshot = database.insert(snapshots).on_conflict_do_nothing()
        self._take_next_place = (
            database.insert(chains)
            .on_conflict_do_update(index_elements=["tenant"], set_={"sequence": chains.c.sequence + 1})
            .returning(chains.c.sequence, chains.c.digest)
        )

    def save(self, tenant: str, run: Assessment, now: datetime) -> None:
        """Store a run whole, or not at all. It is on disk when this returns. Raises StoreUnavailable."""
        with self._database.writing() as connection:
            self.save_in(connection, tenant, run, now)

    def save_in(self, connection: Connection, tenant: str, run: Assessment, now: datetime) -> None:
        """Like `save`, as part of the caller's transaction."""
        key = self._key
        patient_key = key.patient(tenant, run.caller.fhir_server, run.chart.patient.id)
        owner = {"tenant": tenant, "patient_key": patient_key}
        snapshot, content = encode_snapshot(run.chart), encode_content(run)
        snapshot_digest = key.digest("snapshot", patient_key, snapshot)
        snapshot_id = owner | {"digest": snapshot_digest}
        if connection.scalar(_HAS_SNAPSHOT, snapshot_id) is None:
            connection.execute(self._add_snapshot, snapshot_id | pack(snapshot))
        content_row = owner | {"run_id": run.id, "snapshot_digest": snapshot_digest} | pack(content)
        connection.execute(run_contents.insert(), content_row)
        self._cards.save(connection, tenant, patient_key, run)
        # Last, because it holds up the tenant's other writers until the commit.
        first = {"tenant": tenant, "sequence": 1, "digest": ""}
        sequence, previous = connection.execute(self._take_next_place, first).one()
        versions = json.dumps(run.result.versions, sort_keys=True)
        digest = key.digest("content", snapshot_digest, content)
        header = Header(
            run.id, tenant, sequence, patient_key, run.pipeline, now, versions, key.number, digest
        )
        header = header._replace(chain_digest=header.chained_to(previous, key))
        connection.execute(run_headers.insert(), header._asdict())
        connection.execute(_END_CHAIN, {"name": tenant, "end": header.chain_digest})

    def load(self, tenant: str, run_id: str) -> StoredRun | None:
        """A tenant's run; None if it has none of that id. Raises Unreadable if the content was changed."""
        if (header := self.header(tenant, run_id)) is None:
            return None
        with self._database.reading() as connection:
            return StoredRun(header, self._content(connection, header))

    def header(self, tenant: str, run_id: str) -> Header | None:
        if not run_id.isprintable():
            return None
        with self._database.reading() as connection:
            row = connection.execute(_headers(tenant).where(run_headers.c.id == run_id)).first()
        return Header._make(row) if row else None

    def tenant_of(self, run_id: str) -> str | None:
        """For the operator's command line, which may read every tenant's runs."""
        with self._database.reading() as connection:
            tenant: str | None = connection.scalar(
                select(run_headers.c.tenant).where(run_headers.c.id == run_id)
            )
            return tenant

    def latest(self, tenant: str, limit: int, patient: tuple[str, str] | None = None) -> list[Header]:
        """Newest first. `patient` is a FHIR server and an id."""
        query = _headers(tenant).order_by(run_headers.c.sequence.desc()).limit(limit)
        if patient:
            query = query.where(run_headers.c.patient_key == self._key.patient(tenant, *patient))
        with self._database.reading() as connection:
            return [Header._make(row) for row in connection.execute(query)]

    def _content(self, connection: Connection, header: Header) -> Assessment | None:
        stored: Row[Any] | None = connection.execute(
            select(run_contents).where(run_contents.c.run_id == header.id)
        ).first()
        if stored is None:
            return None
        owner = {"tenant": header.tenant, "patient_key": header.patient_key}
        stored_snapshot = connection.execute(_SNAPSHOT, owner | {"digest": stored.snapshot_digest}).first()
        if stored_snapshot is None:
            raise Unreadable("Its chart is missing.")
        content, snapshot = unpack(stored.format, stored.body), unpack(*stored_snapshot)
        snapshot_digest = self._key.digest("snapshot", header.patient_key, snapshot)
        if self._key.digest("content", snapshot_digest, content) != header.content_digest:
            raise Unreadable("Its content does not match its header's digest: it has been changed.")
        return decode_run(header.id, header.pipeline, content, snapshot)


def _headers(tenant: str) -> Select[Any]:
    return select(*(run_headers.c[name] for name in Header._fields)).where(run_headers.c.tenant == tenant)
