"""Observations to Measurements: the concept, the canonical unit, and whether the value can be believed."""

from collections import defaultdict
from datetime import UTC, datetime
from operator import attrgetter

from fhir_adapter import resources as fhir
from fhir_adapter.codes import LOINC
from fhir_adapter.concepts import MEANINGS, Meaning
from fhir_adapter.decoding import decode_part
from fhir_adapter.reading import Reading, Unusable, status_of
from fhir_adapter.scales import Scale, given_specimen, scale_of
from fhir_adapter.specimens import Specimen, Specimens
from fhir_adapter.timeline import Measurement, Observation, SetAside
from fhir_adapter.times import EARLIEST, Span, parse_time, zoned_instant
from fhir_adapter.values import Flags, Number, Part, has_value, number_in_words, number_of

__all__ = ["ObservationReader", "categories_of", "collection_time"]

_USABLE = frozenset({"final", "amended", "corrected", "preliminary", "unknown", ""})
_GCS_PARTS = ("gcs-eye", "gcs-verbal", "gcs-motor")
_UNKNOWN_TIMES = (datetime(1970, 1, 1, tzinfo=UTC), EARLIEST)


class ObservationReader:
    """Collects one patient's Observations. What repeats from one to the next is worked out once."""

    def __init__(self, reading: Reading) -> None:
        self.others: list[Observation] = []
        self.set_aside: list[SetAside] = []
        self._reading = reading
        self._series: dict[str, list[Measurement]] = defaultdict(list)
        self._flags = Flags()
        self._specimens = Specimens(reading.records)
        self._meanings: dict[fhir.CodeableConcept | None, Meaning | None] = {}
        self._scales: dict[object, Scale] = {}
        self._categories: dict[bytes, tuple[str, ...]] = {}
        self._visible: dict[str | None, Span] = {}
        """The collection times that have been found usable, and not after the as-of time."""

    def read(self, source: str, resource: fhir.Observation) -> None:
        """Raises Unusable if no part of it can be used."""
        status = resource.status
        if status not in _USABLE:
            status = status_of(status)
            if status not in _USABLE and status != "registered":
                raise Unusable("malformed", "Its status is not one that FHIR defines.")
        if resource.code is None:
            raise Unusable("malformed", "It has no code.")
        span = self._visible.get(resource.effective_date_time) or self._collected(resource)
        if resource.effective_period:
            self._reading.begun(resource.effective_period.end)
        if (issued := resource.issued) and issued not in self._visible:
            reading = self._reading
            if not (moment := zoned_instant(issued)) or moment > reading.issued_by:
                reading.require_issued(reading.optional_date(source, "issued", issued))
        if not resource.component or status == "registered" or not self._is_panel(resource):
            self._read_part(source, resource, resource, span, status)
        for component in resource.component:
            self._read_part(source, resource, component, span, status)

    def measurements(self) -> dict[str, tuple[Measurement, ...]]:
        """Each concept's results by collection time. Ties go by source, not by order of arrival."""
        measurements = {name: _in_order(series) for name, series in self._series.items()}
        if totals := _gcs_totals(measurements):
            measurements["gcs"] = _in_order([*measurements.get("gcs", ()), *totals])
        return dict(sorted(measurements.items()))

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

    def _is_panel(self, resource: fhir.Observation) -> bool:
        """Whether its components carry all of its results."""
        if has_value(resource):
            return False
        if (own := self._meaning(resource.code)) is None:
            return True
        parts = (self._meaning(component.code) for component in resource.component)
        return any(part and part.concept is own.concept for part in parts)

    def _meaning(self, code: fhir.CodeableConcept | None) -> Meaning | None:
        try:
            return self._meanings[code]
        except KeyError:
            codes = sorted(self._reading.coded(code).codes, key=lambda c: c.system != LOINC)
            found = [m for c in codes if (m := MEANINGS.get((c.system, c.code)))]
            tags = {tag: None for m in found if m.concept is found[0].concept for tag in m.tags}
            return self._meanings.setdefault(code, found[0]._replace(tags=tuple(tags)) if found else None)

    def _read_part(
        self, source: str, resource: fhir.Observation, part: Part, span: Span | None, status: str
    ) -> None:
        """Much of a hook's time is spent here, so a result like an earlier one takes a single look-up."""
        described = resource.specimen or resource.note or part.interpretation
        specimen = self._specimens.of(resource, part.interpretation) if described else None
        quantity, encounter = part.value_quantity, resource.encounter
        number: Number | None = None
        try:
            if quantity and type(quantity.value) is float and not quantity.comparator:
                number = quantity.value, None, quantity.code or "", quantity.unit or ""
            else:
                number = number_of(part)
            scale = number and self._scales.get((part.code, number[2], number[3], specimen, status))
            if not (number and scale):
                if status == "registered" or (meaning := self._meaning(part.code)) is None:
                    self.others.append(self._other(source, resource, part, number, span, status))
                    return
                if (number := number or number_in_words(part, meaning.concept)) is None:
                    raise Unusable("no-value", f"{meaning.concept.label} has no numeric value.")
                scale = self._scale(meaning, part.code, number, specimen, status)
            concept, reported, comparator = scale.concept, number[0], number[1]
            value = scale.canonical(reported) if scale.converts else reported or 0.0  # never -0.0
            low, high = concept.possible
            if not (low <= value <= high or (comparator and (value > high) == (comparator[0] == "<"))):
                raise Unusable("impossible", f"{concept.label} has a value that is not physically possible.")
            if span is None:
                raise Unusable("undated", f"{concept.label} has no usable date.")
        except Unusable as why:
            self._set_part_aside(source, resource, part, number, span, status, why)
            return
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
            self._reading.sources[encounter.reference] if encounter else None,
            self._flags.of(part, number) if part.interpretation or part.reference_range else None,
            self._reading.references(resource.based_on) if resource.based_on else (),
        )
        series = self._series[concept.name]
        if part is resource or not (series and _says_the_same(series[-1], result)):
            series.append(result)

    def _scale(
        self,
        meaning: Meaning,
        test: fhir.CodeableConcept | None,
        number: Number,
        specimen: Specimen | None,
        status: str,
    ) -> Scale:
        """Raises Unusable."""
        key = test, number[2], number[3], specimen, status
        if key not in self._scales:
            meaning = given_specimen(meaning, specimen) if specimen else meaning
            if status == "preliminary":
                meaning = meaning._replace(tags=(*meaning.tags, "preliminary"))
            codes = self._reading.coded(test).codes
            self._scales[key] = scale_of(meaning, codes, number[2], number[3], self._reading.code_map)
        return self._scales[key]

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
        meaning = self._meaning(part.code)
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
            reading.coded(part.code),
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
