"""A model as an evaluation sees it, and the supervised models in that form.

They are run by the checks that make their cards, so they abstain wherever a card would.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import reduce
from types import MappingProxyType
from typing import NamedTuple

import msgspec
from msgspec.structs import astuple, replace

from agents.core.context import Context
from agents.core.errors import BadSetting, CheckFailed, NotAssessed
from agents.core.finding import Finding
from agents.core.run import Request, Run
from agents.core.tool import Tool
from agents.core.trajectory import ToolCalled
from agents.evaluation.cohorts import ICU_OUTCOMES, Member
from agents.evaluation.predictions import Details, Prediction, Predictions
from agents.pipelines import strategies
from agents.pipelines.catalogue import all_checks, pipeline
from agents.pipelines.checks import chest_xray, icu_risk
from agents.pipelines.fusion.sources import is_agent
from agents.risk.calibration import CALIBRATIONS, calibration_for, terms_of
from agents.risk.fusion import fusion_of, wanted
from agents.risk.variables import WINDOW_HOURS
from agents.tools.cognition import risk as dementia
from agents.tools.radiographs import CHEST_READER, ChestScores
from fhir_adapter.chart import Chart
from fhir_adapter.concepts import CONCEPTS
from fhir_adapter.importers import physionet2012

__all__ = ["ICU_ABLATIONS", "Answer", "Cost", "Scorer", "chest_label", "fusion", "supervised"]

ICU_ABLATIONS = (("vitals",), ("vitals", "labs"))
"""Sections of the chart. The ICU models also read assessments, such as the GCS."""

_IN_SAMPLE = "If it was fitted on any of these patients, the figures flatter it: see its own held-out ones."


class Answer(NamedTuple):
    score: float
    probability: float | None = None
    """Where the site's calibration makes it differ from the score."""
    details: Mapping[str, float | str | bool | list[float]] = MappingProxyType({})


class Cost(NamedTuple):
    calls: int = 0
    tokens_in: int = 0
    tokens_out: int = 0

    def plus(self, other: "Cost") -> "Cost":
        return Cost(*(a + b for a, b in zip(self, other, strict=True)))


@dataclass(frozen=True)
class Scorer:
    model: str
    outcome: str
    version: str
    """Changes with anything but the chart and the site's settings that could change an answer."""
    answer: Callable[[Run], Answer]
    """Raises NotAssessed to abstain, TryLater if a server is down, and otherwise CheckFailed."""
    title: str = ""
    kind: str = "supervised"
    calibration: str | None = None
    modalities: tuple[str, ...] = ()
    thresholds: tuple[float, ...] = ()
    waits: bool = False
    """Whether it calls a server."""
    cost: Callable[[Run], Cost] | None = None
    """The most that an answer may ask of a language model. Raises NotAssessed."""
    cautions: Callable[[Sequence[Member]], Iterator[str]] = lambda members: iter(())

    def predictions(self, rows: tuple[Prediction, ...], members: Sequence[Member]) -> Predictions:
        warnings = list(self.cautions(members))
        if unknown := len(members) - len(rows):
            warnings.append(f"Left out of {self.outcome} because that outcome is not known: {unknown:,}.")
        if self.calibration:
            warnings.append(f"The site's calibration {self.calibration} is applied. {_IN_SAMPLE}")
        return Predictions(
            # An ablation has a name of its own, so that nothing is ever calibrated on it by mistake.
            ":".join(filter(None, (self.model, "+".join(self.modalities)))),
            self.outcome,
            self.version,
            self.calibration,
            self.modalities,
            rows,
            tuple(warnings),
            self.kind,
            self.thresholds,
            self.title,
        )


def supervised(name: str, context: Context, sections: tuple[str, ...] = ()) -> Scorer:
    """icu-mortality, long-stay or dementia-risk; with `sections`, seeing only their measurements."""
    check, icu = all_checks()[name], name in ICU_OUTCOMES
    version = (context.get(icu_risk.MODEL) if icu else context.get(dementia.MODEL)).version
    calibration = _in_force(context, name, version)

    def probability(run: Run) -> float:
        [finding] = (found for found in check(run) if isinstance(found, Finding))
        assert finding.probability
        return finding.probability.value

    def answer(run: Run) -> Answer:
        pipeline("review").gate(run)
        if sections:
            run = Run(_only(run.chart, sections), run.request, context)
        local = calibration and Run(run.chart, Request(calibrations={name: calibration}), context)
        return Answer(probability(run), probability(local) if local else None, _hour(run) if icu else {})

    def cautions(members: Sequence[Member]) -> Iterator[str]:
        if icu:
            yield from _training_data(name, context, members)

    title = "ICU model" if icu else "Dementia model"
    return Scorer(
        name,
        name,
        version,
        answer,
        title,
        calibration=calibration,
        modalities=sections,
        thresholds=_card_thresholds(name, context),
        cautions=cautions,
    )


def chest_label(label: str, context: Context) -> Scorer:
    """One label of the chest model, on the radiograph that the card would be about."""
    calibration = context.get(CALIBRATIONS).in_force().get(chest_xray.ID)
    if calibration and label not in context.get(CALIBRATIONS).get(chest_xray.ID, calibration).curves:
        calibration = None

    def answer(run: Run) -> Answer:
        pipeline("chest").gate(run)
        scores = run.call(_latest_scores, run)
        if (score := scores.scores.get(label)) is None:
            raise NotAssessed(f"The chest model does not score {label}.")
        if not calibration:
            return Answer(score, details={"base": scores.model})
        local = Run(run.chart, Request(calibrations={chest_xray.ID: calibration}), context)
        if (found := calibration_for(local, chest_xray.ID, scores.model)) is None:
            raise NotAssessed("The site's calibration is for another version of the chest model.")
        return Answer(score, found.curves[label].probability(terms_of(score)).value, {"base": scores.model})

    def cautions(members: Sequence[Member]) -> Iterator[str]:
        if not calibration:
            yield "A chest score is no probability until calibrated. It is judged here as if it were one."

    version = context.get(CHEST_READER).version
    return Scorer(
        chest_xray.ID,
        label,
        version,
        answer,
        "Chest model",
        calibration=calibration,
        waits=True,
        cautions=cautions,
    )


def fusion(outcome: str, context: Context) -> Scorer:
    """The site's fusion in force. Raises BadSetting if there is none."""
    source, name = context.get(CALIBRATIONS), fusion_of(outcome)
    if (fitted := source.in_force().get(name)) is None:
        raise BadSetting(f"No fusion is in force for {outcome}. Fit one with `chartside calibrate fusion`.")
    slow, in_force = pipeline("fusion"), {name: fitted}
    asked = list(filter(is_agent, wanted(source.get(name, fitted))))
    assets = {asset.name: context.get(asset).version for check in slow.checks for asset in check.assets}

    def answer(run: Run) -> Answer:
        result = slow(run.chart, Request(calibrations=in_force), context)
        for step in result.steps:
            run.trajectory.append(step)
        for finding in result.findings:
            if finding.id == outcome and finding.probability:
                return Answer(finding.probability.value)
        reasons = sorted(result.not_assessed, key=lambda item: (item.id != outcome, not item.failed))
        if not reasons:
            raise NotAssessed("The fusion gave no probability.")
        raise (CheckFailed if reasons[0].failed else NotAssessed)(reasons[0].reason)

    def cost(run: Run) -> Cost:
        case = strategies.case_of(run.chart, context)
        return reduce(Cost.plus, (Cost(*strategies.estimate(case, one, outcome)) for one in asked), Cost())

    def cautions(members: Sequence[Member]) -> Iterator[str]:
        yield f"The fusion was fitted at this site. {_IN_SAMPLE}"
        yield from _training_data(outcome, context, members)

    version = " ".join(f"{name}={v}" for name, v in sorted((in_force | assets).items()))
    thresholds = _card_thresholds(outcome, context)
    return Scorer(
        "fusion",
        outcome,
        version,
        answer,
        "Fusion",
        thresholds=thresholds,
        waits=True,
        cost=cost,
        cautions=cautions,
    )


@Tool
def _latest_scores(run: Run) -> ChestScores:
    """What the chest check read first."""
    chest_xray.chest_xray(run)
    reads = (step for step in run.trajectory if isinstance(step, ToolCalled) and step.tool == "chest_scores")
    return msgspec.convert(next(step.result for step in reads if not step.error), ChestScores)


def _in_force(context: Context, model: str, base: str) -> str | None:
    source = context.get(CALIBRATIONS)
    version = source.in_force().get(model)
    return version if version and source.get(model, version).base == base else None


def _card_thresholds(name: str, context: Context) -> tuple[float, ...]:
    thresholds = all_checks()[name].read_thresholds(context.site.of(name).thresholds)
    return tuple(sorted({limit for limit in astuple(thresholds) if 0 < limit < 1})) if thresholds else ()


def _only(chart: Chart, sections: tuple[str, ...]) -> Chart:
    kept = {name: series for name, series in chart.measurements.items() if CONCEPTS[name].section in sections}
    return replace(chart, measurements=kept)


def _hour(run: Run) -> Details:
    """How many hours of the stay were used, which a calibration needs to know."""
    elapsed = (run.chart.as_of - icu_risk.dated_stay(run)[1]) / timedelta(hours=1)
    return {"hour": min(math.ceil(elapsed), WINDOW_HOURS)}


def _training_data(outcome: str, context: Context, members: Sequence[Member]) -> Iterator[str]:
    record = context.get(icu_risk.MODEL).records[outcome]
    sets = [member.data_set for member in members if member.data_set]
    unseen = (physionet2012.CREDIT, "c")
    if seen := sum(data_set[0] == record.credits[0] and data_set != unseen for data_set in sets):
        honest = [e for e in record.evaluations if "cross-validation" in e.method and e.hour == WINDOW_HOURS]
        yield (
            f"This is no validation: {seen:,} of these {len(members):,} stays are the ICU model's own "
            "training data, so its figures here are too good."
        ) + "".join(f" Cross-validated, its AUROC at hour {e.hour} is {e.scores.auroc:.3f}." for e in honest)
