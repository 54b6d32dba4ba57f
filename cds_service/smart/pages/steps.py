"""One step of a trajectory in a clinician's words: a line, and what opens beneath it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from agents.core.reasoning.loop import PURPOSE
from agents.core.tool import declared_tools
from agents.core.trajectory import (
    AnswerChecked,
    AssetUsed,
    ChartRead,
    CheckEnded,
    ModelTurn,
    Objection,
    Polled,
    SlowLaneAsked,
    Step,
    StrategyBegan,
    ToolAnswered,
    ToolCalled,
    WorkupBegan,
)
from agents.core.wording import capital, counted, listed, number
from cds_service.assessment import Assessment
from cds_service.jobs.progress import tool_title
from cds_service.smart.pages.outline import Node, Outliner, Span
from cds_service.smart.pages.overview import record_title
from cds_service.smart.pages.templating import check_title
from fhir_adapter.sections import SECTION_LABELS

__all__ = ["Describer", "Entry", "Part"]

_NOTICEABLE_MS = 100
_OUTCOMES = {
    "found": ("Result", "info"),
    "nothing-found": ("No finding", "none"),
    "not-assessed": ("Not assessed", "empty"),
    "failed": ("Failed", "failed"),
    "off": ("Switched off", "empty"),
}
_SLOW = {
    "done": ("Done", "info"),
    "pending": ("Under way", "pending"),
    "failed": ("Failed", "failed"),
    "refused": ("Not queued", "failed"),
    "overdue": ("Overdue", "failed"),
}
_POLLS = {True: ("Agreed", "info"), False: ("No agreement", "warning"), None: None}
_CALLS = {
    "missing": ("Nothing to show", "empty"),
    "refused": ("Refused", "failed"),
    "failed": ("Failed", "failed"),
}


@dataclass(frozen=True)
class Part:
    heading: str
    node: Node
    verbatim: bool = False
    """Whether it is text as a model read or wrote it."""
    unchecked: bool = False
    """Whether a model wrote it, and no check stands behind it."""


@dataclass
class Entry:
    place: int
    """Of its step in the run."""
    title: str
    remark: str = ""
    status: tuple[str, str] | None = None
    """A word, and the kind of badge that carries it."""
    milliseconds: float | None = None
    about: str = ""
    parts: Sequence[Part] = ()
    withheld: Sequence[Objection] = ()
    links: list[Span] = field(default_factory=list)
    children: list["Entry"] = field(default_factory=list)
    """The steps that led to it."""
    opened: bool = False

    @property
    def took(self) -> str:
        if self.milliseconds is None or self.milliseconds < _NOTICEABLE_MS:
            return ""
        return f"{number(self.milliseconds / 1000, 1)} s"


class Describer:
    """`room` is about the most values to show of an input or a result."""

    def __init__(self, run: Assessment, silent: Collection[str], room: float) -> None:
        self._outliner, self._room = Outliner(run, silent), room
        self._assets = {f"{name} {version}" for name, version in run.result.versions.items()}

    def __call__(self, place: int, step: Step) -> Entry:
        match step:
            case ChartRead():
                return self._chart(place, step)
            case AssetUsed():
                return Entry(place, f"Loaded “{step.name}”", f"Version {step.version}")
            case ToolCalled():
                return self._tool(place, step)
            case CheckEnded():
                remark = step.reason or ""
                return Entry(
                    place, check_title(step.check), remark, _OUTCOMES[step.outcome], step.milliseconds
                )
            case SlowLaneAsked():
                state = _SLOW.get(step.state, (capital(step.state), "empty"))
                return Entry(place, record_title(step.pipeline), "A run of its own, in the background", state)
            case ModelTurn():
                return self._turn(place, step)
            case WorkupBegan():
                parts = (
                    self._part("Goal", step.workflow.get("goal", "").strip()),
                    self._part("Tools on offer", list(dict.fromkeys(map(tool_title, step.tools)))),
                    self._part("Limits", msgspec.to_builtins(step.options)),
                )
                remark = f"Workflow “{step.workflow['name']}”, with {counted(len(step.tools), 'tool')}"
                return Entry(place, "Set the task", remark, parts=parts)
            case ToolAnswered():
                return self._answer(place, step)
            case StrategyBegan():
                found = {
                    "Read by its agents": step.modalities,
                    "Left out": step.left_out,
                    "Limits": step.limits,
                }
                return Entry(place, "Chose a strategy", capital(step.strategy), parts=self._parts(found))
            case Polled():
                stood = {
                    a: "no answer" if p is None else p
                    for a, p in zip(step.agents, step.positions, strict=False)
                }
                said = {"Where each stood": stood}
                return Entry(
                    place, f"Polled round {step.round}", "", _POLLS[step.agreed], parts=self._parts(said)
                )
            case AnswerChecked():
                status = (f"{len(step.withheld)} withheld", "warning") if step.withheld else None
                remark = counted(step.claimed, "statement") + ", none withheld" * (not step.withheld)
                return Entry(place, "Checked the answer", remark, status, withheld=step.withheld)
        fields = msgspec.to_builtins(step)
        title = tool_title(fields.pop("step").replace("-", "_"))
        return Entry(place, title, parts=(self._part("Recorded", fields),))

    def _part(self, heading: str, value: Any) -> Part:
        return Part(heading, self._outliner.outline(value, self._room))

    def _parts(self, values: dict[str, Any]) -> list[Part]:
        return [self._part(heading, value) for heading, value in values.items() if value]

    def _inputs(self, arguments: dict[str, Any], heading: str = "Inputs") -> list[Part]:
        """Without the tables, whose versions the page lists."""
        given = {
            name: value
            for name, value in arguments.items()
            if value not in (None, "", [], (), {}) and not (isinstance(value, str) and value in self._assets)
        }
        return [self._part(heading, given)] if given else []

    def _chart(self, place: int, step: ChartRead) -> Entry:
        gaps = [
            f"{capital(SECTION_LABELS[section])}: {gap.reason}"
            for section, gap in step.gaps.items()
            if gap.state != "unsupported"
        ]
        found = {"Seen": step.counts, "Not seen whole": gaps, "Set aside, and not used": step.set_aside}
        remark = counted(sum(step.counts.values()), "item")
        if step.set_aside:
            remark += f", and {sum(step.set_aside.values()):,} set aside"
        parts = self._parts(found)
        return Entry(
            place, "Read the chart", remark, ("Incomplete", "warning") if gaps else None, parts=parts
        )

    def _tool(self, place: int, step: ToolCalled) -> Entry:
        nothing = step.result in (None, [], (), {})
        result = [] if step.error or nothing else [self._part("Result", step.result)]
        return Entry(
            place,
            tool_title(step.tool),
            capital(step.error or "Found nothing" * nothing),
            ("No result", "empty") if step.error else None,
            step.milliseconds,
            _about(step.tool),
            [*self._inputs(step.arguments), *result],
        )

    def _answer(self, place: int, step: ToolAnswered) -> Entry:
        who = "Given to the model at the start" if step.given else "Asked for by the model"
        return Entry(
            place,
            "A faulty request" if step.outcome == "refused" else tool_title(step.tool),
            f"{who}, and cited as {step.ref}" if step.ref else who,
            _CALLS.get(step.outcome),
            parts=[
                *self._inputs(step.arguments, "Inputs, as the model chose them"),
                Part("What the model was told", self._outliner.text(step.text), verbatim=True),
            ],
        )

    def _turn(self, place: int, step: ModelTurn) -> Entry:
        """A reasoning model's thoughts are on record, and never shown."""
        parts = [Part("What it was told", self._outliner.text("\n\n".join(step.told)), verbatim=True)]
        role = step.agent or step.purpose.replace("-", " ") * (step.purpose != PURPOSE)
        title = f"Language model ({role})" if role else "Language model"
        if (reply := step.reply) is None:
            return Entry(place, title, step.error or "", _OUTCOMES["failed"], step.milliseconds, parts=parts)
        if written := "\n".join([reply.text, *(f"{c.name} {c.arguments}" for c in reply.calls)]).strip():
            parts.append(Part("What it wrote", Node((Span(written),)), verbatim=True, unchecked=True))
        did = f"Asked for {counted(len(reply.calls), 'tool')}" if reply.calls else "Replied"
        used = [f"{reply.tokens_in:,} tokens read", f"{reply.tokens_out:,} written"]
        status = ("Cut off", "warning") if reply.cut else None
        return Entry(place, title, did, status, step.milliseconds, f"{listed(used)}.", parts)


def _about(name: str) -> str:
    tool = declared_tools().get(name)
    opening = tool.description.partition("\n\n")[0] if tool else ""
    return re.sub(r"`([^`]*)`", r"“\1”", " ".join(opening.split()))
