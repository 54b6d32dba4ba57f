"""A temporary database that holds resources, encrypted, until it is known whose they are."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

import msgspec
import zstandard

from fhir_adapter.files.scratch import Cipher, Scratch

__all__ = ["Batch", "SharedResource", "SpoolReader", "SpoolWriter"]

Item = tuple[bytes, str | None]
"""A resource as JSON, and its full URL."""

_BUFFER_BYTES = 24 << 20
_ITEM_OVERHEAD = 150
_ITEMS = msgspec.msgpack.Decoder(list[Item])
_ITEM = msgspec.msgpack.Decoder(Item)
_SCHEMA = """
    PRAGMA user_version = 1;
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    CREATE TABLE batch (id INTEGER PRIMARY KEY, scope INTEGER, subject BLOB, size INTEGER, items BLOB);
    CREATE TABLE owner (person INTEGER, batch INTEGER, PRIMARY KEY (person, batch)) WITHOUT ROWID;
    CREATE TABLE shared (id INTEGER PRIMARY KEY, scope INTEGER, item BLOB);
    CREATE TABLE name (name BLOB, scope INTEGER, shared INTEGER, PRIMARY KEY (name, scope, shared))
        WITHOUT ROWID;
    CREATE TABLE scope (id INTEGER PRIMARY KEY, place BLOB, person INTEGER);
"""


class Batch(NamedTuple):
    """Resources from one Bundle or file that name the same subject."""

    id: int
    scope: int
    subject: bytes
    size: int


class SharedResource(NamedTuple):
    id: int
    json: bytes
    full_url: str | None
    place: tuple[str, ...]


class SpoolWriter:
    def __init__(self, scratch: Scratch) -> None:
        self._cipher, self._compressor = Cipher(scratch), zstandard.ZstdCompressor(level=1)
        self._db = sqlite3.connect(scratch.path, check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self._waiting: dict[tuple[int, bytes], list[Item]] = defaultdict(list)
        self._bytes = 0

    def add(self, scope: int, subject: bytes, json: bytes, full_url: str | None) -> None:
        self._waiting[scope, subject].append((json, full_url))
        self._bytes += len(json) + _ITEM_OVERHEAD
        if self._bytes > _BUFFER_BYTES:
            self._flush()

    def add_alone(self, scope: int, json: bytes, full_url: str | None) -> int:
        """Store a resource as a batch of its own, which `batches` leaves out, and return its id."""
        return self._insert(scope, None, [(json, full_url)])

    def add_shared(self, scope: int, names: Iterable[str], json: bytes, full_url: str | None) -> None:
        item = self._cipher.seal(msgspec.msgpack.encode((json, full_url)))
        row = self._db.execute("INSERT INTO shared VALUES (NULL, ?, ?)", (scope, item)).lastrowid
        rows = ((self._cipher.alias(name), scope, row) for name in names)
        self._db.executemany("INSERT OR IGNORE INTO name VALUES (?, ?, ?)", rows)

    def batches(self) -> Iterator[Batch]:
        self._flush()
        rows = self._db.execute("SELECT id, scope, subject, size FROM batch WHERE subject IS NOT NULL")
        return (Batch(id, scope, self._cipher.open(subject), size) for id, scope, subject, size in rows)

    def give(self, batch: int, person: int) -> None:
        self._db.execute("INSERT OR IGNORE INTO owner VALUES (?, ?)", (person, batch))

    def describe(self, scope: int, place: tuple[str, ...], person: int | None) -> None:
        """Say where a scope is, and whose alone its shared resources are, if anybody's."""
        sealed = self._cipher.seal(os.fsencode("\0".join(place)))
        self._db.execute("INSERT INTO scope VALUES (?, ?, ?)", (scope, sealed, person))

    def commit(self) -> None:
        self._db.commit()

    def close(self) -> None:
        self._db.close()

    def _flush(self) -> None:
        for (scope, subject), items in self._waiting.items():
            self._insert(scope, subject, items)
        self._waiting.clear()
        self._bytes = 0

    def _insert(self, scope: int, subject: bytes | None, items: list[Item]) -> int:
        seal, packed = self._cipher.seal, self._compressor.compress(msgspec.msgpack.encode(items))
        row = (scope, None if subject is None else seal(subject), len(items), seal(packed))
        return self._db.execute("INSERT INTO batch VALUES (NULL, ?, ?, ?, ?)", row).lastrowid or 0


class SpoolReader:
    def __init__(self, scratch: Scratch) -> None:
        self._cipher, self._decompressor = Cipher(scratch), zstandard.ZstdDecompressor()
        self._db = sqlite3.connect(f"{scratch.path.as_uri()}?immutable=1", uri=True)
        self.has_shared = self._db.execute("SELECT 1 FROM shared LIMIT 1").fetchone() is not None

    def batches_of(self, person: int) -> Iterator[tuple[int, tuple[str, ...], list[Item]]]:
        """Each batch's scope, the place of that scope, and its resources."""
        query = """SELECT scope.id, place, items FROM owner JOIN batch ON batch.id = owner.batch
                   JOIN scope ON scope.id = batch.scope WHERE owner.person = ? ORDER BY owner.batch"""
        with closing(self._db.execute(query, (person,))) as rows:
            for scope, place, items in rows:
                packed = self._cipher.open(items)
                yield scope, self._place(place), _ITEMS.decode(self._decompressor.decompress(packed))

    def shared(self, name: str, scope: int, person: int) -> list[SharedResource]:
        """What goes by a name in this scope or, failing that, in any that is not someone else's."""
        query = """SELECT shared.id, item, place FROM name JOIN scope ON scope.id = name.scope
                   JOIN shared ON shared.id = name.shared WHERE name = ? AND """
        alias = self._cipher.alias(name)
        rows = (
            self._db.execute(query + "name.scope = ?", (alias, scope)).fetchall()
            or self._db.execute(query + "(person IS NULL OR person = ?)", (alias, person)).fetchall()
        )
        return [
            SharedResource(id, *_ITEM.decode(self._cipher.open(item)), self._place(place))
            for id, item, place in rows
        ]

    def close(self) -> None:
        self._db.close()

    def _place(self, sealed: bytes) -> tuple[str, ...]:
        return tuple(os.fsdecode(self._cipher.open(sealed)).split("\0"))
