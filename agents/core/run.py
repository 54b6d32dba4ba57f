"""One run of a pipeline over one chart, as a check sees it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Literal, ParamSpec, TypeVar, cast

import msgspec
from msgspec import Struct

from agents.core.context import Asset, Context, V
from agents.core.errors import CheckFailed, NotAssessed
from agents.core.finding import Finding
from agents.core.tool import Tool
from agents.core.trajectory import AssetUsed, ToolCalled, Trajectory
from fhir_adapter.chart import Chart
from fhir_adapter.drafts import Drafts

P = ParamSpec("P")
R = TypeVar("R")


class Request(Struct, frozen=True, omit_defaults=True):
    """What the caller said beyond which patient is meant."""

    encounter: str | None = None
    """The encounter in hand, such as "Encounter/e1"."""
    drafts: Drafts | None = None
    """On an order hook: the unsigned orders."""
    question: str | None = None
    """For a workup: what a clinician asked. With none, it pursues its workflow's goal."""
    workflow: str | None = None
    trajectories: int | None = None
    seconds: float | None = None
    """The most time that a language model may have, if that is less than its own limit."""
    text: str | None = None
    """For a differential, the complaint. For a message, the message."""
    age: float | None = None
    sex: Literal["female", "male"] | None = None
    answers: tuple[tuple[str, bool | None], ...] = ()
    """For a differential: each finding that was asked about, and the answer. None is "don't know"."""
    rounds: int = 0
    """How many rounds of questions those answers came from."""
    voice: Literal["clinical", "plain"] = "clinical"
    calibrations: dict[str, str] | None = None
    """The versions of the site's calibrations to apply, by model. None means those in force."""


@dataclass
class Run:
    chart: Chart
    request: Request = field(default_factory=Request)
    context: Context = field(default_factory=Context)
    trajectory: Trajectory = field(default_factory=Trajectory)
    findings: list[Finding] = field(default_factory=list)
    """What the checks before this one found."""
    versions: dict[str, str] = field(default_factory=dict)
    """Of the assets used so far."""
    images: dict[str, bytes] = field(default_factory=dict)
    """PNGs to store with the run, such as heat maps, by a name of letters, digits and hyphens."""
    answer: str | None = None
    """A workup's checked answer, in full."""
    report: dict[str, Any] | None = None
    """A differential's or a message's whole result, as JSON."""
    tokens: int = 0
    seconds: float = 0.0
    """With `tokens`, what language models and the tools that they called have used up."""
    _answers: dict[object, Any] = field(default_factory=dict)
    _asset_names: dict[int, str] = field(default_factory=dict)

    def use(self, asset: Asset[V]) -> V:
        """A model or table, with its version noted in the trajectory."""
        loaded = self.context.get(asset)
        if asset.name not in self.versions:
            self.versions[asset.name] = loaded.version
            self._asset_names[id(loaded)] = f"{asset.name} {loaded.version}"
            self.trajectory.append(AssetUsed(asset.name, loaded.version))
        return loaded

    def once(self, derive: Callable[["Run"], R]) -> R:
        """What a function makes of this run's chart, worked out when it is first asked for."""
        if derive not in self._answers:
            self._answers[derive] = derive(self)
        return cast(R, self._answers[derive])

    def call(self, tool: Tool[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call a tool and record the call. A repeatable tool is asked the same thing only once."""
        arguments = {
            name: self._asset_names.get(id(value)) or msgspec.to_builtins(value)
            for name, value in tool.named(args, kwargs)
            if value is not self.chart and value is not self
        }
        key = (tool.name, msgspec.msgpack.encode(arguments))
        if key not in self._answers or not tool.repeatable:
            started = perf_counter()
            try:
                result = tool(*args, **kwargs)
            except Exception as error:
                reason = str(error) if isinstance(error, NotAssessed | CheckFailed) else type(error).__name__
                self.trajectory.append(
                    ToolCalled(tool.name, arguments, milliseconds_since(started), error=reason)
                )
                raise
            step = ToolCalled(tool.name, arguments, milliseconds_since(started), msgspec.to_builtins(result))
            self.trajectory.append(step)
            self._answers[key] = result
        return cast(R, self._answers[key])


def milliseconds_since(started: float) -> float:
    return round((perf_counter() - started) * 1000, 3)
