"""The order in which a web worker's hooks get its one processor."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["Turns"]

_LONGEST_SECONDS = 0.1


class Turns:
    """Python runs one thread at a time. Hooks that share it all end late; in turn, only the last does.

    Tenants take turns, and each tenant's hooks go in order of arrival. A turn that lasts too long, for a
    huge chart perhaps, carries on beside the next, so nothing can hold up the rest.
    """

    def __init__(self, longest_seconds: float = _LONGEST_SECONDS) -> None:
        self._longest = longest_seconds
        self._lock = threading.Lock()
        self._waiting: dict[str, deque[threading.Event]] = {}
        """By tenant, the next tenant first."""
        self._holder: threading.Event | None = None
        self._ends_at = 0.0

    @contextmanager
    def taken(self, tenant: str) -> Iterator[None]:
        called = threading.Event()
        with self._lock:
            self._waiting.setdefault(tenant, deque()).append(called)
        try:
            while not called.wait(self._pass_on_if_due()):
                pass
            yield
        finally:
            with self._lock:
                if self._holder is called:
                    self._pass_on()

    def _pass_on_if_due(self) -> float:
        """Returns how long the present turn may yet last."""
        with self._lock:
            if self._holder is None or time.monotonic() >= self._ends_at:
                self._pass_on()
            return self._ends_at - time.monotonic()

    def _pass_on(self) -> None:
        self._holder = None
        if self._waiting:
            queue = self._waiting.pop(tenant := next(iter(self._waiting)))
            self._holder, self._ends_at = queue.popleft(), time.monotonic() + self._longest
            self._holder.set()
            if queue:
                self._waiting[tenant] = queue
