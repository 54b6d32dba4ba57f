"""Acute kidney injury, by KDIGO's creatinine criteria."""

from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from agents.core.check import check
from agents.core.errors import MissingData, NotApplicable
from agents.core.finding import Evidence, Finding, Guideline, Limit, Severity
from agents.core.run import Run
from agents.core.wording import cite, duration, in_unit_of, quantity, when
from agents.pipelines.diagnosis import against_problem_list, entries_for, require_latest_usable
from agents.tools.closing_stay import stay_of
from agents.tools.kidney_injury import ACUTE, Injury, injury_stage, kidney_injuries
from agents.tools.problems import DIAGNOSES, Problem
from agents.tools.state import patient_state
from fhir_adapter.chart import Chart
from fhir_adapter.codes import ICD10CM, SNOMED, Code
from fhir_adapter.timeline import Measurement

RECENT = timedelta(days=90)
LOOK_BACK = RECENT + timedelta(days=365)
GUIDELINE = Guideline("KDIGO acute kidney injury, 2012", "https://kdigo.org/guidelines/acute-kidney-injury/")

_NAME = "Acute kidney injury"
_CODES = (Code(SNOMED, "14669001", _NAME), Code(ICD10CM, "N17.9", "Acute kidney failure, unspecified"))
_PRESSING = timedelta(days=30)
_NEWBORN = 28 / 365
_STAGE_3 = 4.0  # mg/dL


class Thresholds(Struct, frozen=True):
    rise: Annotated[float, Meta(gt=0)] = 0.3
    """In mg/dL, within 48 hours."""
    ratio: Annotated[float, Meta(gt=1)] = 1.5
    """To the baseline, within 7 days."""
    possible: bool = True
    """Whether to report a rise whose timing is unproven."""


@check(
    "aki",
    "acute kidney injury",
    needs={"creatinine": LOOK_BACK, "conditions": None, "encounters": None},
    pipelines=("review", "discharge"),
    assets=(DIAGNOSES,),
    rank=25,
)
def aki(run: Run, thresholds: Thresholds) -> Iterator[Finding]:
    """Serum creatinine has risen by 0.3 mg/dL in 48 hours, or to 1.5 times its baseline in 7 days."""
    chart = run.chart
    if patient_state(run).dialysis:
        raise NotApplicable("The patient is on dialysis.")
    if (age := chart.age()) is not None and age < _NEWBORN and chart.patient.born == chart.patient.born_by:
        raise NotApplicable("These creatinine criteria are not for newborns.")
    recent = [m for m in chart.results("creatinine", RECENT) if m.precision in ("time", "day")]
    if not recent:
        require_latest_usable(chart, "creatinine", RECENT)
        raise MissingData("No serum creatinine in the last 90 days.")
    newest = recent[-1]
    episodes = run.call(kidney_injuries, chart, LOOK_BACK, thresholds.rise, thresholds.ratio)
    if not episodes and not _has_baseline(chart, newest):
        raise MissingData("No earlier creatinine to compare the latest with.")
    entries = entries_for(run, "aki")
    findings = [
        _finding(run, injury, episodes[index - 1] if index else None, newest, entries, thresholds)
        for index, injury in enumerate(episodes)
        if (thresholds.possible or injury.basis == "window") and _matters(run, injury, newest)
    ]
    if findings:  # one card: the present episode, or else the worst of this stay that nobody recorded
        shown = [f for f in findings if f.severity != "none"]
        present = not episodes[-1].recovered and findings[-1] in shown
        yield findings[-1] if present or not shown else max(reversed(shown), key=lambda f: f.grade)
    else:
        require_latest_usable(chart, "creatinine", RECENT)


def _has_baseline(chart: Chart, newest: Measurement) -> bool:
    earliest = newest.time - timedelta(days=365)
    return any(
        earliest <= m.time < newest.time and m.comparator not in (">", ">=")
        for m in chart.results("creatinine", LOOK_BACK)
    )


def _matters(run: Run, injury: Injury, newest: Measurement) -> bool:
    """It goes on; or it is over, but peaked in the last week or during this stay."""
    if not injury.recovered:
        unsettled = newest.comparator in ("<", "<=") and newest.time - injury.latest.time <= ACUTE
        return injury.latest.time == newest.time or unsettled
    peak = injury.peak
    if run.chart.as_of - peak.time <= ACUTE:
        return True
    stay = stay_of(run)
    in_hand = run.request.encounter is not None or not stay.assumed
    return in_hand and stay.holds(peak.time, peak.encounter, whole_day=peak.precision == "day")


def _finding(
    run: Run,
    injury: Injury,
    previous: Injury | None,
    newest: Measurement,
    entries: Sequence[Problem],
    thresholds: Thresholds,
) -> Finding:
    chart = run.chart
    finding = Finding(
        id="aki",
        key="aki",
        summary=_summary(chart, injury),
        severity=_severity(chart, injury),
        evidence=_evidence(chart, injury, newest),
        guideline=GUIDELINE,
        notes=_notes(chart, injury),
        options=_options(injury),
        codes=_CODES,
        value=injury.peak.value,
        unit="mg/dL",
        limits=tuple(_limits(injury, thresholds)),
        grade=injury.stage,
        episode=injury.first.source,
    )
    own = [entry for entry in entries if _records(entry, injury, previous)]
    if not own:
        earlier = [entry for entry in entries if entry.active]
        outgrown = "a new episode since the one recorded" if earlier else ""
        return against_problem_list(run, finding, _NAME, earlier, outgrown=outgrown)
    known = max(entry.stage or _stage_when(chart, injury, entry.recorded) for entry in own)
    if known >= injury.stage or injury.recovered:
        return against_problem_list(run, finding, _NAME, own)
    worse = against_problem_list(run, finding, _NAME, own, outgrown=f"it was stage {known} when recorded")
    return replace(worse, unrecorded=None)  # the suggested codes carry no stage, and would add nothing


def _limits(injury: Injury, thresholds: Thresholds) -> Iterator[Limit]:
    baseline = injury.baseline.value
    if injury.basis != "older" and injury.first.time - injury.baseline.time <= timedelta(hours=48):
        rise = in_unit_of(injury.peak, thresholds.rise)
        yield Limit("creatinine", ">=", baseline + thresholds.rise, f"Up {rise} in 48 h")
    yield Limit("creatinine", ">=", baseline * thresholds.ratio, f"{thresholds.ratio:g} × baseline")
    yield Limit("creatinine", ">=", baseline * 2, "Stage 2, 2 × baseline")
    if baseline * 3 <= _STAGE_3:
        yield Limit("creatinine", ">=", baseline * 3, "Stage 3, 3 × baseline")
    else:
        yield Limit("creatinine", ">=", _STAGE_3, "Stage 3, after an acute rise")


def _records(entry: Problem, injury: Injury, previous: Injury | None) -> bool:
    """Whether a Condition is about this episode. An active one with no date is taken to be."""
    since = injury.first.time - ACUTE
    if previous:
        since = max(since, min(previous.latest.time, injury.first.time - timedelta(days=1)))
    if entry.active:
        return entry.began is None or entry.began >= since
    ended = entry.abated or entry.began
    return injury.recovered and ended is not None and ended >= since


def _stage_when(chart: Chart, injury: Injury, recorded: datetime | None) -> int:
    """The stage at the time of recording, where that can be told; otherwise the present one."""
    if recorded is None:
        return injury.stage
    if chart.local(recorded).time() == time.min:  # a date with no time
        recorded += timedelta(days=1)
    return max(
        (stage for reached, stage in injury.stages if reached <= recorded), default=injury.stages[0][1]
    )


def _severity(chart: Chart, injury: Injury) -> Severity:
    if injury.recovered or chart.as_of - injury.rising_until > _PRESSING:
        return "info"
    latest, baseline = injury.latest, injury.baseline
    # A small rise can be stage 3: past 4.0 mg/dL in advanced CKD, or from one spuriously low result.
    large = latest.value >= max(1.5 * baseline.value, baseline.value + 1) - 1e-6
    grave = large and injury_stage(latest, baseline) == 3
    fresh = chart.as_of - injury.rising_until <= ACUTE and latest.value >= injury.peak.value
    return "critical" if injury.basis == "window" and grave and fresh else "warning"


def _summary(chart: Chart, injury: Injury) -> str:
    name = _NAME if injury.basis == "window" else "Possible acute kidney injury"
    peak, latest = injury.peak, injury.latest
    if injury.recovered:
        return f"{name}, stage {injury.stage}, now recovered: creatinine peaked at {quantity(peak)}"
    change = f"from {quantity(injury.baseline)} to {quantity(peak)}"
    if latest.value < peak.value:
        change += f", now {quantity(latest)}"
    elif chart.as_of - latest.time > ACUTE:
        change += f" {when(chart, latest.time, latest.precision)}"
    elif peak.precision == injury.baseline.precision == "time":
        change += f" in {duration(peak.time - injury.baseline.time)}"
    return f"{name}, stage {injury.stage}: creatinine rose {change}"


def _evidence(chart: Chart, injury: Injury, newest: Measurement) -> tuple[Evidence, ...]:
    lines = [cite(chart, injury.baseline, "baseline")]
    if newest.time == injury.peak.time:
        lines.insert(0, cite(chart, injury.peak))
    else:
        lines[:0] = [cite(chart, newest, "latest"), cite(chart, injury.peak, "peak")]
    if injury.usual:
        lines.append(cite(chart, injury.usual, "older baseline"))
    if all(line.source != injury.first.source for line in lines):
        lines.append(Evidence(injury.first.source))
    return tuple(lines)


def _notes(chart: Chart, injury: Injury) -> tuple[str, ...]:
    peak, baseline = injury.peak, injury.baseline
    least = "at least " if peak.comparator or baseline.comparator else ""
    rise = in_unit_of(peak, peak.value - baseline.value)
    times = int(peak.value / baseline.value * 10 + 1e-6) / 10  # 1.96 must not read as stage 2's 2.0
    notes = [f"A rise of {least}{rise}, to {times:.1f} times the baseline. Urine output was not used."]
    if injury.basis == "older":
        notes.append("The baseline is over 7 days old, so the rise may have been gradual.")
    elif injury.basis == "untimed":
        notes.append("A result has no time of day, so the rise may have taken longer than KDIGO allows.")
    elif injury.usual and (stage := injury_stage(peak, injury.usual)) > injury.stage:
        notes.append(f"Against the older baseline it would be stage {stage}.")
    if injury.stage == 3 and times < 3:
        notes.append(f"Stage 3 because creatinine reached {in_unit_of(peak, _STAGE_3)}.")
    if not injury.recovered and injury.latest.time - injury.first.time > ACUTE:
        notes.append(f"It has not recovered in {duration(injury.latest.time - injury.first.time)}.")
    elif not injury.recovered and chart.as_of - injury.latest.time > ACUTE:
        notes.append("Creatinine has not been repeated since.")
    return tuple(notes[:3])


def _options(injury: Injury) -> tuple[str, ...]:
    if injury.recovered:
        return ("Recheck creatinine and urine albumin in 3 months.",)
    first = "Assess volume status, sepsis and obstruction, and repeat creatinine."
    return (first, "Review nephrotoxic drugs and renal doses.")
