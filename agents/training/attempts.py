"""A model's attempts at questions, through the real loop, tools and checks, and how they are sorted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec import Struct

from agents.core.model import Prompt, Reply
from agents.core.reasoning import prompts
from agents.evaluation.hops.questions import Case, Question
from agents.training.conversation import Lesson, Stage
from agents.training.folder import kept
from agents.training.lessons import reflection, succeeded
from fhir_adapter.chart import Chart

__all__ = ["Examiner", "Sorted", "Speak", "Tried"]

Speak = Callable[[Sequence[Prompt]], Sequence[Reply]]

_AT_ONCE = 16
_SLIPS = ("Error: ", prompts.CUT_OFF, prompts.NOT_AN_ANSWER.partition("{")[0])
"""How the loop begins when it turns a reply down."""


class Tried(Struct, frozen=True, kw_only=True):
    version: int = 1
    question: Question
    replies: tuple[Reply, ...]
    tools: tuple[str, ...]
    result: str | None
    """The short answer, if it passed the checks."""
    right: bool
    right_at_first: bool
    """Before the reflection."""


class Sorted(Struct):
    joined: list[Lesson] = []
    reflections: list[Lesson] = []
    too_long: int = 0
    """Right, but with more calls than the round allows. These go into neither set."""


@dataclass(frozen=True)
class Examiner:
    stage: Stage
    charts: Mapping[str, Chart]
    progress: Callable[[str], None] = lambda _: None

    def attempt(self, name: str, questions: Sequence[Question], speak: Speak, folder: Path) -> list[Tried]:
        """Each batch is kept in the folder, and is not asked again."""
        tried: list[Tried] = []
        for first in range(0, len(questions), _AT_ONCE):
            batch = partial(self._batch, questions[first : first + _AT_ONCE], speak)
            tried += kept(folder / f"{first}.json", list[Tried], batch)
            right = sum(one.right for one in tried)
            self.progress(f"{name}: {len(tried)} of {len(questions)} questions, {right} right")
        return tried

    def sort(self, attempts: Sequence[Tried], k: int) -> Sorted:
        """Lines 5 to 9 of DrAgent's Algorithm 1."""
        into = Sorted()
        for tried in attempts:
            question, chart = case = Case(tried.question, self.charts[tried.question.patient])
            if not tried.right:
                into.reflections.append(reflection(self.stage, case, tried.replies))
            elif len(tried.tools) > k:
                into.too_long += 1
            else:
                played = self.stage.play(chart, question.text, tried.replies)
                slip = None if tried.right_at_first else played.first_answer
                # A refused call or a wrong first answer stays in later prompts, but is not learnt.
                turns = tuple(
                    turn
                    for n, (turn, following) in enumerate(
                        zip(played.turns, (*played.turns[1:], None), strict=True)
                    )
                    if n != slip and not (following and following.prompt[-1].text.startswith(_SLIPS))
                )
                into.joined.append(Lesson(patient=question.patient, hops=len(tried.tools), turns=turns))
        return into

    def _batch(self, questions: Sequence[Question], speak: Speak) -> list[Tried]:
        replies: list[list[Reply]] = [[] for _ in questions]
        going = list(range(len(questions)))
        while going:
            plays = {
                n: self.stage.play(self.charts[questions[n].patient], questions[n].text, replies[n])
                for n in going
            }
            waiting = {n: played.waiting for n, played in plays.items() if played.waiting}
            going = list(waiting)
            for n, reply in zip(going, speak(list(waiting.values())), strict=True):
                replies[n].append(reply)
        return [self._marked(question, said) for question, said in zip(questions, replies, strict=True)]

    def _marked(self, question: Question, replies: Sequence[Reply]) -> Tried:
        play = partial(self.stage.play, self.charts[question.patient], question.text)
        played = play(replies)
        first, attempt = played.first_answer, played.attempt
        assert attempt is not None
        return Tried(
            question=question,
            replies=tuple(replies),
            tools=attempt.tools,
            result=attempt.answer.result if attempt.answer else None,
            right=succeeded(question, played),
            right_at_first=first is not None
            and succeeded(question, play([*replies[: first + 1], replies[first]])),
        )
