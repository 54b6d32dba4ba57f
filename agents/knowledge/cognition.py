"""The scales and results that bear on cognition. cognition.toml explains each field."""

import hashlib
import re
from functools import cache, cached_property
from importlib.resources import files
from typing import Literal, get_args

import msgspec
from msgspec import Struct

from agents.core.context import Asset
from agents.knowledge.code_sets import CodeSet
from agents.knowledge.drugs.tables import plain
from fhir_adapter.codes import Coded

__all__ = ["COGNITION", "STAGES", "CognitionTable", "Other", "Scale", "Stage"]

Stage = Literal["normal", "mild impairment", "dementia"]
STAGES: tuple[Stage, ...] = get_args(Stage)


class _Known(CodeSet, frozen=True, kw_only=True):
    label: str
    pattern: str


class Scale(_Known, frozen=True, kw_only=True):
    role: Literal["test", "rating", "function"]
    highest: float
    worse: Literal["lower", "higher"]
    steps: tuple[float, ...] = ()
    mild: float | None = None
    dementia: float | None = None
    change: float | None = None
    fast: float | None = None
    last_resort: bool = False
    physical: bool = False

    @property
    def sign(self) -> int:
        """What a change is multiplied by to make it a worsening."""
        return 1 if self.worse == "higher" else -1

    def band(self, value: float) -> Stage | None:
        """None if it has no bands."""
        if self.mild is None or self.dementia is None:
            return None
        # A fraction between two whole scores goes with the nearer.
        value = value if self.role == "rating" else int(value + 0.5)
        return STAGES[sum(self.sign * value >= self.sign * first for first in (self.mild, self.dementia))]


class Other(_Known, frozen=True, kw_only=True):
    cause: str = ""
    matters: Literal["low", "both"] = "both"
    limits: dict[str, tuple[float, float]] = msgspec.field(default_factory=dict)
    lifelong: bool = False


class CognitionTable(Struct, frozen=True, dict=True, forbid_unknown_fields=True):
    version: str
    filler: str
    variants: str
    scales: dict[str, Scale]
    results: dict[str, Other]
    carriers: CodeSet

    def kind_of(self, coded: Coded) -> str | None:
        """The key of the scale or result that a code or name stands for."""
        names = [plain(name[:200]) for name in (coded.text, *(c.display for c in coded.codes)) if name]
        for name in names:
            if self._any.search(name):
                for key, pattern in self._patterns.items():
                    rest, found = pattern.subn("", name)
                    if found and not self._filler.sub("", rest).strip():
                        return key
        if not self._any_code.matches(coded):
            return None
        return next((key for key, known in self._all.items() if known.matches(coded)), None)

    def is_variant(self, coded: Coded) -> bool:
        return bool(re.search(_words(self.variants), plain(coded.label)))

    @cached_property
    def _all(self) -> dict[str, _Known]:
        return {**self.scales, **self.results}

    @cached_property
    def _any_code(self) -> CodeSet:
        return CodeSet.covering(self._all.values())

    @cached_property
    def _patterns(self) -> dict[str, re.Pattern[str]]:
        return {key: re.compile(_words(known.pattern)) for key, known in self._all.items()}

    @cached_property
    def _any(self) -> re.Pattern[str]:
        return re.compile(_words("|".join(known.pattern for known in self._all.values())))

    @cached_property
    def _filler(self) -> re.Pattern[str]:
        return re.compile(_words(self.filler))


def _words(pattern: str) -> str:
    return rf"\b(?:{pattern})\b"


@cache
def _load() -> CognitionTable:
    toml = files("agents.knowledge").joinpath("cognition.toml").read_bytes()
    table = msgspec.toml.decode(toml, type=CognitionTable)
    return msgspec.structs.replace(table, version=f"{table.version}+{hashlib.sha256(toml).hexdigest()[:12]}")


COGNITION = Asset("cognition", _load)
