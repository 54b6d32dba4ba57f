"""What a model should have said: worked solutions, and corrections of its own wrong attempts."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from agents.core.model import Reply
from agents.core.trajectory import ToolAnswered
from agents.evaluation.hops.facts import Call
from agents.evaluation.hops.marking import is_right
from agents.evaluation.hops.questions import Case, Question
from agents.training.conversation import Conversation, Lesson, Stage
from fhir_adapter.concepts import CONCEPTS

__all__ = ["WITHDRAWAL", "acting", "answering", "reflection", "solved", "succeeded"]

_ALL_DAYS = 50_000


def acting(tool: str, arguments: Mapping[str, Any], thought: str = "") -> Reply:
    action = f"Action: {tool} {json.dumps(arguments, ensure_ascii=False)}"
    return Reply(f"Thought: {thought}\n{action}" if thought else action)


def answering(answer: Mapping[str, Any]) -> Reply:
    return Reply(f"Answer: {json.dumps(answer, ensure_ascii=False)}")


WITHDRAWAL = answering({"claims": [], "result": ""})


def succeeded(question: Question, conversation: Conversation) -> bool:
    """Whether the right result came through the checks."""
    answer = conversation.attempt and conversation.attempt.answer
    return bool(answer and is_right(question, answer.result))


def solved(stage: Stage, case: Case) -> Lesson | None:
    """The reference solution, played through the loop. None if the checks would not let its answer pass."""
    question, chart = case
    calls = [
        acting(call.tool, _foreseeable(call), thought)
        for call, thought in zip(question.calls, question.thoughts, strict=True)
    ]
    results = stage.play(chart, question.text, calls).results
    for answer in _answers(question, results[-1:]):
        played = stage.play(chart, question.text, [*calls, answer, answer])
        if succeeded(question, played) and all(result.outcome == "result" for result in results):
            return Lesson(patient=question.patient, hops=question.hops, turns=played.turns)
    return None


def reflection(stage: Stage, case: Case, replies: Sequence[Reply]) -> Lesson:
    """A wrong attempt up to its answer, and the one reply that should follow. The solution is not used.

    That reply is the known answer if the attempt's own results bear it out, and otherwise a withdrawal.
    """
    question, chart = case
    first = stage.play(chart, question.text, replies).first_answer
    before = replies[: len(replies) - 1 if first is None else min(first + 1, len(replies) - 1)]
    results = stage.play(chart, question.text, before).results
    mended = (stage.play(chart, question.text, [*before, a, a]) for a in _answers(question, results))
    played = next((one for one in mended if succeeded(question, one)), None)
    played = played or stage.play(chart, question.text, [*before, WITHDRAWAL])
    return Lesson(patient=question.patient, hops=question.hops, turns=(played.turns[len(before)],))


def _foreseeable(call: Call) -> dict[str, Any]:
    """A model cannot know how old a result is before it has looked, nor our name for the test."""
    if "days" not in call.arguments:
        return call.arguments
    about = [CONCEPTS[name].label.lower() for name in call.arguments["about"]]
    return {"about": about, "each": call.arguments["each"], "days": _ALL_DAYS}


def _answers(question: Question, results: Sequence[ToolAnswered]) -> Iterator[Reply]:
    """One for each line that shows the known answer, the latest result first."""
    short = f"{question.answer} {question.unit}".strip()
    shown = re.compile(
        rf"(?<![\w./-]){re.escape(question.answer)} ?{re.escape(question.unit)}(?![\w/-]|\.\d)", re.I
    )
    for result in (result for result in reversed(results) if result.outcome == "result"):
        for line in filter(shown.search, result.text.splitlines()):
            if question.choices:
                claim = re.split(r" \[|\. ", re.sub(r"^(?:Warning|Critical): ", "", line))[0]
            elif result.tool == "run_sql":
                claim = f"The count of {line.partition(',')[0].removeprefix('name: ')} results is {short}"
            else:
                subject = re.split(r":| [<>-]?\d+(?:\.\d+)?\b", line)[0]
                claim = f"{line.partition(': ')[0] if result.tool == 'calculate' else subject} {short}"
            yield answering({"claims": [{"text": claim, "cites": [result.ref]}], "result": short})
