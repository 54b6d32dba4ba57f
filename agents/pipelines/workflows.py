"""Workflows: what a language model is to do, with which tools, and when a hook starts it."""

import hashlib
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from agents.core import toolbox
from agents.core.context import Asset
from agents.core.errors import BadCall, BadSetting, nearest
from agents.core.finding import SEVERITY_RANK, Finding
from fhir_adapter.files.text import UnreadableFile, text_of
from fhir_adapter.sections import SECTIONS, Section

__all__ = ["DEFAULT", "WORKFLOWS", "Part", "Workflow", "Workflows", "load_workflows"]

ENTRY_POINTS = "chartside.workflows"
DEFAULT = "general"

Part = Literal["claims", "result", "diagnoses", "tests", "treatments"]


class Start(Struct, frozen=True, forbid_unknown_fields=True):
    """Opening a chart starts the workflow if the review has one of these findings."""

    findings: tuple[str, ...] = ()
    severity: Literal["none", "info", "warning", "critical"] = "warning"
    """The least that counts."""
    always: bool = False
    rank: int = 50
    """Of several that would start, only the lowest does."""


class Example(Struct, frozen=True, forbid_unknown_fields=True):
    """An invented case, and a good answer to it."""

    case: Annotated[str, Meta(min_length=1)]
    answer: Annotated[str, Meta(min_length=1)]


class Workflow(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: Literal[1] = 1
    name: str
    title: Annotated[str, Meta(min_length=1)]
    goal: Annotated[str, Meta(min_length=1)]
    tools: tuple[str, ...]
    given: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    answer: tuple[Part, ...] = ("claims", "diagnoses")
    reflect: bool = True
    sections: tuple[Section, ...] = SECTIONS
    start: Start = Start()
    strategy: str | None = None
    """One of AgentRx's, in place of the loop in which the model chooses its tools."""
    examples: tuple[Example, ...] = ()

    def __post_init__(self) -> None:
        for name in set(self.order) - set(self.tools):
            raise ValueError(f"{name!r} is in order, so it must be in tools too")
        if not {"claims", "diagnoses"} & set(self.answer) or (
            "result" in self.answer and "claims" not in self.answer
        ):
            raise ValueError("answer must hold claims or diagnoses, and a result needs claims")


@dataclass(frozen=True)
class Workflows:
    by_name: Mapping[str, Workflow]
    version: str

    def find(self, name: str) -> Workflow:
        """Raises BadCall."""
        if (plain := name.strip().lower().replace("_", "-")) not in self.by_name:
            raise BadCall(f"There is no workflow {name!r}. {nearest(plain, self.by_name)}")
        return self.by_name[plain]

    def started_by(self, findings: Sequence[Finding]) -> Workflow | None:
        def starts(start: Start) -> bool:
            least = SEVERITY_RANK[start.severity]
            return start.always or any(
                f.id in start.findings and SEVERITY_RANK[f.severity] >= least for f in findings
            )

        started = (workflow for workflow in self.by_name.values() if starts(workflow.start))
        return min(started, key=lambda workflow: (workflow.start.rank, workflow.name), default=None)


def load_workflows(site: Sequence[Path] = ()) -> Workflows:
    """The shipped ones, then those of installed packages, then a site's files and folders. Raises BadSetting.

    A file named like an earlier workflow changes only the keys that it gives.
    """
    tables: dict[str, dict[str, object]] = {}
    workflows = {}
    shipped = Path(str(files("agents.knowledge") / "workflows"))
    for path in (path for place in (shipped, *_packaged(), *site) for path in _files_at(place)):
        name = path.stem.lower().replace("_", "-")
        try:
            if not re.fullmatch(r"[a-z0-9-]{1,40}", name):
                raise ValueError("its name must be up to 40 letters, digits and hyphens")
            table = tomllib.loads("".join(text_of(path)))
            for key in table.keys() - (known := set(Workflow.__struct_fields__) - {"name"}):
                raise ValueError(f"there is no key {key!r}. {nearest(key, known)}")
            tables[name] = tables.get(name, {}) | table
            workflows[name] = msgspec.convert(tables[name] | {"name": name}, Workflow)
            if path.parent != shipped:  # those are checked by a test, which spares a hook the toolbox
                check_names(workflows[name])
        except (UnreadableFile, ValueError) as error:
            raise BadSetting(
                f"The workflow {path} cannot be used: {str(error).rstrip('.')}.".replace("?.", "?")
            ) from None
    return Workflows(workflows, hashlib.sha256(msgspec.json.encode(workflows)).hexdigest()[:12])


def check_names(workflow: Workflow) -> None:
    """Raises ValueError if it names a tool, a finding or a strategy that does not exist."""
    from agents.pipelines.catalogue import all_checks

    for name in {*workflow.tools, *workflow.given} - toolbox.toolbox().keys():
        raise ValueError(f"there is no tool {name!r}. {nearest(name, toolbox.toolbox())}")
    for name in (name for name in workflow.given if toolbox.schema(toolbox.find(name))["required"]):
        raise ValueError(f"{name} needs arguments, so it cannot be given")
    for name in set(workflow.start.findings) - all_checks().keys():
        raise ValueError(f"there is no finding {name!r}. {nearest(name, all_checks())}")
    if workflow.strategy:
        _check_strategy(workflow, workflow.strategy)


def _check_strategy(workflow: Workflow, named: str) -> None:
    from agents.pipelines.strategies import find_strategy
    from agents.pipelines.workup.by_strategy import gathered

    strategy = find_strategy(named)
    if strategy.needs_examples and not workflow.examples:
        raise ValueError(f"{strategy.name} needs [[examples]], each with a case and an answer")
    if not gathered(workflow):
        raise ValueError("a strategy's agents call no tools, so name what they are to read under given")
    for name in (name for name in workflow.order if toolbox.schema(toolbox.find(name))["required"]):
        raise ValueError(f"{name} needs arguments, so with a strategy it cannot be in order")


def _packaged() -> Iterator[Path]:
    for entry in sorted(entry_points(group=ENTRY_POINTS), key=lambda entry: entry.name):
        try:
            yield Path(str(files(entry.module)))
        except Exception as error:
            raise BadSetting(f"The workflows in {entry.value} cannot be loaded: {error}") from error


def _files_at(place: Path) -> list[Path]:
    if not place.is_dir():
        return [place]
    return sorted(p for p in place.iterdir() if p.suffix.lower() == ".toml" and not p.name.startswith("."))


WORKFLOWS = Asset("workflows", load_workflows)
