"""Critical laboratory values."""

from collections.abc import Iterator
from datetime import timedelta

from msgspec import Struct
from msgspec.structs import replace

from agents.core.check import check
from agents.core.errors import MissingData, nearest
from agents.core.finding import SEVERITY_RANK, Evidence, Finding, Guideline, Limit, Severity
from agents.core.run import Run
from agents.core.wording import cite, in_unit_of, quantity, when
from agents.knowledge.critical_limits import AGE_GROUPS, CRITICAL_LIMITS, Analyte, Limits
from agents.tools.critical_results import HISTORY, Critical, Doubt, critical_results, flagged_results
from agents.tools.state import patient_state
from fhir_adapter.chart import Chart
from fhir_adapter.concepts import CONCEPTS
from fhir_adapter.timeline import Measurement, Observation

__all__ = ["critical_lab"]

_SHIPPED = Guideline("Chartside's default critical limits, after hospitals' published lists")
_LOCAL = Guideline("This site's critical limits")
_FLAGGED = Guideline("The laboratory's own critical flag")
_ANALYTES = CRITICAL_LIMITS.load().analytes
_ONE_ILLNESS = timedelta(days=7)
_PROBLEMS = {"no-unit": "has no unit", "bad-unit": "has an unusable unit"}


class Thresholds(Struct, frozen=True):
    limits: dict[str, Limits] = {}
    """Changes to the table, by concept, in its canonical unit."""
    interrupt_days: float = 7
    """An older critical result that was never repeated is a warning."""

    def __post_init__(self) -> None:
        if not 0 < self.interrupt_days <= 30:
            raise ValueError("interrupt_days must be above 0 and at most 30")
        for name, limits in self.limits.items():
            if name not in _ANALYTES:
                raise ValueError(f"{name!r} is not in the table of limits. {nearest(name, _ANALYTES)}")
            concept = CONCEPTS[name]
            if unknown := sorted(limits.specimen.keys() - concept.tagged.keys()):
                raise ValueError(
                    f"{name} has no specimen {unknown[0]!r}. {nearest(unknown[0], concept.tagged)}"
                )
            least, most = concept.possible
            for groups in (AGE_GROUPS[:n] for n in range(len(AGE_GROUPS) + 1)):
                for tags in ((), *((tag,) for tag in limits.specimen)):
                    found = _ANALYTES[name].range(limits, groups, tags)
                    if not least <= found.get("low", least) < found.get("high", most) <= most:
                        raise ValueError(
                            f"the limits of {name} must be in {concept.unit}, from {least:g} to {most:g}, "
                            "with low below high"
                        )


@check(
    "critical-lab",
    "critical laboratory value",
    needs={name: HISTORY if analyte.stable else analyte.look_back for name, analyte in _ANALYTES.items()},
    pipelines=("review", "discharge"),
    assets=(CRITICAL_LIMITS,),
    rank=10,
)
def critical_lab(run: Run, thresholds: Thresholds) -> Iterator[Finding]:
    """A result at or beyond a critical limit, which no later result has ended."""
    chart, table = run.chart, run.use(CRITICAL_LIMITS)
    review = run.call(critical_results, chart, table, thresholds.limits)
    flagged = run.call(flagged_results, chart, table, timedelta(days=thresholds.interrupt_days))
    if not review.judged and not review.doubts and not flagged:
        raise MissingData("No result in the last 30 days could be judged against critical limits.")
    found = {
        c.result.concept: _critical(chart, c, table.analytes[c.result.concept], thresholds)
        for c in review.critical
    }
    for doubt in (_doubt(chart, doubt, thresholds) for doubt in review.doubts):
        standing = found.get(doubt.key)
        if standing is None or SEVERITY_RANK[standing.severity] < SEVERITY_RANK[doubt.severity]:
            found[doubt.key] = doubt
    for name, analyte in table.analytes.items():
        if (
            name not in found
            and name not in thresholds.limits
            and (lone := _first_high(chart, name, analyte))
        ):
            found[name] = lone
    for name, finding in found.items():
        analyte = table.analytes[name]
        if analyte.renal and patient_state(run).dialysis:
            continue
        twin = found.get(analyte.mirrors or "")
        told = twin and SEVERITY_RANK[twin.severity] >= SEVERITY_RANK[finding.severity]
        yield replace(finding, severity="none") if told else finding
    for result in flagged:
        yield _flagged(chart, result)


def _first_high(chart: Chart, name: str, analyte: Analyte) -> Finding | None:
    """A very high result with nothing to compare it with, which no rule about change can report."""
    if analyte.first_high is None or (result := chart.latest(name, analyte.look_back)) is None:
        return None
    # The results of the last week may all belong to the same illness.
    history = chart.results(name, HISTORY)
    if any(result.time - m.time > _ONE_ILLNESS or not m.is_at_least(analyte.first_high) for m in history):
        return None
    concept, collected = CONCEPTS[name], when(chart, result.time, result.precision)
    return Finding(
        id="critical-lab",
        key=name,
        summary=f"{concept.label} {quantity(result)} {collected}: very high, with no baseline in a year",
        severity="warning",
        evidence=(cite(chart, result),),
        guideline=_SHIPPED,
        options=("Consider treating it as acute until an earlier result shows otherwise.",),
        codes=(concept.code,),
        limits=(Limit(name, ">=", analyte.first_high, "Very high"),),
        episode=history[0].source,
    )


def _flagged(chart: Chart, result: Measurement | Observation) -> Finding:
    """A test that Chartside has no limits for, and so does not interrupt for."""
    if isinstance(result, Measurement):
        key, stated = result.concept, f"{CONCEPTS[result.concept].label} {quantity(result)}"
    else:
        key, value = result.code.first_code or result.code.label, result.answer.label
        if result.number is not None:
            value = f"{result.comparator or ''}{result.number:g} {result.unit}"
        stated = f"{result.code.label[:45] or 'An unnamed test'} {value[:30]}".strip()
    return Finding(
        id="critical-lab",
        key=key[:64] or "unnamed",
        summary=f"{stated} {when(chart, result.time or chart.as_of)}: flagged critical by the laboratory",
        severity="warning",
        evidence=(Evidence(result.source),),
        guideline=_FLAGGED,
        notes=("Chartside has no limits for this test, and only passes the flag on.",),
        options=("Consider urgent review of the result.",),
        episode=result.source,
    )


def _critical(chart: Chart, critical: Critical, analyte: Analyte, thresholds: Thresholds) -> Finding:
    result, side = critical.result, critical.side
    concept = CONCEPTS[result.concept]
    stated = f"{concept.label} {quantity(result)}"
    collected = when(chart, result.time, result.precision)
    verdict = f"critically {side}" if side else "flagged critical by the laboratory"
    if critical.limit is not None:
        verdict += f" (limit {in_unit_of(result, critical.limit)})"
    summary = f"{stated} {collected}: {verdict}"
    severity: Severity = "critical"
    evidence = [cite(chart, result)]
    notes = []
    advice = {"low": analyte.if_low, "high": analyte.if_high, None: None}[side]
    options = [advice or "Consider urgent review, and a repeat if the result is unexpected."]

    if result.concept == "potassium" and "haemolysed" in result.tags:
        if side == "low":
            notes.append("Haemolysis raises potassium, so the true value may be lower still.")
        else:
            summary += "; haemolysed sample, repeat urgently"
            notes.append("Haemolysis raises potassium, but does not rule out a true high.")
            options = ["Consider an urgent repeat, on a blood gas if possible, and an ECG meanwhile."]
    elif "preliminary" in result.tags:
        summary += "; preliminary"
    if critical.stable_since:
        severity = "info"
        summary = f"{stated} {collected}: {verdict}, but long-standing and stable"
        evidence.append(cite(chart, critical.stable_since, "first of a run of like results"))
        options = []
    elif result not in chart.results(result.concept, timedelta(days=thresholds.interrupt_days)):
        severity = "warning"
        summary = f"{stated} {collected}: {verdict}; no usable repeat since"
        options = ["Consider a repeat now, unless one was done elsewhere."]
    if critical.previous and not critical.stable_since:
        evidence.append(cite(chart, critical.previous, "previous"))
    if critical.conflicting:
        evidence.append(cite(chart, critical.conflicting, "disagrees"))
        notes.append("Another result from the same time is not critical.")
    if critical.unsettled_by:
        evidence.append(Evidence(critical.unsettled_by))
        notes.append("A later result neither confirms nor rules this out.")
    if side and chart.age() is None:
        notes.append("No birth date is recorded, so adult limits were used.")
    exact = result.comparator is None
    return Finding(
        id="critical-lab",
        key=result.concept,
        summary=summary,
        severity=severity,
        evidence=tuple(evidence),
        guideline=_guideline(result.concept, thresholds) if side else _FLAGGED,
        notes=tuple(notes),
        options=tuple(options),
        codes=(concept.code,),
        value=result.value if exact else None,
        unit=concept.unit if exact else None,
        limits=_limits(critical),
        grade=critical.grade,
        episode=result.source,
    )


def _limits(critical: Critical) -> tuple[Limit, ...]:
    if critical.limit is None:
        return ()
    side = critical.side
    return (
        Limit(critical.result.concept, "<=" if side == "low" else ">=", critical.limit, f"Critically {side}"),
    )


def _doubt(chart: Chart, doubt: Doubt, thresholds: Thresholds) -> Finding:
    item = doubt.item
    concept = CONCEPTS[item.concept or ""]
    stated = (
        concept.label
        if item.reported is None
        else f"{concept.label} {item.comparator or ''}{item.reported:g}"
    )
    collected = f", {when(chart, item.time)}," if item.time else ""
    unit = concept.shown_unit if doubt.unit == concept.unit else doubt.unit[:20]
    if doubt.kind == "impossible":
        summary = f"{stated}{collected} is not a possible result, and no usable one has followed"
    elif doubt.kind == "off-scale":
        summary = f"{stated}{collected} has no number, but was reported as critical or off the scale"
    elif doubt.kind == "flagged":
        summary = f"{stated}{collected} {_PROBLEMS[item.reason]}, but was flagged critical by the laboratory"
    elif item.reason == "undated":
        summary = f"{stated} {unit}".strip() + " has no date, and would be critical if it is current"
    else:
        summary = f"{stated}{collected} {_PROBLEMS[item.reason]}, and would be critical"
        summary += f" in {unit}" if unit else ""
    return Finding(
        id="critical-lab",
        key=concept.name,
        summary=summary,
        severity="info" if doubt.kind == "impossible" else "warning",
        evidence=(Evidence(item.source, item.detail),),
        guideline=_guideline(concept.name, thresholds),
        options=("Consider checking the result with the laboratory, or repeating it.",),
        codes=(concept.code,),
        episode=item.source,
    )


def _guideline(concept: str, thresholds: Thresholds) -> Guideline:
    return _LOCAL if concept in thresholds.limits else _SHIPPED
