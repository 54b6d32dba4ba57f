"""The shape of the medication tables. The TOML files beside this one explain each field."""

import re
from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta, Struct

from agents.core.finding import Severity
from agents.knowledge.code_sets import CodeSet
from fhir_adapter.codes import Coded

Factor = Literal[
    "high-potassium",
    "upper-potassium",
    "low-potassium",
    "no-potassium",
    "low-magnesium",
    "high-inr",
    "low-platelets",
    "low-neutrophils",
    "slow-pulse",
    "long-qt",
    "poor-kidneys",
    "reduced-kidneys",
    "under-12",
    "old-age",
    "past-bleeding",
    "lung-disease",
]
"""What a chart can show that makes a drug riskier. docs/findings/medication-safety.md gives their limits."""

Route = Literal[
    "oral", "injected", "rectal", "transdermal", "inhaled", "nasal", "eye", "ear", "vaginal", "skin", "local"
]
"""`oral` includes tubes and under the tongue. `local` is a flush, lock, irrigation or rinse."""

Positive = Annotated[float, Meta(gt=0)]

_NOT_THE_PATIENTS = re.compile(
    r"\b(family|fhx?|screening|risk|rule out|r o|no|not|never|without|negative|denies|excluded|"
    r"mother|father|prevention|prophylaxis)\b|\bnon $"
)
_DENIED_AFTER = re.compile(
    r"\w* (?:(?:screen|test|level)\w* )?(?:ruled out|excluded|negative|normal|prevention|prophylaxis|risk)\b"
)


class Drugs(frozenset[str]):
    """Ingredients' names. In a table they are one string, with commas, "@class" and "-exception"."""


def items(listed: str) -> list[str]:
    return [" ".join(item.lower().split()) for item in listed.split(",") if item.strip()]


def plain(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.lower()))


class Entry(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Named(CodeSet, frozen=True):
    """Something that is known by its codes, or by words in its name."""

    words: str = ""
    unless: str = ""

    def is_meant_by(self, coded: Coded) -> bool:
        return self.matches(coded) or self.is_named_in(plain(coded.label))

    def is_named_in(self, name: str) -> bool:
        """A word may run on, so "parkinson" finds "parkinsons". A short or dotted one may only gain an s."""
        if not (found := self._words.search(name)) or _DENIED_AFTER.match(name, found.end()):
            return False
        return not _NOT_THE_PATIENTS.search(name[: found.start()]) and not self._unless.search(name)

    @cached_property
    def _words(self) -> re.Pattern[str]:
        return _any_of(self.words)

    @cached_property
    def _unless(self) -> re.Pattern[str]:
        return _any_of(self.unless)


def _any_of(listed: str) -> re.Pattern[str]:
    words = (re.escape(plain(word)) + r"s?\b" * (len(word) <= 4 or word[-1] == ".") for word in items(listed))
    return re.compile(rf"\b(?:{'|'.join(words) or '(?!)'})")


class Interaction(Entry, frozen=True):
    drugs: Drugs
    others: Drugs
    severity: Severity
    effect: str
    mechanism: str
    management: str
    source: str = "label"
    raised: dict[Factor, Severity] = {}
    if_raised: str = ""
    lingers: dict[Drugs, Positive] = {}
    unless_mg: dict[Drugs, Positive] = {}
    also_with: Drugs | None = None
    local: Severity = "none"
    in_icu: Severity | None = None
    instead: dict[Drugs, Drugs] = {}


class Duplicates(Entry, frozen=True):
    drugs: Drugs
    name: str = ""
    severity: Severity = "warning"


class AllergyGroup(Named, frozen=True, kw_only=True):
    drugs: Drugs
    severity: Severity
    if_severe: Severity | None = None
    name: str = ""


class CrossReaction(Entry, frozen=True):
    drugs: Drugs
    others: Drugs
    severity: Severity
    why: str
    if_severe: Severity | None = None
    both_ways: bool = False


class Maximum(Entry, frozen=True):
    drugs: Drugs
    advice: str
    per_day: Positive | None = None
    critical_above: Positive | None = None
    per_kg: Positive | None = None
    per_week: Positive | None = None
    weekly: bool = False
    routes: tuple[Route, ...] = ()


class Band(Entry, frozen=True):
    advice: str
    below: float = 0
    mg: Positive | None = None
    severity: Severity = "warning"


class Renal(Entry, frozen=True):
    drugs: Drugs
    bands: Annotated[tuple[Band, ...], Meta(min_length=1)]
    measure: Literal["crcl", "egfr"] = "crcl"
    dialysis: Band | None = None
    routes: tuple[Route, ...] = ()
    instead: Drugs = Drugs()


class Disease(Named, frozen=True):
    ever: bool = False


class Caution(Entry, frozen=True):
    condition: str
    drugs: Drugs
    why: str
    severity: Severity = "warning"
    local: bool = False
    drafts_only: bool = False
    from_week: float = 0
    instead: dict[Drugs, Drugs] = {}


class Reaction(Named, frozen=True, kw_only=True):
    drugs: Drugs
    severity: Severity = "info"
    result: str | None = None
    below: float | None = None
    above: float | None = None
    times: Positive | None = None
    from_day: float = 0
    days: Positive | None = None
    advice: str = "Consider whether the drug is the cause before treating it with another."


class Options(Named, frozen=True, kw_only=True):
    drugs: str
    route: Route | None = None


class Words(Entry, frozen=True):
    ingredients: str
    salts: str
    solvents: str
    fluids: str
    supplies: str
    plain: str
    not_drugs: str


class Tables(Entry, frozen=True):
    sources: dict[str, str]
    interactions: dict[str, Interaction]
    duplicates: dict[str, Duplicates]
    allergies: dict[str, AllergyGroup]
    cross_reactions: dict[str, CrossReaction]
    maximum: dict[str, Maximum]
    renal: dict[str, Renal]
    conditions: dict[str, Disease]
    cautions: dict[str, Caution]
    reactions: dict[str, Reaction]
    options: dict[str, Options]
