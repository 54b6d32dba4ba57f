"""The risks of death in hospital and of a long hospital stay, from the first 48 hours in an ICU."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from agents.core.check import check
from agents.core.context import Asset
from agents.core.errors import MissingData, NotApplicable
from agents.core.finding import SEVERITY_RANK, Driver, Evidence, Finding, Guideline, Probability, Severity
from agents.core.run import Run
from agents.core.wording import estimate, listed
from agents.risk.calibration import calibration_for, provenance, recalibrated
from agents.risk.variables import BODY_SIZE, BODY_SIZE_LEAD, LAST_HOUR, VARIABLES, WINDOW_HOURS
from agents.tools.stays import icu_stay
from fhir_adapter.sections import SECTION_LABELS, Section

if TYPE_CHECKING:
    from agents.risk.assessment import IcuRisks
    from agents.risk.model import IcuModel


def _load() -> "IcuModel":
    from agents.risk.assessment import load_model  # numpy is imported only where a model is used

    return load_model()


MODEL = Asset("icu-risk", _load)
SOURCE = Guideline(
    "Chartside model fitted on PhysioNet 2012", "https://physionet.org/content/challenge-2012/1.0.0/"
)
NEEDS = {
    **dict.fromkeys((v.name for v in VARIABLES), timedelta(hours=LAST_HOUR)),
    **dict.fromkeys(("gcs-eye", "gcs-verbal", "gcs-motor"), timedelta(hours=LAST_HOUR)),
    **dict.fromkeys(BODY_SIZE, timedelta(hours=LAST_HOUR) + BODY_SIZE_LEAD),
    "encounters": None,
}

_SECTIONS: tuple[Section, ...] = ("vitals", "labs", "assessments")
_STALE_HOURS = 8
_MANY_MISSING = 3
_Limit = Annotated[float, Meta(ge=0, le=1)]


class _Words(NamedTuple):
    outcome: str
    option: str
    caveat: str


WORDS = {
    "icu-mortality": _Words(
        "Risk of death in hospital",
        "Consider senior review of reversible causes and of the goals of care.",
        "An estimate for similar patients, never by itself a reason to limit treatment.",
    ),
    "long-stay": _Words(
        "Risk of a hospital stay over 7 days",
        "Consider planning nutrition, rehabilitation and discharge early.",
        "Days count from ICU admission. A low risk is no reassurance: an early death is a short stay.",
    ),
}


class MortalityThresholds(Struct, frozen=True):
    """The probabilities from which there is a card, and from which it is a warning."""

    info: _Limit = 0.3
    warning: _Limit = 0.5


class LongStayThresholds(Struct, frozen=True):
    """Two thirds of the training stays were long, so only a near certainty is news. 1 means never."""

    info: _Limit = 0.9
    warning: _Limit = 1.0


@check("icu-mortality", "ICU mortality risk", needs=NEEDS, assets=(MODEL,), rank=30)
def icu_mortality(run: Run, thresholds: MortalityThresholds) -> Iterator[Finding]:
    """The probability that an adult in an ICU dies before leaving hospital."""
    yield risk_finding(run, "icu-mortality", thresholds)


@check("long-stay", "long stay risk", needs=NEEDS, assets=(MODEL,), rank=90)
def long_stay(run: Run, thresholds: LongStayThresholds) -> Iterator[Finding]:
    """The probability that an adult in an ICU is still in hospital 7 days after ICU admission."""
    yield risk_finding(run, "long-stay", thresholds)


class Refit(NamedTuple):
    """An estimate, with what a card says of where it was fitted."""

    probability: Probability
    drivers: tuple[Driver, ...]
    notes: tuple[str, ...] = ()
    local: bool = False
    evidence: tuple[str, ...] = ()


def _recalibrated(run: Run, id: str, shipped: Refit, hours: int) -> Refit:
    base = run.use(MODEL).version
    local, notes = calibration_for(run, id, base), tuple(provenance(run, id, base))
    if local is None:
        return shipped._replace(notes=notes)
    p = recalibrated(run, local, shipped.probability, hours)
    return Refit(p, local.curves[id].scaled(shipped.drivers), notes, local=True)


def risk_finding(
    run: Run,
    id: str,
    thresholds: MortalityThresholds | LongStayThresholds,
    refit: Callable[[Run, str, Refit, int], Refit] = _recalibrated,
) -> Finding:
    """`refit` makes the site's estimate from the shipped one and its hours. Raises NotAssessed."""
    from agents.risk.assessment import icu_risks

    chart = run.chart
    encounter, admitted = dated_stay(run)
    assessment = run.call(icu_risks, chart, run.use(MODEL), admitted)
    if (gap := chart.gap("labs")) and gap.state == "unavailable":
        raise MissingData("Without laboratory results the risk could come out too low.")

    shipped = Refit(assessment.risks[id].probability, assessment.risks[id].drivers)
    p, drivers, notes, local, further = refit(run, id, shipped, assessment.hours)
    late = chart.as_of - admitted > timedelta(hours=WINDOW_HOURS)
    ending = f", from ICU hours 0–{WINDOW_HOURS}" * late
    severity = _severity(p, thresholds)
    if severity == "none" and len(assessment.missing) >= _MANY_MISSING:  # no card will name them
        ending += "; key inputs missing"
    sources = (encounter, *(source for d in drivers for source in d.sources), *assessment.vitals, *further)
    words = WORDS[id]
    return Finding(
        id=id,
        key=id,
        summary=f"{words.outcome} {estimate(p)}{ending}",
        severity=severity,
        evidence=tuple(Evidence(source) for source in dict.fromkeys(sources)),
        guideline=replace(SOURCE, name=f"{SOURCE.name}, recalibrated here") if local else SOURCE,
        notes=(*notes, *_limits(run, assessment, late, local), words.caveat),
        options=() if severity == "none" else (words.option,),
        probability=p,
        drivers=drivers,
        grade=SEVERITY_RANK[severity],
        episode=admitted.isoformat(),
    )


def dated_stay(run: Run) -> tuple[str, datetime]:
    """The ICU stay's Encounter and start. Raises NotAssessed."""
    stay = run.call(icu_stay, run.chart, run.context.site.icu_codes)
    if stay is None:
        if run.chart.gap("encounters"):
            raise MissingData("No ICU stay was found, but not all encounters could be seen.")
        raise NotApplicable("Not in an ICU.")
    if stay.start is None:
        raise MissingData("The ICU stay has no start time.")
    return stay.source, stay.start


def _severity(p: Probability, thresholds: MortalityThresholds | LongStayThresholds) -> Severity:
    return "warning" if p.value >= thresholds.warning else "info" if p.value >= thresholds.info else "none"


def _limits(run: Run, assessment: "IcuRisks", late: bool, local: bool) -> Iterator[str]:
    if late:
        yield f"Uses ICU hours 0–{WINDOW_HOURS} only: nothing since has been taken into account."
    elif assessment.hours < WINDOW_HOURS:
        yield f"Early estimate, in ICU hour {assessment.hours}. " + (
            "The base rate is among this site's patients in an ICU at that hour."
            if local
            else f"It assumes that the ICU stay lasts {WINDOW_HOURS} h: the model never saw anyone who died "
            "or left sooner."
        )
    if assessment.missing:
        missing = listed(list(assessment.missing), "or")
        yield f"Estimated without {missing}, so the risk may be higher or lower."
    if assessment.hours - assessment.last_vitals_hour >= _STALE_HOURS:
        yield f"No heart rate or blood pressure after hour {assessment.last_vitals_hour}."
    if unseen := [SECTION_LABELS[section] for section in _SECTIONS if run.chart.gap(section)]:
        yield f"Not all {listed(unseen)} could be seen."
