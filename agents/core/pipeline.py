"""A Pipeline turns (Chart, request, context) into findings and a trajectory.

It reads no clock and no global, so the same inputs give the same findings.
"""

import logging
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import Any, Literal

from msgspec import Struct

from agents.core.check import Check
from agents.core.context import Context
from agents.core.errors import CheckFailed, MissingData, NotAssessed, Silenced, TryLater
from agents.core.finding import SEVERITY_RANK, Finding, Unassessed
from agents.core.run import Request, Run, milliseconds_since
from agents.core.trajectory import ChartRead, CheckEnded, Outcome, Step, Trajectory
from fhir_adapter.chart import Chart
from fhir_adapter.concepts import CONCEPTS_VERSION
from fhir_adapter.needs import Needs
from fhir_adapter.reader import count_items
from fhir_adapter.sections import SECTION_LABELS

log = logging.getLogger(__name__)

_OFF = "Switched off at this site."


class Result(Struct, frozen=True):
    findings: tuple[Finding, ...]
    """Most pressing first."""
    not_assessed: tuple[Unassessed, ...]
    steps: tuple[Step, ...]
    versions: dict[str, str]
    """Of the pipeline, and of every model and table that it used."""
    images: dict[str, bytes] = {}
    answer: str | None = None
    report: dict[str, Any] | None = None


@dataclass(frozen=True, eq=False)
class Pipeline:
    name: str
    version: str
    lane: Literal["fast", "slow"]
    checks: tuple[Check, ...]
    gate: Callable[[Run], None]
    """Runs first, and raises NotApplicable for a patient who should get no check, or Silenced."""
    gate_needs: Needs
    select: Callable[[Run], Chart] | None = None
    """Slow lane: the part of the chart that the checks read. Only a change in that part outdates a result.
    It runs within the hook, so it must be quick. It raises NotAssessed if there is nothing to do."""
    queue: Literal["agents", "imaging"] = "agents"
    start: Callable[[Run], Request] | None = None
    """Slow lane: what to ask of it, given the findings so far. Like `select`, it may raise NotAssessed."""

    @cached_property
    def needs(self) -> Needs:
        return Needs.union(self.gate_needs, *(check.needs for check in self.checks))

    def __call__(
        self,
        chart: Chart,
        request: Request | None = None,
        context: Context | None = None,
        watch: Callable[[Step], None] | None = None,
    ) -> Result:
        run = Run(chart, request or Request(), context or Context(), Trajectory(watch))
        set_aside = Counter(str(item.reason) for item in chart.set_aside)
        run.trajectory.append(ChartRead(count_items(chart), chart.gaps, dict(set_aside)))
        not_assessed = self._run_gate(run)
        stopped = {item.id for item in not_assessed}
        for check in self.checks:
            if check.id not in stopped:
                not_assessed += self._run_check(check, run)
        versions = {f"pipeline:{self.name}": self.version, "concepts": CONCEPTS_VERSION, **run.versions}
        steps = tuple(run.trajectory)
        findings = self.ranked(run.findings)
        return Result(findings, tuple(not_assessed), steps, versions, run.images, run.answer, run.report)

    def ranked(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        """Findings of this pipeline's checks, the most pressing first."""
        ranks = {check.id: check.rank for check in self.checks}
        return tuple(
            sorted(findings, key=lambda f: (-SEVERITY_RANK[f.severity], ranks[f.id], -f.grade, f.key))
        )

    def request(self, chart: Chart, context: Context, findings: Sequence[Finding]) -> Request:
        """What a slow run would be asked, after a review that found these. Raises NotAssessed."""
        if all(context.site.of(check.id).mode == "off" for check in self.checks):
            raise NotAssessed(_OFF)
        return self.start(Run(chart, context=context, findings=list(findings))) if self.start else Request()

    def inputs(
        self, chart: Chart, context: Context, request: Request | None = None
    ) -> tuple[Chart, dict[str, str]]:
        """What a slow run would read, and the versions that it would use. Raises NotAssessed."""
        run = Run(chart, request or self.request(chart, context, ()), context)
        selected = self.select(run) if self.select else chart
        self.gate(run)
        versions = {asset.name: context.get(asset).version for check in self.checks for asset in check.assets}
        return selected, {f"pipeline:{self.name}": self.version, **versions}

    def _run_gate(self, run: Run) -> list[Unassessed]:
        try:
            self.gate(run)
        except NotAssessed as reason:
            stopped = [check for check in self.checks if not (check.always and isinstance(reason, Silenced))]
            for check in stopped:
                run.trajectory.append(CheckEnded(check.id, "not-assessed", reason=str(reason)))
            return [Unassessed(check.id, str(reason)) for check in stopped]
        except Exception as error:  # a card too many is safer than silence, so the checks still run
            return [_failure("patient-state", "The check for comfort care", error, run, perf_counter())]
        return []

    def _run_check(self, check: Check, run: Run) -> list[Unassessed]:
        if run.context.site.of(check.id).mode == "off":
            run.trajectory.append(CheckEnded(check.id, "off"))
            return [Unassessed(check.id, _OFF)]
        started = perf_counter()
        try:
            results = check(run)
            if any(result.id != check.id for result in results):
                raise ValueError("A check makes findings of its own id only.")
        except NotAssessed as error:
            reason = str(error) + (_unseen(check, run.chart) if isinstance(error, MissingData) else "")
            run.trajectory.append(
                CheckEnded(check.id, "not-assessed", milliseconds_since(started), reason=reason)
            )
            return [Unassessed(check.id, reason)]
        except CheckFailed as error:
            run.trajectory.append(
                CheckEnded(check.id, "failed", milliseconds_since(started), reason=str(error))
            )
            return [Unassessed(check.id, str(error), failed=True)]
        except TryLater:
            raise
        except Exception as error:
            return [_failure(check.id, f"The {check.title} check", error, run, started)]
        found = [result for result in results if isinstance(result, Finding)]
        left = [result for result in results if isinstance(result, Unassessed)]
        run.findings += found
        keys = tuple(finding.key for finding in found)
        outcome: Outcome = "found" if found else "not-assessed" if left else "nothing-found"
        why = " ".join(item.reason for item in left) or None
        run.trajectory.append(CheckEnded(check.id, outcome, milliseconds_since(started), keys, why))
        return left


def _unseen(check: Check, chart: Chart) -> str:
    """A result that is missing may only be out of sight."""
    sections = check.needs.observation_sections if chart.gaps else ()
    unseen = [SECTION_LABELS[section] for section in sections if chart.gap(section)]
    return f" Not all {' and '.join(unseen)} could be seen." if unseen else ""


def _failure(id: str, name: str, error: Exception, run: Run, started: float) -> Unassessed:
    """Record where it broke, but not the exception's message, which may quote the chart."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
    log.error("Check %s failed: %s", id, where)
    run.trajectory.append(CheckEnded(id, "failed", milliseconds_since(started), reason=where))
    return Unassessed(id, f"{name} failed.", failed=True)
