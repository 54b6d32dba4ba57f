"""Observations to Measurements: the concept, the canonical unit, and whether the value can be believed."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from operator import attrgetter
from typing import Literal

from msgspec import Struct

from fhir_adapter import resources as fhir
from fhir_adapter.codes import LOINC, Coded
from fhir_adapter.concepts import MEANINGS, Meaning
from fhir_adapter.decoding import decode_part
from fhir_adapter.reading import Reading, Unusable, status_of
from fhir_adapter.repeats import Repeats
from fhir_adapter.scales import Scale, given_specimen, scale_of
from fhir_adapter.specimens import Specimen, Specimens
from fhir_adapter.timeline import Measurement, Observation, SetAside
from fhir_adapter.times import EARLIEST, Span, parse_time, zoned_instant
from fhir_adapter.values import Flags, Number, Part, has_value, number_in_words, number_of

__all__ = ["ObservationReader", "categories_of", "collection_time"]

_USABLE = frozenset({"final", "amended", "corrected", "preliminary", "unknown", ""})
_GCS_PARTS = ("gcs-eye", "gcs-verbal", "gcs-motor")
_UNKNOWN_TIMES = (datetime(1970, 1, 1, tzinfo=UTC), EARLIEST)


class _Test(Struct):
    """What one `code` says, and the scales of its results so far."""

    coded: Coded
    meaning: Meaning | None
    flaw: Literal["absent", "unreadable"] | None
    scales: dict[tuple[str, str, Specimen | None, str], Scale]
    """By the unit's code and text, the specimen and the status."""
    has_example: bool = False


def _test_of(json: bytes, reading: Reading) -> _Test:
    code = decode_part(json, fhir.CodeableConcept)
    coded = reading.coded(code)
    codes = sorted(coded.codes, key=lambda c: c.system != LOINC)
    found = [m for c in codes if (m := MEANINGS.get((c.system, c.code)))]
    tags = {tag: None for m in found if m.concept is found[0].concept for tag in m.tags}
    meaning = found[0]._replace(tags=tuple(tags)) if found else None
    return _Test(coded, meaning, None if code else "absent" if json in (b"", b"null") else "unreadable", {})


class ObservationReader:
    """Collects one patient's Observations. What repeats from one to the next is worked out once."""

    def __init__(self, reading: Reading) -> None:
        self.others: list[Observation] = []
        self.set_aside: list[SetAside] = []
        self._reading = reading
        self._series: dict[str, list[Measurement]] = defaultdict(list)
        self._flags = Flags()
        self.repeats = Repeats(reading, self._flags, self._series)
        self._specimens = Specimens(reading.records)
        self._tests: dict[bytes, _Test] = {}
        self._categories: dict[bytes, tuple[str, ...]] = {}
        self._visible: dict[str | None, Span] = {}
        """The collection times that have been found usable, and not after the as-of time."""

    def read(self, source: str, resource: fhir.Observation) -> None:
        """Raises Unusable if no part of it can be used."""
        test, status = self._tests.get(bytes(resource.code_json)) or self._test(resource), resource.status
        if test.flaw == "unreadable":
            raise Unusable("malformed", "It could not be read: code has the wrong type.")
        if status not in _USABLE:
            status = status_of(status)
            if status not in _USABLE and status != "registered":
                raise Unusable("malformed", "Its status is not one that FHIR defines.")
        if test.flaw:
            raise Unusable("malformed", "It has no code.")
        span = self._visible.get(resource.effective_date_time) or self._collected(resource)
        if resource.effective_period:
            self._reading.begun(resource.effective_period.end)
        if (issued := resource.issued) and issued not in self._visible:
            reading = self._reading
            if not (moment := zoned_instant(issued)) or moment > reading.issued_by:
                reading.require_issued(reading.optional_date(source, "issued", issued))
        if resource.component:
            scales = self._read_components(source, resource, test, span, status)
        else:
            scales = [self._read_part(source, resource, resource, test, span, status)]
        if not test.has_example and all(scales):
            test.has_example = self.repeats.learn(resource, list(filter(None, scales)))

    def measurements(self) -> dict[str, tuple[Measurement, ...]]:
        """Each concept's results by collection time. Ties go by source, not by order of arrival."""
        measurements = {name: _in_order(series) for name, series in self._series.items()}
        if totals := _gcs_totals(measurements):
            measurements["gcs"] = _in_order([*measurements.get("gcs", ()), *totals])
        return dict(sorted(measurements.items()))

    def _test(self, part: Part) -> _Test:
        json = bytes(part.code_json)
        return self._tests.get(json) or self._tests.setdefault(json, _test_of(json, self._reading))

    def _collected(self, resource: fhir.Observation) -> Span | None:
        if not (text := resource.effective_date_time or collection_time(resource)):
            return None
        span = parse_time(text, self._reading.zone)
        if span.first > self._reading.horizon:
            raise Unusable("future", "It is dated after the as-of time.", span.first)
        if span.first in _UNKNOWN_TIMES or text.startswith("1970-01-01"):
            return None  # some EHRs write "unknown" as their calendar's first day
        self._visible[text] = span
        return span

    def _read_components(
        self, source: str, resource: fhir.Observation, test: _Test, span: Span | None, status: str
    ) -> list[Scale | None]:
        """The scale of each, as `_read_part` returns it, and a further None unless they are all there is."""
        parts = [(part, own) for part in resource.component if (own := self._test(part)).flaw != "unreadable"]
        if len(parts) < len(resource.component) and "component" not in resource.unread:
            resource.unread += ("component",)
        scales: list[Scale | None] = []
        if status == "registered" or not (parts and _is_panel(resource, test, (own for _, own in parts))):
            self._read_part(source, resource, resource, test, span, status)
            scales.append(None)
        return scales + [self._read_part(source, resource, part, own, span, status) for part, own in parts]

    def _read_part(
        self, source: str, resource: fhir.Observation, part: Part, test: _Test, span: Span | None, status: str
    ) -> Scale | None:
        """Returns its scale, if it became a measurement."""
        described = resource.specimen or resource.note or part.interpretation
        specimen = self._specimens.of(resource, part.interpretation) if described else None
        number: Number | None = None
        try:
            number = number_of(part)
            scale = number and test.scales.get((number[2], number[3], specimen, status))
            if not (number and scale):
                if status == "registered" or (meaning := test.meaning) is None:
                    self.others.append(self._other(source, resource, part, number, span, status))
                    return None
                if (number := number or number_in_words(part, meaning.concept)) is None:
                    raise Unusable("no-value", f"{meaning.concept.label} has no numeric value.")
                scale = self._scale(meaning, test, number, specimen, status)
            concept, reported, comparator = scale.concept, number[0], number[1]
            value = scale.canonical(reported) if scale.converts else reported or 0.0  # never -0.0
            low, high = concept.possible
            if not (low <= value <= high or (comparator and (value > high) == (comparator[0] == "<"))):
                raise Unusable("impossible", f"{concept.label} has a value that is not physically possible.")
            if span is None:
                raise Unusable("undated", f"{concept.label} has no usable date.")
        except Unusable as why:
            self._set_part_aside(source, resource, part, number, span, status, why)
            return None
        result = Measurement(
            source,
            concept.name,
            span.first,
            value,
            comparator,
            reported,
            scale.unit,
            scale.tags,
            span.precision,
            self._reading.reference(resource.encounter),
            self._flags.of(part, number) if part.interpretation or part.reference_range else None,
            self._reading.references(resource.based_on) if resource.based_on else (),
        )
        series = self._series[concept.name]
        if part is resource or not (series and _says_the_same(series[-1], result)):
            series.append(result)
        return scale

    def _scale(
        self,
        meaning: Meaning,
        test: _Test,
        number: Number,
        specimen: Specimen | None,
        status: str,
    ) -> Scale:
        """Raises Unusable."""
        key = number[2], number[3], specimen, status
        if key not in test.scales:
            meaning = given_specimen(meaning, specimen) if specimen else meaning
            if status == "preliminary":
                meaning = meaning._replace(tags=(*meaning.tags, "preliminary"))
            test.scales[key] = scale_of(
                meaning, test.coded.codes, number[2], number[3], self._reading.code_map
            )
        return test.scales[key]

    def _set_part_aside(
        self,
        source: str,
        resource: fhir.Observation,
        part: Part,
        number: Number | None,
        span: Span | None,
        status: str,
        why: Unusable,
    ) -> None:
        if why.reason in ("no-value", "no-unit", "bad-unit") and (
            (has_value(part) and number_of(part) is None) or self._flags.of(part, None) == "critical"
        ):
            # "room air", "haemolysed", a critical flag: what a rule may understand without a number
            self.others.append(self._other(source, resource, part, None, span, status))
        meaning = self._test(part).meaning
        value, comparator, code, text = number or (None, None, "", "")
        concept, time = meaning.concept.name if meaning else None, span.first if span else None
        self.set_aside.append(
            SetAside(source, why.reason, why.detail, concept, time, value, text or code, comparator)
        )

    def _other(
        self,
        source: str,
        resource: fhir.Observation,
        part: Part,
        number: Number | None,
        span: Span | None,
        status: str,
    ) -> Observation:
        reading = self._reading
        value, comparator, unit_code, unit_text = number or (None, None, "", "")
        words = part.value_string or part.value_date_time
        if part.value_boolean is not None:
            words = str(part.value_boolean).lower()
        raw = bytes(resource.category)
        if raw not in self._categories:
            self._categories[raw] = categories_of(resource)
        return Observation(
            source,
            self._test(part).coded,
            span.first if span else None,
            status,
            self._categories[raw],
            reading.coded(part.value_codeable_concept or fhir.CodeableConcept(text=words)),
            value,
            comparator,
            unit_text or unit_code,
            self._flags.of(part, number),
            reading.reference(resource.encounter),
            reading.references(resource.based_on),
            reading.references(resource.has_member),
            reading.references(resource.derived_from),
            (verdict := reading.coded(*part.interpretation)).first_code or verdict.text,
        )


def collection_time(resource: fhir.Observation) -> str | None:
    """When it was collected, as written; failing that, when it was issued."""
    if text := resource.effective_date_time or resource.effective_instant:
        return text
    period, timing = resource.effective_period, resource.effective_timing
    if timing and timing.event:
        return timing.event[-1]
    period = period or (timing.repeat.bounds_period if timing and timing.repeat else None)
    return (period and (period.start or period.end)) or resource.issued


def categories_of(resource: fhir.Observation) -> tuple[str, ...]:
    """Its category codes, such as "laboratory"."""
    concepts = decode_part(resource.category, tuple[fhir.CodeableConcept, ...]) or ()
    return tuple(c.code.strip().lower() for concept in concepts for c in concept.coding if c.code)


def _is_panel(resource: fhir.Observation, test: _Test, parts: Iterable[_Test]) -> bool:
    """Whether its components carry all of its results."""
    if has_value(resource):
        return False
    return test.meaning is None or any(p.meaning and p.meaning.concept is test.meaning.concept for p in parts)


def _in_order(series: list[Measurement]) -> tuple[Measurement, ...]:
    """Two stable sorts cost half as much as one by pairs."""
    series.sort(key=attrgetter("source"))
    series.sort(key=attrgetter("time"))
    return tuple(series)


def _says_the_same(one: Measurement, other: Measurement) -> bool:
    return one.source == other.source and one.value == other.value and one.comparator == other.comparator


def _gcs_totals(measurements: dict[str, tuple[Measurement, ...]]) -> list[Measurement]:
    """A total for each time at which all three parts, and no total, were charted."""
    eye, verbal, motor = (
        {m.time: m for m in measurements.get(n, ()) if not m.comparator} for n in _GCS_PARTS
    )
    totals = []
    for time in (eye.keys() & verbal.keys() & motor.keys()) - {m.time for m in measurements.get("gcs", ())}:
        three = eye[time], verbal[time], motor[time]
        total = sum(m.value for m in three)
        totals.append(
            Measurement(
                motor[time].source,
                "gcs",
                time,
                total,
                reported=total,
                tags=("summed",),
                precision=motor[time].precision,
                encounter=motor[time].encounter,
                based_on=tuple(dict.fromkeys(m.source for m in three)),
            )
        )
    return totals
