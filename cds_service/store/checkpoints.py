"""A signed note of where each chain ended, to be kept where the database's writers cannot reach it."""

from datetime import datetime
from typing import Literal, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import select

from cds_service.store import Store
from cds_service.store.chain import End
from cds_service.store.formats import Unreadable
from cds_service.store.keys import RecordKey
from cds_service.store.schema import chains

__all__ = ["Checkpoint"]


class Checkpoint(Struct, frozen=True, forbid_unknown_fields=True):
    """It holds no patient data."""

    format: Literal[1]
    made_at: datetime
    key_number: int
    ends: dict[str, tuple[int, str]]
    """By tenant: the last entry's sequence number and chain digest."""
    signature: str = ""

    @classmethod
    def take(cls, store: Store, now: datetime) -> Self:
        """It reads only the chains' ends. Raises Unreadable if one is not sealed, or is gone."""
        key = store.key
        with store.database.reading() as connection:
            key.reload(connection)
            number, expected = key.number, key.ring.tenants
            found = [End._make(row) for row in connection.execute(select(chains).order_by(chains.c.tenant))]
        ends = {end.tenant: (end.sequence, end.digest) for end in found if end.is_sealed(key, number)}
        if bad := sorted({*expected, *(end.tenant for end in found)} - ends.keys()):
            raise Unreadable(f"The end of the chain has been tampered with, for: {', '.join(bad)}.")
        unsigned = cls(1, now, key.number, ends)
        return replace(unsigned, signature=unsigned._signature(key) or "")

    def is_signed_by(self, key: RecordKey) -> bool:
        return self._signature(key) == self.signature

    def _signature(self, key: RecordKey) -> str | None:
        encoded = msgspec.json.encode(replace(self, signature=""), order="sorted")
        return key.sign(self.key_number, "checkpoint", encoded)
