"""A strategy's forecast of one stay's outcome: a score, or the reason why there is none."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from agents.core.context import Context
from agents.core.errors import BadCall, nearest
from agents.core.model import LANGUAGE_MODEL, VISION_MODEL, ModelFailed, ModelOptions, NoModel, TooLong
from agents.core.reasoning.playback import RecordedModel
from agents.core.run import Run
from agents.core.trajectory import AssetUsed, ModelTurn, Polled, Step, StrategyBegan
from agents.pipelines.strategies import prompts
from agents.pipelines.strategies.cases import Case
from agents.pipelines.strategies.catalogue import find_strategy
from agents.pipelines.strategies.panel import Limits, Modality, Panel, Solved, Unparsable
from agents.pipelines.strategies.scores import Basis, YesOrNo
from fhir_adapter.chart import no_chart

TASKS = tuple(prompts.OUTCOMES)

Failure = Literal["unparsable", "too-long", "endpoint", "image", "no-data"]

_PAPERS = Limits()
_NO_CHART = no_chart(datetime.fromtimestamp(0, UTC))
"""A forecast's run can reach nothing of the patient but the case."""


class Example(NamedTuple):
    case: Case
    outcome: bool


class Ballot(Struct, frozen=True):
    agent: str
    round: int
    score: float | None
    """None if its answer could not be read."""


class Forecast(Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    strategy: str
    task: str
    modalities: tuple[Modality, ...]
    """Those that were shown."""
    score: float | None = None
    """From 0 to 1. It is no probability until a calibrator has made it one."""
    basis: Basis | None = None
    failure: Failure | None = None
    reason: str | None = None
    ballots: tuple[Ballot, ...] = ()
    rounds: int = 0
    consensus: bool | None = None
    """Whether the last round ended in agreement. None unless several agents were polled."""
    calls: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    seconds: float = 0.0
    steps: tuple[Step, ...] = ()
    """They hold the case's text, and the examples'."""


def forecast(
    case: Case,
    strategy: str,
    task: str,
    context: Context,
    examples: Sequence[Example] = (),
    limits: Limits = _PAPERS,
) -> Forecast:
    """Whatever the model or its endpoint does is in the Forecast. Raises BadCall and NoModel."""
    chosen = find_strategy(strategy)
    if task not in TASKS:
        raise BadCall(f"There is no task {task!r}. {nearest(task, TASKS)}")
    if why := context.get(LANGUAGE_MODEL).unusable:
        raise NoModel(why)
    if case.image and (why := context.get(VISION_MODEL).unusable):
        case = replace(case, image=b"", left_out=case.left_out | {"image": why})
    solved = _solved(examples, case, limits) if chosen.needs_examples else ()
    run = Run(_NO_CHART, context=context)
    panel = Panel(run, YesOrNo(prompts.OUTCOMES[task]), case.record(limits), limits, solved)
    panel.begin(chosen.name, task, case.left_out)
    made = Forecast(strategy=chosen.name, task=task, modalities=case.modalities)
    if case.image_failed:  # a score without it would pass for one that had weighed it
        return _summed(replace(made, failure="image", reason=case.left_out["image"]), run)
    if not case.modalities:
        return _summed(replace(made, failure="no-data", reason="The stay has none of the modalities."), run)
    try:
        score = chosen.conduct(panel)
    except ModelFailed as error:
        return _summed(replace(made, failure=_cause(error), reason=str(error)), run)
    return _summed(replace(made, score=score.value, basis=score.basis), run)


def replay(made: Forecast, case: Case, examples: Sequence[Example] = ()) -> Forecast:
    """The same forecast again, with its recorded turns in place of the models."""
    began = next((step for step in made.steps if isinstance(step, StrategyBegan)), None)
    if began is None:
        raise BadCall("The forecast was kept without its steps, so it cannot be replayed.")
    versions = {step.name: step.version for step in made.steps if isinstance(step, AssetUsed)}
    turns = (step for step in made.steps if isinstance(step, ModelTurn))
    model = RecordedModel(turns, ModelOptions(), versions.get(LANGUAGE_MODEL.name, "recorded"))
    context = Context(assets={LANGUAGE_MODEL.name: model, VISION_MODEL.name: model})
    case = replace(case.only(made.modalities), left_out=began.left_out, image_failed=made.failure == "image")
    return forecast(case, made.strategy, made.task, context, examples, Limits(**began.limits))


def _solved(examples: Sequence[Example], case: Case, limits: Limits) -> list[Solved]:
    """The first with the outcome and the first without, in the modalities that the case has."""
    pair = [next((example for example in examples if example.outcome == had), None) for had in (True, False)]
    if not all(pair):
        raise BadCall("Few-shot needs an example with the outcome, and one without.")
    return [
        Solved(
            example.case.only(case.modalities).record(limits),
            f"For this other patient, the true answer was {'yes' if example.outcome else 'no'}.",
        )
        for example in filter(None, pair)
    ]


def _cause(error: ModelFailed) -> Failure:
    if isinstance(error, Unparsable):
        return "unparsable"
    return "too-long" if isinstance(error, TooLong) else "endpoint"


def _summed(made: Forecast, run: Run) -> Forecast:
    polls = [step for step in run.trajectory if isinstance(step, Polled)]
    turns = [step for step in run.trajectory if isinstance(step, ModelTurn)]
    ballots = (
        Ballot(agent, poll.round, position)
        for poll in polls
        for agent, position in zip(poll.agents, poll.positions, strict=True)
        if not isinstance(position, str)
    )
    return replace(
        made,
        ballots=tuple(ballots),
        rounds=len(polls),
        consensus=polls[-1].agreed if polls else None,
        calls=len(turns),
        tokens_in=sum(turn.reply.tokens_in for turn in turns if turn.reply),
        tokens_out=sum(turn.reply.tokens_out for turn in turns if turn.reply),
        seconds=round(run.seconds, 3),
        steps=tuple(run.trajectory),
    )
