"""How many cores this process may keep busy."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

__all__ = ["usable_cores"]

_ROOT = Path("/")


def usable_cores() -> int:
    """The machine's cores, less those outside the CPU affinity or beyond a container's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *map(_quota, _control_groups())], key=lambda cores: cores or math.inf)


def _control_groups() -> Iterator[Path]:
    """This process's group and those above it. A container sees its own at the top, whatever its name."""
    with suppress(OSError):
        for line in (_ROOT / "proc/self/cgroup").read_text().splitlines():
            controllers, _, name = line.partition(":")[2].partition(":")
            if not controllers or "cpu" in controllers.split(","):
                top, group = _ROOT / "sys/fs/cgroup" / ("cpu" if controllers else ""), Path(name.lstrip("/"))
                yield from (top / folder for folder in (group, *group.parents))


def _quota(group: Path) -> int:
    """In whole cores, or 0 if there is none. cgroup v2 writes that as "max", and v1 as -1."""
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with suppress(OSError, ValueError, ZeroDivisionError):
            quota, period = (int(word) for file in files for word in (group / file).read_text().split())
            return max(math.ceil(quota / period), 0)
    return 0
