"""Running one job. Celery's workers and the built-in worker both call this."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from datetime import UTC, datetime
from itertools import count

from msgspec.structs import replace

from agents.core.errors import TryLater
from agents.core.trajectory import Step
from agents.pipelines import catalogue
from cds_service.assessment import Assessment, without_cards
from cds_service.jobs.progress import progress_line
from cds_service.jobs.stopping import Stop
from cds_service.logs import about, log_failure, note, note_hook
from cds_service.settings import Settings
from cds_service.store import Store, StoreUnavailable
from cds_service.store.jobs import QUESTION, Claim
from cds_service.tenants import Tenant, load_tenant

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_LEASES_TO_WAIT = 3
"""How long a result is held for a database that is away."""


def open_store(settings: Settings) -> Store:
    """For a process that works on jobs. Raises BadSetting or StoreUnavailable."""
    store = Store.open(settings)
    store.database.hurry()
    return store


def yield_to_hooks() -> None:
    """A clinician is waiting for the web workers, and nobody for the process that runs jobs."""
    os.nice(10)


class Runner:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        now: Callable[[], datetime] = lambda: datetime.now(UTC),
        stop: Stop | None = None,
    ) -> None:
        """If a job outlasts the grace that follows `stop`, it is handed back and the process ends."""
        self.store, self.now = store, now
        self._settings, self._stop = settings, stop or Stop()
        self._tenants: dict[str, Tenant] = {}

    def run(self, job_id: str) -> None:
        """Make one attempt, if the job is still to be done. Being told of a job twice does no harm.

        Raises StoreUnavailable, after which the lease lapses and the sweep recovers the job.
        """
        jobs = self.store.jobs
        if self._stop.ordered or (claim := jobs.claim(job_id, self.now())) is None:
            return
        name = f"Job {claim.job.id} ({claim.job.pipeline}, attempt {claim.job.attempts})"
        with about(job=claim.job.id, tenant=claim.job.tenant), self._heartbeat(claim, name):
            log.info("%s started", name)
            try:
                run = self._work(claim)
            except TryLater as outage:
                log.warning("%s must wait: %s", name, outage)
                jobs.give_back(claim, str(outage), self.now())
            except Exception as error:
                log_failure(log, f"{name} failed", error)
                jobs.give_back(claim, "Chartside failed on it.", self.now())
            else:
                note(trajectory=run.id)
                log.info("%s %s", name, self._finish(claim, run))

    def _finish(self, claim: Claim, run: Assessment) -> str:
        """Store the run, waiting out a short outage. Returns what became of the attempt, for the log."""
        jobs = self.store.jobs
        give_up, outage = time.monotonic() + jobs.limits.lease_seconds * _LEASES_TO_WAIT, False
        while True:
            try:
                if outage and any(item.failed for item in run.result.not_assessed):
                    # Budgets and calibrations are in the database, so the outage is the likely cause.
                    jobs.hand_back(claim, self.now())
                    return "failed while the database was away, and was handed back"
                kept = jobs.finish(claim, run, self.now())
                return f"ended as {run.id}" if kept else "no longer had its lease, and stored nothing more"
            except StoreUnavailable:
                if time.monotonic() > give_up:
                    raise
                outage = True
                time.sleep(_TICK_SECONDS)

    def _work(self, claim: Claim) -> Assessment:
        tenant, given = self._tenant(claim.job.tenant), claim.read_input()
        note_hook(given.caller.hook_instance, self.store.key, given.chart.patient.id)
        # A model that is stopped in time leaves a record; a job that is killed leaves none.
        request = replace(given.request, seconds=self._settings.jobs.time_limit_seconds * 0.8)
        watch = self._progress_writer(claim) if claim.job.pipeline == QUESTION else None
        result = catalogue.pipeline(claim.job.pipeline)(given.chart, request, tenant.context, watch)
        return without_cards(result, given.chart, tenant, given.caller, claim.job.pipeline, given.request)

    def _tenant(self, name: str) -> Tenant:
        if name not in self._tenants:
            self._tenants[name] = load_tenant(self._settings, name)
            self._tenants[name].database.lent = self.store.database
        return self._tenants[name]

    def _progress_writer(self, claim: Claim) -> Callable[[Step], None]:
        numbers = count(1)

        def write(step: Step) -> None:
            if line := progress_line(step):
                with suppress(StoreUnavailable):  # a line that is lost must not cost the answer
                    self.store.jobs.note_progress(claim, next(numbers), line, self.now())

        return write

    @contextmanager
    def _heartbeat(self, claim: Claim, name: str) -> Iterator[None]:
        """Renew the lease, and heed an order to stop. The job's own thread may be deep in C code."""
        jobs, ended = self.store.jobs, threading.Event()

        def beat() -> None:
            renewed = time.monotonic()
            while not ended.wait(_TICK_SECONDS):
                if self._stop.overdue():
                    with suppress(StoreUnavailable):
                        jobs.hand_back(claim, self.now())
                        log.info("%s was handed back, because this worker is stopping", name)
                    os._exit(0)
                if time.monotonic() - renewed >= jobs.limits.lease_seconds / 4:
                    with suppress(StoreUnavailable):
                        jobs.renew(claim, self.now())
                        renewed = time.monotonic()

        heart = threading.Thread(target=copy_context().run, args=(beat,), daemon=True)
        heart.start()
        try:
            yield
        finally:
            ended.set()
            heart.join()
