"""The order to stop working, as every process of a worker sees it."""

import mmap
import os
import time

__all__ = ["GRACE_SECONDS", "Stop"]

GRACE_SECONDS = 5
"""How long a running job may go on after the order. It is then handed back."""


class Stop:
    """Shared with the processes that are forked later, and safe to use in a signal handler."""

    def __init__(self, parent: int | None = None) -> None:
        """Losing that `parent` counts as the order."""
        self._parent = parent
        self._at = memoryview(mmap.mmap(-1, 8)).cast("d")

    def order(self, *_: object, **__: object) -> None:
        self._at[0] = self._at[0] or time.monotonic()

    @property
    def ordered(self) -> bool:
        if self._parent is not None and os.getppid() != self._parent:
            self.order()
        return self._at[0] != 0

    def overdue(self, by: float = 0) -> bool:
        return self.ordered and time.monotonic() - self._at[0] >= GRACE_SECONDS + by
