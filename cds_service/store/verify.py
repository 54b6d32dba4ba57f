"""Checking the whole record against its chains, while it is being written to."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, bindparam, exc, exists, func, select

from cds_service.store import Store
from cds_service.store.chain import BROKEN, End, Entry, Event, Header, link
from cds_service.store.checkpoints import Checkpoint
from cds_service.store.entries import entry_before, event_body, pages, tenants, time_in
from cds_service.store.formats import Unreadable, unpack
from cds_service.store.schema import cards, chains, events, run_contents, run_headers, snapshots
from cds_service.store.sealing import CARD

__all__ = ["Fault", "Verified", "verify"]

FaultKind = Literal[
    "entry-changed", "entry-missing", "content-changed", "content-missing", "end", "checkpoint"
]

MOST_FAULTS = 100
"""That are listed for one tenant. The rest are counted."""

_CARDS = select(cards).where(cards.c.run_id == bindparam("id"))


class Fault(Struct, frozen=True, omit_defaults=True):
    kind: FaultKind
    message: str
    sequence: int | None = None
    id: str | None = None


class Verified(Struct):
    """One tenant's report."""

    tenant: str
    ok: bool = True
    entries: int = 0
    runs: int = 0
    erased: int = 0
    expired: int = 0
    """With `erased`: the entries whose content is gone, as another entry says that it should be."""
    sequence: int = 0
    digest: str = ""
    """With `sequence`: the last entry that was checked."""
    faults: list[Fault] = []
    more_faults: int = 0


class _Card(Struct):
    uuid: str


class _Cards(Struct):
    cards: list[_Card]


def verify(store: Store, checkpoints: Iterable[Checkpoint] = ()) -> Iterator[Verified]:
    """Each chain, as far as it went when its turn came. The checkpoints' signatures have been checked."""
    marks: defaultdict[str, set[tuple[int, str]]] = defaultdict(set)
    for checkpoint in checkpoints:
        for tenant, mark in checkpoint.ends.items():
            marks[tenant].add(mark)
    with store.database.reading() as connection:
        for tenant in sorted({*tenants(connection, store.key), *marks}, key=str):
            yield _Walk(store, connection, tenant).report(marks[tenant])


class _Walk:
    def __init__(self, store: Store, connection: Connection, tenant: str) -> None:
        self._store, self._key, self._connection, self._tenant = store, store.key, connection, tenant
        self._report = Verified(tenant)
        self._expired_before: datetime | None = None
        self._expiries_read = 0
        self._erased_at: dict[str, int] = {}
        """For the patients of the page in hand: the sequence number of their last erasure."""

    def report(self, marks: set[tuple[int, str]]) -> Verified:
        try:
            self._walk(marks)
        # SQLite lets any column hold anything, and PostgreSQL has times that Python lacks.
        except (ValueError, TypeError, OverflowError, exc.DataError):
            message = f"A row after entry {self._report.sequence} is malformed, so the rest was not checked."
            self._fault("entry-changed", message)
        return self._report

    def _walk(self, marks: set[tuple[int, str]]) -> None:
        report, number = self._report, self._key.number
        end, last = self._end()
        unmet = marks - {(0, "")}
        for page in pages(self._connection, self._tenant, last):
            self._erased_at = {}
            self._read_removals(page)
            for entry in page:
                if self._follows(entry):
                    self._check_content(entry)
                unmet.discard((entry.sequence, entry.chain_digest))
                report.sequence, report.digest = entry.sequence, entry.chain_digest
                report.entries += 1
                report.runs += isinstance(entry, Header)
        self._check_end(end, number)
        if unmet:
            first, _ = min(unmet)
            how = "is not there" if report.sequence < first else "is now another"
            message = f"A checkpoint's entry {first} {how}: the record was rolled back, or cut off."
            self._fault("checkpoint", message)
        self._check_strays()

    def _end(self) -> tuple[End | None, int]:
        """With the highest sequence number there is. One statement, so that no write comes between them."""
        own = [select(column).where(chains.c.tenant == self._tenant) for column in chains.c]
        tops = [
            select(func.max(t.c.sequence)).where(t.c.tenant == self._tenant) for t in (run_headers, events)
        ]
        *fields, run, event = self._connection.execute(
            select(*(q.scalar_subquery() for q in own + tops))
        ).one()
        return End._make(fields) if fields[0] is not None else None, max(run or 0, event or 0)

    def _follows(self, entry: Entry) -> bool:
        """False if the entry itself is not to be trusted."""
        expected = self._report.sequence + 1
        if entry.sequence > expected:
            span = f"Entry {expected} has" if entry.sequence == expected + 1 else ""
            span = span or f"Entries {expected} to {entry.sequence - 1} have"
            self._fault("entry-missing", f"{span} been removed.", expected)
            return True  # there is nothing to check its link against
        if entry.sequence == expected and self._links(entry, self._report.digest):
            return True
        if self._links(entry, BROKEN):
            message = "When it was written, the end of the chain had been changed or removed."
            self._fault("end", message, entry.sequence, entry.id)
            return True
        self._fault("entry-changed", "It, or the one before, was changed or moved.", entry.sequence, entry.id)
        return False

    def _links(self, entry: Entry, previous: str) -> bool:
        return link(entry, previous, self._key) == entry.chain_digest

    def _check_content(self, entry: Entry) -> None:
        if isinstance(entry, Event) and entry.kind not in ("view", "feedback"):
            return None
        erased = self._erased_at.get(entry.patient_key, 0) > entry.sequence
        try:
            present = self._is_present(entry)
        except Unreadable as error:
            return self._fault("content-changed", str(error), entry.sequence, entry.id)
        if present:
            if erased:
                message = "Its content was erased, and is there again. Erase the patient again."
                self._fault("content-changed", message, entry.sequence, entry.id)
            return None
        if not self._count_removed(entry):
            self._read_removals([entry])  # it may have been removed this moment
            if not self._count_removed(entry):
                message = "Its content is gone, and no erasure or expiry accounts for that."
                self._fault("content-missing", message, entry.sequence, entry.id)
        return None

    def _is_present(self, entry: Entry) -> bool:
        """Raises Unreadable."""
        if isinstance(entry, Event):
            return event_body(self._connection, self._key, entry) is not None
        # Cards first: they are removed with their content, so content read later proves them due.
        rows = self._connection.execute(_CARDS, {"id": entry.id}).mappings().all()
        if (packed := self._store.runs.packed(self._connection, entry)) is None:
            return False
        try:
            for row in rows:
                CARD.read(self._key, row)
        except Unreadable:
            raise Unreadable("The row of one of its cards is damaged, or has been changed.") from None
        shown = msgspec.msgpack.decode(unpack(packed[0]), type=_Cards).cards
        if {card.uuid for card in shown} != {row["uuid"] for row in rows if row["shown"]}:
            raise Unreadable("The row of one of its cards has been removed or added.")
        return True

    def _count_removed(self, entry: Entry) -> bool:
        at = (time_in(entry, "run_at") if isinstance(entry, Event) else None) or entry.sealed_at
        if self._erased_at.get(entry.patient_key, 0) > entry.sequence:
            self._report.erased += 1
        elif self._expired_before and at < self._expired_before:
            self._report.expired += 1
        else:
            return False
        return True

    def _read_removals(self, entries: Sequence[Entry]) -> None:
        """They lie ahead in the chain, even beyond where the walk will end, so each is checked here."""
        keys = {entry.patient_key for entry in entries}
        for event in self._events(events.c.kind == "erasure", events.c.patient_key.in_(keys)):
            if self._is_genuine(event):
                self._erased_at[event.patient_key] = event.sequence
        for event in self._events(events.c.kind == "expiry", events.c.sequence + 0 > self._expiries_read):
            self._expiries_read, before = event.sequence, time_in(event, "before")
            if before and self._is_genuine(event):
                self._expired_before = max(before, self._expired_before or before)

    def _events(self, *conditions: Any) -> list[Event]:
        query = select(events).where(events.c.tenant == self._tenant, *conditions)
        return sorted(map(Event._make, self._connection.execute(query)), key=lambda event: event.sequence)

    def _is_genuine(self, event: Event) -> bool:
        before = entry_before(self._connection, event)
        return self._links(event, before.chain_digest if before else "") or self._links(event, BROKEN)

    def _check_end(self, end: End | None, number: int) -> None:
        report = self._report
        if end is None:
            what = "The end of the chain" if report.entries else "The tenant's whole chain"
            self._fault("end", f"{what} has been removed.")
        elif not end.is_sealed(self._key, number):
            self._fault(
                "end", "The end of the chain is not sealed by the key: entries may have been cut off."
            )
        elif end.sequence > report.sequence:
            message = f"The chain ends at entry {end.sequence}, and all after {report.sequence} were cut off."
            self._fault("entry-missing", message, report.sequence + 1)
        elif (end.sequence, end.digest) != (report.sequence, report.digest):
            self._fault(
                "end", f"The chain's sealed end is entry {end.sequence}, which is not its last entry."
            )

    def _check_strays(self) -> None:
        headed = exists().where(run_headers.c.id == run_contents.c.run_id)
        query = select(func.count()).where(run_contents.c.tenant == self._tenant, ~headed)
        if count := self._connection.scalar(query):
            self._fault("entry-missing", f"There is content with no header, of {count:,} of the runs.")
        if not self._report.ok:  # a run whose content is missing leaves its chart, and has been reported
            return
        held = select(snapshots.c.patient_key, snapshots.c.digest).filter_by(tenant=self._tenant)
        read = select(run_contents.c.patient_key, run_contents.c.snapshot_digest).filter_by(
            tenant=self._tenant
        )
        if count := self._connection.scalar(select(func.count()).select_from(held.except_(read).subquery())):
            message = f"Charts that no run reads, such as erased ones that were put back: {count:,}."
            self._fault("content-changed", message)

    def _fault(
        self, kind: FaultKind, message: str, sequence: int | None = None, id: str | None = None
    ) -> None:
        self._report.ok = False
        if len(self._report.faults) < MOST_FAULTS or sequence is None:
            self._report.faults.append(Fault(kind, message, sequence, id))
        else:
            self._report.more_faults += 1
