"""A score's criteria. One whose input is unknown has the least and the most points that it could give."""

import math
import sys
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from agents.tools.calculators.inputs import Maybe

__all__ = [
    "Points",
    "above",
    "any_of",
    "at_least",
    "banded",
    "below",
    "chosen",
    "either",
    "met",
    "over",
    "worst",
]

K = TypeVar("K")


class Points(NamedTuple):
    label: str
    low: float
    high: float


def met(label: str, answer: Maybe, points: float = 1) -> Points:
    return _spanning(label, [0, points] if answer is None else [points if answer else 0])


def banded(label: str, value: float | None, lowest: float, *bands: tuple[float, float]) -> Points:
    """`lowest` points below the first band; each band is the value at which it starts, and its points."""
    if value is None:
        return _spanning(label, [lowest, *(points for _, points in bands)])
    return _spanning(label, [next((points for start, points in reversed(bands) if value >= start), lowest)])


def over(limit: float) -> float:
    """The start of a band that leaves out `limit` itself."""
    # The float after 0 is subnormal, and equals 0 if a native library has set the processor to flush those.
    return math.nextafter(limit, math.inf) if limit else sys.float_info.min


def chosen(label: str, choice: K | None, points: Mapping[K, float]) -> Points:
    return _spanning(label, list(points.values()) if choice is None else [points[choice]])


def either(answer: Maybe, if_yes: Points, if_no: Points) -> Points:
    if answer is None:
        return _spanning(if_yes.label, [if_yes.low, if_yes.high, if_no.low, if_no.high])
    return if_yes if answer else if_no


def worst(label: str, *parts: Points) -> Points:
    return Points(label, max(part.low for part in parts), max(part.high for part in parts))


def any_of(*answers: Maybe) -> Maybe:
    return True if any(answers) else None if None in answers else False


def above(value: float | None, limit: float) -> Maybe:
    return None if value is None else value > limit


def at_least(value: float | None, limit: float) -> Maybe:
    return None if value is None else value >= limit


def below(value: float | None, limit: float) -> Maybe:
    return None if value is None else value < limit


def _spanning(label: str, possible: list[float]) -> Points:
    return Points(label, min(possible), max(possible))
