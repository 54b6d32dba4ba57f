"""The slow lane as a hook sees it: ask for the work, and take whatever is ready. Nothing here waits."""

import logging
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace

from agents.core.errors import NotAssessed
from agents.core.finding import SEVERITY_RANK, Finding, Unassessed
from agents.core.pipeline import Pipeline, Result
from agents.core.run import Request
from agents.core.trajectory import SlowLaneAsked
from agents.pipelines import catalogue
from cds_service.assessment import Caller
from cds_service.logs import log_failure
from cds_service.store import Store
from cds_service.store.formats import JobInput
from cds_service.store.jobs import Job
from cds_service.tenants import Tenant
from fhir_adapter.chart import Chart

log = logging.getLogger(__name__)

OVERDUE = timedelta(minutes=15)
"""Work that is pending for longer is reported as not done: most likely no worker is running."""


def is_overdue(job: Job, now: datetime) -> bool:
    """Of one that is queued or running. A queued job has taken over the wait of those that it replaced."""
    return now - min(job.asked_at, job.due_at) > OVERDUE


@dataclass(frozen=True)
class SlowLane:
    store: Store | None
    """None on the command line, which runs the fast lane only."""
    now: datetime

    def __call__(self, fast: Result, chart: Chart, tenant: Tenant, caller: Caller) -> Result:
        """The fast lane's result, joined by what each slow pipeline has to show."""
        parts = [fast]
        for pipeline in catalogue.slow_pipelines():
            try:
                found = [finding for part in parts for finding in part.findings]
                request = pipeline.request(chart, tenant.context, found)
                parts.append(self._ask(pipeline, request, chart, tenant, caller))
            except NotAssessed as reason:
                parts.append(_only(_each_check(pipeline, str(reason))))
            except Exception as error:  # the fast lane's cards must still get through
                log_failure(log, f"The {pipeline.name} pipeline could not be asked", error)
                parts.append(_only(_not_done(pipeline, "Its job could not be queued or read.")))
        findings = (finding for part in parts for finding in part.findings)
        return replace(
            fast,
            findings=tuple(sorted(findings, key=lambda finding: -SEVERITY_RANK[finding.severity])),
            not_assessed=tuple(item for part in parts for item in part.not_assessed),
            steps=tuple(step for part in parts for step in part.steps),
        )

    def _ask(
        self, pipeline: Pipeline, request: Request, chart: Chart, tenant: Tenant, caller: Caller
    ) -> Result:
        selected, versions = pipeline.inputs(chart, tenant.context, request)
        if self.store is None:
            raise NotAssessed("It runs in the service's slow lane, not on the command line.")
        site = tenant.context.site
        settings = [(site.of(c.id).thresholds, c.id in site.validated_models) for c in pipeline.checks]
        recipe = msgspec.msgpack.encode((versions, settings, request), order="sorted")
        given = JobInput(selected, caller, request)
        job, older = self.store.queue.ask(tenant.name, pipeline.name, pipeline.queue, given, recipe, self.now)
        if job and job.state == "done":
            result = self._visible(job, chart)
            step = SlowLaneAsked(pipeline.name, "done", job.id, job.run_id)
            return Result(result.findings, result.not_assessed, (step,), {})

        shown = self._visible(older, chart).findings if older else ()
        if job is None:
            state, not_assessed = "refused", _not_done(pipeline, "Too many jobs are waiting.")
        elif job.state == "failed":
            state, not_assessed = "failed", _not_done(pipeline, job.error or "")
        elif is_overdue(job, self.now):
            state, not_assessed = (
                "overdue",
                _not_done(pipeline, "It is long overdue: no worker has finished it."),
            )
        else:
            state, not_assessed = "pending", _each_check(pipeline, "Under way.", pending=True)
        outdated = tuple(_outdated(finding, state) for finding in shown if finding.severity != "none")
        step = SlowLaneAsked(
            pipeline.name, state, job.id if job else None, older.run_id if older and outdated else None
        )
        return Result(outdated, not_assessed, (step,), {})

    def _visible(self, job: Job, chart: Chart) -> Result:
        """A finished job's result, less the findings that rest on anything outside this viewer's chart."""
        result = self.store.runs.result(job.tenant, job.run_id) if self.store and job.run_id else None
        if result is None:
            raise NotAssessed("Its result has been erased.")
        seen = {item.source for item in chart.items()} if result.findings else set()
        findings = (replace(f, trajectory=job.run_id) for f in result.findings if seen.issuperset(f.sources))
        return replace(result, findings=tuple(findings))


def _outdated(finding: Finding, state: str) -> Finding:
    note = "The chart has changed since this result" + (
        ", and a new one is under way." if state == "pending" else ", and no new one could be made."
    )
    return replace(finding, summary=f"Outdated: {finding.summary}", notes=(note, *finding.notes))


def _each_check(pipeline: Pipeline, reason: str, pending: bool = False) -> tuple[Unassessed, ...]:
    return tuple(Unassessed(check.id, reason, pending=pending) for check in pipeline.checks)


def _not_done(pipeline: Pipeline, why: str) -> tuple[Unassessed, ...]:
    return tuple(Unassessed(c.id, f"The {c.title} check was not done. {why}", True) for c in pipeline.checks)


def _only(not_assessed: tuple[Unassessed, ...]) -> Result:
    return Result((), not_assessed, (), {})
