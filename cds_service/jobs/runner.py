"""Running one job. Celery's workers and the built-in worker both call this."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import count

from msgspec.structs import replace

from agents.core.errors import TryLater
from agents.core.trajectory import Step
from agents.pipelines import catalogue
from cds_service.assessment import Assessment, without_cards
from cds_service.jobs.progress import progress_line
from cds_service.logs import log_failure
from cds_service.settings import Settings
from cds_service.store import Store, StoreUnavailable
from cds_service.store.jobs import QUESTION, Claim
from cds_service.tenants import Tenant, load_tenant

log = logging.getLogger(__name__)


class Runner:
    def __init__(
        self, settings: Settings, store: Store, now: Callable[[], datetime] = lambda: datetime.now(UTC)
    ) -> None:
        self.store, self.now = store, now
        self._settings = settings
        self._tenants: dict[str, Tenant] = {}

    def run(self, job_id: str) -> None:
        """Make one attempt, if the job is still to be done. Being told of a job twice does no harm.

        Raises StoreUnavailable, after which the lease lapses and the sweep recovers the job.
        """
        jobs = self.store.jobs
        if (claim := jobs.claim(job_id, self.now())) is None:
            return
        name = f"Job {job_id} ({claim.job.pipeline}, attempt {claim.job.attempts})"
        log.info("%s started", name)
        try:
            with self._lease_renewed(claim):
                run = self._work(claim)
        except TryLater as outage:
            log.warning("%s must wait: %s", name, outage)
            jobs.give_back(claim, str(outage), self.now())
        except Exception as error:
            log_failure(log, f"{name} failed", error)
            jobs.give_back(claim, "Chartside failed on it.", self.now())
        else:
            kept = jobs.finish(claim, run, self.now())
            log.info("%s %s", name, f"ended as {run.id}" if kept else "lost its lease, and was dropped")

    def _work(self, claim: Claim) -> Assessment:
        if claim.job.tenant not in self._tenants:
            self._tenants[claim.job.tenant] = load_tenant(self._settings, claim.job.tenant)
        tenant, given = self._tenants[claim.job.tenant], claim.read_input()
        # A model that is stopped in time leaves a record; a job that is killed leaves none.
        request = replace(given.request, seconds=self._settings.jobs.time_limit_seconds * 0.8)
        watch = self._progress_writer(claim) if claim.job.pipeline == QUESTION else None
        result = catalogue.pipeline(claim.job.pipeline)(given.chart, request, tenant.context, watch)
        return without_cards(result, given.chart, tenant, given.caller, claim.job.pipeline, given.request)

    def _progress_writer(self, claim: Claim) -> Callable[[Step], None]:
        numbers = count(1)

        def write(step: Step) -> None:
            if line := progress_line(step):
                with suppress(StoreUnavailable):  # a line that is lost must not cost the answer
                    self.store.jobs.note_progress(claim, next(numbers), line, self.now())

        return write

    @contextmanager
    def _lease_renewed(self, claim: Claim) -> Iterator[None]:
        ended = threading.Event()

        def renew() -> None:
            while not ended.wait(self.store.jobs.limits.lease_seconds / 4):
                with suppress(StoreUnavailable):
                    self.store.jobs.renew(claim, self.now())

        heartbeat = threading.Thread(target=renew, daemon=True)
        heartbeat.start()
        try:
            yield
        finally:
            ended.set()
            heartbeat.join()
