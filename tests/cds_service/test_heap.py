import os
import platform
import subprocess
import sys

import pytest

_THREADS = """
import ctypes, threading
from cds_service.heap import share_one_heap
share_one_heap()
thread = threading.Thread(target=bytearray, args=(10_000,))
thread.start()
thread.join()
ctypes.CDLL(None).malloc_stats()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc has arenas.")
@pytest.mark.parametrize(("setting", "heaps"), [({}, 1), ({"MALLOC_ARENA_MAX": "4"}, 2)])
def test_threads_share_one_heap_unless_the_operator_says_otherwise(setting, heaps):
    env = {name: value for name, value in os.environ.items() if name != "MALLOC_ARENA_MAX"} | setting
    done = subprocess.run([sys.executable, "-c", _THREADS], capture_output=True, text=True, env=env)
    assert done.stderr.count("Arena ") == heaps
