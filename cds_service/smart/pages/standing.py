"""Where a review stands now: its own results, and those that the slow lane has finished since.

A record never changes, so a slow result is shown from the run that made it.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from agents.core.finding import SEVERITY_RANK, Finding, Unassessed
from agents.core.trajectory import CheckEnded, SlowLaneAsked
from agents.pipelines.catalogue import pipeline
from cds_service.assessment import Assessment
from cds_service.jobs.lane import is_overdue
from cds_service.smart.pages.showing import is_silent, shown_findings, shown_unassessed
from cds_service.smart.stops import Stop
from cds_service.smart.visit import Visit
from cds_service.store.jobs import Job

__all__ = ["Entry", "Standing", "is_under_way", "standing_of"]

_NOT_DONE = {
    "replaced": "The chart changed before it ran. Review again for its result.",
    "done": "Its result is no longer kept.",
}


class Entry(NamedTuple):
    run: Assessment
    place: int
    finding: Finding


@dataclass
class Standing:
    entries: list[Entry]
    unassessed: list[Unassessed]
    clear: list[str]
    """The checks that ran, and found nothing."""
    jobs: list[str] = field(default_factory=list)
    """Those still under way."""
    arrived: bool = False

    @property
    def failed(self) -> list[Unassessed]:
        return [item for item in self.unassessed if item.failed]

    @property
    def pending(self) -> list[Unassessed]:
        return [item for item in self.unassessed if item.pending]

    @property
    def left(self) -> list[Unassessed]:
        """Not assessed, with those first that a clinician might take as checked."""
        left = (item for item in self.unassessed if not (item.failed or item.pending))
        return sorted(left, key=lambda item: not item.told)


def is_under_way(visit: Visit, job: Job | None) -> bool:
    if job is None or job.patient_key != visit.patient_key:
        return False
    return job.state in ("queued", "running") and not is_overdue(job, visit.now)


def standing_of(visit: Visit, run: Assessment) -> Standing:
    standing = Standing(_entries(visit, run), shown_unassessed(visit, run), _clear(visit, run))
    for step in run.result.steps:
        if isinstance(step, SlowLaneAsked) and step.state == "pending" and step.job:
            _catch_up(visit, run, step, standing)
    standing.entries.sort(key=lambda entry: -SEVERITY_RANK[entry.finding.severity])
    return standing


def _catch_up(visit: Visit, run: Assessment, step: SlowLaneAsked, standing: Standing) -> None:
    checks = {step.pipeline, *(check.id for check in pipeline(step.pipeline).checks)}
    if not (awaited := [item for item in standing.pending if item.id in checks]):
        return
    job = visit.runtime.store.jobs.get(visit.tenant.name, step.job or "")
    if job and is_under_way(visit, job):
        standing.jobs.append(job.id)
        return
    standing.unassessed = [item for item in standing.unassessed if item not in awaited]
    if not (job and job.state == "done" and job.run_id and (slow := _kept(visit, job.run_id))):
        why = _NOT_DONE.get(job.state if job else "done") or (job and job.state == "failed" and job.error)
        reason = f"It was not done. {why or 'It is long overdue: no worker has finished it.'}"
        standing.unassessed += [Unassessed(item.id, reason, failed=True) for item in awaited]
        return
    # As on a card: nothing that rests on what the reviewer's own chart does not hold.
    seen = {item.source for item in run.chart.items()}
    new = [entry for entry in _entries(visit, slow) if seen.issuperset(entry.finding.sources)]
    replaced = {entry.finding.id for entry in new}
    kept = [
        entry
        for entry in standing.entries
        if entry.finding.id not in replaced
        and not (step.trajectory and entry.finding.trajectory == step.trajectory)
    ]
    standing.entries = kept + new
    # A fusion that gave no answer leaves the fast lane's estimate standing, so that risk was assessed.
    answered = {entry.finding.id for entry in kept}
    standing.unassessed += [
        replace(item, id=step.pipeline) if item.id in answered else item
        for item in shown_unassessed(visit, slow)
        if item.failed or item.id not in answered
    ]
    standing.clear += _clear(visit, slow)
    standing.arrived = True


def _kept(visit: Visit, run_id: str) -> Assessment | None:
    try:
        return visit.run(run_id)
    except Stop:
        return None


def _entries(visit: Visit, run: Assessment) -> list[Entry]:
    return [Entry(run, place, finding) for place, finding in shown_findings(visit, run).items()]


def _clear(visit: Visit, run: Assessment) -> list[str]:
    ended = (step for step in run.result.steps if isinstance(step, CheckEnded))
    return [s.check for s in ended if s.outcome == "nothing-found" and not is_silent(visit, s.check, run)]
