"""The likely cause of a change in an input, from its size."""

import math
import re
from collections.abc import Iterator

from fhir_adapter.codes import Code
from fhir_adapter.concepts import Concept
from fhir_adapter.units import Conversion, conversion

__all__ = ["amount", "mislabelled", "named_alike", "times"]

# Commoner units come first, and win where two convert alike.
_UNITS = (
    *("mg/dL", "mmol/L", "umol/L", "g/dL", "g/L", "mg/L", "meq/L", "ng/mL", "ng/L", "ug/dL", "nmol/L"),
    *("pmol/L", "mmol/mol", "U/L", "ukat/L", "10*3/uL", "/uL", "mm[Hg]", "kPa", "Cel", "[degF]", "kg"),
    *("[lb_av]", "g", "cm", "[in_i]", "m", "mL", "L", "%", "1", "ms", "s"),
)
_TOLERANCE = math.log(1.35)


def mislabelled(concept: Concept, usual: float, seen: float, label: str) -> str:
    """Such as "umol/L sent as mg/dL?", if that makes `usual` read as `seen`, both in the canonical unit."""
    read = conversion(concept, label) or Conversion()
    reported = (seen - read.offset) / read.factor
    if usual <= 0 or seen <= 0:
        return ""
    fits = [
        (round(abs(math.log(meant / usual)), 3), place, unit)
        for place, (unit, convert) in enumerate(_units(concept))
        if convert[:2] != read[:2] and (meant := reported * convert.factor + convert.offset) > 0
    ]
    error, _, unit = min(fits, default=(math.inf, 0, ""))
    if error < min(_TOLERANCE, abs(math.log(seen / usual)) / 3):
        return f"{'a fraction' if unit == '1' else unit} sent as {label or concept.unit}?"
    power = math.log10(seen / usual)
    return "a slipped decimal point?" if round(power) and abs(power - round(power)) < 0.08 else ""


def named_alike(concept: Concept, code: Code) -> bool:
    """Whether a code's name or spelling suggests that concept, as "CREAT" does creatinine."""
    own = {concept.name, *re.findall(r"[a-z0-9]{4,}", concept.label.lower())}
    words = re.findall(r"[a-z0-9]{3,}", f"{code.display} {code.code}".lower())
    return code.display.lower() == concept.label.lower() or any(o.startswith(w) for o in own for w in words)


def times(usual: float, seen: float) -> str:
    """Such as "88 times higher"."""
    way = "higher" if seen > usual else "lower"
    if min(usual, seen) <= 0:
        return way
    ratio = max(usual, seen) / min(usual, seen)
    if ratio < 1.5:
        return f"{abs(seen / usual - 1):.0%} {way}"
    return f"{ratio:,.{int(ratio < 10)}f} times {way}"


def amount(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _units(concept: Concept) -> Iterator[tuple[str, Conversion]]:
    for unit in dict.fromkeys((concept.unit, *_UNITS)):
        if convert := conversion(concept, unit):
            yield unit, convert
