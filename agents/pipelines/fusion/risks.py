"""The fused risks as findings, and how they take the place of the ICU model's own."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from time import perf_counter

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agents.core.check import check
from agents.core.context import Asset, Context
from agents.core.errors import CheckFailed, NotApplicable, NotAssessed, TryLater
from agents.core.finding import Driver, Finding, Unassessed
from agents.core.model import LANGUAGE_MODEL, VISION_MODEL
from agents.core.pipeline import Result
from agents.core.run import Request, Run, milliseconds_since
from agents.core.trajectory import SlowLaneAsked, Step, ToolCalled
from agents.core.wording import capital, listed
from agents.pipelines.checks.icu_risk import (
    MODEL,
    NEEDS,
    WORDS,
    LongStayThresholds,
    MortalityThresholds,
    Refit,
    dated_stay,
    risk_finding,
)
from agents.pipelines.fusion.sources import first_days, is_agent, label, read_source
from agents.risk.calibration import CALIBRATIONS, Head, calibration_for, pinned
from agents.risk.fusion import fuse, fusion_of, wanted
from agents.risk.variables import WINDOW_HOURS
from agents.tools.radiographs import CHEST_READER
from fhir_adapter.chart import Chart

__all__ = ["CHECKS", "NAME", "SOURCES", "TITLE", "RecordedSources", "merged", "select", "start"]

NAME = "fusion"
TITLE = "combined ICU risk"

_NONE = "No fusion applies to this patient."
_STEP = "fusion_source"
_LEAST_EFFECT = 0.2


class _Heard(Struct, frozen=True, omit_defaults=True):
    """One source's calibrated log odds, or why there are none."""

    log_odds: float | None = None
    evidence: tuple[str, ...] = ()
    reason: str = ""
    failed: bool = False


class Sources:
    version = "live"

    def hear(self, run: Run, source: str, outcome: str, head: Head) -> _Heard:
        try:
            reading = read_source(run, source, outcome)
        except (NotAssessed, CheckFailed, TryLater) as reason:
            return _Heard(reason=str(reason), failed=not isinstance(reason, NotAssessed))
        if reading.version != head.source_version:
            return _Heard(
                reason=f"The model behind the {label(source)} has changed since the fit.", failed=True
            )
        return _Heard(round(head.log_odds(reading.features), 6), reading.evidence)


class RecordedSources(Sources):
    """For a replay. Text is read again; what an image model or an agent said is taken from the record."""

    def __init__(self, steps: Iterable[Step]) -> None:
        calls = (step for step in steps if isinstance(step, ToolCalled) and step.tool == _STEP)
        self._heard = {(call.arguments["source"], call.arguments["outcome"]): call.result for call in calls}

    def hear(self, run: Run, source: str, outcome: str, head: Head) -> _Heard:
        if (source == "image" or is_agent(source)) and (source, outcome) in self._heard:
            return msgspec.convert(self._heard[source, outcome], _Heard)
        return super().hear(run, source, outcome, head)


SOURCES = Asset("fusion-sources", Sources)
_ASSETS = (MODEL, LANGUAGE_MODEL, VISION_MODEL, CHEST_READER)


def start(run: Run) -> Request:
    """Raises NotAssessed unless the review gave an ICU risk for which the site has a fusion in force."""
    found = [fusion_of(finding.id) for finding in run.findings if finding.id in WORDS]
    if not found or not (request := pinned(run, *found)).calibrations:
        raise NotApplicable(_NONE)
    return request


def select(run: Run) -> Chart:
    """Raises NotAssessed before hour 48, which is when a fusion is fitted."""
    _, admitted = dated_stay(run)
    if run.chart.as_of - admitted < timedelta(hours=WINDOW_HOURS):
        raise NotApplicable(_NONE)
    return first_days(run.chart, admitted)


@check("icu-mortality", TITLE, needs=NEEDS, pipelines=(NAME,), assets=_ASSETS, rank=30)
def _mortality(run: Run, thresholds: MortalityThresholds) -> Iterator[Finding]:
    """The probability of death in hospital, from the ICU model and the sources that the site has fused."""
    yield risk_finding(run, "icu-mortality", thresholds, _fused)


@check("long-stay", TITLE, needs=NEEDS, pipelines=(NAME,), assets=_ASSETS, rank=90)
def _long_stay(run: Run, thresholds: LongStayThresholds) -> Iterator[Finding]:
    """The probability of a long stay, from the ICU model and the sources that the site has fused."""
    yield risk_finding(run, "long-stay", thresholds, _fused)


CHECKS = (_mortality, _long_stay)


def _fused(run: Run, id: str, shipped: Refit, hours: int) -> Refit:
    if (fusion := calibration_for(run, fusion_of(id), run.use(MODEL).version)) is None:
        raise NotApplicable(_NONE)
    early = Run(select(run), run.request, run.context, run.trajectory, versions=run.versions)
    heard = {source: _hear(early, source, id, fusion.heads[source]) for source in wanted(fusion)}
    log_odds = {source: said.log_odds for source, said in heard.items() if said.log_odds is not None}
    reasons = [said.reason for said in heard.values() if said.reason]
    if (fused := fuse(fusion, shipped.probability, log_odds)) is None:
        failed = any(said.failed for said in heard.values())
        raise (CheckFailed if failed else NotApplicable)(" ".join(reasons) or _NONE)
    drivers = [
        Driver(capital(label(source)), effect, heard[source].evidence)
        for source, effect in fused.effects.items()
        if abs(effect) >= _LEAST_EFFECT
    ]
    notes = [
        f"Combines the ICU model with the {listed([label(source) for source in fused.effects])}. Fitted and "
        f"recalibrated at this site on {fusion.patients:,} patients (version {fusion.version}).",
        *["This model is not validated at this site."] * (id not in run.context.site.validated_models),
        *reasons,
    ]
    return Refit(
        fused.probability,
        tuple(sorted((*fused.curve.scaled(shipped.drivers), *drivers), key=lambda d: -abs(d.effect))),
        tuple(notes),
        local=True,
        evidence=tuple(item for source in fused.effects for item in heard[source].evidence),
    )


def _hear(run: Run, source: str, outcome: str, head: Head) -> _Heard:
    started = perf_counter()
    heard = run.context.get(SOURCES).hear(run, source, outcome, head)
    arguments = {"source": source, "outcome": outcome}
    run.trajectory.append(
        ToolCalled(_STEP, arguments, milliseconds_since(started), msgspec.to_builtins(heard))
    )
    return heard


def merged(fast: Result, joined: Result, context: Context) -> Result:
    """`joined` is `fast` with the slow lane's results. One estimate is left of each risk.

    A fused one stands only while it is current, and the ICU model's own stands otherwise.
    """
    own = {finding.id for finding in fast.findings if finding.id in WORDS}
    done = any(isinstance(s, SlowLaneAsked) and (s.pipeline, s.state) == (NAME, "done") for s in joined.steps)
    fused = {f.id for f in joined.findings if f.id in own and f.trajectory and done}
    findings = (f for f in joined.findings if f.id not in WORDS or bool(f.trajectory) == (f.id in fused))
    later = joined.not_assessed[len(fast.not_assessed) :]
    told = [
        _stands(item)
        for item in later
        if item.id in own
        and item.reason != _NONE
        and context.site.of(item.id).mode == "on"
        and fusion_of(item.id) in context.get(CALIBRATIONS).in_force()
    ]
    others = (item for item in later if item.id not in WORDS)
    return replace(joined, findings=tuple(findings), not_assessed=(*fast.not_assessed, *others, *told[:1]))


def _stands(item: Unassessed) -> Unassessed:
    return replace(item, id=NAME, reason=f"{item.reason} The ICU model's own estimate stands.")
