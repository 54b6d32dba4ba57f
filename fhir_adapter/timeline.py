"""What a Chart holds. Every item keeps its `source`, a reference such as "Observation/k-7".

Times are in UTC; a partial date is its first instant. A time of None was not recorded. Statuses are
as they stood at the chart's as-of time, as far as the dates tell.
"""

from datetime import date, datetime
from typing import Literal

from msgspec import Struct

from fhir_adapter.codes import Coded
from fhir_adapter.times import Precision

Comparator = Literal["<", "<=", ">", ">="]
Flag = Literal["normal", "abnormal", "critical"]


class Item(Struct, frozen=True, omit_defaults=True):
    source: str


class Measurement(Struct, frozen=True, array_like=True, gc=False):
    """One usable result for a known concept."""

    source: str
    concept: str
    time: datetime
    """When it was collected."""
    value: float
    """In the concept's canonical unit. With a comparator it is only a bound: `<5` is not 5."""
    comparator: Comparator | None = None
    reported: float = 0.0
    reported_unit: str = ""
    """The number and unit as the EHR gave them, which is how its clinicians know them."""
    tags: tuple[str, ...] = ()
    """`preliminary`, `haemolysed`, and the concept table's tags, such as `fasting` or `arterial`."""
    precision: Precision = "time"
    encounter: str | None = None
    flag: Flag | None = None
    """The laboratory's own judgement, from its interpretation or reference range."""
    based_on: tuple[str, ...] = ()
    """The orders that it answers; for a sum of other results, those results."""

    def is_below(self, limit: float) -> bool:
        """Whether the true value is certainly below `limit`: `<20` is below 20, and may not be below 10."""
        if self.comparator == "<":
            return self.value <= limit
        return self.comparator in (None, "<=") and self.value < limit

    def is_above(self, limit: float) -> bool:
        """Whether the true value is certainly above `limit`."""
        if self.comparator == ">":
            return self.value >= limit
        return self.comparator in (None, ">=") and self.value > limit

    def is_at_least(self, limit: float) -> bool:
        return self.comparator in (None, ">", ">=") and self.value >= limit

    def is_at_most(self, limit: float) -> bool:
        return self.comparator in (None, "<", "<=") and self.value <= limit


class Observation(Item, frozen=True):
    """An Observation or component that is no Measurement: of an unknown code, in words, or still awaited."""

    code: Coded
    time: datetime | None
    status: str
    categories: tuple[str, ...] = ()
    answer: Coded = Coded()
    """A coded value; a string, boolean or date is its text."""
    number: float | None = None
    comparator: Comparator | None = None
    unit: str = ""
    flag: Flag | None = None
    encounter: str | None = None
    based_on: tuple[str, ...] = ()
    members: tuple[str, ...] = ()
    derived_from: tuple[str, ...] = ()
    interpretation: str = ""
    """Its code, such as "R" for resistant."""


SetAsideReason = Literal[
    "retracted",
    "other-patient",
    "future",
    "undated",
    "no-value",
    "no-unit",
    "bad-unit",
    "specimen",
    "impossible",
    "malformed",
]


class SetAside(Item, frozen=True):
    """Something that came with the chart and is not used."""

    reason: SetAsideReason
    detail: str
    concept: str | None = None
    time: datetime | None = None
    reported: float | None = None
    reported_unit: str = ""
    comparator: Comparator | None = None


class Patient(Item, frozen=True):
    id: str
    name: str = ""
    sex: Literal["female", "male"] | None = None
    born: date | None = None
    born_by: date | None = None
    """The first and last days that the birth date can mean; they differ when it is partial."""
    deceased: bool = False
    identifiers: tuple[tuple[str, str], ...] = ()
    linked_ids: tuple[str, ...] = ()
    """Other records of the same person, whose data counts as this patient's."""
    record_number: str = ""
    """Empty unless exactly one current identifier is marked as the medical record number."""


class Place(Struct, frozen=True, omit_defaults=True):
    """Where the patient was during part of an encounter."""

    kind: Coded
    """The types of the Location and of those that it is part of."""
    reference: str = ""
    name: str = ""
    start: datetime | None = None
    end: datetime | None = None
    current: bool = False


class Encounter(Item, frozen=True):
    setting: Coded
    """Its class: inpatient, emergency, ambulatory."""
    kind: Coded
    """Its types and service type."""
    start: datetime | None
    end: datetime | None
    current: bool
    """Whether it covers the as-of time."""
    places: tuple[Place, ...] = ()
    part_of: str | None = None
    reasons: tuple[Coded, ...] = ()
    """Why the patient came. Like `reason_sources`, it is read only for a current encounter."""
    reason_sources: tuple[str, ...] = ()
    """The Conditions and Observations that it names as its reasons or its chief complaint."""


class Condition(Item, frozen=True):
    code: Coded
    active: bool
    """Neither resolved nor refuted."""
    verification: str = ""
    categories: tuple[str, ...] = ()
    onset: datetime | None = None
    recorded: datetime | None = None
    abated: datetime | None = None
    encounter: str | None = None


class Procedure(Item, frozen=True):
    code: Coded
    status: str
    category: Coded = Coded()
    start: datetime | None = None
    end: datetime | None = None
    encounter: str | None = None


class Order(Item, frozen=True):
    """A ServiceRequest."""

    code: Coded
    status: str
    intent: str = ""
    category: Coded = Coded()
    do_not_perform: bool = False
    authored: datetime | None = None
    start: datetime | None = None
    end: datetime | None = None
    """When it is to be done, which may be after the as-of time."""
    encounter: str | None = None


class Attachment(Struct, frozen=True, omit_defaults=True):
    content_type: str = ""
    title: str = ""
    text: str | None = None
    """None when it is not text, or was not fetched."""
    url: str = ""


class Report(Item, frozen=True):
    """A DiagnosticReport."""

    code: Coded
    status: str
    time: datetime | None
    category: Coded = Coded()
    conclusion: str = ""
    attachments: tuple[Attachment, ...] = ()
    results: tuple[str, ...] = ()
    studies: tuple[str, ...] = ()
    based_on: tuple[str, ...] = ()
    encounter: str | None = None


class Note(Item, frozen=True):
    """A DocumentReference."""

    kind: Coded
    time: datetime | None
    description: str = ""
    attachments: tuple[Attachment, ...] = ()


class Series(Struct, frozen=True, omit_defaults=True):
    uid: str
    modality: str = ""
    body_site: Coded = Coded()
    description: str = ""
    instances: tuple[str, ...] = ()
    endpoints: tuple[str, ...] = ()


class Study(Item, frozen=True):
    """An ImagingStudy."""

    uid: str
    time: datetime | None
    modalities: tuple[str, ...] = ()
    description: str = ""
    series: tuple[Series, ...] = ()
    endpoints: tuple[str, ...] = ()
    """The base URLs of its WADO-RS endpoints."""


class Allergy(Item, frozen=True):
    substance: Coded
    active: bool
    criticality: str = ""
    reactions: tuple[Coded, ...] = ()
    recorded: datetime | None = None
    categories: tuple[str, ...] = ()
    intolerance: bool = False
    severe: bool = False
    """Whether a reaction is marked so."""
    culprits: tuple[Coded, ...] = ()
    """The substances that its reactions name."""


class Dose(Struct, frozen=True, omit_defaults=True):
    text: str = ""
    route: Coded = Coded()
    amount: float | None = None
    unit: str = ""
    per_day: float | None = None
    as_needed: bool = False
    schedule: str = ""
    """The timing's code, such as "BID", or "once" for a single dose."""
    sequence: int | None = None
    most_per_day: float | None = None
    most_unit: str = ""


class Medication(Item, frozen=True):
    """An order, statement, administration or dispensing; `source` tells which."""

    drug: Coded
    """Empty when the order names none, or names a Medication that could not be found."""
    status: str
    active: bool
    ingredients: tuple[Coded, ...] = ()
    doses: tuple[Dose, ...] = ()
    start: datetime | None = None
    end: datetime | None = None
    encounter: str | None = None
    form: str = ""
    intent: str = ""
    updated: datetime | None = None
    """When one that is no longer active was last changed, which is often all that dates its end."""
