"""Answers written down as they come, so that an interrupted evaluation goes on where it stopped."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from agents.evaluation.predictions import Details, Status

__all__ = ["Journal", "Reached"]

_FORMAT = 1


class Reached(Struct, frozen=True, omit_defaults=True):
    """What one model made of one chart. The fields are those of a Prediction."""

    score: float | None = None
    probability: float | None = None
    status: Status = "scored"
    reason: str = ""
    tokens_in: int = 0
    tokens_out: int = 0
    calls: int = 0
    details: Details = {}
    retry: bool = False


class _Line(Struct):
    format: int
    key: str
    reached: Reached


class Journal:
    """A key is a digest of all that an answer depends on, so a changed chart or setting finds nothing.

    Threads and forked processes may add to it at once. With no path it remembers nothing. Raises OSError.
    """

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._known: dict[str, Reached] = {}
        if path:
            self._append(b"")
            decoder = msgspec.json.Decoder(_Line)
            for text in path.read_bytes().splitlines():
                with suppress(ValueError):  # a line cut short by a crash is worked out again
                    if (line := decoder.decode(text)).format == _FORMAT:
                        self._known[line.key] = line.reached

    def __len__(self) -> int:
        return len(self._known)

    def get(self, key: str) -> Reached | None:
        return self._known.get(key)

    def add(self, key: str, reached: Reached) -> None:
        # The line break comes first, so that it ends a line that was cut short.
        self._append(b"\n" + msgspec.json.encode(_Line(_FORMAT, key, reached)))

    def _append(self, content: bytes) -> None:
        if self._path:
            with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(content)
