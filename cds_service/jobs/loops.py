"""The background loops: upkeep, and then either doing the jobs or ringing for those who will."""

import faulthandler
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import UTC, datetime
from functools import cache

from cds_service.jobs.runner import Runner, open_store, yield_to_hooks
from cds_service.jobs.stopping import Stop
from cds_service.logs import log_failure
from cds_service.settings import Settings
from cds_service.store import Store, StoreUnavailable
from cds_service.store.removal import expire_all

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.25
_OUTAGE_SECONDS = 1
_RETENTION_SECONDS = 3600


def work(settings: Settings, queues: Sequence[str], stop: Stop) -> None:
    """With no broker: claim jobs from the database and run them in this process."""
    yield_to_hooks()
    runner = cache(lambda store: Runner(settings, store, stop=stop))

    def step(store: Store) -> bool:
        job_ids = store.jobs.due(queues, datetime.now(UTC))
        for job_id in job_ids:
            # This watchdog ends the process even if it is stuck in C code. The supervisor starts another.
            faulthandler.dump_traceback_later(settings.jobs.time_limit_seconds, exit=True)
            try:
                runner(store).run(job_id)
            finally:
                faulthandler.cancel_dump_traceback_later()
        return bool(job_ids)

    _repeat(settings, step, stop)


def dispatch(settings: Settings, stop: Stop) -> None:
    """With a broker: pass due jobs to Celery's workers, again if need be."""
    from cds_service.jobs.broker import BrokerUnavailable, Doorbell

    with closing(Doorbell(settings)) as doorbell:
        _repeat(settings, lambda store: doorbell.ring(store, datetime.now(UTC)), stop, BrokerUnavailable)


def _repeat(
    settings: Settings, step: Callable[[Store], bool | None], stop: Stop, *outages: type[Exception]
) -> None:
    """`step` says whether it found work. An outage is logged once, and waited out."""
    store, upkeep, down = cache(lambda: open_store(settings)), _Upkeep(settings), False
    outages = (StoreUnavailable, *outages)
    while not stop.ordered:
        try:
            upkeep.run(store())
            busy = step(store())
        except outages as error:
            if isinstance(error, StoreUnavailable):
                upkeep.spare_leases()
            if not down:
                log.error("Jobs are held up. %s", error)
            down = True
            time.sleep(_OUTAGE_SECONDS)
        else:
            if down:
                log.info("Jobs are no longer held up.")
            down = False
            time.sleep(0 if busy else _IDLE_SECONDS)


class _Upkeep:
    """Taking back the jobs of silent workers, and removing what has passed its retention."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._sweep_at = self._expire_at = time.monotonic()

    def spare_leases(self) -> None:
        """While the database was away no worker could renew one, so each gets time to."""
        self._sweep_at = time.monotonic() + self._settings.jobs.lease_seconds

    def run(self, store: Store) -> None:
        now = datetime.now(UTC)
        if time.monotonic() >= self._sweep_at and (lapsed := store.jobs.sweep(now)):
            log.warning("%d jobs had lost their worker.", lapsed)
        if time.monotonic() >= self._expire_at:
            self._expire_at = time.monotonic() + 60  # should it fail, jobs go on meanwhile
            try:
                more = expire_all(store, self._settings, now, seconds=2)
            except StoreUnavailable:
                raise
            except Exception as error:
                log_failure(log, "Retention failed", error)
            else:
                self._expire_at = time.monotonic() + (0 if more else _RETENTION_SECONDS)
