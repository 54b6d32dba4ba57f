"""Reading a tenant's whole record, one patient at a time and without decoding more than is asked for."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, exists, select

from agents.core.context import Site
from agents.core.finding import Finding
from cds_service.assessment import Caller
from cds_service.hooks.policy import Withheld
from cds_service.store.cards import WITH_ANSWERS, read_cards
from cds_service.store.formats import Unreadable, Whose, unpack
from cds_service.store.keys import RecordKey
from cds_service.store.runs import checked_content, checked_snapshot
from cds_service.store.schema import cards, chains, run_contents, run_headers, snapshots
from cds_service.store.sealing import SNAPSHOT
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
_CONTENT = select(run_contents).where(run_contents.c.run_id == bindparam("id"))
_SNAPSHOTS = select(snapshots).where(
    snapshots.c.tenant == bindparam("tenant"), snapshots.c.patient_key == bindparam("patient_key")
)
_SNAPSHOT = _SNAPSHOTS.where(snapshots.c.digest == bindparam("digest"))
_CARDS = WITH_ANSWERS.where(
    cards.c.tenant == bindparam("tenant"), cards.c.patient_key == bindparam("patient_key")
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


def tenants_with_runs(connection: Connection) -> list[str]:
    has_runs = exists().where(_HEADER.tenant == chains.c.tenant)
    return list(connection.scalars(select(chains.c.tenant).where(has_runs).order_by(chains.c.tenant)))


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
        content = unpack(checked_content(self._key, row._mapping, run.content_digest))
        return msgspec.msgpack.decode(content, type=Brief), row.snapshot_digest

    def chart(self, patient_key: str, digest: str, as_of: datetime) -> Chart:
        """Raises Unreadable."""
        row = self._connection.execute(_SNAPSHOT, self._whose(patient_key) | {"digest": digest}).first()
        snapshot = unpack(checked_snapshot(self._key, row._mapping if row else None))
        return replace(msgspec.msgpack.decode(snapshot, type=Chart), as_of=as_of)

    def patient_id(self, patient_key: str) -> str | None:
        row = self._connection.execute(_SNAPSHOTS.limit(1), self._whose(patient_key)).first()
        try:
            return SNAPSHOT.decode(self._key, row._mapping, Whose).patient.id if row else None
        except Unreadable:
            return None

    def cards(self, patient_key: str) -> list[CardRow]:
        """A card's last answer comes last. Raises Unreadable."""
        return [
            CardRow(
                card.uuid,
                card.run_id,
                card.told.finding_id,
                card.user_key,
                card.told.occurrence,
                card.shown,
                card.answer.outcome if card.answer else None,
                card.answer.reason if card.answer else None,
            )
            for card in read_cards(self._connection, self._key, _CARDS, self._whose(patient_key))
        ]

    def _whose(self, patient_key: str) -> dict[str, str]:
        return {"tenant": self._tenant, "patient_key": patient_key}
