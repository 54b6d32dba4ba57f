"""Putting questions to a language model, through the product's own loop and checks, and the figures."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from math import inf
from statistics import fmean
from time import monotonic

from msgspec import Struct

from agents.core.context import Context
from agents.core.run import Request, Run
from agents.evaluation.hops.marking import is_right, tool_choice
from agents.evaluation.hops.questions import HOPS, TOPICS, Case, Question
from agents.pipelines.workflows import WORKFLOWS
from agents.pipelines.workup import Attempt, work_up

__all__ = ["Figures", "Marked", "Outcome", "figures", "put_questions"]

WORKFLOW = "question"


class Marked(Struct, frozen=True):
    """One trajectory."""

    result: str | None
    """The short answer, if it passed the checks."""
    right: bool
    tools: tuple[str, ...]
    tool_choice: float
    claimed: int
    withheld: int
    failure: str | None
    """Why there was no answer at all."""


class Outcome(Struct, frozen=True):
    question: Question
    trajectories: tuple[Marked, ...]
    chosen: Marked
    tokens: int
    seconds: float
    versions: dict[str, str]
    """Of the model, the prompts and the tables."""


class Figures(Struct, frozen=True):
    """Shares are from 0 to 1, of the trajectories unless said otherwise."""

    group: str
    questions: int
    trajectories: int
    accuracy: float
    best_at_1: float
    """Of the questions, like the next three. The first trajectory was right."""
    majority_at_k: float
    best_at_k: float
    commonest: float
    """What the best answer to give every time would score."""
    tool_choice: float
    wrong: float
    """A wrong result passed the checks."""
    failed: float
    claims: int
    withheld: float | None
    """Of the claims. None if there were none."""
    failures: dict[str, int]


def put_questions(cases: Iterable[Case], context: Context, k: int, seconds: float = inf) -> Iterator[Outcome]:
    """Until the cases or the time run out. The question that the time cuts short is not marked."""
    end = monotonic() + seconds
    for question, chart in cases:
        if (left := end - monotonic()) <= 0:
            return
        run = Run(chart, Request(question=question.text, seconds=left), context)
        workup = work_up(run, run.use(WORKFLOWS).find(WORKFLOW), question.text, k)
        if monotonic() >= end:
            return
        marked = tuple(_marked(question, attempt) for attempt in workup.attempts)
        chosen = _marked(question, workup.chosen)
        yield Outcome(question, marked, chosen, run.tokens, round(run.seconds, 1), run.versions)


def figures(outcomes: Sequence[Outcome]) -> list[Figures]:
    """By hops, by topic, and of all. A group with no question is left out."""
    groups = {f"{n} hop{'s' * (n > 1)}": [o for o in outcomes if o.question.hops == n] for n in HOPS}
    groups |= {topic: [o for o in outcomes if o.question.topic == topic] for topic in TOPICS}
    return [_figures(name, group) for name, group in (groups | {"all": list(outcomes)}).items() if group]


def _marked(question: Question, attempt: Attempt) -> Marked:
    result = attempt.answer.result if attempt.answer else None
    return Marked(
        result,
        is_right(question, result),
        attempt.tools,
        tool_choice(question, attempt.tools),
        attempt.claimed,
        attempt.withheld,
        None if attempt.answer else attempt.failure,
    )


def _figures(group: str, outcomes: Sequence[Outcome]) -> Figures:
    questions = [outcome.question for outcome in outcomes]
    marked = [one for outcome in outcomes for one in outcome.trajectories]
    claims = sum(one.claimed for one in marked)
    return Figures(
        group,
        len(outcomes),
        len(marked),
        accuracy=_mean(one.right for one in marked),
        best_at_1=_mean(outcome.trajectories[0].right for outcome in outcomes),
        majority_at_k=_mean(outcome.chosen.right for outcome in outcomes),
        best_at_k=_mean(any(one.right for one in outcome.trajectories) for outcome in outcomes),
        commonest=max(
            _mean(is_right(q, always) for q in questions) for always in {q.answer for q in questions}
        ),
        tool_choice=_mean(one.tool_choice for one in marked),
        wrong=_mean(one.result is not None and not one.right for one in marked),
        failed=_mean(one.failure is not None for one in marked),
        claims=claims,
        withheld=round(sum(one.withheld for one in marked) / claims, 4) if claims else None,
        failures=dict(Counter(one.failure for one in marked if one.failure).most_common()),
    )


def _mean(values: Iterable[float]) -> float:
    return round(fmean(values), 4)
