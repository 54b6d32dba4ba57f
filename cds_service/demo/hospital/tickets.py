"""Random strings that stand for something, for a while: launch handles, codes and access tokens."""

import secrets
import threading
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Generic, TypeVar

T = TypeVar("T")


class Tickets(Generic[T]):
    def __init__(self, life: timedelta, now: Callable[[], datetime]) -> None:
        self.life, self._now = life, now
        self._held: dict[str, tuple[datetime, T]] = {}
        self._lock = threading.Lock()

    def issue(self, value: T) -> str:
        ticket, now = secrets.token_urlsafe(24), self._now()
        with self._lock:
            self._held = {name: held for name, held in self._held.items() if now < held[0]}
            self._held[ticket] = now + self.life, value
        return ticket

    def show(self, ticket: str) -> T | None:
        """None if it was never issued, has expired or has been spent."""
        return self._valid(self._held.get(ticket))

    def spend(self, ticket: str) -> T | None:
        with self._lock:
            return self._valid(self._held.pop(ticket, None))

    def _valid(self, held: tuple[datetime, T] | None) -> T | None:
        return held[1] if held and self._now() < held[0] else None
