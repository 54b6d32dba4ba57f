"""Episodes of acute kidney injury in a series of serum creatinine results, by KDIGO 2012."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from math import inf
from typing import Literal

from msgspec import Struct

from agents.core.tool import tool
from fhir_adapter.chart import Chart
from fhir_adapter.timeline import Measurement

__all__ = ["ACUTE", "Injury", "injury_stage", "kidney_injuries"]

ACUTE = timedelta(days=7)
_CHRONIC = timedelta(days=90)
_RELAPSE = timedelta(hours=48)
_MONTH = timedelta(days=30)
_HOUR, _DAY = 3600.0, 86400.0
_LENGTHS = {"time": 0.0, "day": _DAY - 1, "month": 31 * _DAY, "year": 366 * _DAY}
_SI_SLACK = 0.0005
"""In mg/dL. KDIGO's 26.5 and 353.6 µmol/L are a hair under its 0.3 and 4.0 mg/dL."""
_ROUNDING = 1e-6
_REPORTING_STEP = 0.1
"""A rise of no more than this, such as 0.2 to 0.3 mg/dL, is no injury whatever its ratio."""

Basis = Literal["window", "untimed", "older"]
"""Where a baseline lies: certainly within KDIGO's 48 hours or 7 days; within them only if the missing
times of day allow; or 8 to 365 days back."""


class Injury(Struct, kw_only=True, omit_defaults=True):
    """One episode. Only the basis `window` makes it certain."""

    first: Measurement
    """The first result that met a criterion."""
    basis: Basis
    baseline: Measurement
    peak: Measurement
    latest: Measurement
    """The last result that belongs to it; if it has recovered, the one that showed so."""
    rising_until: datetime
    """When a criterion was last met afresh."""
    stages: list[tuple[datetime, int]]
    """When each higher stage was reached."""
    usual: Measurement | None = None
    """The older baseline, if the rise had begun before `baseline` was taken."""
    recovered: bool = False

    @property
    def stage(self) -> int:
        return self.stages[-1][1]

    @property
    def span(self) -> tuple[datetime, datetime]:
        """When creatinine says nothing of the kidneys' usual state."""
        end = self.latest.time - timedelta.resolution if self.recovered else self.rising_until + ACUTE
        return self.first.time, end


class _Rise(Struct):
    baseline: Measurement
    basis: Basis


@tool
def kidney_injuries(
    chart: Chart, within: timedelta, rise: float = 0.3, ratio: float = 1.5
) -> tuple[Injury, ...]:
    """Each episode in which creatinine rose by `rise` mg/dL in 48 hours or to `ratio` times its baseline.

    An episode lasts until creatinine is back under both limits, or for 90 days. Oldest first.
    """
    episodes: list[Injury] = []
    for result, found in _rises(chart.results("creatinine", within), rise, ratio):
        last = episodes[-1] if episodes else None
        if last and _continues(last, result, found):
            _extend(last, result, found, rise, ratio)
        elif found:
            episodes.append(
                Injury(
                    first=result,
                    basis=found.basis,
                    baseline=found.baseline,
                    peak=result,
                    latest=result,
                    rising_until=result.time,
                    stages=[(result.time, injury_stage(result, found.baseline))],
                )
            )
    return tuple(episodes)


def injury_stage(result: Measurement, baseline: Measurement) -> int:
    """The stage of a result that meets the definition."""
    times = result.value / baseline.value + _ROUNDING
    return 3 if times >= 3 or result.value >= 4 - _SI_SLACK else 2 if times >= 2 else 1


def _continues(episode: Injury, result: Measurement, found: _Rise | None) -> bool:
    if episode.recovered:
        return bool(found) and result.time - episode.latest.time <= _RELAPSE
    age = result.time - episode.first.time
    if found and result.time - episode.rising_until > ACUTE:  # a second injury on top of the first
        return found.basis == "older" and age <= _MONTH
    return bool(found) or age < _CHRONIC


def _extend(episode: Injury, result: Measurement, found: _Rise | None, rise: float, ratio: float) -> None:
    if found and found.basis == "window":
        if episode.basis != "window":
            if episode.baseline.value < found.baseline.value:
                episode.usual = episode.baseline
            episode.basis, episode.baseline, episode.peak = "window", found.baseline, result
            episode.stages = [(result.time, injury_stage(result, found.baseline))]
        elif found.baseline.value < episode.baseline.value:
            episode.baseline = found.baseline
    if found:
        episode.rising_until = result.time
    start = episode.usual or episode.baseline
    raised = bool(found) or _has_risen(result, start, rise) or _has_multiplied(result, start, ratio)
    if _is_upper_bound(result) and raised:
        return  # it may be anything below its bound
    episode.latest, episode.recovered = result, not raised and not _is_lower_bound(result)
    if result.value > episode.peak.value:
        episode.peak = result
    if raised and (stage := injury_stage(result, episode.baseline)) > episode.stage:
        episode.stages.append((result.time, stage))


def _rises(
    series: Sequence[Measurement], rise: float, ratio: float
) -> Iterator[tuple[Measurement, _Rise | None]]:
    """Each result that is dated at least to the day, with the criterion that it meets."""
    starts = [m.time.timestamp() for m in series]
    ends = [start + _LENGTHS[m.precision] for start, m in zip(starts, series, strict=True)]
    untimed = [index for index, m in enumerate(series) if m.precision != "time"]
    lows, older = _Lows(series, starts, ends), _OlderResults(series, starts, ends)
    criteria = ((7 * _DAY, _has_multiplied, ratio), (48 * _HOUR, _has_risen, rise))

    def criterion(index: int) -> _Rise | None:
        result = series[index]
        for span, meets, limit in criteria:
            if (baseline := lows.lowest(ends[index] - span, starts[index])) and meets(
                result, baseline, limit
            ):
                return _Rise(baseline, "window")
        if baseline := older.baseline(index, ratio):
            return _Rise(baseline, "older")
        # Two results that both have a time of day have been compared already.
        others = untimed if result.precision == "time" else range(index)
        for span, meets, limit in criteria if others else ():
            first = bisect_left(starts, starts[index] - span - _DAY)
            for i in others[bisect_left(others, first) : bisect_left(others, index)]:
                fits = starts[index] - span <= ends[i] < starts[index] and _can_be_baseline(series[i])
                if fits and meets(result, series[i], limit):
                    return _Rise(series[i], "untimed")
        return None

    least_rise, lowest_yet = min(rise - _SI_SLACK, _REPORTING_STEP), inf
    for index, result in enumerate(series):
        if result.precision in ("time", "day"):
            may_have_risen = result.value - lowest_yet >= least_rise and not _is_upper_bound(result)
            yield result, criterion(index) if may_have_risen else None
        if result.value < lowest_yet:
            lowest_yet = result.value


class _Lows:
    """The lowest result in each of a succession of windows, whose ends never move back."""

    def __init__(self, series: Sequence[Measurement], starts: list[float], ends: list[float]) -> None:
        self._series, self._starts, self._ends = series, starts, ends
        self._waiting = sorted(range(len(series)), key=ends.__getitem__)[::-1]
        self._kept: list[int] = []
        """In order, the results so far that are lower than every later one."""

    def lowest(self, since: float, before: float) -> Measurement | None:
        """The most recent of the lowest results that were certainly taken from `since` to `before`."""
        while self._waiting and self._ends[self._waiting[-1]] < before:
            self._keep(self._waiting.pop())
        place = bisect_left(self._kept, bisect_left(self._starts, since))
        return self._series[self._kept[place]] if place < len(self._kept) else None

    def _keep(self, index: int) -> None:
        series, kept, result = self._series, self._kept, self._series[index]
        first = stop = bisect_left(kept, index)
        if _can_be_baseline(result) and (stop == len(kept) or result.value < series[kept[stop]].value):
            while first and series[kept[first - 1]].value >= result.value:
                first -= 1
            kept[first:stop] = [index]


class _OlderResults:
    """The exact results from over 7 to 365 days before each result, which are asked for in order."""

    def __init__(self, series: Sequence[Measurement], starts: list[float], ends: list[float]) -> None:
        self._series, self._starts, self._ends = series, starts, ends
        self._by_value: list[tuple[float, int]] = []
        self._next = self._oldest = self._last = 0

    def baseline(self, index: int, ratio: float) -> Measurement | None:
        """The baseline of a rise that is too steep for chronic disease, if there is one.

        The year's lower tertile guards against one low result, and its last result against a slow climb.
        """
        result, now = self._series[index], self._starts[index]
        self._advance(now)
        if not self._by_value:
            return None
        # Not the median: the many results of one admission can outnumber the rest of the year.
        usual = self._series[self._by_value[len(self._by_value) // 3][1]]
        last = self._series[self._last]
        higher = usual if usual.value > last.value else last
        if _has_multiplied(result, higher, ratio):
            return higher
        climbing = result.time - last.time <= _MONTH and _has_multiplied(result, last, 1.25)
        return usual if climbing and _has_multiplied(result, usual, ratio) else None

    def _advance(self, now: float) -> None:
        while self._ends[self._next] < now - 7 * _DAY:
            if self._series[self._next].comparator is None:
                insort(self._by_value, (self._series[self._next].value, self._next))
                self._last = self._next
            self._next += 1
        while self._oldest < self._next and self._starts[self._oldest] < now - 365 * _DAY:
            if self._series[self._oldest].comparator is None:
                del self._by_value[
                    bisect_left(self._by_value, (self._series[self._oldest].value, self._oldest))
                ]
            self._oldest += 1


def _has_risen(result: Measurement, baseline: Measurement, rise: float) -> bool:
    return result.value - baseline.value >= rise - _SI_SLACK


def _has_multiplied(result: Measurement, baseline: Measurement, ratio: float) -> bool:
    beyond_noise = result.value - baseline.value > _REPORTING_STEP + _ROUNDING
    return beyond_noise and result.value / baseline.value >= ratio - _ROUNDING


def _can_be_baseline(result: Measurement) -> bool:
    return result.value > 0 and not _is_lower_bound(result)


def _is_upper_bound(result: Measurement) -> bool:
    return result.comparator in ("<", "<=")


def _is_lower_bound(result: Measurement) -> bool:
    return result.comparator in (">", ">=")
