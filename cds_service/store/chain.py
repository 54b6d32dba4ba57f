"""Each tenant's keyed hash chain: its entries, its sealed end, and adding to it."""

import json
import logging
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, Executable, Insert, Table, bindparam, func, select, update

from cds_service.store.database import Database
from cds_service.store.keys import RecordKey
from cds_service.store.schema import chains, events, patient_links, run_headers, snapshots
from fhir_adapter.times import format_time

__all__ = ["BROKEN", "Chains", "End", "Entry", "Event", "Extension", "Header", "link"]

log = logging.getLogger(__name__)

EventKind = Literal["view", "feedback", "erasure", "expiry", "rotation"]

BROKEN = "broken"
"""What an entry is chained to when its writer found the end tampered with. So the fault stays for good."""

_MOST_AT_ONCE = 16
_SHARED = (snapshots, patient_links)
"""Their rows may be there already, from an earlier run."""


class Header(NamedTuple):
    """A run's entry."""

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

    def read_versions(self) -> dict[str, str]:
        try:
            return msgspec.json.decode(self.versions, type=dict[str, str])
        except (ValueError, TypeError):
            return {"damaged": "(run `chartside audit verify`)"}


class Event(NamedTuple):
    """Any other entry."""

    id: str
    tenant: str
    sequence: int
    patient_key: str
    """Empty if it is about no one patient."""
    kind: EventKind
    sealed_at: datetime
    detail: str
    """A JSON object, with nothing clinical in it."""
    key_number: int
    content_digest: str
    chain_digest: str = ""


Entry = Header | Event


class End(NamedTuple):
    """Where a chain ends. Only a holder of the key can seal it, so nobody else can move it back."""

    tenant: str
    sequence: int
    digest: str
    key_number: int
    seal: str = ""

    def sealed(self, key: RecordKey) -> "End":
        return self._replace(seal=key.sign(self.key_number, "end", *self[:-1]) or "")

    def is_sealed(self, key: RecordKey, number: int) -> bool:
        """By the working key of that number or a later one: a retired key seals nothing."""
        return self.key_number >= number and self.seal != "" and self.sealed(key) == self


def link(entry: Entry, previous: str, key: RecordKey) -> str:
    """The digest of an entry and, through the one before, of all the tenant's earlier ones."""
    fields = (format_time(value) if isinstance(value, datetime) else value for value in entry[:-1])
    purpose = "header" if isinstance(entry, Header) else "event"
    return key.sign(entry.key_number, purpose, previous, *fields) or "no such key"


class Extension:
    """What is being added to a chain, and the rows that go with it. Nothing is written until its end."""

    def __init__(self, key: RecordKey, end: End) -> None:
        self._key, self.end = key, end
        self.rows: list[tuple[Table, Mapping[str, Any]]] = []

    @property
    def next_sequence(self) -> int:
        return self.end.sequence + 1

    def add(self, table: Table, row: Mapping[str, Any]) -> None:
        """With every column."""
        self.rows.append((table, row))

    def add_run(
        self, id: str, patient_key: str, pipeline: str, at: datetime, versions: str, digest: str
    ) -> None:
        tenant, number = self.end.tenant, self.end.key_number
        header = Header(id, tenant, self.next_sequence, patient_key, pipeline, at, versions, number, digest)
        self._append(run_headers, header)

    def add_event(
        self,
        kind: EventKind,
        at: datetime,
        patient_key: str = "",
        digest: str = "",
        *,
        id: str | None = None,
        **detail: str | int,
    ) -> None:
        place = (id or str(uuid.uuid4()), self.end.tenant, self.next_sequence, patient_key)
        self._append(events, Event(*place, kind, at, json.dumps(detail), self.end.key_number, digest))

    def _append(self, table: Table, entry: Entry) -> None:
        digest = link(entry, self.end.digest, self._key)
        self.add(table, entry._asdict() | {"chain_digest": digest})
        self.end = self.end._replace(sequence=entry.sequence, digest=digest)


_END = select(chains).where(chains.c.tenant == bindparam("tenant")).with_for_update()
_MOVE_END = (
    update(chains)
    .where(chains.c.tenant == bindparam("end_tenant"))
    .values({name: bindparam(f"end_{name}") for name in End._fields[1:]})
)


class Chains:
    def __init__(self, database: Database, key: RecordKey) -> None:
        self._database, self._key = database, key
        self._insert = lru_cache(None)(self._insert_into)
        self._together = lru_cache(256)(self._one_statement)

    @contextmanager
    def extending(self, connection: Connection, tenant: str) -> Iterator[Extension]:
        """Hold the tenant's other writers until the transaction ends. Compress before, encrypt within.

        A transaction that changes jobs does so before this, or it could deadlock with one that ends a job.
        """
        end = self.lock(connection, tenant)
        if end.key_number != self._key.number:
            self._key.reload(connection)
        with self.extending_from(connection, self.trusted(connection, end)) as extension:
            yield extension

    @contextmanager
    def extending_from(self, connection: Connection, end: End) -> Iterator[Extension]:
        """For a caller that has locked the end and judged it."""
        extension = Extension(self._key, end._replace(key_number=self._key.number))
        yield extension
        if extension.rows:
            self._write(connection, extension)

    def lock(self, connection: Connection, tenant: str) -> End:
        row = connection.execute(_END, {"tenant": tenant}).first()
        if row is None:
            self._begin(connection, tenant)
            row = connection.execute(_END, {"tenant": tenant}).one()
        return End._make(row)

    def trusted(self, connection: Connection, end: End) -> End:
        """Sealing over a changed end would hide the change, and refusing to write would stop the cards."""
        if end.is_sealed(self._key, self._key.number):
            return end
        log.error(
            "The end of the record of %s has been tampered with. Run: chartside audit verify", end.tenant
        )
        # Its number is as doubtful as its digest, and one that is taken would fail every write.
        tops = (select(func.max(t.c.sequence)).filter_by(tenant=end.tenant) for t in (run_headers, events))
        return end._replace(sequence=max(connection.scalar(top) or 0 for top in tops), digest=BROKEN)

    def _begin(self, connection: Connection, tenant: str) -> None:
        key = self._key
        key.reload(connection, lock=True)
        end = End(tenant, 0, "", key.number)
        if tenant not in key.ring.tenants:  # or else it had a chain, and its new end stays unsealed
            key.store(connection, replace(key.ring, tenants=(*key.ring.tenants, tenant)))
            end = end.sealed(key)
        connection.execute(self._database.insert(chains).on_conflict_do_nothing(), end._asdict())

    def _write(self, connection: Connection, extension: Extension) -> None:
        rows = extension.rows
        values = {f"end_{name}": value for name, value in extension.end.sealed(self._key)._asdict().items()}
        if self._database.is_sqlite or len(rows) > _MOST_AT_ONCE:
            for table in dict.fromkeys(table for table, _ in rows):
                connection.execute(self._insert(table), [row for own, row in rows if own is table])
            connection.execute(_MOVE_END, values)
        else:
            values |= {f"{name}_{n}": value for n, (_, row) in enumerate(rows) for name, value in row.items()}
            connection.execute(self._together(tuple(table for table, _ in rows)), values)

    def _insert_into(self, table: Table) -> Insert:
        return self._database.insert(table).on_conflict_do_nothing() if table in _SHARED else table.insert()

    def _one_statement(self, tables: tuple[Table, ...]) -> Executable:
        """On PostgreSQL every round trip under the lock holds up the tenant's other hooks."""
        inserts = (
            self._insert(table).values({c.name: bindparam(f"{c.name}_{n}", type_=c.type) for c in table.c})
            for n, table in enumerate(tables)
        )
        return _MOVE_END.add_cte(*(insert.cte(f"row_{n}") for n, insert in enumerate(inserts)))
