"""The product's own loop and tools, stepped by replies that come from a script or from a model in training.

The loop is run again from the start for each new reply. That needs no threads, so many conversations can
wait for one batch, and every prompt is the one that a served model would be sent.
"""

from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

from msgspec import Struct

from agents.core.context import Context, Site, Versioned
from agents.core.model import LANGUAGE_MODEL, Message, ModelOptions, Prompt, Reply, WireProtocol
from agents.core.run import Request, Run
from agents.core.trajectory import AnswerChecked, ModelTurn, ToolAnswered
from agents.pipelines.workflows import Workflow
from agents.pipelines.workup import Attempt, work_up
from fhir_adapter.chart import Chart

__all__ = ["PROTOCOL", "Conversation", "Lesson", "Stage", "Turn"]

PROTOCOL: WireProtocol = "compact"


class Turn(Struct, frozen=True):
    prompt: tuple[Message, ...]
    reply: str


class Lesson(Struct, frozen=True, kw_only=True):
    """Turns to learn from. What their prompts hold is read, and never learnt."""

    version: int = 1
    patient: str
    hops: int
    turns: tuple[Turn, ...]


class Conversation(NamedTuple):
    turns: tuple[Turn, ...]
    results: tuple[ToolAnswered, ...]
    first_answer: int | None
    """The turn that the loop first took for an answer."""
    waiting: Prompt | None
    attempt: Attempt | None
    """How it ended, unless it is waiting."""


class _Waiting(Exception):
    pass


class _Script:
    version, unusable = "in training", None

    def __init__(self, options: ModelOptions) -> None:
        self.options = options
        self.replies: Sequence[Reply] = ()
        self.prompts: list[Prompt] = []

    def complete(self, prompt: Prompt, seconds: float) -> Reply:
        self.prompts.append(prompt)
        if len(self.prompts) > len(self.replies):
            raise _Waiting
        return self.replies[len(self.prompts) - 1]


class Stage:
    """One workflow at one site. Not for sharing between threads."""

    def __init__(
        self,
        workflow: Workflow,
        max_steps: int,
        site: Site | None = None,
        assets: Mapping[str, Versioned] | None = None,
    ) -> None:
        self.workflow = workflow
        self._script = _Script(ModelOptions(PROTOCOL, max_steps=max_steps, max_seconds=inf))
        self.context = Context(site, {**(assets or {}), LANGUAGE_MODEL.name: self._script})

    def play(self, chart: Chart, question: str | None, replies: Sequence[Reply]) -> Conversation:
        """As far as the replies go."""
        script, run = self._script, Run(chart, Request(question=question), self.context)
        script.replies, script.prompts = replies, []
        try:
            attempt, waiting = work_up(run, self.workflow, question).chosen, None
        except _Waiting:
            attempt, waiting = None, script.prompts[-1]
        steps = [step for step in run.trajectory if isinstance(step, ModelTurn | AnswerChecked)]
        return Conversation(
            tuple(Turn(p.messages, reply.text) for p, reply in zip(script.prompts, replies, strict=False)),
            tuple(step for step in run.trajectory if isinstance(step, ToolAnswered)),
            next((n - 1 for n, step in enumerate(steps) if isinstance(step, AnswerChecked)), None),
            waiting,
            attempt,
        )
