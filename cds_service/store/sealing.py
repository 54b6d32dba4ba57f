"""Encryption at rest. A body opens only in the row that it was written to."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import msgspec
from sqlalchemy import Table

from cds_service.store import schema
from cds_service.store.formats import Unreadable, unpack
from cds_service.store.keys import RecordKey

T = TypeVar("T")
Fields = Mapping[Any, Any]
"""A row, by the names of its columns."""

FORMAT = 2
CLEAR = 1
"""The format before encryption."""


class Sealed(NamedTuple):
    """A table's pair of `format` and `body` columns."""

    table: Table
    bound: tuple[str, ...]
    """The clear columns that cannot be changed without making the body unreadable, beside the owner."""
    prefix: str = ""

    def seal(self, key: RecordKey, row: Fields, packed: bytes) -> dict[str, Any]:
        """The two columns."""
        body = key.encrypt(packed, *self._place(row))
        return {f"{self.prefix}format": FORMAT, f"{self.prefix}body": body}

    def sealed(self, key: RecordKey, row: Fields, packed: bytes) -> dict[str, Any]:
        """The whole row."""
        return {**row, **self.seal(key, row, packed)}

    def open(self, key: RecordKey, row: Fields) -> bytes:
        """Still packed. Raises Unreadable."""
        format, body = row[f"{self.prefix}format"], row[f"{self.prefix}body"]
        if not isinstance(body, bytes) or not isinstance(format, int):
            raise Unreadable("Its stored content is damaged.")
        if format == CLEAR and key.ring.oldest == 0:
            return body
        if format > FORMAT:
            raise Unreadable(f"It is in format {format}, which needs a newer Chartside.")
        if format != FORMAT or (packed := key.decrypt(body, *self._place(row))) is None:
            raise Unreadable("Its stored content is damaged, or has been changed.")
        return packed

    def read(self, key: RecordKey, row: Fields) -> bytes:
        """Raises Unreadable."""
        return unpack(self.open(key, row))

    def decode(self, key: RecordKey, row: Fields, kind: type[T]) -> T:
        """Raises Unreadable."""
        try:
            return msgspec.msgpack.decode(self.read(key, row), type=kind)
        except msgspec.DecodeError:
            raise Unreadable("Its stored content is damaged.") from None

    def _place(self, row: Fields) -> tuple[Any, ...]:
        owner = (row["tenant"], row["patient_key"])
        return f"{self.table.name}.{self.prefix}body", *owner, *(row[name] for name in self.bound)


SNAPSHOT = Sealed(schema.snapshots, ("digest",))
CONTENT = Sealed(schema.run_contents, ("run_id", "snapshot_digest", "at"))
CARD = Sealed(schema.cards, ("uuid", "user_key", "run_id", "told", "shown"))
FEEDBACK = Sealed(schema.feedback, ("card_uuid", "digest", "received_at", "sequence"))
JOB_INPUT = Sealed(schema.jobs, ("key", "pipeline"))
JOB_ERROR = Sealed(schema.jobs, ("id",), "error_")
JOB_STEP = Sealed(schema.job_steps, ("job_id", "number"))
VIEW = Sealed(schema.views, ("id", "run_id", "at"))
OUTCOME = Sealed(schema.outcomes, ("digest", "received_at"))

ALL_SEALED = (SNAPSHOT, CONTENT, CARD, FEEDBACK, JOB_INPUT, JOB_ERROR, JOB_STEP, VIEW, OUTCOME)
"""Launches are not here: their key takes a secret that only a browser has."""
