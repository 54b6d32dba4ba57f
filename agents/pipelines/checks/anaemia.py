"""Anaemia, by the WHO's haemoglobin limits."""

from collections.abc import Iterator
from datetime import timedelta

from msgspec.structs import replace

from agents.core.check import check
from agents.core.errors import MissingData
from agents.core.finding import Evidence, Finding, Guideline, Limit, Severity
from agents.core.run import Run
from agents.core.wording import cite, in_unit_of, listed, quantity, when
from agents.pipelines.diagnosis import against_problem_list, entries_for, require_latest_usable
from agents.tools.haemoglobin import Band, HaemoglobinLimits, haemoglobin_bands
from agents.tools.problems import DIAGNOSES
from agents.tools.state import PatientState, patient_state, was_pregnant
from fhir_adapter.chart import Chart
from fhir_adapter.codes import ICD10CM, SNOMED, Code
from fhir_adapter.timeline import Measurement

LOOK_BACK = timedelta(days=365)
GUIDELINE = Guideline(
    "WHO haemoglobin cutoffs, 2024", "https://www.who.int/publications/i/item/9789240088542"
)

_WORDS = {1: "Mild", 2: "Moderate", 3: "Severe"}
_SNOMED = Code(SNOMED, "271737000", "Anemia")
_ICD = Code(ICD10CM, "D64.9", "Anemia, unspecified")
_ICD_IN_PREGNANCY = Code(ICD10CM, "O99.019", "Anemia complicating pregnancy, unspecified trimester")
_LONG_STANDING = timedelta(days=90)
_STABLE, _FALL = 1.0, 2.0  # g/dL below an earlier result


@check(
    "anaemia",
    "anaemia",
    needs={**dict.fromkeys(("haemoglobin", "mcv", "ferritin"), LOOK_BACK), "conditions": None},
    pipelines=("review", "discharge"),
    assets=(DIAGNOSES,),
    rank=70,
)
def anaemia(run: Run, limits: HaemoglobinLimits) -> Iterator[Finding]:
    """The latest haemoglobin is below the limit for the patient's age, sex and trimester."""
    chart, state = run.chart, patient_state(run)
    series = chart.results("haemoglobin", LOOK_BACK)
    if not series:
        require_latest_usable(chart, "haemoglobin", LOOK_BACK)
        raise MissingData("No haemoglobin in the last year.")
    latest = series[-1]
    pregnant = was_pregnant(run, latest.time)
    weeks = state.pregnancy.weeks if pregnant and state.pregnancy else None
    if weeks is not None:
        weeks -= (chart.as_of - latest.time) / timedelta(weeks=1)
    bands = run.call(haemoglobin_bands, chart.age(latest.time), chart.patient.sex, pregnant, weeks, limits)
    if all(latest.is_at_least(band.mild) for band in bands):
        require_latest_usable(chart, "haemoglobin", LOOK_BACK)
        return
    unknown = _unknown(chart, pregnant) if len(bands) > 1 else ""
    if not (grade := min(band.grade(latest) for band in bands)):
        reason = f"its limit depends on the {unknown}" if unknown else "that does not settle it"
        raise MissingData(f"Haemoglobin is {quantity(latest)}, and {reason}.")

    earlier = [m for m in series if m.time < latest.time and m.comparator is None]
    highest = max((m for m in earlier if latest.time - m.time <= _LONG_STANDING), key=_value, default=None)
    fell_from = highest if highest and highest.value - latest.value >= _FALL - 1e-6 else None
    steady_since = None if fell_from else _steady_since(earlier, latest, bands[0])
    severity, reason = _severity(run, state, latest, grade, bool(steady_since), bool(fell_from))
    compared = fell_from or steady_since or (earlier[-1] if earlier else None)
    limit = f"The limit for {bands[0].group} is {in_unit_of(latest, bands[0].mild)}."
    if unknown:
        limit = f"It is below the limit whatever the {unknown}."
    summary = f"{_WORDS[grade]} anaemia: haemoglobin {quantity(latest)}"
    if chart.as_of - latest.time > timedelta(days=30):
        summary += f" {when(chart, latest.time, latest.precision)}"
    finding = Finding(
        id="anaemia",
        key="anaemia",
        summary=summary + (f", down from {quantity(fell_from)}" if fell_from else ""),
        severity=severity,
        evidence=(
            cite(chart, latest),
            *([cite(chart, compared)] if compared else []),
            *_clues(chart, latest),
        ),
        guideline=GUIDELINE,
        notes=tuple(filter(None, (limit, reason))),
        options=_options(chart, latest, bool(fell_from)),
        codes=(_SNOMED, _ICD_IN_PREGNANCY if state.pregnancy else _ICD),
        value=latest.value,
        unit="g/dL",
        limits=_limits(bands),
        grade=grade,
    )
    entries = [entry for entry in entries_for(run, "anaemia") if entry.active]
    # An old diagnosis does not account for what may be a new bleed.
    if entries and fell_from and grade > 1 and all(e.began and e.began < fell_from.time for e in entries):
        worse = against_problem_list(
            run, finding, "Anaemia", entries, outgrown="a fall since it was recorded"
        )
        yield replace(worse, unrecorded=None)
    else:
        yield against_problem_list(run, finding, "Anaemia", entries)


def _limits(bands: tuple[Band, ...]) -> tuple[Limit, ...]:
    """The lowest of each, where the patient may be in several groups, as the grade is the mildest."""
    lowest = map(min, zip(*((band.mild, band.moderate, band.severe) for band in bands), strict=True))
    return tuple(
        Limit("haemoglobin", "<", value, word) for value, word in zip(lowest, _WORDS.values(), strict=True)
    )


def _value(result: Measurement) -> float:
    return result.value


def _unknown(chart: Chart, pregnant: bool) -> str:
    if pregnant:
        return "trimester"
    return "patient's " + listed(
        [name for name, v in (("age", chart.age()), ("sex", chart.patient.sex)) if v is None]
    )


def _steady_since(earlier: list[Measurement], latest: Measurement, band: Band) -> Measurement | None:
    """A result at least 90 days older, since which haemoglobin has been low and has not fallen."""
    for result in reversed(earlier):
        if not band.grade(result) or result.value - latest.value > _STABLE + 1e-6:
            return None
        if latest.time - result.time >= _LONG_STANDING:
            return result
    return None


def _severity(
    run: Run, state: PatientState, latest: Measurement, grade: int, steady: bool, fell: bool
) -> tuple[Severity, str]:
    """With the reason, where the setting lowers it."""
    if state.icu and grade < 3:
        return "none", "Anaemia of this degree is usual in intensive care."
    if state.surgery and grade < 3:
        return "info" if grade == 2 else "none", "Recent surgery may account for it."
    if steady:
        return "info", "It has been stable for at least 90 days."
    alerted = any(
        f.id == "critical-lab" and latest.source in (e.source for e in f.evidence) for f in run.findings
    )
    old = run.chart.as_of - latest.time > _LONG_STANDING
    worrying = (fell and grade == 2) if state.hospital else (fell or grade == 2)
    pressing = grade == 3 or (worrying and not old)
    return "warning" if pressing and not alerted else "info", ""


def _recent(chart: Chart, concept: str, latest: Measurement) -> Measurement | None:
    result = chart.latest(concept, LOOK_BACK)
    return result if result and latest.time - result.time <= _LONG_STANDING else None


def _clues(chart: Chart, latest: Measurement) -> list[Evidence]:
    return [cite(chart, m) for name in ("mcv", "ferritin") if (m := _recent(chart, name, latest))]


def _options(chart: Chart, latest: Measurement, fell: bool) -> tuple[str, ...]:
    if fell:
        return ("Look for bleeding or haemolysis, and repeat the count.",)
    if chart.as_of - latest.time > _LONG_STANDING:
        return ("Repeat the blood count.",)
    if _recent(chart, "ferritin", latest):
        return ("Look for the cause: blood loss, deficiency, inflammation or kidney disease.",)
    return ("Check ferritin, B12, folate and reticulocytes for the cause.",)
