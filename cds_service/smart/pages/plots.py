"""Values over time, laid out for an SVG. Positions are percentages, so text keeps its size at any width."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import count, pairwise, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from agents.core.wording import number
from fhir_adapter.timeline import Comparator
from fhir_adapter.times import Precision

__all__ = ["Line", "Plot", "Point", "Tick"]

_MOST_DOTS = 30
_MOST_ROWS = 100
_LABEL_HEIGHT = 9.5
_LABEL_WIDTH = 14.0
_MOST_TIMES = 5
_SIGNS = {"<": "<", "<=": "≤", ">": ">", ">=": "≥"}


class Point(NamedTuple):
    time: datetime
    value: float
    text: str
    """The value with its unit."""
    cited: bool = False
    source: str = ""
    precision: Precision = "time"
    remark: str = ""
    interval: tuple[float, float] | None = None
    bound: bool = False


class Line(NamedTuple):
    value: float
    label: str
    text: str
    beyond: Comparator | None = None
    """The side to shade. None for a line that is only there to compare with."""

    @property
    def words(self) -> str:
        return " ".join(filter(None, (f"{self.label}:", _SIGNS.get(self.beyond or ""), self.text)))

    @property
    def is_floor(self) -> bool:
        return "<" in (self.beyond or "")


class Tick(NamedTuple):
    at: float
    text: str


@dataclass
class Plot:
    """`points` are oldest first, and there is at least one."""

    id: str
    title: str
    unit: str
    points: Sequence[Point]
    zone: str
    lines: Sequence[Line] = ()
    scale: tuple[float, float] | None = None
    """What the value axis must take in, and not pass."""
    highest: float = math.inf
    """The most that a value can be. The axis names none above it."""
    period: tuple[datetime, datetime] | None = None
    hours_from: datetime | None = None
    """Set to count time in hours from then, and not by the calendar."""
    left_out: int = 0
    """How many earlier results there are."""
    tag: str = ""
    key: tuple[str, str] = ("Cited by this finding", "Other results")

    def __post_init__(self) -> None:
        values = [value for p in self.points for value in (p.value, *(p.interval or ()))]
        low, high = self.scale or _span(values, self.lines)
        self._step = _round_step((high - low) / 4)
        self._low, self._high = min(low, *values), max(high, *values)
        times = (self.points[0].time, self.points[-1].time, *(self.period or ()))
        margin = (max(times) - min(times)) * 0.04 or timedelta(hours=12)
        self._start, self._end = min(times) - margin, max(times) + margin

    def x(self, time: datetime) -> float:
        return round(100 * (time - self._start) / (self._end - self._start), 2)

    def y(self, value: float) -> float:
        return round(100 * (self._high - value) / (self._high - self._low), 2)

    @property
    def path(self) -> str:
        return " ".join(f"{self.x(p.time)},{self.y(p.value)}" for p in self.points)

    @property
    def band(self) -> str:
        """The outline of the intervals; empty if there are none."""
        spans = [(self.x(p.time), *p.interval) for p in self.points if p.interval]
        outline = (*((x, high) for x, _, high in spans), *((x, low) for x, low, _ in reversed(spans)))
        return " ".join(f"{x},{self.y(value)}" for x, value in outline)

    @property
    def dots(self) -> list[Point]:
        """Cited ones last, so that they lie on top."""
        few = len(self.points) <= _MOST_DOTS
        return sorted((p for p in self.points if few or p.cited or p.bound), key=lambda p: p.cited)

    @property
    def labelled(self) -> list[Point]:
        """The cited points whose values fit beside them, the latest first."""
        chosen: list[Point] = []
        for point in reversed([p for p in self.points if p.cited]):
            if len(chosen) < 4 and not any(self._overlap(point, other) for other in chosen):
                chosen.append(point)
        return chosen

    @property
    def drawn_lines(self) -> list[Line]:
        return [line for line in self.lines if self._low <= line.value <= self._high]

    @property
    def line_labels(self) -> list[tuple[Line, float, bool]]:
        """Each line that there is room to name, with the height of its words and whether they go right.

        They lie on its shaded side, at the end where less of the curve is in the way.
        """
        placed: list[tuple[Line, float, bool]] = []
        for line in sorted(self.drawn_lines, key=lambda line: abs(line.value - self.points[-1].value)):
            y = round(self.y(line.value) + _LABEL_HEIGHT * (0.55 if line.is_floor else -0.55), 2)
            if 0 < y < 97 and all(abs(y - other) >= _LABEL_HEIGHT for _, other, _ in placed):
                near = [x for x, height in self._samples if abs(height - y) < 1.3 * _LABEL_HEIGHT]
                placed.append((line, y, sum(x > 55 for x in near) < sum(x < 45 for x in near)))
        return placed

    def is_trough(self, point: Point) -> bool:
        """Whether its value is better written under it, where the curve does not run."""
        place = self.points.index(point)
        around = [p.value for p in self.points[max(place - 1, 0) : place + 2]]
        return point.value < sum(around) / len(around) - 1e-9 and self.y(point.value) < 88

    @property
    def rows(self) -> list[Point]:
        """For the table, newest first: the latest, and every one that is cited."""
        return [p for n, p in enumerate(reversed(self.points)) if n < _MOST_ROWS or p.cited]

    @property
    def value_ticks(self) -> list[Tick]:
        first, last = math.ceil(self._low / self._step - 1e-9), math.floor(self._high / self._step + 1e-9)
        values = (n * self._step for n in range(first, last + 1))
        return [Tick(self.y(value), number(value, 3)) for value in values if value <= self.highest]

    @property
    def time_ticks(self) -> list[Tick]:
        if (origin := self.hours_from) is None:
            if (only := self.points[0].time) == self.points[-1].time:
                local = only.astimezone(ZoneInfo(self.zone))
                return [Tick(self.x(only), f"{local.day} {local:%b %Y}")]
            ticks = _calendar(self._start.astimezone(ZoneInfo(self.zone)), self._end)
        else:
            step = 6 if self._end - self._start <= timedelta(hours=30) else 12
            hours = ((origin + timedelta(hours=hour), f"{hour} h") for hour in count(0, step))
            ticks = [tick for tick in takewhile(lambda t: t[0] <= self._end, hours) if tick[0] >= self._start]
        return [Tick(self.x(time), text) for time, text in ticks]

    @cached_property
    def _samples(self) -> list[tuple[float, float]]:
        """Places along the curve."""
        corners = [(self.x(p.time), self.y(p.value)) for p in self.points]
        return corners + [
            (x + (far - x) * n / steps, y + (up - y) * n / steps)
            for (x, y), (far, up) in pairwise(corners)
            if (steps := int((far - x) / 4))
            for n in range(1, steps)
        ]

    def _overlap(self, one: Point, other: Point) -> bool:
        across, up = abs(self.x(one.time) - self.x(other.time)), abs(self.y(one.value) - self.y(other.value))
        return across < _LABEL_WIDTH and up < _LABEL_HEIGHT


def _span(values: Sequence[float], lines: Sequence[Line]) -> tuple[float, float]:
    """The values, the line nearest to the latest, and all that any has crossed. Others would flatten it."""
    nearest = sorted((line.value for line in lines), key=lambda value: abs(value - values[-1]))[:1]
    crossed = (
        line.value
        for line in lines
        if (min(values) <= line.value if line.is_floor else max(values) >= line.value)
    )
    shown = (*values, *nearest, *crossed)
    low, high = min(shown), max(shown)
    room = max((high - low) * 0.2, abs(high) * 0.004) if high > low else abs(high) * 0.1 or 1
    return (max(low - room, 0) if low >= 0 else low - room), high + room


def _round_step(least: float) -> float:
    magnitude = 10.0 ** math.floor(math.log10(least))
    return next(step * magnitude for step in (1, 2, 5, 10) if step * magnitude >= least * 0.8)


def _calendar(start: datetime, end: datetime) -> list[tuple[datetime, str]]:
    """The finest round local times of which few enough lie between the two."""
    for ticks in _calendars(start, end - start):
        inside = [tick for tick in takewhile(lambda tick: tick[0] <= end, ticks) if tick[0] >= start]
        if len(inside) <= _MOST_TIMES and sum(len(text) for _, text in inside) <= 32:
            return inside or [(start + (end - start) / 2, f"{start.day} {start:%b} {start:%H:%M}")]
    return []


def _calendars(start: datetime, span: timedelta) -> Iterator[Iterator[tuple[datetime, str]]]:
    midnight = start.replace(hour=0, minute=0, second=0, microsecond=0)
    for hours in (0.25, 0.5, 1, 2, 3, 6, 12, 24, 48, 96, 168, 336):
        if (step := timedelta(hours=hours)) * (_MOST_TIMES + 1) >= span:
            times = (midnight + step * n for n in count())
            yield ((t, f"{t:%H:%M}" if t.hour or t.minute else f"{t.day} {t:%b}") for t in times)
    for months in (1, 2, 3, 6, 12, 24, 60, 120, 600):
        starts = (divmod(n, 12) for n in count(start.year * 12 // months * months, months))
        times = (midnight.replace(year=year, month=month + 1, day=1) for year, month in starts)
        yield ((t, f"{t:%b %Y}" if months < 12 else f"{t:%Y}") for t in times)
