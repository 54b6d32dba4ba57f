"""Values and times as a clinician reads them."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import lru_cache

from agents.core.finding import Evidence, Probability
from fhir_adapter.chart import Chart
from fhir_adapter.concepts import CONCEPTS
from fhir_adapter.sections import SECTION_LABELS, Section
from fhir_adapter.timeline import Measurement
from fhir_adapter.times import Precision
from fhir_adapter.units import conversion, to_ucum

__all__ = [
    "capital",
    "cite",
    "counted",
    "day",
    "duration",
    "estimate",
    "in_unit_of",
    "listed",
    "number",
    "percent",
    "quantity",
    "shortened",
    "unseen",
    "when",
]

_SIGNS = {"<=": "≤", ">=": "≥", "<": "<", ">": ">", None: ""}
_PRINTED = {"[degF]": "°F", "meq/L": "mEq/L", "1": "L/L", "10*6/L": "×10⁶/L", "cm[H2O]": "cmH2O"}
_UCUM_MARKS = re.compile(r"_[a-z]+\]|[\[\]]")


def number(value: float, decimals: int) -> str:
    """A number rounded for reading, with no trailing zeros."""
    text = f"{value:z.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def quantity(result: Measurement) -> str:
    """A result in the unit that the EHR gave it in, such as "97 µmol/L" or "<20 mg/dL"."""
    return _SIGNS[result.comparator] + in_unit_of(result, result.value, exact=True)


_ucum = lru_cache(256)(to_ucum)


def in_unit_of(result: Measurement, value: float, *, exact: bool = False) -> str:
    """A canonical value, such as a limit, in the unit that `result` was reported in."""
    concept = CONCEPTS[result.concept]
    convert = conversion(concept, result.reported_unit)
    ucum = _ucum(result.reported_unit)
    # The reported number is of no use to a reader if more than its unit sets it apart from the canonical one.
    faithful = convert and abs(result.reported * convert.factor + convert.offset - result.value) < 1e-6
    if ucum == "1" and concept.name != "haematocrit":  # the one percentage that is read as a fraction
        faithful = False
    if convert and faithful and ((convert.factor, convert.offset) != (1, 0) or ucum == "meq/L"):
        value = (value - convert.offset) / convert.factor
        unit = _PRINTED.get(ucum) or _UCUM_MARKS.sub("", ucum)
        unit = unit.replace("umol", "µmol").replace("ug", "µg").replace("uL", "µL")
        step = 10**-concept.decimals / convert.factor
        decimals = next((d for d in range(4) if 10**-d <= step * 3), 3)
    else:
        unit, decimals = concept.shown_unit, concept.decimals
    text = f"{value:.{decimals}f}"
    if exact and abs(float(text) - value) > 1e-6 and abs(round(value, decimals + 1) - value) < 1e-6:
        text = f"{value:.{decimals + 1}f}"  # one more digit was given, and it may be the deciding one
    if decimals > 1 and concept.name not in ("ph", "venous-ph"):
        text = text[:-1] if text.endswith("0") else text
    return f"{text}{unit}" if unit in ("%", "/min") else f"{text} {unit}".strip()


def when(chart: Chart, time: datetime, precision: Precision = "time") -> str:
    """How long ago something recent was ("3 h ago"), or else its date ("on 4 Mar 2026")."""
    local, elapsed = chart.local(time), chart.as_of - time
    if precision == "year":
        return f"in {local.year}"
    if precision == "month":
        return f"in {local:%b %Y}"
    if precision == "day" or elapsed >= timedelta(days=14):
        return f"on {day(chart, time)}"
    return "just now" if elapsed < timedelta(minutes=1) else f"{duration(elapsed)} ago"


def day(chart: Chart, time: datetime) -> str:
    local = chart.local(time)
    return f"{local.day} {local:%b %Y}"


def duration(span: timedelta) -> str:
    """A length of time in the largest unit that is still exact enough: "40 min", "36 h", "5 days"."""
    minutes = span / timedelta(minutes=1)
    if minutes < 59.5:
        return f"{minutes:.0f} min"
    if minutes <= 48 * 60:
        return f"{minutes / 60:.0f} h"
    days = minutes / 1440
    if days < 120:
        return f"{days:.0f} days"
    return f"{days / 30.44:.0f} months" if days < 730.5 else f"{int(days / 365.25)} years"


def cite(chart: Chart, result: Measurement, remark: str = "") -> Evidence:
    """A result as evidence: "Creatinine 1.1 mg/dL, 2 days ago (baseline)"."""
    remarks = [*filter(None, [remark]), *(t for t in result.tags if t in ("preliminary", "haemolysed"))]
    text = (
        f"{CONCEPTS[result.concept].label} {quantity(result)}, {when(chart, result.time, result.precision)}"
    )
    return Evidence(result.source, f"{text} ({', '.join(remarks)})" if remarks else text)


def percent(probability: float) -> str:
    return "under 1%" if probability < 0.01 else "over 99%" if probability > 0.99 else f"{probability:.0%}"


def estimate(risk: Probability) -> str:
    """A risk as every card gives it: "35% (95% interval 21% to 52%; base rate 14%)"."""
    interval = " to ".join(dict.fromkeys((percent(risk.low), percent(risk.high))))
    return f"{percent(risk.value)} (95% interval {interval}; base rate {percent(risk.base_rate)})"


def listed(items: list[str], last: str = "and") -> str:
    """Items in a sentence: "a, b and c"."""
    return f"{', '.join(items[:-1])} {last} {items[-1]}" if len(items) > 1 else "".join(items)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def shortened(text: str, most: int) -> str:
    """On one line, in at most that many characters."""
    text = " ".join(text.split())
    return text if len(text) <= most else text[: most - 1] + "…"


def unseen(chart: Chart, sections: Iterable[Section]) -> tuple[str, ...]:
    """A sentence on those of the sections that have a gap, if any has."""
    labels = [SECTION_LABELS[section] for section in sections if chart.gap(section)]
    return (f"Not all {listed(labels)} could be seen.",) if labels else ()
