"""Repeating a stored run from its own chart and what its models said, to compare the two."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from agents.core.context import Context, Versioned
from agents.core.errors import CheckFailed
from agents.core.model import LANGUAGE_MODEL, NO_MODEL, AbsentModel, ModelOptions
from agents.core.pipeline import Result
from agents.core.reasoning.calls import TOOL_ACCESS
from agents.core.reasoning.loop import PURPOSE
from agents.core.reasoning.playback import RecordedModel, RecordedTools
from agents.core.trajectory import AnswerChecked, ModelTurn, ToolAnswered, ToolCalled, Voted, WorkupBegan
from agents.pipelines.catalogue import pipeline
from agents.pipelines.differential.passages import LITERATURE, RecordedLiterature
from agents.pipelines.fusion import risks as fusion
from agents.pipelines.workflows import WORKFLOWS, Workflow, Workflows
from agents.risk.calibration import CALIBRATIONS, Held, versions_used
from agents.tools.outside.client import OUTSIDE
from agents.tools.radiographs import CHEST_READER
from cds_service.assessment import Assessment
from cds_service.assets import site_assets
from cds_service.calibrations import SiteCalibrations
from cds_service.database_access import DatabaseAccess
from cds_service.hooks.cards import EXTENSION, finding_card
from cds_service.recorded_reader import RecordedReader
from cds_service.settings import LOCAL, Settings


class CannotReplay(Exception):
    """The message says why."""


class Replayed(NamedTuple):
    result: Result
    differences: list[str]
    changed: dict[str, tuple[str, str]]
    """The models and tables whose version is no longer the recorded one, which may explain a difference."""
    elsewhere: list[str]
    """The slow runs whose findings it showed. Those are repeated from their own trajectories."""


def replay(run: Assessment, settings: Settings, tenant: str) -> Replayed:
    """Calls no model and no outside service, and stores nothing. Raises CannotReplay."""
    then, repeated = run.result, pipeline(run.pipeline)
    if not then.steps:
        raise CannotReplay("Chartside failed on it before any check ran, so it holds no chart.")
    assets = site_assets(settings, next((ehr for ehr in settings.ehr if ehr.name == tenant), None))
    own = {check.id for check in repeated.checks}  # a hook also shows the slow lane's results
    calibrations = (run.request.calibrations or {}) | versions_used(then.versions)
    assets[CALIBRATIONS.name] = _calibrations(calibrations, settings, tenant)
    if run.pipeline == fusion.NAME:
        assets[fusion.SOURCES.name] = fusion.RecordedSources(then.steps)
    elif repeated.queue == "imaging":
        assets[CHEST_READER.name] = RecordedReader(then)
    elif began := next((step for step in then.steps if isinstance(step, WorkupBegan)), None):
        assets |= _recorded(began, then)
    elif run.request.text is not None:
        assets |= _consulted(then)
    else:
        assets.pop(LANGUAGE_MODEL.name, None)
        own.discard("workup")
    # A fused risk stands in the place of the review's own, and is repeated from its own trajectory.
    own -= {finding.id for finding in then.findings if finding.trajectory}
    request = replace(run.request, seconds=None, calibrations=calibrations)
    now = repeated(run.chart, request, Context(run.site, assets))
    changed = {
        name: (then.versions[name], version)
        for name, version in now.versions.items()
        if then.versions.get(name, version) != version
    }
    differences = [*_differences(then, now, own), *_card_differences(run, now, own)]
    if not any(isinstance(step, ModelTurn | WorkupBegan) for step in then.steps) and run.request.text is None:
        differences += _tool_differences(then, now)
    elsewhere = sorted({finding.trajectory for finding in then.findings if finding.trajectory})
    return Replayed(now, differences, changed, elsewhere)


def _calibrations(versions: dict[str, str], settings: Settings, tenant: str) -> Held:
    """Those that made the run. `assess --ehr` applies an EHR's, and records the run as the local tenant's."""
    names = [tenant, *(ehr.name for ehr in settings.ehr if tenant == LOCAL)]
    found = []
    for model, version in versions.items():
        for name in names:
            with suppress(CheckFailed):
                found.append(SiteCalibrations(DatabaseAccess(settings), name).get(model, version))
                break
        else:
            raise CannotReplay(f"Its calibration of {model}, version {version}, cannot be read.")
    return Held(*found)


def _recorded(began: WorkupBegan, then: Result) -> dict[str, Versioned]:
    workflow = msgspec.convert(began.workflow, Workflow)
    turns = (step for step in then.steps if isinstance(step, ModelTurn) and step.purpose == PURPOSE)
    return {
        LANGUAGE_MODEL.name: RecordedModel(turns, began.options, then.versions[LANGUAGE_MODEL.name]),
        TOOL_ACCESS.name: RecordedTools(began, then.steps),
        WORKFLOWS.name: Workflows({workflow.name: workflow}, then.versions[WORKFLOWS.name]),
    }


def _consulted(then: Result) -> dict[str, Versioned]:
    """For a differential or a message, whose turns are all served again, whatever their purpose."""
    turns = [step for step in then.steps if isinstance(step, ModelTurn)]
    unused = (then.report or {}).get("model")
    why = unused.get("reason", NO_MODEL) if isinstance(unused, dict) else NO_MODEL
    version = then.versions.get(LANGUAGE_MODEL.name, "")
    return {
        LANGUAGE_MODEL.name: RecordedModel(turns, ModelOptions(), version) if turns else AbsentModel(why),
        LITERATURE.name: RecordedLiterature(then.steps),
        OUTSIDE.name: OUTSIDE.load(),
    }


def _differences(then: Result, now: Result, own: set[str]) -> Iterator[str]:
    steps = ([s for s in r.steps if isinstance(s, ToolAnswered | AnswerChecked | Voted)] for r in (then, now))
    for old, new in zip_longest(*steps):
        if _plain(old) != _plain(new):
            step = old or new
            what = (
                f"the result of {step.tool}" if isinstance(step, ToolAnswered) else "the check of an answer"
            )
            yield f"The steps part at {what}."
            break
    before, after = ({(f.id, f.key): f for f in r.findings if f.id in own} for r in (then, now))
    for key in sorted(before.keys() | after.keys()):
        if key not in before or key not in after:
            yield f"{'Gone' if key in before else 'New'}: {(before | after)[key].summary}"
        elif fields := [
            f
            for f in before[key].__struct_fields__
            if _plain(getattr(before[key], f)) != _plain(getattr(after[key], f))
            and (f != "limits" or before[key].limits)  # older records have none
        ]:
            yield f"Changed in {', '.join(fields)}: {before[key].summary}"
    left, left_now = (
        {(item.id, item.reason) for item in r.not_assessed if item.id in own} for r in (then, now)
    )
    yield from (f"No longer said of {id}: {reason}" for id, reason in sorted(left - left_now))
    yield from (f"Now said of {id}: {reason}" for id, reason in sorted(left_now - left))
    if then.answer != now.answer:
        yield "The answer differs."
    was, is_now = then.report or {}, now.report or {}
    if parts := [name for name in was | is_now if _plain(was.get(name)) != _plain(is_now.get(name))]:
        yield f"The report differs in {', '.join(parts)}."


def _tool_differences(then: Result, now: Result) -> list[str]:
    """Of the calls that both runs made. A finding may stay the same while a result behind it moves."""
    before, after = (
        {
            (step.tool, msgspec.json.encode(step.arguments, order="sorted")): _plain(step.result)
            for step in result.steps
            if isinstance(step, ToolCalled)
        }
        for result in (then, now)
    )
    tools = {call[0] for call in before.keys() & after.keys() if before[call] != after[call]}
    return [f"The result of {tool} differs." for tool in sorted(tools)]


def _card_differences(run: Assessment, now: Result, own: set[str]) -> Iterator[str]:
    """Whether an unchanged finding would be put in the same words. Which get a card is not repeated."""
    before, after = ({(f.id, f.key): f for f in r.findings if f.id in own} for r in (run.result, now))
    for card in run.cards:
        about = card["extension"][EXTENSION]["id"], card["extension"][EXTENSION].get("key")
        if about in after and _plain(after[about]) == _plain(before.get(about)):
            again = finding_card(after[about], card["indicator"], run.chart, run.id, run.caller.epic)
            if parts := [part for part in ("summary", "detail") if again.get(part) != card.get(part)]:
                yield f"The card differs in {', '.join(parts)}: {card['summary']}"


def _plain(value: Any) -> Any:
    """As it would be read back from the record, where 0 and 0.0 are one."""
    return msgspec.json.decode(msgspec.json.encode(value))
