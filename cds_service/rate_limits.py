"""How much of a server one tenant may take: so many requests a second, and not all of its threads."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from typing import Literal, get_args

from cds_service.refusal import Refusal
from cds_service.settings import RateLimits
from cds_service.shared_memory import Counts, shared_floats

__all__ = ["ALLOWANCES", "Allowance", "Buckets", "OverLimit", "ThreadShares"]

Allowance = Literal["hooks", "api", "app"]
ALLOWANCES: tuple[Allowance, ...] = get_args(Allowance)

_SLOW_SECONDS = 1.0
_CALLING_SECONDS = 300.0


class OverLimit(Refusal):
    def __init__(self, limit: Allowance | Literal["threads"], message: str, seconds: float) -> None:
        super().__init__(429, "throttled", message, logged=message)
        self.limit = limit
        self.retry_after = max(math.ceil(seconds), 1)


class Buckets:
    """A leaky bucket for each tenant and allowance, which all the processes of a server share.

    A bucket holds what was ever put in, less what has leaked since a mark. The first is an exact sum. The
    mark moves only when the bucket is empty, so processes need no lock. Requests that race for the last place
    may all get it, and the tenant then waits that much longer for the next.
    """

    def __init__(self, limits: Mapping[str, RateLimits], clock: Callable[[], float] = time.monotonic) -> None:
        self._buckets: dict[tuple[str, Allowance], tuple[int, float, float]] = {}
        for tenant, own in limits.items():
            for allowance in ALLOWANCES:
                rate = getattr(own, f"{allowance}_per_second")
                self._buckets[tenant, allowance] = len(self._buckets), rate, max(rate * own.burst_seconds, 1)
        self._put_in = Counts(len(self._buckets))
        self._marks = shared_floats(len(self._buckets))
        self._clock, self._began = clock, clock()

    def check(self, tenant: str, allowance: Allowance) -> None:
        """Raises OverLimit if there is no room for another request."""
        column, rate, size = self._buckets[tenant, allowance]
        if (excess := self._level(column, rate) + 1 - size) > 1e-6:
            setting = f"rate_limits.{allowance}_per_second"
            message = f"Too many requests: the limit is {rate:g} a second, set by {setting}."
            raise OverLimit(allowance, message, excess / rate)

    def spend(self, tenant: str, allowance: Allowance) -> None:
        """Count a request, after a `check`."""
        self._put_in.add(self._buckets[tenant, allowance][0])

    def _level(self, column: int, rate: float) -> float:
        # The order of these reads matters: a process held up among them can only find the bucket emptier.
        mark, early = self._marks[column], self._clock()
        put_in = self._put_in.total(column)
        level = put_in - (self._clock() - self._began) * rate - mark
        if level < 0:
            self._marks[column] = put_in - (early - self._began) * rate
        return max(level, 0)


class ThreadShares:
    """Keeps a quarter of a process's threads from a tenant whose requests are slow, for the other tenants.

    A rate cannot do that: a few hooks a second fill every thread if each waits for a slow EHR, and the rate
    may be more than this machine can answer. Requests that are quick, queueing included, are never refused
    for their number, since they soon make room. Nor are those of the only tenant calling.
    """

    def __init__(self, tenants: list[str], threads: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._share, self._clock = threads * 3 // 4, clock
        self._lock = threading.Lock()
        self._began: dict[str, list[float]] = {tenant: [] for tenant in tenants}
        self._last_took = dict.fromkeys(tenants, 0.0)
        self._columns = {tenant: column for column, tenant in enumerate(tenants)}
        self._calling_until = shared_floats(len(tenants))

    def enter(self, tenant: str, waited: float = 0) -> float:
        """Take a thread, having `waited` seconds for it. Returns what `leave` needs. Raises OverLimit."""
        with self._lock:
            now, began, own = self._clock(), self._began[tenant], self._columns[tenant]
            self._calling_until[own] = now + _CALLING_SECONDS
            if (
                len(began) >= self._share
                and max(now - began[0], self._last_took[tenant], waited) > _SLOW_SECONDS
                and any(until > now for other, until in enumerate(self._calling_until) if other != own)
            ):
                message = f"Too many requests: {len(began)} slow ones are under way, and others need a turn."
                raise OverLimit("threads", message, 1)
            began.append(now)
            return now

    def leave(self, tenant: str, entered: float) -> None:
        with self._lock:
            self._began[tenant].remove(entered)
            self._last_took[tenant] = self._clock() - entered
