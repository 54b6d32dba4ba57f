"""Numbers that the processes of one server share. Make them before the workers are forked.

They live in anonymous memory, so a full disk cannot break them and a restart leaves nothing behind. No
process ever waits for another, so one that is killed or frozen holds nobody up.
"""

import fcntl
import math
import mmap
import os
import tempfile
import threading
import time
import weakref
from contextlib import suppress

import numpy as np

__all__ = ["Counts", "Levels", "shared_floats"]

_MOST_PROCESSES = 256


def shared_floats(length: int) -> "memoryview[float]":
    """Zeros, whose changes every fork sees. A page takes memory only once it is touched."""
    return memoryview(mmap.mmap(-1, 8 * length)).cast("d")


class Counts:
    """Sums to which any process can add.

    Each process adds to a row of its own, and a sum runs over the rows. A row outlasts its process, and
    passes to the next that needs one, so sums never fall and replacing workers takes no more memory.
    """

    def __init__(self, width: int) -> None:
        self._width, self._rows = width, _Rows()
        self._cells = shared_floats(width * _MOST_PROCESSES)
        self._threads = threading.Lock()

    def add(self, column: int, amount: float = 1) -> None:
        with self._threads:
            self._cells[self._rows.own() * self._width + column] += amount

    def total(self, column: int) -> float:
        return sum(self._cells[column : len(self._rows) * self._width : self._width])

    def totals(self) -> list[float]:
        rows = np.asarray(self._cells).reshape(-1, self._width)[: len(self._rows)]
        sums: list[float] = rows.sum(axis=0).tolist()
        return sums


class Levels:
    """One number for each process, which one of its threads sets again and again."""

    def __init__(self, lasting_seconds: float) -> None:
        """A level that has not been set for that long is of a process that is dead or frozen."""
        self._rows, self._lasting = _Rows(), lasting_seconds
        self._cells, self._until = shared_floats(_MOST_PROCESSES), shared_floats(_MOST_PROCESSES)

    def set(self, level: float) -> None:
        row = self._rows.own()
        self._cells[row], self._until[row] = level, time.monotonic() + self._lasting

    def lowest(self) -> float:
        now, rows = time.monotonic(), range(len(self._rows))
        return min((self._cells[row] for row in rows if self._until[row] > now), default=math.inf)


class _Rows:
    """A row's owner locks one byte of an empty, nameless file. The kernel frees it when the owner dies."""

    def __init__(self) -> None:
        self._ever_used = shared_floats(_MOST_PROCESSES)
        self._owners, name = tempfile.mkstemp(prefix="chartside-")
        os.unlink(name)  # noqa: PTH108
        weakref.finalize(self, os.close, self._owners)
        self._pid = self._own = 0

    def __len__(self) -> int:
        rows = 0
        while rows < _MOST_PROCESSES and self._ever_used[rows]:
            rows += 1
        return rows

    def own(self) -> int:
        if self._pid != os.getpid():
            self._pid, self._own = os.getpid(), self._free()
        return self._own

    def _free(self) -> int:
        for row in range(_MOST_PROCESSES):
            self._ever_used[row] = 1
            with suppress(OSError):
                fcntl.lockf(self._owners, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, row)
                return row
        return 0  # sharing a row may lose a count, which is better than losing a hook
