"""Cognitive impairment or decline, and the risk of dementia. One decline gets one card."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from agents.core.check import check
from agents.core.errors import NotAssessed
from agents.core.finding import MAX_SUMMARY, Evidence, Finding, Guideline, Limit, Severity
from agents.core.run import Run
from agents.core.wording import capital, day, listed, shortened
from agents.knowledge.cognition import COGNITION, STAGES
from agents.knowledge.drugs.formulary import FORMULARY
from agents.pipelines.diagnosis import against_problem_list
from agents.risk.calibration import calibration_for
from agents.tools import brain_scans
from agents.tools.cognition import risk
from agents.tools.cognition.assessment import (
    Assessment,
    cognitive_assessment,
    lacking,
    said,
    stage_in_words,
    taken,
)
from agents.tools.cognition.causes import DRUGS, LABS, TESTED_WITHIN
from agents.tools.cognition.scores import LOOK_BACK, cognitive_record
from agents.tools.cognition.staging import Staging
from agents.tools.problems import DIAGNOSES
from agents.tools.state import patient_state
from fhir_adapter.codes import ICD10CM, SNOMED, Code

ID = "cognition"
CRITERIA = Guideline("NIA-AA criteria for mild cognitive impairment and dementia, 2011")

_TABLE = COGNITION.load()
_SCORES: dict[str, timedelta | None] = {
    **{
        code: LOOK_BACK
        for known in (*_TABLE.scales.values(), _TABLE.carriers)
        for code in known.observation_codes
    },
    **dict.fromkeys(("conditions", "encounters", "medications", "medication_statements")),
}
# B12, folate and TSH are asked for with the assessments, because the labs' URL has no room for more codes.
NEEDS = {
    **_SCORES,
    **{c: None if r.lifelong else LOOK_BACK for r in _TABLE.results.values() for c in r.observation_codes},
    **dict.fromkeys(LABS, TESTED_WITHIN),
    "orders": TESTED_WITHIN,
    "reports": brain_scans.LOOK_BACK,
}

_CODES = {
    "mild impairment": (Code(SNOMED, "386805003", "Mild cognitive impairment"), Code(ICD10CM, "G31.84")),
    "dementia": (Code(SNOMED, "52448006", "Dementia"), Code(ICD10CM, "F03.90")),
}
_NEW = timedelta(days=365)
_FIRST_TESTS = ("B12", "TSH")


class RiskThresholds(Struct, frozen=True):
    info: Annotated[float, Meta(ge=0, le=1)] = 0.4
    """The probability from which there is a card. 1 means never."""


@check(ID, "cognition", needs=NEEDS, assets=(COGNITION, DIAGNOSES, FORMULARY), rank=78)
def cognition(run: Run) -> Iterator[Finding]:
    """The cognitive stage and its course, with a card if there is something to record, test or treat."""
    chart = run.chart
    found: Assessment = run.call(cognitive_assessment, chart, run)
    staging, declines = found.staging, [course for course in found.courses if course.declining]
    first = found.acute or (staging.scores[0] if staging else None)
    if first is None:
        tests = (s for s in run.call(cognitive_record, run).scores if _TABLE.scales[s.scale].role == "test")
        *_, first = tests
    fast = any(course.fast for course in declines)
    finding = Finding(
        id=ID,
        key=ID,
        summary=f"{first.shown} on {day(chart, first.time)}: not staged",
        severity="info" if declines else "none",
        evidence=tuple(_evidence(run, found, taken(chart, first))),
        guideline=CRITERIA,
        notes=found.notes,
        value=first.value,
        unit="{score}",
        limits=tuple(_ranges(run)),
        grade=2 * STAGES.index(staging.stage if staging else "normal") + fast,
    )
    if found.acute:
        yield replace(
            finding,
            summary=f"{first.shown} {first.during}: not staged, because acute illness lowers scores",
            severity="none" if found.diagnosed == "dementia" or _is_delirious(run, found) else "info",
            options=("Look for delirium if it is not known, and repeat the test after recovery.",),
            episode="acute",
        )
        return
    if staging:
        finding = _staged(run, finding, found, staging)
    if finding.severity != "none":
        notes = (*_limits(found), *lacking(found.causes), *finding.notes, *_risk_in_words(run))
        finding = replace(finding, notes=notes, options=tuple(_options(found)))
    yield finding


@check(risk.ID, "dementia risk", needs=_SCORES, assets=(COGNITION, FORMULARY, risk.MODEL), rank=79)
def dementia_risk(run: Run, thresholds: RiskThresholds) -> Iterator[Finding]:
    """The probability that an older adult with a recent MMSE develops dementia within 5 years."""
    found = run.call(risk.dementia_risk, run.chart, run)
    covered = run.context.site.of(ID).mode == "on" and any(
        finding.id == ID and finding.severity != "none" for finding in run.findings
    )
    high = found.probability.value >= thresholds.info
    model = run.use(risk.MODEL)
    local = ", recalibrated here" * bool(calibration_for(run, risk.ID, model.version))
    yield Finding(
        id=risk.ID,
        key=risk.ID,
        summary=found.summary,
        severity="info" if high and not covered else "none",
        evidence=(taken(run.chart, found.mmse), Evidence(found.patient)),
        guideline=Guideline(f"Chartside model fitted on {model.cohort}{local}"),
        notes=(*found.cautions, *found.notes, *["The cognition card gives it."] * covered),
        options=("Consider retesting in a year, and reviewing hearing, blood pressure and sedating drugs.",)
        * high,
        probability=found.probability,
        drivers=found.drivers,
    )


def _staged(run: Run, finding: Finding, found: Assessment, staging: Staging) -> Finding:
    decline = next((course for course in found.courses if course.declining), None)
    fast = bool(decline and decline.fast)
    summary = f"{capital(stage_in_words(staging))}: {listed([score.shown for score in staging.scores[:2]])}"
    if decline:
        label = _TABLE.scales[decline.scores[0].scale].label
        which = "," if staging.scores[:2][-1].scale == decline.scores[0].scale else f"; {label}"
        summary += f"{which} {'falling' if decline.yearly < 0 else 'rising'} {abs(decline.yearly):.1f} a year"
    if staging.stage == "normal":
        return replace(finding, summary=summary)

    grave = fast or (staging.stage == "dementia" and (staging.basis == "criteria" or bool(decline)))
    severity: Severity = "warning" if grave else "info"
    codes = _CODES[staging.stage] if staging.basis != "score" else ()
    finding = replace(finding, summary=summary, severity=severity, codes=codes)
    if found.diagnosed and STAGES.index(found.diagnosed) >= STAGES.index(staging.stage):
        return _known(run, finding, found, fast)
    outgrown = "dementia is not on the problem list" if found.diagnosed else ""
    name = _CODES[staging.stage][0].display
    finding = against_problem_list(run, finding, name, found.diagnoses, outgrown=outgrown)
    return finding if codes else replace(finding, unrecorded=None)  # a score alone is no diagnosis to offer


def _known(run: Run, finding: Finding, found: Assessment, fast: bool) -> Finding:
    """A recorded diagnosis gets a card only for what its clinicians may have missed."""
    began = [entry.began for entry in found.diagnoses]
    fast = fast and run.chart.as_of - found.courses[0].scores[-1].time <= _NEW
    new = all(time and run.chart.as_of - time <= _NEW for time in began)
    untested = [c.name for c in found.causes if c.state == "untested" and c.name in _FIRST_TESTS] * new
    news = "a rapid decline" if fast else ""
    # In long-standing dementia, such a drug is mostly a known choice, and is checked when it is ordered.
    settled = DRUGS if found.diagnosed == "dementia" and not new else None
    if any(cause.state == "abnormal" and cause.name != settled for cause in found.causes):
        news = "a reversible cause may add to it"
    elif untested and not fast:
        news = f"no {listed(untested, 'or')} found"
    listing = "" if found.diagnosed == "dementia" else "on the problem list"
    summary = "; ".join(filter(None, (finding.summary, news or listing)))
    return replace(
        finding,
        summary=shortened(summary, MAX_SUMMARY),
        severity="info" if news else "none",
        evidence=(*finding.evidence, *(Evidence(entry.source) for entry in found.diagnoses)),
    )


def _evidence(run: Run, found: Assessment, first: Evidence) -> Iterator[Evidence]:
    """What matters most comes first, because a card shows only so many lines."""
    scores = (taken(run.chart, score) for score in (found.staging.scores if found.staging else ()))
    yield from dict.fromkeys((first, *scores))
    for number, course in enumerate(found.courses):
        yield Evidence(course.scores[0].source, said(course) if number < 2 else "")
        yield from (Evidence(score.source) for score in course.scores[1:])
    if found.outlook and found.courses[0].declining and found.diagnosed != "dementia":
        yield Evidence(found.courses[0].scores[-1].source, found.outlook.text)
    yield from (item for cause in found.causes if cause.state == "abnormal" for item in cause.evidence)
    yield from found.markers
    for cause in found.causes:
        if cause.state != "abnormal":
            yield from (Evidence(item.source) if cause.state == "normal" else item for item in cause.evidence)


def _ranges(run: Run) -> Iterator[Limit]:
    """Where each stage begins, on the scales that this patient has scores on."""
    scored = {score.scale for score in run.call(cognitive_record, run).scores}
    for key, scale in run.use(COGNITION).scales.items():
        for stage, first in zip(STAGES[1:], (scale.mild, scale.dementia), strict=True):
            if key in scored and first is not None:
                yield Limit(key, ">=" if scale.worse == "higher" else "<=", first, f"{capital(stage)} range")


def _limits(found: Assessment) -> Iterator[str]:
    if found.staging and found.staging.basis == "score":
        yield f"A score alone is no diagnosis, and {found.staging.reason}."
    elif found.staging and found.staging.basis == "criteria" and found.staging.stage != "normal":
        yield f"{capital(found.staging.reason)}. A diagnosis also needs the history."
    if not found.diagnosed:
        yield "Schooling, language, sight and hearing affect scores."
    if done := [c.name for c in found.causes if c.state == "normal" and c.evidence]:
        yield f"Unremarkable in the last year: {listed(done)}."


def _options(found: Assessment) -> Iterator[str]:
    staging = found.staging
    if any(course.fast for course in found.courses):
        yield "So fast a decline calls for a search for delirium, drugs, stroke or a subdural haematoma."
    if any(cause.state == "abnormal" for cause in found.causes):
        yield "Consider treating the abnormal result or reducing the drug, and then retesting."
    if any(cause.state == "untested" for cause in found.causes):
        yield "Consider the missing tests."
    if staging and staging.basis == "score":
        yield "Ask someone close about daily function, as with the FAQ or CDR."
    elif staging and staging.basis == "criteria" and staging.stage == "dementia":
        yield "Consider a memory clinic and brain imaging, and review driving, medicines and safety at home."
    elif not found.diagnosed:
        yield "Consider retesting in 6 to 12 months."


def _risk_in_words(run: Run) -> Iterator[str]:
    if run.context.site.of(risk.ID).mode == "on":
        with suppress(NotAssessed):
            found = run.call(risk.dementia_risk, run.chart, run)
            yield f"{found.summary}, if the patient lives that long."
            yield from found.cautions


def _is_delirious(run: Run, found: Assessment) -> bool:
    """While it is recorded and lasts, a low score is no news. Afterwards the test needs repeating."""
    in_hospital = patient_state(run).hospital is not None
    return bool(found.acute and found.acute.during == "during delirium" and in_hospital)
