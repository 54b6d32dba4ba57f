"""AgentRx's strategies as models to evaluate, with its ablations and its supervised text baseline."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec

from agents.core.context import Context
from agents.core.errors import BadSetting, CheckFailed, MissingData, NotAssessed, TryLater
from agents.core.model import LANGUAGE_MODEL, VISION_MODEL
from agents.core.run import Run
from agents.core.tool import Tool
from agents.evaluation.cohorts import LabelledCohort, Member
from agents.evaluation.predictions import Details
from agents.evaluation.scorers import Answer, Cost, Scorer
from agents.pipelines import strategies
from agents.pipelines.catalogue import pipeline
from agents.pipelines.strategies import MODALITIES, Case, Example, Forecast, Limits, Strategy, case_of
from agents.risk.heads import held_out, word_features
from agents.tools.radiographs import CHEST_READER, may_be_chest
from fhir_adapter.tables import BadTable

__all__ = ["ablations", "modalities_in", "strategy_scorer", "text_baseline"]

_ADDED_IN_TURN = ("summary", "image", "reports", "series")
"""The paper's order."""


def strategy_scorer(
    strategy: Strategy,
    outcome: str,
    context: Context,
    limits: Limits,
    examples: Sequence[Member] = (),
    modalities: tuple[str, ...] = (),
) -> Scorer:
    """With `modalities`, it sees only those. Raises BadSetting, or CheckFailed for an unreadable example."""
    model = context.get(LANGUAGE_MODEL)
    if model.unusable:
        raise BadSetting(model.unusable)
    wanted = examples if strategy.needs_examples else ()
    shown = [Example(case_of(member.chart(), context), member.case.labels[outcome]) for member in wanted]
    for example in shown:
        if example.case.only(modalities or MODALITIES).image_failed:
            raise CheckFailed(f"A few-shot example's image is lacking. {example.case.left_out['image']}")
    sight = (context.get(VISION_MODEL).version, context.get(CHEST_READER).version)
    shaping = msgspec.json.encode((strategies.prompts_version(), limits, shown, sight))

    def seen(run: Run) -> Case:
        return run.call(_case, run).only(modalities or MODALITIES)

    def answer(run: Run) -> Answer:
        made = strategies.forecast(seen(run), strategy.name, outcome, context, shown, limits)
        for step in made.steps:
            run.trajectory.append(step)
        if made.score is None:
            kinds = {"no-data": MissingData, "endpoint": TryLater}
            raise kinds.get(made.failure or "", CheckFailed)(made.reason)
        return Answer(made.score, details=_details(made))

    def cost(run: Run) -> Cost:
        return Cost(*strategies.estimate(seen(run), strategy.name, outcome, shown, limits))

    def cautions(members: Sequence[Member]) -> Iterator[str]:
        yield "An agent's score is no probability until calibrated. It is judged here as if it were one."

    return Scorer(
        strategy.name,
        outcome,
        f"{model.version} {hashlib.sha256(shaping).hexdigest()[:12]}",
        answer,
        strategy.title,
        "multi" if strategy.team else "single",
        modalities=modalities,
        waits=True,
        cost=cost,
        cautions=cautions,
    )


def modalities_in(cohort: LabelledCohort, context: Context) -> dict[str, int]:
    """How many members have each. An image counts if there is a chest study and a model to show it to."""
    counts, blind = Counter(dict.fromkeys(MODALITIES, 0)), Context(context.site)
    for member in cohort.members:
        with suppress(CheckFailed, NotAssessed):
            counts.update(case_of(chart := member.chart(), blind).modalities)
            counts["image"] += not context.get(VISION_MODEL).unusable and any(
                map(may_be_chest, chart.studies)
            )
    return {str(modality): count for modality, count in counts.items()}


def ablations(present: dict[str, int]) -> list[tuple[str, ...]]:
    """Each step on the way to all the modalities, passing over those that nobody has."""
    had = tuple(modality for modality in _ADDED_IN_TURN if present[modality])
    return [had[:count] for count in range(1, len(had))]


def text_baseline(cohort: LabelledCohort, outcomes: Sequence[str], context: Context) -> list[Scorer]:
    """A regression on the words of the patient summary, cross-validated over all who are eligible.

    Raises BadTable if they are too few.
    """
    blind, summaries = Context(context.site), {}
    for member in cohort.eligible:
        with suppress(CheckFailed, NotAssessed):
            chart = member.chart()
            if summary := case_of(chart, blind).summary:
                summaries[chart.patient.id, chart.as_of] = member.case, word_features(summary)

    def scorer(outcome: str) -> Scorer:
        known = {key: row for key, row in summaries.items() if outcome in row[0].labels}
        cases, features = [row[0] for row in known.values()], [row[1] for row in known.values()]
        try:
            scores = held_out(features, [case.labels[outcome] for case in cases], [c.person for c in cases])
        except ValueError as error:
            raise BadTable(f"The text baseline cannot be fitted for {outcome}. {error}") from None
        found = dict(zip(known, scores.tolist(), strict=True))

        def answer(run: Run) -> Answer:
            pipeline("review").gate(run)
            if math.isnan(score := found.get((run.chart.patient.id, run.chart.as_of), math.nan)):
                raise MissingData("There is no patient summary.")
            return Answer(score)

        digest = hashlib.sha256(msgspec.json.encode(list(found.items()))).hexdigest()[:12]
        version = f"cross-validated by patient on {len(found):,} stays, {digest}"
        return Scorer("text", outcome, version, answer, "Text baseline")

    return [scorer(outcome) for outcome in outcomes]


@Tool
def _case(run: Run) -> Case:
    """The stay's modalities, gathered once for all the strategies. Like a card, none for one who has died."""
    pipeline("review").gate(run)
    return case_of(run.chart, run.context)


def _details(made: Forecast) -> Details:
    details: Details = {"read_from": made.basis or "", "seen": "+".join(made.modalities)}
    if made.consensus is not None:
        last = [ballot for ballot in made.ballots if ballot.round == made.ballots[-1].round]
        scores = [ballot.score for ballot in last if ballot.score is not None]
        details |= {"rounds": made.rounds, "agreed": made.consensus, "scores": scores}
    if spoilt := sum(ballot.score is None for ballot in made.ballots):
        details["spoilt"] = spoilt
    return details
