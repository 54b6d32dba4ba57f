"""Running a workflow's trajectories, each with an approach of its own."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any, NamedTuple

import msgspec

from agents.core import toolbox
from agents.core.errors import NotApplicable
from agents.core.model import LANGUAGE_MODEL, ModelFailed, NoModel
from agents.core.reasoning.calls import TOOL_ACCESS
from agents.core.reasoning.loop import Task, reason
from agents.core.reasoning.prompts import STRATEGIES
from agents.core.run import Run
from agents.core.tool import Tool
from agents.core.trajectory import AttemptBegan, Polled, Voted, WorkupBegan
from agents.core.wording import unseen
from agents.pipelines.grounding.answer import Answer, Grounding
from agents.pipelines.workflows import Workflow
from agents.pipelines.workup.by_strategy import by_strategy
from agents.pipelines.workup.voting import ballot, winner

_Tools = Mapping[str, Tool[..., Any]]

_VARIED = 0.7
"""The temperature of every trajectory but the first."""


class Attempt(NamedTuple):
    answer: Answer | None
    tools: tuple[str, ...]
    """Those that the model called and that ran, in order."""
    failure: str | None = None
    """With an answer, it is why the reflection was not finished."""
    poll: Polled | None = None
    """The last among a strategy's agents."""

    @property
    def claimed(self) -> int:
        return self.answer.claimed if self.answer else 0

    @property
    def withheld(self) -> int:
        return len(self.answer.withheld) if self.answer else 0


class Workup(NamedTuple):
    attempts: tuple[Attempt, ...]
    chosen: Attempt


def work_up(run: Run, workflow: Workflow, question: str | None = None, trajectories: int = 1) -> Workup:
    """Raises NotAssessed if it cannot begin. A trajectory that fails says so in its Attempt."""
    model, access = run.use(LANGUAGE_MODEL), run.context.get(TOOL_ACCESS)
    if model.unusable:
        raise NoModel(model.unusable)
    named = (toolbox.find(name) for name in dict.fromkeys((*workflow.given, *workflow.tools)))
    tools = {tool.name: tool for tool in named if access.offers(tool, run.context)}
    for name in (name for name in workflow.order if name not in tools):
        raise NotApplicable(f"The workflow {workflow.name} needs the tool {name}, which is off here.")
    run.trajectory.append(WorkupBegan(msgspec.to_builtins(workflow), tuple(tools), model.options))
    attempts = []
    for number, (approach, lead) in zip(range(1, trajectories + 1), cycle(STRATEGIES.items()), strict=False):
        run.trajectory.append(AttemptBegan(number, approach))
        brief = _brief(run, workflow, question, lead if "diagnoses" in workflow.answer else "")
        attempt = _by_agents if workflow.strategy else _by_loop
        grounding = Grounding(run, workflow.answer, question or "")
        attempts.append(attempt(run, workflow, tools, brief, grounding, number))
    chosen = winner([attempt.answer for attempt in attempts])
    if trajectories > 1:
        run.trajectory.append(Voted(tuple(ballot(attempt.answer) for attempt in attempts), chosen + 1))
    return Workup(tuple(attempts), attempts[chosen])


def _by_loop(
    run: Run, workflow: Workflow, tools: _Tools, brief: str, grounding: Grounding, number: int
) -> Attempt:
    task = Task(
        brief,
        [tool for name, tool in tools.items() if name in workflow.tools],
        grounding,
        [tools[name] for name in workflow.given if name in tools],
        workflow.order,
        workflow.reflect,
        0.0 if number == 1 else _VARIED,
        number,
    )
    ending = reason(run, task)
    called = tuple(
        result.tool for result in ending.results if result.outcome != "refused" and not result.given
    )
    return Attempt(ending.answer, called, ending.failure)


def _by_agents(
    run: Run, workflow: Workflow, tools: _Tools, brief: str, grounding: Grounding, number: int
) -> Attempt:
    before = len(run.trajectory)
    try:
        answer = by_strategy(run, workflow, tools, brief, grounding, number)
    except ModelFailed as error:
        return Attempt(None, (), str(error))
    polls = [step for step in list(run.trajectory)[before:] if isinstance(step, Polled)]
    return Attempt(answer, (), poll=polls[-1] if polls else None)


def _brief(run: Run, workflow: Workflow, question: str | None, lead: str) -> str:
    chart = run.chart
    lines = (
        f"It is {chart.local(chart.as_of):%Y-%m-%d %H:%M}.",
        *unseen(chart, workflow.sections),
        workflow.goal.strip(),
        lead,
        f"The clinician asks: {question}" if question else "",
    )
    return "\n".join(filter(None, lines))
