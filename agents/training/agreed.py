"""A recorded workup as a lesson, whichever model and protocol made it, and files of such lessons."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from agents.core.context import Context, Site, Versioned
from agents.core.reasoning.calls import TOOL_ACCESS, Returned, ToolAccess
from agents.core.run import Run
from agents.core.tool import Tool
from agents.core.trajectory import (
    AnswerChecked,
    AttemptBegan,
    ModelTurn,
    Step,
    ToolAnswered,
    Voted,
    WorkupBegan,
)
from agents.pipelines.workflows import Workflow
from agents.training.conversation import Lesson, Stage
from agents.training.lessons import acting, answering
from agents.training.recipe import CannotTrain
from fhir_adapter.chart import Chart
from fhir_adapter.files.text import UnreadableFile, text_of

__all__ = ["NoLesson", "lesson_from", "read_lessons"]


class NoLesson(Exception):
    """The message says why, and holds nothing of the patient."""


class _AsRecorded(ToolAccess):
    def __init__(self, began: WorkupBegan, results: Sequence[ToolAnswered]) -> None:
        self._offered, self._results = began.tools, iter(results)

    def offers(self, tool: Tool[..., Any], context: Context) -> bool:
        return tool.name in self._offered

    def call(self, run: Run, tool: Tool[..., Any], arguments: Mapping[str, Any]) -> Returned:
        result = next(self._results, None)
        if result is None or result.tool != tool.name:
            raise NoLesson("its calls can no longer be made")
        return Returned(result.outcome, result.text, whole=True)


def lesson_from(
    chart: Chart,
    question: str | None,
    steps: Sequence[Step],
    site: Site | None = None,
    assets: Mapping[str, Versioned] | None = None,
) -> Lesson:
    """The calls that worked and the answer that was shown, played through today's loop. Raises NoLesson."""
    began = next((step for step in steps if isinstance(step, WorkupBegan)), None)
    if began is None:
        raise NoLesson("it is no workup")
    workflow = msgspec.convert(began.workflow, Workflow)
    if workflow.strategy:
        raise NoLesson("a strategy's agents made it, with no tool calls of their own")
    own = _chosen(steps)
    results = [step for step in own if isinstance(step, ToolAnswered) and step.ref]
    calls = [acting(result.tool, result.arguments) for result in results if not result.given]
    answer = answering(_last_answer(own, workflow))
    recorded = {**(assets or {}), TOOL_ACCESS.name: _AsRecorded(began, results)}
    played = Stage(workflow, len(calls) + 3, site, recorded).play(chart, question, [*calls, answer, answer])
    checked = played.attempt and played.attempt.answer
    if not checked or checked.withheld or checked.is_empty:
        raise NoLesson("its answer does not pass today's checks")
    return Lesson(patient=chart.patient.id, hops=len(calls), turns=played.turns)


def read_lessons(path: Path) -> list[Lesson]:
    """Raises CannotTrain."""
    try:
        lines = "".join(text_of(path)).split("\n")
    except UnreadableFile as error:
        raise CannotTrain(f"{path}: {error}") from None
    lessons = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            lessons.append(lesson := msgspec.json.decode(line, type=Lesson))
        except msgspec.DecodeError:
            raise CannotTrain(
                f"{path}, line {number}: not as `chartside train trajectories` writes."
            ) from None
        if lesson.version != 1:
            raise CannotTrain(f"{path}, line {number}: a later version of Chartside wrote this.")
        if not lesson.turns or not all(turn.prompt for turn in lesson.turns):
            raise CannotTrain(f"{path}, line {number}: there is no turn, or one has no prompt.")
    return lessons


def _chosen(steps: Sequence[Step]) -> list[Step]:
    """The steps of the trajectory that won the vote."""
    chosen, number, own = next((step.chosen for step in steps if isinstance(step, Voted)), 1), 0, []
    for step in steps:
        number = step.number if isinstance(step, AttemptBegan) else number
        own += [step] * (number == chosen)
    return own


def _last_answer(steps: Sequence[Step], workflow: Workflow) -> dict[str, Any]:
    said, written, withheld = "", "", False
    for step in steps:
        if isinstance(step, ModelTurn) and step.reply:
            said = step.reply.text
        elif isinstance(step, AnswerChecked):
            written, withheld = said, bool(step.withheld)
    if withheld:
        raise NoLesson("part of its answer was withheld, so nobody agreed with that")
    for start in reversed([place for place, character in enumerate(written) if character == "{"]):
        with suppress(ValueError, RecursionError):
            found = {
                k.lower(): v for k, v in json.JSONDecoder(strict=False).raw_decode(written, start)[0].items()
            }
            if found.keys() & set(workflow.answer):
                return {part: found[part] for part in workflow.answer if part in found}
    raise NoLesson("it has no answer")
