"""A signed note of where each chain ended, to be kept where the database's writers cannot reach it."""

from datetime import datetime
from typing import Literal, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cds_service.store.keys import RecordKey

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
    def of(cls, ends: dict[str, tuple[int, str]], key: RecordKey, now: datetime) -> Self:
        unsigned = cls(1, now, key.number, ends)
        return replace(unsigned, signature=unsigned._signature(key) or "")

    def is_signed_by(self, key: RecordKey) -> bool:
        return self._signature(key) == self.signature

    def _signature(self, key: RecordKey) -> str | None:
        encoded = msgspec.json.encode(replace(self, signature=""), order="sorted")
        return key.sign(self.key_number, "checkpoint", encoded)
