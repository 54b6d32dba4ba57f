"""Chronic kidney disease, by KDIGO's categories and the CKD-EPI 2021 equation."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated

from msgspec import Meta, Struct

from agents.core.check import check
from agents.core.errors import MissingData, NotApplicable
from agents.core.finding import Evidence, Finding, Guideline, Limit, Severity
from agents.core.run import Run
from agents.core.wording import cite, day, quantity, when
from agents.pipelines.diagnosis import (
    against_problem_list,
    drawn_in_pregnancy,
    entries_for,
    require_latest_usable,
)
from agents.tools.kidney import ADULT, GFR_STAGES
from agents.tools.kidney_disease import CHRONIC, KidneyCourse, Marker, Persistence, kidney_course
from agents.tools.kidney_injury import kidney_injuries
from agents.tools.problems import DIAGNOSES
from agents.tools.state import patient_state
from fhir_adapter.chart import Chart
from fhir_adapter.codes import ICD10CM, SNOMED, Code

RECENT = timedelta(days=2 * 365)
LOOK_BACK = timedelta(days=3 * 365)
GUIDELINE = Guideline(
    "KDIGO chronic kidney disease, 2024", "https://kdigo.org/guidelines/ckd-evaluation-and-management/"
)

_CONCEPTS = ("creatinine", "egfr", "urine-acr")
_LONG_STANDING = timedelta(days=365)
_CODES = (  # by stage, after the one for an unknown stage
    ("709044004", "N18.9", "unspecified"),
    ("431855005", "N18.1", "stage 1"),
    ("431856006", "N18.2", "stage 2 (mild)"),
    ("700378005", "N18.31", "stage 3a"),
    ("700379002", "N18.32", "stage 3b"),
    ("431857002", "N18.4", "stage 4 (severe)"),
    ("433146000", "N18.5", "stage 5"),
)


class Thresholds(Struct, frozen=True):
    egfr: Annotated[float, Meta(gt=0, le=60)] = 60
    """Low is below this, in mL/min/1.73m²."""
    acr: Annotated[float, Meta(ge=30)] = 30
    """Albuminuria is at or above this, in mg/g; for results in mg/mmol, a tenth of it."""


@check(
    "ckd",
    "chronic kidney disease",
    needs={**dict.fromkeys(_CONCEPTS, LOOK_BACK), "conditions": None, "encounters": None},
    pipelines=("review", "discharge"),
    assets=(DIAGNOSES,),
    rank=65,
)
def ckd(run: Run, thresholds: Thresholds) -> Iterator[Finding]:
    """A low eGFR or albuminuria has lasted 90 days, with no normal result between."""
    chart = run.chart
    if patient_state(run).dialysis:
        raise NotApplicable("The patient is on dialysis.")
    if (age := chart.age()) is not None and age < ADULT:
        raise NotApplicable("CKD-EPI 2021 is for adults.")
    pregnant = drawn_in_pregnancy(run, (m for name in _CONCEPTS for m in chart.results(name, LOOK_BACK)))
    icu_codes = run.context.site.icu_codes
    injuries = tuple(injury.span for injury in run.call(kidney_injuries, chart, LOOK_BACK))
    course = run.call(
        kidney_course, chart, LOOK_BACK, injuries, thresholds.egfr, thresholds.acr, pregnant, icu_codes
    )
    low, albuminuria = (
        p if p and chart.as_of - p.latest.result.time <= RECENT else None
        for p in (course.low_gfr, course.albuminuria)
    )
    if not (persisting := low or albuminuria):
        _require_data(chart, course, bool(pregnant))
        return
    # With albuminuria alone, an eGFR that is low but has not stayed so gives no stage yet.
    gfr = low.latest if low else course.gfr if course.gfr and not course.gfr.abnormal else None
    acr = albuminuria.latest if albuminuria else course.acr
    stage = gfr.stage if gfr else 0
    snomed, icd, icd_words = _CODES[stage]
    name = "Chronic kidney disease" + (f" stage {GFR_STAGES[stage - 1][1:]}" if stage else "")
    finding = Finding(
        id="ckd",
        key="ckd",
        summary=_summary(chart, persisting, stage, acr),
        severity=_severity(low, albuminuria),
        evidence=_evidence(chart, course, low, albuminuria),
        guideline=GUIDELINE,
        notes=_notes(chart, course, low, albuminuria),
        options=_options(stage, acr),
        codes=(Code(SNOMED, snomed, name), Code(ICD10CM, icd, f"Chronic kidney disease, {icd_words}")),
        value=gfr.value if gfr and not gfr.sign else persisting.latest.result.value if not low else None,
        unit="mL/min/1.73m2" if gfr and not gfr.sign else "mg/g" if not low else None,
        limits=tuple(_limits(thresholds, acr)),
        grade=stage,
    )
    entries = [entry for entry in entries_for(run, "ckd") if entry.active]
    known = max((entry.stage for entry in entries if entry.stage), default=stage)
    recorded_as = "3" if known == 4 else GFR_STAGES[known - 1][1:]
    outgrown = f"recorded as stage {recorded_as}" if known < stage else ""
    yield against_problem_list(run, finding, name, entries, outgrown=outgrown)


def _limits(thresholds: Thresholds, acr: Marker | None) -> Iterator[Limit]:
    yield Limit("egfr", "<", thresholds.egfr, "Low")
    for stage, below in (("G3b", 45), ("G4", 30), ("G5", 15)):
        if below < thresholds.egfr:
            yield Limit("egfr", "<", below, stage)
    if acr:
        # KDIGO's limits in mg/mmol are a tenth of those in mg/g, which is not what they convert to.
        scale = acr.result.value / acr.value if acr.value else 1
        yield Limit("urine-acr", ">=", thresholds.acr * scale, "Albuminuria")
        yield Limit("urine-acr", ">", 300 * scale, "A3")


def _require_data(chart: Chart, course: KidneyCourse, pregnant: bool) -> None:
    """Raise unless the results allow "no chronic kidney disease was found"."""
    require_latest_usable(chart, "creatinine", RECENT)
    if course.gfr is None and course.acute_since is None and chart.results("creatinine", RECENT):
        if chart.age() is None or chart.patient.sex is None:
            raise MissingData("An eGFR needs the patient's age and sex, and the laboratory reported none.")
        if pregnant:
            raise NotApplicable("An eGFR does not hold in pregnancy.")
    if course.newest is None or chart.as_of - course.newest > RECENT:
        raise MissingData("No usable creatinine, eGFR or urine albumin in the last 2 years.")
    for name, marker in (("eGFR is low", course.gfr), ("Urine albumin is raised", course.acr)):
        if marker and marker.abnormal:
            raise MissingData(f"{name}, but no results show that this has lasted 90 days.")


def _summary(chart: Chart, persisting: Persistence, stage: int, acr: Marker | None) -> str:
    first, latest = persisting.first, persisting.latest
    stages = [GFR_STAGES[stage - 1] if stage else "", f"A{acr.stage}" if acr and acr.stage else ""]
    name = " ".join(filter(None, ["Chronic kidney disease", *stages]))
    began = chart.local(first.result.time)
    span = f"since {began.year}" if first.result.precision == "year" else f"since {began:%b %Y}"
    if latest.result.concept == "urine-acr":
        return f"{name}: urine albumin/creatinine {quantity(latest.result)}, raised {span}"
    return f"{name}: eGFR {latest.sign}{latest.value:.0f} mL/min/1.73m², low {span}"


def _severity(low: Persistence | None, albuminuria: Persistence | None) -> Severity:
    """A warning for G4, G5 or A3, until it has stood for a year."""
    for found, grave in ((low, 5), (albuminuria, 3)):
        if found and found.latest.stage >= grave and _time_at_stage(found) < _LONG_STANDING:
            return "warning"
    return "info"


def _time_at_stage(found: Persistence) -> timedelta:
    return found.latest.result.time - found.stage_since


def _evidence(
    chart: Chart, course: KidneyCourse, low: Persistence | None, albuminuria: Persistence | None
) -> tuple[Evidence, ...]:
    gfrs = (low.latest, low.first) if low else (course.gfr,)
    acrs = (albuminuria.latest, albuminuria.first) if albuminuria else (course.acr,)
    return tuple(_cite(chart, marker) for marker in ((*gfrs, *acrs) if low else (*acrs, *gfrs)) if marker)


def _cite(chart: Chart, marker: Marker) -> Evidence:
    result = marker.result
    if result.concept != "creatinine":
        return cite(chart, result, "the laboratory's" if result.concept == "egfr" else "")
    taken = when(chart, result.time, result.precision)
    return Evidence(
        result.source, f"eGFR {marker.sign}{marker.value:.0f} from creatinine {quantity(result)}, {taken}"
    )


def _notes(
    chart: Chart, course: KidneyCourse, low: Persistence | None, albuminuria: Persistence | None
) -> tuple[str, ...]:
    notes = []
    if course.acute_since:
        notes.append(f"Results from the acute rise of {day(chart, course.acute_since)} are left out.")
    if low and low.first.stage < low.latest.stage and _time_at_stage(low) < CHRONIC:
        notes.append(f"Stage {GFR_STAGES[low.latest.stage - 1]} itself has not yet lasted 90 days.")
    if not low and course.gfr and course.gfr.abnormal:
        notes.append("The low eGFR has not yet lasted 90 days, so no G stage is given.")
    if not albuminuria and course.acr and course.acr.abnormal:
        notes.append("The albuminuria has not yet lasted 90 days.")
    gfr = low.latest if low else course.gfr
    if gfr and gfr.result.concept == "creatinine":
        notes.append("eGFR is by CKD-EPI 2021, which assumes a usual muscle mass.")
    return tuple(notes[:3])


def _options(stage: int, acr: Marker | None) -> tuple[str, ...]:
    review = "Review blood pressure, kidney-protective treatment and renal doses."
    if stage >= 5 or (acr and acr.stage == 3):
        return ("Refer to nephrology.", review)
    return (review,) if acr else ("Measure urine albumin/creatinine, for the A stage.", review)
