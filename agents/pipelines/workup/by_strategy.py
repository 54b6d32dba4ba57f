"""A workflow served by one of AgentRx's strategies: its results are gathered first, and agents share them."""

from collections.abc import Mapping, Sequence
from typing import Any

from agents.core.errors import BadCall, CheckFailed
from agents.core.model import Prompt, Reply
from agents.core.reasoning.calls import Desk
from agents.core.run import Run
from agents.core.tool import Tool
from agents.core.trajectory import ToolAnswered
from agents.pipelines.grounding.answer import Answer, Grounding
from agents.pipelines.strategies import MODALITIES, Limits, Modality, find_strategy, prompts
from agents.pipelines.strategies.panel import Exhibit, Panel, Record, Solved
from agents.pipelines.workflows import Workflow
from agents.pipelines.workup.voting import agrees, ballot, winner

__all__ = ["by_strategy", "gathered"]

_READ: dict[str, Modality] = {
    "patient_summary": "summary",
    "medications": "summary",
    "examination": "series",
    "lab_results": "series",
    "microbiology": "series",
    "chest_scores": "image",
    "radiology": "reports",
    "notes": "reports",
}
"""Those of a workflow's tools that are called for the agents, beside `given` and `order`."""
_LIMITS = Limits(chunk_steps=1)
"""Each of Traj-CoA's workers reads one result."""


def gathered(workflow: Workflow) -> list[str]:
    """The tools whose results the agents read."""
    return list(dict.fromkeys((*workflow.given, *workflow.order, *(n for n in _READ if n in workflow.tools))))


def by_strategy(
    run: Run,
    workflow: Workflow,
    tools: Mapping[str, Tool[..., Any]],
    brief: str,
    grounding: Grounding,
    attempt: int,
) -> Answer:
    """Raises ModelFailed, or CheckFailed if there is nothing to read."""
    strategy, desk = find_strategy(workflow.strategy or ""), Desk(run, list(tools.values()))
    results = [desk.call(tools[name], {}, given=True) for name in gathered(workflow) if name in tools]
    examples = [
        Solved({"summary": Exhibit((e.case,))}, f"Its answer was {e.answer}") for e in workflow.examples
    ]
    panel = Panel(run, _Claims(brief, grounding, results), _record(results), _LIMITS, examples, attempt)
    if not panel.record:
        raise CheckFailed("None of the tools whose results this workflow's agents read is on at this site.")
    failed = {_READ.get(r.tool, "summary"): r.text for r in results if not r.ref}
    panel.begin(strategy.name, workflow.name, {m: why for m, why in failed.items() if m not in panel.record})
    return strategy.conduct(panel)


def _record(results: Sequence[ToolAnswered]) -> Record:
    """What a tool could not find is told with the summary, since it needs no agent of its own."""
    lines: dict[Modality, list[str]] = {modality: [] for modality in MODALITIES}
    for result in results:
        modality = _READ.get(result.tool, "summary") if result.outcome == "result" else "summary"
        lines[modality].append(f"{result.ref or 'Error'} ({result.tool}):\n{result.text}")
    return {modality: Exhibit(tuple(shown)) for modality, shown in lines.items() if shown}


class _Claims:
    """A workflow's question. Every agent's answer is grounded before it is polled or shown."""

    cites = True

    def __init__(self, brief: str, grounding: Grounding, results: Sequence[ToolAnswered]) -> None:
        self.text = brief
        self.form = prompts.CLAIMS.format(shape=grounding.shape)
        self.wishes = Prompt((), schema=grounding.schema)
        self._grounding, self._results = grounding, results

    def read(self, reply: Reply) -> Answer | None:
        try:
            return self._grounding.read(reply.text, self._results)
        except BadCall:
            return None

    def position(self, answer: Answer) -> str | None:
        return ballot(answer)

    def agree(self, answers: Sequence[Answer]) -> bool:
        """Bare claims leave nothing to dispute."""
        chosen = self.pool(answers)
        return not any(map(ballot, answers)) or all(agrees(answer, chosen) for answer in answers)

    def pool(self, answers: Sequence[Answer]) -> Answer:
        return answers[winner(answers)]
