"""Runs: a header that never changes, chained to the entry before, and content that can be erased."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, bindparam, select

from agents.core.pipeline import Result
from cds_service.assessment import Assessment
from cds_service.store.cards import CardStore
from cds_service.store.chain import Chains, Header
from cds_service.store.database import Database
from cds_service.store.formats import (
    Unreadable,
    decode_result,
    decode_run,
    digested,
    encode_content,
    encode_snapshot,
    pack,
    unpack,
)
from cds_service.store.keys import RecordKey
from cds_service.store.schema import cards, patient_links, run_contents, run_headers, snapshots
from cds_service.store.sealing import CARD, CONTENT, SNAPSHOT, Fields

__all__ = ["Header", "Prepared", "RunStore", "StoredRun", "checked_content", "checked_snapshot", "link_rows"]

_CONTENT = select(run_contents).where(run_contents.c.run_id == bindparam("id"))
_SNAPSHOT = select(snapshots).where(
    snapshots.c.tenant == bindparam("tenant"),
    snapshots.c.patient_key == bindparam("patient_key"),
    snapshots.c.digest == bindparam("digest"),
)
_CONTENT_AND_DIGEST = _CONTENT.add_columns(run_headers.c.content_digest).where(
    run_headers.c.id == run_contents.c.run_id, run_headers.c.tenant == bindparam("tenant")
)


class StoredRun(NamedTuple):
    header: Header
    assessment: Assessment | None
    """None once its content has been erased."""


class Prepared(NamedTuple):
    """A run, compressed and not yet encrypted. It can be passed between processes."""

    id: str
    tenant: str
    patient_key: str
    pipeline: str
    versions: str
    snapshot: bytes
    snapshot_digest: str
    content: bytes
    content_digest: str
    cards: list[tuple[dict[str, Any], bytes]]
    links: list[dict[str, Any]]


class RunStore:
    def __init__(self, database: Database, key: RecordKey, chains: Chains, cards: CardStore) -> None:
        self._database, self._key, self._chains, self._cards = database, key, chains, cards

    def save(self, tenant: str, run: Assessment, now: datetime) -> None:
        """Store a run whole, or not at all. It is on disk when this returns. Raises StoreUnavailable."""
        self.save_prepared([self.prepare(tenant, run)], now)

    def prepare(self, tenant: str, run: Assessment) -> Prepared:
        """All of `save` that needs neither the database nor a lock."""
        key, server, patient = self._key, run.caller.fhir_server, run.chart.patient
        patient_key = key.patient(tenant, server, patient.id)
        snapshot, content = pack(encode_snapshot(run.chart)), pack(encode_content(run))
        snapshot_digest = key.digest("snapshot", patient_key, snapshot)
        return Prepared(
            run.id,
            tenant,
            patient_key,
            run.pipeline,
            json.dumps(run.result.versions, sort_keys=True, separators=(",", ":")),
            snapshot,
            snapshot_digest,
            content,
            key.digest("content", snapshot_digest, content),
            self._cards.rows_of(tenant, patient_key, run),
            link_rows(key, tenant, server, patient.id, patient.linked_ids),
        )

    def save_prepared(self, prepared: Sequence[Prepared], now: datetime) -> None:
        """In one transaction, and in this order."""
        with self._database.writing() as connection:
            for run in prepared:
                self.save_in(connection, run, now)

    def save_in(self, connection: Connection, run: Prepared, now: datetime) -> None:
        """As part of the caller's transaction."""
        key, owner = self._key, {"tenant": run.tenant, "patient_key": run.patient_key}
        content_row = owner | {"run_id": run.id, "snapshot_digest": run.snapshot_digest, "at": now}
        with self._chains.extending(connection, run.tenant) as chain:
            chain.add(snapshots, SNAPSHOT.sealed(key, owner | {"digest": run.snapshot_digest}, run.snapshot))
            chain.add(run_contents, CONTENT.sealed(key, content_row, run.content))
            for row, told in run.cards:
                chain.add(cards, CARD.sealed(key, row, told))
            for row in run.links:
                chain.add(patient_links, row)
            chain.add_run(run.id, run.patient_key, run.pipeline, now, run.versions, run.content_digest)

    def load(self, tenant: str, run_id: str) -> StoredRun | None:
        """A tenant's run; None if it has none of that id. Raises Unreadable if the content was changed."""
        if (header := self.header(tenant, run_id)) is None:
            return None
        with self._database.reading() as connection:
            packed = self.packed(connection, header)
        return StoredRun(header, packed and decode_run(run_id, header.pipeline, *map(unpack, packed)))

    def result(self, tenant: str, run_id: str) -> Result | None:
        """Without its chart, which is most of a run. None if it has been erased. Raises Unreadable."""
        with self._database.reading() as connection:
            row = connection.execute(_CONTENT_AND_DIGEST, {"id": run_id, "tenant": tenant}).mappings().first()
        return decode_result(unpack(checked_content(self._key, row, row["content_digest"]))) if row else None

    def packed(self, connection: Connection, header: Header) -> tuple[bytes, bytes] | None:
        """The content and the snapshot, checked against the header; None if erased. Raises Unreadable."""
        if (row := connection.execute(_CONTENT, {"id": header.id}).mappings().first()) is None:
            return None
        content = checked_content(self._key, row, header.content_digest)
        which = {"tenant": header.tenant, "patient_key": header.patient_key, "digest": row["snapshot_digest"]}
        snapshot = connection.execute(_SNAPSHOT, which).mappings().first()
        if snapshot is None and connection.execute(_CONTENT, {"id": header.id}).first() is None:
            return None  # erased between the two queries
        return content, checked_snapshot(self._key, snapshot)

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


def checked_content(key: RecordKey, row: Fields, content_digest: str) -> bytes:
    """Still packed. Raises Unreadable."""
    packed = CONTENT.open(key, row)
    if key.digest("content", row["snapshot_digest"], digested(packed)) != content_digest:
        raise Unreadable("Its content does not match its header's digest: it has been changed.")
    return packed


def checked_snapshot(key: RecordKey, row: Fields | None) -> bytes:
    """Still packed. Raises Unreadable."""
    if row is None:
        raise Unreadable("Its chart is missing.")
    packed = SNAPSHOT.open(key, row)
    if key.digest("snapshot", row["patient_key"], digested(packed)) != row["digest"]:
        raise Unreadable("Its chart does not match its digest: it has been changed.")
    return packed


def link_rows(
    key: RecordKey, tenant: str, server: str, patient_id: str, linked_ids: Iterable[str]
) -> list[dict[str, Any]]:
    """So that erasing either of two merged records finds the other."""
    owner = {"tenant": tenant, "patient_key": key.patient(tenant, server, patient_id)}
    return [owner | {"other_key": key.patient(tenant, server, other)} for other in linked_ids]


def _headers(tenant: str) -> Select[Any]:
    return select(run_headers).where(run_headers.c.tenant == tenant)
