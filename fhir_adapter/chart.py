"""The Chart: one patient's data as of one instant."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from operator import attrgetter
from zoneinfo import ZoneInfo

from msgspec import Struct
from msgspec.structs import astuple

from fhir_adapter.concepts import CONCEPTS
from fhir_adapter.sections import SECTIONS, Gap, Section
from fhir_adapter.timeline import (
    Allergy,
    Condition,
    Encounter,
    Item,
    Measurement,
    Medication,
    Note,
    Observation,
    Order,
    Patient,
    Procedure,
    Report,
    SetAside,
    Study,
)

CLOCK_SKEW = timedelta(minutes=5)
NOBODY = Patient("Patient/none", "none")
"""The patient of `no_chart`."""

_DAY = timedelta(days=1)
_time_of = attrgetter("time")


class Chart(Struct, frozen=True, kw_only=True):
    """One patient's data as of one instant, in canonical units. Everything is listed oldest first."""

    patient: Patient
    as_of: datetime
    live: bool = False
    """Whether `as_of` is the present. If so, items up to CLOCK_SKEW later are visible too."""
    timezone: str = "UTC"
    measurements: dict[str, tuple[Measurement, ...]] = {}
    observations: tuple[Observation, ...] = ()
    encounters: tuple[Encounter, ...] = ()
    conditions: tuple[Condition, ...] = ()
    procedures: tuple[Procedure, ...] = ()
    orders: tuple[Order, ...] = ()
    reports: tuple[Report, ...] = ()
    notes: tuple[Note, ...] = ()
    studies: tuple[Study, ...] = ()
    allergies: tuple[Allergy, ...] = ()
    medications: tuple[Medication, ...] = ()
    gaps: dict[Section, Gap] = {}
    set_aside: tuple[SetAside, ...] = ()
    warnings: tuple[str, ...] = ()
    """Remarks from the EHR that left the data whole. They are kept for the record."""

    def results(self, concept: str, within: timedelta | None = None) -> tuple[Measurement, ...]:
        """A concept's results, bounds such as `<5` included, no older than `within` (inclusive).

        A result dated only by its day counts if any part of that day is in the window.
        """
        if concept not in CONCEPTS:
            raise KeyError(f"{concept!r} is not in the concept table")
        series = self.measurements.get(concept, ())
        if within is None:
            return series
        since = self.as_of - within
        first = bisect_left(series, since, key=_time_of)
        day_before = series[bisect_left(series, since - _DAY, key=_time_of) : first]
        return (
            tuple([m for m in day_before if m.precision == "day" and m.time + _DAY > since]) + series[first:]
        )

    def values(self, concept: str, within: timedelta | None = None) -> tuple[Measurement, ...]:
        """Like `results`, but only the exact ones, which are safe to calculate with."""
        series = self.results(concept, within)
        exact = [m for m in series if m.comparator is None]
        return series if len(exact) == len(series) else tuple(exact)

    def latest(self, concept: str, within: timedelta | None = None) -> Measurement | None:
        """The most recently collected result, which may be a bound."""
        series = self.results(concept)
        if series and within is not None and series[-1].time < self.as_of - within:
            series = self.results(concept, within)
        return series[-1] if series else None

    def items(self) -> Iterator[Item | Measurement]:
        """All that it holds, and nothing that was set aside."""
        yield self.patient
        for series in self.measurements.values():
            yield from series
        for items in astuple(self):
            if isinstance(items, tuple) and items is not self.set_aside and items is not self.warnings:
                yield from items

    def local(self, instant: datetime) -> datetime:
        """An instant on the site's clocks."""
        return instant.astimezone(ZoneInfo(self.timezone))

    def age(self, at: datetime | None = None) -> float | None:
        """Age in years at `at` (default: the as-of time); its whole part changes on the birthday.

        With a partial birth date it is the youngest that the patient can be. None if there is no birth date.
        """
        born, born_by = self.patient.born, self.patient.born_by
        today = self.local(at or self.as_of).date()
        if born is None or born_by is None or born > today:
            return None
        born_by = min(born_by, today)
        years = today.year - born_by.year - (today < _anniversary(born_by, today.year))
        last, following = (_anniversary(born_by, born_by.year + years + n) for n in (0, 1))
        return years + (today - last).days / (following - last).days

    def gap(self, section: Section) -> Gap | None:
        """Why some or all of a section could not be seen; None if it is whole or this EHR has none."""
        gap = self.gaps.get(section)
        return gap if gap and gap.state != "unsupported" else None


def no_chart(now: datetime) -> Chart:
    """Every section of it is unseen, so that nothing takes it for a patient with nothing wrong."""
    gaps = dict.fromkeys(SECTIONS, Gap("unavailable", "no chart was given"))
    return Chart(patient=NOBODY, as_of=now, live=True, gaps=gaps)


def _anniversary(born: date, year: int) -> date:
    try:
        return born.replace(year=year)
    except ValueError:
        return date(year, 3, 1)
