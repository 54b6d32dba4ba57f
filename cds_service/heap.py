"""How a web worker's threads share memory."""

import ctypes
import os
import platform

__all__ = ["share_one_heap"]

_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Call it before any thread starts. MALLOC_ARENA_MAX, if it is set, decides instead.

    glibc gives threads heaps of their own, and each keeps the room of the largest chart that it has held.
    Python's threads run one at a time, so they gain nothing by that.
    """
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
