"""A run's steps as a timeline: each under the check that took it, and a model's trajectories side by side."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from agents.core.reasoning.loop import PURPOSE
from agents.core.trajectory import (
    AssetUsed,
    AttemptBegan,
    ChartRead,
    CheckEnded,
    ModelTurn,
    SlowLaneAsked,
    Step,
    ToolAnswered,
    ToolCalled,
    Voted,
    WorkupBegan,
)
from agents.core.wording import capital
from agents.tools.problems import problem_entries
from agents.tools.state import STATES
from agents.tools.treatments import comfort_care
from cds_service.assessment import Assessment
from cds_service.smart.pages.showing import is_unheard
from cds_service.smart.pages.steps import Describer, Entry

__all__ = ["Attempt", "Timeline", "Workup", "heard_steps", "timeline"]

Placed = tuple[int, Step]

_DISSENT = re.compile(r"\d chose (.+?) \(([A-Z]\d[\w.]+)\)")
_ROOM = 80
"""Values of one input or result. The rest is on the step's own page."""


@dataclass
class Attempt:
    number: int
    strategy: str
    entries: list[Entry] = field(default_factory=list)
    ballot: str | None = None
    chosen: bool = False


@dataclass
class Workup:
    began: Entry
    attempts: list[Attempt]
    ended: Entry
    voted: bool


@dataclass
class Timeline:
    entries: list[Entry] = field(default_factory=list)
    workup: Workup | None = None
    checks: dict[str, Entry] = field(default_factory=dict)
    slow: list[tuple[SlowLaneAsked, Entry]] = field(default_factory=list)
    """With `checks`, the entries that a page may add links to."""


def heard_steps(run: Assessment, silent: Collection[str]) -> dict[int, Step]:
    return {place: step for group in _heard_groups(run.result.steps, silent) for place, step in group}


def timeline(run: Assessment, silent: Collection[str]) -> Timeline:
    describe, line = Describer(run, silent, _ROOM), Timeline()
    for group in _heard_groups(run.result.steps, silent):
        *before, (place, last) = group
        entry = describe(place, last)
        if isinstance(last, CheckEnded):
            line.checks[last.check] = entry
            if any(isinstance(step, WorkupBegan) for _, step in before):
                line.workup = _workup(before, entry, describe, _diagnoses(run))
                continue
            entry.children = [describe(*placed) for placed in before]
            if last.outcome == "nothing-found" and any(_is_on_problem_list(step) for _, step in before):
                entry.remark = "It is on the problem list already."
        elif isinstance(last, SlowLaneAsked):
            line.slow.append((last, entry))
        elif before:
            about = "Looked for a hospital or ICU stay, pregnancy, dialysis, surgery and comfort care"
            entry = Entry(-1, "The patient's state", about, children=[describe(*placed) for placed in group])
        line.entries.append(entry)
    if len(line.checks) == 1:
        next(iter(line.checks.values())).opened = True
    return line


def _heard_groups(steps: Sequence[Step], silent: Collection[str]) -> Iterator[list[Placed]]:
    """Another check may call a silent one's tool, whose result would give it away. So those calls go too.

    A tool that is told which check it serves, as the drug checks' is, answers for that check alone.
    """
    heard, hushed = [], set[str]()
    for group in _groups(steps):
        match group[-1][1]:
            case CheckEnded(check=check) if check in silent:
                calls = (step for _, step in group if isinstance(step, ToolCalled))
                hushed.update(call.tool for call in calls if check not in call.arguments.values())
            case SlowLaneAsked(pipeline=pipeline) if is_unheard(pipeline, silent):
                pass
            case _:
                heard.append(group)
    for group in heard:
        if left := [
            (n, step) for n, step in group if not (isinstance(step, ToolCalled) and step.tool in hushed)
        ]:
            yield left


def _groups(steps: Sequence[Step]) -> Iterator[list[Placed]]:
    """The steps of one check, or of the gate before them all, or a step that stands alone."""
    group: list[Placed] = []
    for place, step in enumerate(steps):
        if isinstance(step, ChartRead | SlowLaneAsked):
            yield from ([placed] for placed in (*group, (place, step)))
            group = []
            continue
        group.append((place, step))
        start, first = group[0]
        in_gate = start == 1 and isinstance(first, AssetUsed) and first.name == STATES.name
        ends_gate = in_gate and isinstance(step, ToolCalled) and step.tool == comfort_care.name
        if ends_gate or isinstance(step, CheckEnded):
            yield group
            group = []
    yield from ([placed] for placed in group)


def _workup(steps: Sequence[Placed], ended: Entry, describe: Describer, names: dict[str, str]) -> Workup:
    """What a tool or a check did within itself is folded into the step that it led to."""
    workup, inner = Workup(ended, [], ended, voted=False), list[Entry]()
    for place, step in steps:
        if isinstance(step, AttemptBegan):
            workup.attempts.append(Attempt(step.number, capital(step.strategy.replace("-", " "))))
        elif isinstance(step, Voted):
            workup.voted = True
            for attempt, ballot in zip(workup.attempts, step.ballots, strict=False):
                attempt.chosen = attempt.number == step.chosen
                attempt.ballot = f"{names[ballot]} ({ballot})" if ballot in names else ballot
        elif isinstance(step, AssetUsed | ToolCalled) or (
            isinstance(step, ModelTurn) and step.purpose != PURPOSE
        ):
            inner.append(describe(place, step))
        else:
            entry = describe(place, step)
            if isinstance(step, ToolAnswered) and inner and inner[-1].title == entry.title:
                entry.milliseconds = inner.pop().milliseconds  # the same call, before it was put into words
            entry.children, inner = inner, []
            if isinstance(step, WorkupBegan):
                workup.began = entry
            else:
                (workup.attempts[-1].entries if workup.attempts else ended.children).append(entry)
    ended.children += inner
    return workup


def _is_on_problem_list(step: Step) -> bool:
    """A diagnosis that is known gets no finding, which must not read as its absence."""
    listed = step.result if isinstance(step, ToolCalled) and step.tool == problem_entries.name else ()
    return any(entry.get("active") for entry in listed or ())


def _diagnoses(run: Assessment) -> dict[str, str]:
    """Names by code, as the finding gives them: ICD-10-CM's own table is too large for a web process."""
    names: dict[str, str] = {}
    for finding in (own for own in run.result.findings if own.id == "workup"):
        names |= {code: name for name, code in _DISSENT.findall(" ".join(finding.notes))}
        names |= {own.code: own.display for own in finding.codes}
    return names
