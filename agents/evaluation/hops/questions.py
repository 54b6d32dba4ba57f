"""Seeded questions of one to five hops. A hop is one tool call of the reference solution."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import count
from random import Random
from typing import Literal, NamedTuple

from msgspec import Struct

from agents.core.context import Context
from agents.core.run import Run
from agents.evaluation.hops.facts import LONGEST_SCORE, Call, Fact, Facts, Unaskable
from agents.evaluation.hops.paired_images import PairedImages, Pairing
from agents.evaluation.hops.templates import BENCHMARK, Templates
from fhir_adapter.chart import Chart

__all__ = ["HOPS", "TOPICS", "Case", "NoQuestion", "Question", "Scope", "make_cases"]

HOPS = (1, 2, 3, 4, 5)

Topic = Literal["look-up", "calculation", "treatment", "image"]
TOPICS: tuple[Topic, ...] = ("look-up", "calculation", "treatment", "image")
_DRAWS = 3000
_TAKE_MANY = ("lab_results", "examination", "check_drugs")
"""Two calls of one of these could be made as one, and so would not be two hops."""


class NoQuestion(Exception):
    """The charts are too thin. The message says what they lack."""


class Question(Struct, frozen=True, kw_only=True):
    version: int = 1
    """Of this format and of the way in which questions are drawn."""
    patient: str
    hops: int
    topic: Topic
    text: str
    answer: str
    """A number as the tools write it, or one of `choices`."""
    unit: str = ""
    choices: tuple[str, ...] = ()
    calls: tuple[Call, ...]
    """The reference solution, in order."""
    image: str | None = None
    """The radiograph that was paired with the chart."""
    thoughts: tuple[str, ...] = ()
    """Why each call is made."""


class Case(NamedTuple):
    question: Question
    chart: Chart


class Scope(NamedTuple):
    """Which questions to draw."""

    hops: Sequence[int] = HOPS
    templates: Templates = BENCHMARK
    tools: Collection[str] | None = None
    """The only ones that a solution may call."""

    def allows(self, tool: str) -> bool:
        return self.tools is None or tool in self.tools

    def topics(self, hops: int, images: bool) -> list[Topic]:
        # Clashes between drugs are too rare to fill both branches of a question.
        possible = {
            "calculation": self.allows("calculate"),
            "treatment": self.allows("drug_options") or (hops == 1 and self.allows("check_drugs")),
            "image": images and hops > 1,
        }
        return [topic for topic in TOPICS if possible.get(topic, True)]


_ALL = Scope()


class _Condition(NamedTuple):
    phrase: str
    call: Call
    need: str
    verdict: str


def make_cases(
    charts: Sequence[Chart],
    context: Context,
    seed: int,
    images: PairedImages | None = None,
    scope: Scope = _ALL,
) -> Iterator[Case]:
    """Without end, one of each number of hops in turn. Raises NoQuestion."""
    runs = [Run(chart, context=context) for chart in sorted(charts, key=lambda chart: chart.patient.id)]
    asked: set[tuple[str, str]] = set()
    for turn in count():
        for hops in scope.hops:
            topics = scope.topics(hops, bool(images))
            first = (turn + hops) % len(topics)
            random = Random(f"{seed}/{turn}/{hops}")
            # Where the charts hold nothing new on one topic, the next takes its place.
            draws = (
                _draw(random.choice(runs), hops, topic, random, images, scope)
                for topic in topics[first:] + topics[:first]
                for _ in range(_DRAWS)
            )
            case = next((c for c in draws if c and (c.question.patient, c.question.text) not in asked), None)
            if case is None:
                raise NoQuestion(
                    f"These charts give no {'further ' * bool(turn)}{hops}-hop question. "
                    "Add charts with repeated laboratory results and vital signs."
                )
            asked.add((case.question.patient, case.question.text))
            yield case


def _draw(
    run: Run, hops: int, topic: Topic, random: Random, images: PairedImages | None, scope: Scope
) -> Case | None:
    """A question has a part that gives the answer, and conditions that make up the rest of its hops."""
    with suppress(Unaskable):
        facts, pairing = Facts(run, random, scope.templates), None
        length = {"calculation": min(hops, LONGEST_SCORE), "image": min(hops - 1, 2)}.get(topic, 1)
        wanted = _asked_for(facts, topic, length, random, scope)
        # All but the last condition leave the matter open, so each has to be looked into.
        joint, holds = random.choice(("and", "or")), random.random() < 0.5
        truths = [*[joint == "and"] * (hops - length - 1), holds][: hops - length]
        conditions = []
        if images and topic == "image":
            flagged = truths.pop(0)
            pairing = images.pair(run.chart, random, flagged)
            conditions.append(_pictured(pairing, flagged, random))
        conditions += [_compared(facts, truth, random) for truth in truths]
        calls = (*(condition.call for condition in conditions), *wanted.calls)
        tools = [call.tool for call in calls]
        calculators = [call.arguments["name"] for call in calls if call.tool == "calculate"]
        if any(tools.count(tool) > 1 for tool in _TAKE_MANY) or len(set(calculators)) < len(calculators):
            raise Unaskable
        if not all(map(scope.allows, tools)):
            raise Unaskable
        text, choices = random.choice(scope.templates.plain).format(wanted.phrase), wanted.choices
        if conditions:
            other = _asked_for(facts, topic, length, random, scope)
            if other.answer == wanted.answer or other.calls[-1] == wanted.calls[-1]:
                raise Unaskable
            branches = (wanted.phrase, other.phrase) if holds else (other.phrase, wanted.phrase)
            test = f", {joint} ".join(condition.phrase for condition in conditions)
            text = random.choice(scope.templates.branched).format(test, *branches)
            choices = tuple(sorted({*choices, *(c for c in other.choices if c not in wanted.phrase)}))
        question = Question(
            patient=run.chart.patient.id,
            hops=hops,
            topic=topic,
            text=text,
            answer=wanted.answer,
            unit=wanted.unit,
            choices=choices,
            calls=calls,
            image=pairing.file if pairing else None,
            thoughts=_thoughts(conditions, holds, wanted),
        )
        return Case(question, pairing.chart if pairing else run.chart)
    return None


def _thoughts(conditions: Sequence[_Condition], holds: bool, wanted: Fact) -> tuple[str, ...]:
    needs = [*(condition.need for condition in conditions), *wanted.needs]
    learnt = ["", *(f"{condition.verdict}. " for condition in conditions), *[""] * (len(wanted.needs) - 1)]
    if conditions:
        learnt[len(conditions)] += f"{'First' if holds else 'Second'} branch. "
    return tuple(f"{known}I need {need}." for known, need in zip(learnt, needs, strict=True))


def _asked_for(facts: Facts, topic: Topic, length: int, random: Random, scope: Scope) -> Fact:
    if topic == "treatment":
        return (
            facts.treatment() if scope.allows("drug_options") and random.random() < 0.5 else facts.conflict()
        )
    if topic == "calculation" or length > 1:
        return facts.score(length)
    return facts.tally() if random.random() < 0.15 else facts.reading()


def _compared(facts: Facts, holds: bool, random: Random) -> _Condition:
    """A value against a limit so close to it that knowing what is usual does not help."""
    fact = facts.reading() if random.random() < 0.5 else facts.score(1)
    value, decimals = float(fact.answer), len(fact.answer.partition(".")[2])
    above = random.random() < 0.5
    step = max(abs(value) * random.uniform(0.01, 0.04), 2 * 10**-decimals)
    limit = value - step if above == holds else value + step
    word = random.choice(("above", "over", "more than") if above else ("below", "under", "less than"))
    written = f"{limit:z.{decimals}f}"
    side = "higher" if value > limit else "lower"
    verdict = f"{fact.answer} against {written} is {side}, so {word} is {str(holds).lower()}"
    phrase = f"{fact.phrase} is {word} {written} {fact.unit}".strip()
    return _Condition(phrase, fact.calls[0], fact.phrase, verdict)


def _pictured(pairing: Pairing, flagged: bool, random: Random) -> _Condition:
    phrases = ("the chest radiograph is flagged for {0}", "the chest model flags {0} on the radiograph")
    phrase, verdict = random.choice(phrases).format(pairing.finding), f"It is {'not ' * (not flagged)}flagged"
    return _Condition(phrase, Call("chest_scores", {}), "the chest model's scores", verdict)
