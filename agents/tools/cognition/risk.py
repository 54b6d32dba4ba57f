"""One patient's risk of dementia within five years."""

from collections.abc import Iterator
from datetime import timedelta

from msgspec import Struct

from agents.core.context import Asset
from agents.core.errors import MissingData, NotApplicable
from agents.core.finding import Driver, Probability
from agents.core.run import Run
from agents.core.tool import tool
from agents.core.wording import day, estimate, listed, number, percent
from agents.knowledge.cognition import COGNITION
from agents.risk.calibration import calibration_for, logit, provenance, recalibrated
from agents.risk.dementia import DementiaModel, Visit, load_model
from agents.tools.cognition.causes import drugs_of_class, has_amyloid
from agents.tools.cognition.scores import Record, Score, cognitive_record, recorded, require_test
from agents.tools.cognition.staging import Staging, stage_of
from fhir_adapter.chart import Chart

__all__ = ["ID", "MODEL", "DementiaRisk", "dementia_risk"]

ID = "dementia-risk"
MODEL = Asset(ID, load_model)

_FRESH = timedelta(days=365)
_LEAST_EFFECT = 0.2


class DementiaRisk(Struct, frozen=True):
    probability: Probability
    """Within 5 years of the MMSE, for someone who lives that long."""
    with_death: float | None
    drivers: tuple[Driver, ...]
    mmse: Score
    patient: str
    summary: str
    cautions: tuple[str, ...]
    """What must be said wherever the figure is."""
    notes: tuple[str, ...]

    def __str__(self) -> str:
        drivers = (
            f"{'Raises' if d.effect > 0 else 'Lowers'} it: {d.text} [{d.sources[0]}]" for d in self.drivers
        )
        return "\n".join(
            (f"{self.summary} [{self.mmse.source}, {self.patient}]", *drivers, *self.cautions, *self.notes)
        )


@tool(group="cognition", basis="chart", repeatable=True, example={})
def dementia_risk(chart: Chart, run: Run) -> DementiaRisk:
    """The calibrated probability of dementia within 5 years, for an older adult who has a recent MMSE."""
    record = run.call(cognitive_record, run)
    if recorded(run, "dementia"):
        raise NotApplicable("Dementia is on the problem list already.")
    mmse = require_test(chart, record, ["mmse"], "MMSE", _FRESH)[-1]
    model, age = run.use(MODEL), chart.age(mmse.time)
    if age is None:
        raise MissingData("The patient has no birth date.")
    if not model.ages[0] <= int(age) <= model.ages[1]:
        raise NotApplicable(f"The model is for ages {model.ages[0]} to {model.ages[1]}.")
    if mmse.during:
        raise NotApplicable(f"The last MMSE was taken {mmse.during}, when scores are often low for a time.")
    for item in record.unusable:
        if item.scale == "mmse" and item.time and item.time > mmse.time:
            raise MissingData(item.text)
    if mmse.value < model.lowest_mmse:
        raise NotApplicable(f"The model is for an MMSE of {model.lowest_mmse} or more.")
    staging = stage_of(run.use(COGNITION), record.scores, chart.patient.sex)
    if staging and (staging.stage, staging.basis) == ("dementia", "criteria"):
        raise NotApplicable("The scores are consistent with dementia already.")
    if treated := drugs_of_class(run, "dementia-drug"):
        raise NotApplicable(f"The patient takes {listed(list(treated))}, so may have dementia already.")
    if chart.gap("conditions"):
        raise MissingData("The problem list could not be seen in full, so dementia may be recorded already.")

    sex = chart.patient.sex
    visit = Visit(age, None if sex is None else sex == "male", mmse.value)
    value, low, high = (_kept(p) for p in (model.dementia.risk(visit), *model.dementia.interval(visit)))
    with_death = min(_kept(model.competing.risk(visit)), value) if model.competing else None
    risk = Probability(value, low, high, model.base_rate)
    drivers = tuple(sorted(_drivers(model, visit, mmse, chart.patient.source), key=lambda d: -abs(d.effect)))
    if local := calibration_for(run, ID, model.version):
        # The figure that allows for death was not refitted, and would not agree with this one.
        risk, drivers, with_death = recalibrated(run, local, risk), local.curves[ID].scaled(drivers), None
    cautions = provenance(run, ID, model.version)
    notes = [f"It counts from {day(chart, mmse.time)}, and assumes that the patient lives 5 years."]
    if with_death is not None:
        notes.append(f"Allowing for death first, the risk may be as low as {percent(with_death)}.")
    notes.append(
        f"It knows only age{', sex' * bool(sex)} and this MMSE, which schooling and language affect."
    )
    if ignored := list(_ignored(run, record, staging)):
        cautions.append(f"It does not see {listed(ignored, 'or')}, so it may be too low.")
    if staging and staging.stage == "dementia":
        cautions.append("It holds only if dementia is not present already.")
    return DementiaRisk(
        risk,
        with_death,
        drivers,
        mmse,
        chart.patient.source,
        f"Risk of dementia within 5 years {estimate(risk)}",
        tuple(cautions),
        tuple(notes),
    )


def _ignored(run: Run, record: Record, staging: Staging | None) -> Iterator[str]:
    """Signs of a higher risk that the model has no input for."""
    scales = run.use(COGNITION).scales
    for score in staging.scores if staging else ():
        if score.scale != "mmse" and scales[score.scale].band(score.value) != "normal":
            yield score.shown
    if recorded(run, "mild-impairment"):
        yield "the recorded impairment"
    if has_amyloid(record):
        yield "the amyloid result"


def _drivers(model: DementiaModel, visit: Visit, mmse: Score, patient: str) -> Iterator[Driver]:
    """Each input's effect is the change in log odds from its typical value in the cohort."""
    typical_age, typical_mmse = number(model.typical_age, 0), number(model.typical_mmse, 0)
    for text, source, typical in (
        (f"{mmse.shown} (typical: {typical_mmse})", mmse.source, visit._replace(mmse=model.typical_mmse)),
        (f"Age {int(visit.age)} (typical: {typical_age})", patient, visit._replace(age=model.typical_age)),
        ("Male" if visit.male else "Female", patient, visit._replace(male=None)),
    ):
        effect = logit(model.dementia.risk(visit)) - logit(model.dementia.risk(typical))
        if abs(effect) >= _LEAST_EFFECT:
            yield Driver(text, round(effect, 2), (source,))


def _kept(probability: float) -> float:
    return min(max(round(probability, 4), 0.0001), 0.9999)
