"""A medication once it has been identified. Every safety rule reads these, and never the order itself."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from agents.knowledge.drugs.tables import Route

__all__ = ["Drug", "Ingredient", "Role"]

Role = Literal["draft", "other-draft", "current", "held", "stopped"]
"""`draft` is being judged by this hook. `other-draft` is in the same basket, and not selected."""

_LOCAL: tuple[Route, ...] = ("inhaled", "nasal", "eye", "ear", "vaginal", "skin", "local")
_ABSORBED = {"nitroglycerin", "fentanyl", "butorphanol", "naloxone", "ketorolac", "midazolam", "diazepam"}
_ABSORBED |= {"sumatriptan", "zolmitriptan", "dihydroergotamine", "esketamine", "loxapine", "levodopa"}
_ABSORBED |= {"desmopressin", "testosterone", "ethinyl estradiol"}
"""These are meant to reach the blood from the skin, nose, lungs or vagina."""


class Ingredient(Struct, frozen=True, omit_defaults=True):
    name: str
    """RxNorm's name of the base ingredient, in lower case, without its salt. The tables go by it."""
    rxcui: str = ""
    mg_per_dose: float | None = None
    mg_per_day: float | None = None
    """The most that the order allows; a weekly dose is a seventh. None if that cannot be told."""


class Drug(Struct, frozen=True, omit_defaults=True):
    source: str
    name: str
    """As the prescriber knows it, short enough for a summary. Empty if the order names no drug."""
    role: Role
    identified: Literal["whole", "respelt", "partly", "no"]
    """A plain fluid, a diet or a supply is `whole` with no ingredients."""
    ingredients: tuple[Ingredient, ...] = ()
    doubt: str = ""
    """Why it is not `whole`."""
    route: Route | None = None
    doses_per_day: float | None = None
    as_needed: bool = False
    single: bool = False
    """One dose only."""
    start: datetime | None = None
    end: datetime | None = None
    """For one that was stopped: when, as far as the chart tells."""
    episode: str = ""
    """The same for as long as the order, its drug and its dose are."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple([ingredient.name for ingredient in self.ingredients])

    @property
    def is_draft(self) -> bool:
        return self.role in ("draft", "other-draft")

    @property
    def systemic(self) -> bool:
        """An unknown route counts as one that is."""
        return self.route not in _LOCAL or not _ABSORBED.isdisjoint(self.names)

    def part(self, name: str) -> Ingredient:
        return self.ingredients[self.names.index(name)]

    def is_given_by(self, routes: tuple[Route, ...]) -> bool:
        """No routes means any, and an unknown route may be any."""
        return not routes or self.route is None or self.route in routes
