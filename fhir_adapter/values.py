"""The number in an Observation or component, and what the laboratory thought of it."""

import re
from collections.abc import Mapping
from functools import cache

from fhir_adapter import resources as fhir
from fhir_adapter.concepts import Concept
from fhir_adapter.decoding import decode_part
from fhir_adapter.reading import Unusable
from fhir_adapter.timeline import Comparator, Flag

__all__ = ["Flags", "Number", "Part", "code_of", "has_value", "number_in_words", "number_of"]

Part = fhir.Observation | fhir.Component
Number = tuple[float, Comparator | None, str, str]
"""The value, its comparator, the unit's code and the unit's text."""

_COMPARATORS: Mapping[str, Comparator] = {"<": "<", "<=": "<=", "≤": "<=", ">": ">", ">=": ">=", "≥": ">="}
# A comma is a decimal sign only before one or two digits; before three it could as well mark thousands.
_WRITTEN = re.compile(
    r"(<=|>=|[<>≤≥])?\s*+(-?\d{1,20}(?:\.\d{1,20}|,\d{1,2})?|-?\.\d{1,20})(?![\d,.])\s*+(.{0,40})"
)
_FLAGS: dict[str, Flag] = {"N": "normal", "NEG": "normal", "ND": "normal"}
_FLAGS |= dict.fromkeys(("H", "L", "A", "HU", "LU", "POS", "DET", "<", ">"), "abnormal")
_FLAGS |= dict.fromkeys(("HH", "LL", "AA"), "critical")
_GRAVEST_FIRST: tuple[Flag, ...] = ("critical", "abnormal", "normal")
_CRITICAL_IN_WORDS = re.compile(r"(?:critical(?:ly)?|panic)(?: (?:high|low|abnormal|value))?|hh|ll|aa")


def code_of(part: Part) -> fhir.CodeableConcept | None:
    """What was tested; None if that is not given or cannot be read."""
    return decode_part(part.code_json, fhir.CodeableConcept)


def has_value(part: Part) -> bool:
    return not (
        part.value_quantity is None
        and part.value_codeable_concept is None
        and part.value_range is None
        and part.value_ratio is None
        and part.value_string is None
        and part.value_integer is None
        and part.value_boolean is None
        and part.value_date_time is None
    )


def number_of(part: Part) -> Number | None:
    """A value that was given as a number. Raises Unusable if it cannot be one."""
    quantity = part.value_quantity or _as_quantity(part)
    if quantity is None or quantity.value is None:
        return None if part.value_integer is None else (part.value_integer, None, "", "")
    value, comparator, text = quantity.value, None, quantity.unit or ""
    if isinstance(value, str):
        if (written := _written(value)) is None or (written[3] and (text or quantity.code)):
            raise Unusable("malformed", "Its valueQuantity.value is not a number.")
        value, comparator, text = written[0], written[1], text or written[3]
    if quantity.comparator and not (comparator := _COMPARATORS.get(quantity.comparator.strip())):
        raise Unusable("malformed", "Its valueQuantity.comparator is not one that FHIR defines.")
    return value, comparator, quantity.code or "", text


def number_in_words(part: Part, concept: Concept) -> Number | None:
    """The score of a coded answer, such as "obeys commands", or a number in text, such as "<20 mg/dL"."""
    answer = part.value_codeable_concept or fhir.CodeableConcept()
    for coding in answer.coding:
        if coding.code in concept.answers:
            return concept.answers[coding.code], None, "", ""
    return _written(part.value_string or answer.text or "")


class Flags:
    """The laboratory's own judgement: its interpretation, else its reference range."""

    def __init__(self) -> None:
        self._ranges: dict[bytes, fhir.ReferenceRange | None] = {}
        self._interpreted = cache(_interpreted)

    def of(self, part: Part, number: Number | None) -> Flag | None:
        if part.interpretation and (flag := self._interpreted(part.interpretation)):
            return flag
        if number is None or number[1] or not part.reference_range:
            return None
        if (normal := self._normal_range(bytes(part.reference_range))) is None:
            return None
        low, high = _limit(normal.low, number), _limit(normal.high, number)
        if (low is not None and number[0] < low) or (high is not None and number[0] > high):
            return "abnormal"
        unjudged = (normal.low and low is None) or (normal.high and high is None)
        return None if unjudged or (low is None and high is None) else "normal"

    def _normal_range(self, raw: bytes) -> fhir.ReferenceRange | None:
        if raw not in self._ranges:
            ranges = decode_part(raw, tuple[fhir.ReferenceRange, ...]) or ()
            self._ranges[raw] = ranges[0] if len(ranges) == 1 else None  # several: which applies is unknown
        return self._ranges[raw]


def _interpreted(interpretations: tuple[fhir.CodeableConcept, ...]) -> Flag | None:
    """The gravest of them: a laboratory may send "high" and "critical" side by side."""
    codings = [coding for concept in interpretations for coding in concept.coding]
    flags = {_FLAGS.get((coding.code or "").strip().upper()) for coding in codings}
    words = (*(concept.text for concept in interpretations), *(coding.display for coding in codings))
    if any(_CRITICAL_IN_WORDS.fullmatch(text.strip().lower()) for text in words if text):
        return "critical"
    return next((flag for flag in _GRAVEST_FIRST if flag in flags), None)


def _as_quantity(part: Part) -> fhir.Quantity | None:
    """A range with one end, which is a bound, or a ratio to 1."""
    if (span := part.value_range) and (end := span.low or span.high) and not (span.low and span.high):
        return fhir.Quantity(end.value, ">=" if span.low else "<=", end.unit, end.code)
    if (ratio := part.value_ratio) and (top := ratio.numerator) and (per := ratio.denominator):
        unit = "/".join(filter(None, (top.code or top.unit, per.code or per.unit)))
        return fhir.Quantity(top.value, top.comparator, unit) if per.value == 1 else None
    return None


def _written(text: str) -> Number | None:
    match = _WRITTEN.fullmatch(text.strip())
    return (float(match[2].replace(",", ".")), _COMPARATORS.get(match[1]), "", match[3]) if match else None


def _limit(quantity: fhir.Quantity | None, result: Number) -> float | None:
    """A limit of a reference range, if it is in the result's unit."""
    if quantity is None or not isinstance(quantity.value, float):
        return None
    if quantity.unit and quantity.unit == result[3]:
        return quantity.value
    units = {unit.lower() for unit in (quantity.code, quantity.unit) if unit}
    return quantity.value if not units or units & {result[2].lower(), result[3].lower()} else None
