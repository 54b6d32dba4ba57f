"""A Finding is one claim about a patient. Cards, CLI text and FHIR output are all views of findings.

All of its text is plain: each view escapes it for its own medium.
"""

from typing import Literal, get_args

from msgspec import Struct

from fhir_adapter.codes import Code
from fhir_adapter.timeline import Comparator

Severity = Literal["none", "info", "warning", "critical"]
SEVERITY_RANK: dict[str, int] = {severity: rank for rank, severity in enumerate(get_args(Severity))}
MAX_SUMMARY = 139
"""In characters. CDS Hooks wants fewer than 140."""


class Evidence(Struct, frozen=True, omit_defaults=True):
    source: str
    """The resource that it rests on, such as "Observation/k-7"."""
    text: str = ""
    """A line for the card, such as "Potassium 6.8 mmol/L, 2 h ago". With none it is cited but not shown."""


class Guideline(Struct, frozen=True, omit_defaults=True):
    """What a finding's criteria come from: a guideline, or a model and its data."""

    name: str
    url: str = ""


class Probability(Struct, frozen=True):
    """A calibrated probability. A model's raw score is a plain float, and never one of these."""

    value: float
    low: float
    high: float
    base_rate: float
    """How often the outcome occurred among all the patients that the model was fitted on."""

    def __post_init__(self) -> None:
        if not 0 <= self.low <= self.value <= self.high <= 1:
            raise ValueError("A probability lies within its interval, and that within 0 and 1.")


class Driver(Struct, frozen=True, omit_defaults=True):
    """One thing that moved a model's estimate."""

    text: str
    """In clinical words, with its value."""
    effect: float
    """On the log-odds; positive raises the risk."""
    sources: tuple[str, ...] = ()


class Limit(Struct, frozen=True):
    """A threshold as a rule applied it to this patient, so that values can be plotted against it."""

    series: str
    """A concept, such as "potassium", or a cognitive scale, such as "mmse"."""
    beyond: Comparator
    value: float
    """In the concept's canonical unit. A result has crossed it if `result <beyond> value`."""
    label: str
    """What crossing it means, such as "Critically high"."""


class OrderChange(Struct, frozen=True, omit_defaults=True):
    """An offer to remove a draft order or, with `instead`, to replace it. The prescriber chooses the dose."""

    order: str
    """Its source, such as "MedicationRequest/m1"."""
    drug: str
    instead: Code | None = None


class Finding(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    """Its kind, such as "critical-lab"."""
    key: str
    """Which one of that kind, such as "potassium". Stable across runs: feedback is remembered by it."""
    summary: str
    """One sentence of at most MAX_SUMMARY characters."""
    severity: Severity
    """`none` gets no card, and only `critical` interrupts."""
    evidence: tuple[Evidence, ...]
    guideline: Guideline
    notes: tuple[str, ...] = ()
    """Short sentences on how it was reached and what limits it."""
    options: tuple[str, ...] = ()
    """What a clinician might consider. Never a directive."""
    codes: tuple[Code, ...] = ()
    value: float | None = None
    unit: str | None = None
    probability: Probability | None = None
    drivers: tuple[Driver, ...] = ()
    limits: tuple[Limit, ...] = ()
    unrecorded: str | None = None
    """The name of the diagnosis in `codes`, if the problem list lacks it. The card offers to add it."""
    changes: tuple[OrderChange, ...] = ()
    """For a finding about a draft order: the card's suggestions."""
    grade: int = 0
    """How bad it is among findings of its id and key, such as a stage. A higher grade undoes a dismissal."""
    episode: str | None = None
    """What tells one occurrence from the next, such as a result's source. A new one undoes a dismissal."""
    trajectory: str | None = None
    """The slow run that made it, when it is shown among another run's findings."""

    @property
    def sources(self) -> tuple[str, ...]:
        """Every resource that it rests on, once."""
        behind_drivers = (source for driver in self.drivers for source in driver.sources)
        return tuple(dict.fromkeys((*(item.source for item in self.evidence), *behind_drivers)))


class Unassessed(Struct, frozen=True, omit_defaults=True):
    """A check that gave no answer, which is not the same as finding nothing."""

    id: str
    reason: str
    failed: bool = False
    """Whether it broke, rather than lacking data or not applying."""
    pending: bool = False
    """Whether the slow lane is still working on it."""
    told: Literal["info", "warning"] | None = None
    """Set when a clinician might otherwise take it as checked. The `incomplete` card then says so."""
