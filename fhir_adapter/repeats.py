"""A short cut for the Observations that make a chart large: the same test, over and over.

One that equals an earlier one in all but its id, times, encounter and numbers means what that one did.
Anything in doubt is left to the full reading, so this changes only how long a chart takes.
"""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from fhir_adapter import resources as fhir
from fhir_adapter.reading import Reading
from fhir_adapter.scales import Scale
from fhir_adapter.timeline import Measurement
from fhir_adapter.times import zoned_instant
from fhir_adapter.values import Flags, Part, number_of

__all__ = ["Copies", "Repeats"]

Copies = tuple[str, list[fhir.Resource]]
"""A source reference, and every version that came of it."""


class _Slot:
    """Where an example has a number, and what becomes of one that is put there."""

    __slots__ = ("flagged", "high", "low", "name", "quantity", "reported", "scale", "series", "value")

    def __init__(self, part: Part, quantity: fhir.Quantity, scale: Scale, series: list[Measurement]) -> None:
        part.value_quantity = self.quantity = copy(quantity)
        self.flagged = part if part.interpretation or part.reference_range else None
        self.scale, self.series, self.name = scale, series, scale.concept.name
        self.low, self.high = scale.concept.possible
        self.reported = self.value = 0.0

    def takes(self, quantity: fhir.Quantity | None) -> bool:
        """False unless it has a plain number that is physically possible."""
        if quantity is None or type(reported := quantity.value) is not float:
            return False
        self.quantity.value = self.reported = reported
        self.value = value = self.scale.canonical(reported) if self.scale.converts else reported or 0.0
        return self.low <= value <= self.high


class _Example(Struct):
    resource: fhir.Observation
    """A copy, into which each candidate's own fields are put before the two are compared."""
    slots: tuple[_Slot, ...]


class Repeats:
    def __init__(self, reading: Reading, flags: Flags, series: dict[str, list[Measurement]]) -> None:
        """Measurements are added to `series`, by concept."""
        self._reading, self._flags, self._series = reading, flags, series
        self._examples: dict[bytes, _Example] = {}
        self._instants: dict[str | None, datetime] = {}

    def learn(self, resource: fhir.Observation, scales: Sequence[Scale]) -> bool:
        """From one whose value, or else each of whose components, became a measurement by these scales.

        Returns whether it will serve as the example of its code.
        """
        seldom_recurs = resource.based_on or resource.specimen
        if seldom_recurs or resource.unread or len({scale.concept.name for scale in scales}) < len(scales):
            return False
        example = replace(resource, component=tuple(map(copy, resource.component)))
        parts: Sequence[Part] = example.component or (example,)
        slots = []
        for part, scale in zip(parts, scales, strict=True):
            quantity = part.value_quantity
            if quantity is None or type(quantity.value) is not float or quantity.comparator:
                return False
            slots.append(_Slot(part, quantity, scale, self._series[scale.concept.name]))
        self._examples[bytes(resource.code_json)] = _Example(example, tuple(slots))
        return True

    def others(self, versions: Iterable[Copies]) -> Iterator[Copies]:
        """Read the repeats among these, and pass on the rest, from which the caller may teach it more."""
        examples, instants, flags = self._examples, self._instants, self._flags
        link, encounter = None, None
        for source, copies in versions:
            new = copies[0]
            # Adding to b"" takes half the time of bytes().
            if not (type(new) is fhir.Observation and (example := examples.get(b"" + new.code_json))):
                yield source, copies
                continue
            old, slots, collected = example.resource, example.slots, new.effective_date_time
            old.id, old.meta, old.encounter = new.id, new.meta, new.encounter
            old.effective_date_time, old.issued = collected, new.issued
            if not (
                (_take_all(slots, new.component) if new.component else slots[0].takes(new.value_quantity))
                and old == new
                and len(copies) == 1
                and (time := instants.get(collected) or self._visible(collected))
                and (new.issued == collected or not new.issued or self._is_out(new.issued))
            ):
                yield source, copies
                continue
            if (own := new.encounter and new.encounter.reference) != link:
                link, encounter = own, self._reading.reference(new.encounter)
            for slot in slots:
                result = Measurement(
                    source,
                    slot.name,
                    time,
                    slot.value,
                    None,
                    slot.reported,
                    slot.scale.unit,
                    slot.scale.tags,
                    "time",
                    encounter,
                    flags.of(slot.flagged, number_of(slot.flagged)) if slot.flagged else None,
                    (),
                )
                slot.series.append(result)

    def _visible(self, text: str | None) -> datetime | None:
        if text and (instant := zoned_instant(text)) and instant <= self._reading.horizon:
            self._instants[text] = instant
            return instant
        return None

    def _is_out(self, issued: str) -> bool:
        return (instant := zoned_instant(issued)) is not None and instant <= self._reading.issued_by


def _take_all(slots: tuple[_Slot, ...], components: tuple[fhir.Component, ...]) -> bool:
    """If there are more or fewer components than slots, the comparison that follows will fail."""
    for slot, component in zip(slots, components, strict=False):
        if not slot.takes(component.value_quantity):
            return False
    return True
