"""Reading a tenant's whole record, one patient at a time and without decoding more than is asked for."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, Row, bindparam, select

from agents.core.context import Site
from agents.core.finding import Finding
from cds_service.assessment import Caller
from cds_service.hooks.policy import Withheld
from cds_service.store.formats import Unreadable, unpack
from cds_service.store.keys import RecordKey
from cds_service.store.schema import cards, chains, feedback, run_contents, run_headers, snapshots
from fhir_adapter.chart import Chart
from fhir_adapter.codes import Code

_PAGE = 500
_HEADER = run_headers.c
_OWN = (_HEADER.tenant == bindparam("tenant"), _HEADER.patient_key == bindparam("patient_key"))
_PATIENTS = (
    select(_HEADER.patient_key)
    .distinct()
    .where(_HEADER.tenant == bindparam("tenant"), _HEADER.patient_key > bindparam("after"))
    .order_by(_HEADER.patient_key)
    .limit(_PAGE)
)
_RUNS = (
    select(_HEADER.id, _HEADER.sequence, _HEADER.pipeline, _HEADER.sealed_at, _HEADER.content_digest)
    .where(*_OWN)
    .order_by(_HEADER.sequence + 0)  # or SQLite walks the whole tenant by sequence, for each patient
)
_CONTENT = select(run_contents.c.snapshot_digest, run_contents.c.format, run_contents.c.body).where(
    run_contents.c.run_id == bindparam("id")
)
_SNAPSHOTS = select(snapshots.c.format, snapshots.c.body).where(
    snapshots.c.tenant == bindparam("tenant"), snapshots.c.patient_key == bindparam("patient_key")
)
_SNAPSHOT = _SNAPSHOTS.where(snapshots.c.digest == bindparam("digest"))
_CARDS = (
    select(cards.c.uuid, cards.c.run_id, cards.c.finding_id, cards.c.user_key, cards.c.occurrence)
    .add_columns(cards.c.shown, feedback.c.outcome, feedback.c.format, feedback.c.body)
    .select_from(cards.outerjoin(feedback))
    .where(cards.c.tenant == bindparam("tenant"), cards.c.patient_key == bindparam("patient_key"))
    .order_by(feedback.c.received_at)
)


class Outline(Struct):
    findings: tuple[Finding, ...]
    versions: dict[str, str]


class Brief(Struct):
    """A run's content, without its steps, cards and images."""

    as_of: datetime
    live: bool
    caller: Caller
    site: Site
    result: Outline
    withheld: tuple[Withheld, ...]


class Entry(NamedTuple):
    id: str
    sequence: int
    pipeline: str
    sealed_at: datetime
    content_digest: str


class CardRow(NamedTuple):
    """A card, once for each answer to it."""

    uuid: str
    run_id: str
    finding_id: str
    user_key: str | None
    occurrence: str | None
    shown: bool
    outcome: str | None
    reason: Code | None


class _Answer(Struct):
    reason: Code | None = None


class _Patient(Struct):
    id: str


class _Whose(Struct):
    patient: _Patient


def tenants_with_runs(connection: Connection) -> list[str]:
    return list(connection.scalars(select(chains.c.tenant).order_by(chains.c.tenant)))


class Survey:
    """Every query is short, so none holds a lock or an old version of the database while it is worked on."""

    def __init__(self, connection: Connection, key: RecordKey, tenant: str) -> None:
        self._connection, self._key, self._tenant = connection, key, tenant

    def patients(self) -> Iterator[str]:
        """Their keys."""
        after = ""
        while page := self._connection.scalars(_PATIENTS, {"tenant": self._tenant, "after": after}).all():
            yield from page
            after = page[-1]
            self._connection.rollback()

    def runs(self, patient_key: str) -> list[Entry]:
        """Oldest first."""
        return [Entry(*row) for row in self._connection.execute(_RUNS, self._whose(patient_key))]

    def brief(self, run: Entry) -> tuple[Brief, str] | None:
        """With its snapshot's digest; None if it has been erased. Raises Unreadable."""
        if (row := self._connection.execute(_CONTENT, {"id": run.id}).first()) is None:
            return None
        content = unpack(row.format, row.body)
        if self._key.digest("content", row.snapshot_digest, content) != run.content_digest:
            raise Unreadable("Its content does not match its header's digest: it has been changed.")
        return msgspec.msgpack.decode(content, type=Brief), row.snapshot_digest

    def chart(self, patient_key: str, digest: str, as_of: datetime) -> Chart:
        """Raises Unreadable."""
        row = self._connection.execute(_SNAPSHOT, self._whose(patient_key) | {"digest": digest}).first()
        if row is None or self._key.digest("snapshot", patient_key, snapshot := unpack(*row)) != digest:
            raise Unreadable("Its chart is missing or has been changed.")
        return replace(msgspec.msgpack.decode(snapshot, type=Chart), as_of=as_of)

    def patient_id(self, patient_key: str) -> str | None:
        row = self._connection.execute(_SNAPSHOTS.limit(1), self._whose(patient_key)).first()
        try:
            return msgspec.msgpack.decode(unpack(*row), type=_Whose).patient.id if row else None
        except Unreadable:
            return None

    def cards(self, patient_key: str) -> list[CardRow]:
        """A card's last answer comes last. Raises Unreadable."""
        return [_card(row) for row in self._connection.execute(_CARDS, self._whose(patient_key))]

    def _whose(self, patient_key: str) -> dict[str, str]:
        return {"tenant": self._tenant, "patient_key": patient_key}


def _card(row: Row[Any]) -> CardRow:
    reason = row.body and msgspec.msgpack.decode(unpack(row.format, row.body), type=_Answer).reason
    return CardRow._make((*row[:-2], reason or None))
