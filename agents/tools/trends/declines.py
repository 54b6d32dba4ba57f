"""Falls in a measurement that are large enough, and steady enough, to be more than noise."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import groupby
from operator import attrgetter
from statistics import linear_regression

from msgspec import Struct

from agents.core.errors import MissingData
from agents.core.tool import tool
from agents.tools.circumstances import HospitalTimes, Span, Spans
from agents.tools.trends.series import results_of
from fhir_adapter.chart import Chart
from fhir_adapter.timeline import Measurement

__all__ = ["Decline", "Pattern", "Span", "find_decline"]

_DAY = timedelta(days=1)
_ROUNDING = 1e-6
_RECOVERY = 0.2
"""The share of a fall that must be made good before the count is on its way back."""
_time_of, _value_of = attrgetter("time"), attrgetter("value")


class Pattern(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A kind of fall. Its days count back from the latest result."""

    name: str
    days: tuple[int, ...]
    """The windows to try."""
    fresh_days: int
    """How old the latest result may be."""
    share: float = 0
    amount: float = 0
    """The least fall: as a share of the baseline, and in the canonical unit."""
    below: float | None = None
    """What the latest result must be under."""
    noise: float
    """The share by which results differ by chance."""
    sudden: bool = False
    """Whether the baseline is the window's peak. Otherwise it is the middle result of its first third."""
    least_results: int = 2
    least_days: int = 0
    confirmed: bool = False
    """Whether the result before the latest must be down too, by more than noise."""
    yearly: float = 0
    """The least fall in a year, by least squares."""


class Decline(Struct, frozen=True):
    pattern: str
    baseline: Measurement
    latest: Measurement
    between: tuple[Measurement, ...]
    """Up to two results on the way."""
    results: int
    yearly: float
    """The fall in a year, by least squares."""

    @property
    def amount(self) -> float:
        return self.baseline.value - self.latest.value

    @property
    def share(self) -> float:
        return self.amount / self.baseline.value

    @property
    def span(self) -> timedelta:
        return self.latest.time - self.baseline.time


@tool
def find_decline(
    chart: Chart,
    concept: str,
    within: timedelta,
    patterns: tuple[Pattern, ...],
    leave_out: tuple[Span, ...] = (),
    admissions_only: bool = False,
    site_codes: tuple[str, ...] = (),
) -> Decline | None:
    """The first of `patterns` that the results fit. Raises MissingData if they are too few for any.

    With `admissions_only`, the first result of a spell in hospital counts, and the rest of it does not.
    """
    results = [m for m in results_of(chart, concept, within) if m.precision != "year"]
    if leave_out:
        left_out = Spans(leave_out)
        results = [m for m in results if not left_out.touch(m.time)]
    if admissions_only:
        hospital = HospitalTimes(chart, site_codes)
        spells = groupby(results, hospital.cover)
        results = [m for inside, spell in spells for m in (_firsts(list(spell)) if inside else spell)]
    # A bound serves only where the true value would make the fall larger.
    results = [m for m in results[:-1] if m.comparator not in ("<", "<=") and m.value > 0] + results[-1:]
    smooth = {n: _without_spikes(results, n) for n in {p.noise for p in patterns if not p.sudden}}
    judged = False
    for pattern in patterns:
        for days in pattern.days:
            if window := _window(chart, results if pattern.sudden else smooth[pattern.noise], pattern, days):
                judged = True
                if found := _fit(window, pattern):
                    # A slow fall's window leaves out the last week, where the lowest result may be.
                    week = results[bisect_right(results, window[-1].time - 7 * _DAY, key=_time_of) :]
                    if pattern.sudden or not _is_recovering(week, found.baseline, pattern.noise):
                        return found
    if not judged:
        raise MissingData("too few recent results")
    return None


def _firsts(spell: list[Measurement]) -> list[Measurement]:
    """Results in hospital that are over two weeks apart are taken as separate admissions."""
    return [m for n, m in enumerate(spell) if n == 0 or m.time - spell[n - 1].time > 14 * _DAY]


def _without_spikes(results: list[Measurement], noise: float) -> list[Measurement]:
    """One result far above the two before it and the two after it is no baseline."""
    values, far = [m.value for m in results], 1 + 3 * noise
    spikes = {
        n
        for n in range(2, len(values) - 2)
        if values[n] > far * values[n - 1]
        and values[n] > far * max(values[n - 2], values[n + 1], values[n + 2])
    }
    return [m for n, m in enumerate(results) if n not in spikes] if spikes else results


def _window(chart: Chart, results: list[Measurement], pattern: Pattern, days: int) -> list[Measurement]:
    """Empty if too little to judge. For a slow fall each week counts once, so no stay outweighs a year."""
    if not results or chart.as_of - results[-1].time > pattern.fresh_days * _DAY:
        return []
    latest = results[-1]
    first = bisect_left(results, latest.time - days * _DAY, key=_time_of)
    earlier = results[first : bisect_left(results, latest.time, key=_time_of)]
    if not pattern.sudden:
        earlier = [_middle(week) for week in _weeks(earlier, latest.time)]
    enough = (
        len(earlier) + 1 >= pattern.least_results
        and latest.time - earlier[0].time >= pattern.least_days * _DAY
    )
    return [*earlier, latest] if enough else []


def _weeks(results: list[Measurement], latest: datetime) -> Iterator[list[Measurement]]:
    """The results of each week that has any, up to six days before the latest."""
    first = 0
    while first < len(results) and (ago := ((latest - results[first].time).days + 1) // 7):
        stop = bisect_right(results, latest - (7 * ago - 1) * _DAY, first, key=_time_of)
        yield results[first:stop]
        first = stop


def _fit(window: list[Measurement], pattern: Pattern) -> Decline | None:
    latest = window[-1]
    baseline = _peak(window, pattern.noise) if pattern.sudden else _middle(window[: max(len(window) // 3, 1)])
    fall = baseline.value - latest.value
    if latest.comparator in (">", ">=") or fall + _ROUNDING < max(
        pattern.amount, pattern.share * baseline.value
    ):
        return None
    if pattern.below is not None and not latest.is_below(pattern.below):
        return None
    since = [m for m in window if m.time >= baseline.time]
    recovering = _is_recovering(since if pattern.sudden else window, baseline, pattern.noise)
    if recovering or latest.time - baseline.time < pattern.least_days * _DAY:
        return None
    previous = window[-2]
    if pattern.confirmed and (previous.comparator or previous.value > baseline.value * (1 - pattern.noise)):
        return None
    years = [(m.time - latest.time) / timedelta(days=365.25) for m in since]
    yearly = -linear_regression(years, [m.value for m in since]).slope
    if pattern.yearly and yearly < pattern.yearly:
        return None
    middle = [m for m in since[:-1] if m.time > baseline.time]
    between = (middle[(len(middle) - 1) // 2], middle[-1]) if len(middle) > 2 else tuple(middle)
    return Decline(pattern.name, baseline, latest, between, len(since), round(yearly, 2))


def _is_recovering(results: list[Measurement], baseline: Measurement, noise: float) -> bool:
    """Whether the latest is well up from the lowest, and has not begun to fall again."""
    values = [m.value for m in results if m.comparator not in (">", ">=")]
    lowest, latest = min(values), values[-1]
    risen = latest - lowest > max(noise * lowest, _RECOVERY * (baseline.value - lowest))
    # After a low start, the baseline was itself a rise, and this is a return from it.
    if any(m.value == lowest and m.time < baseline.time for m in results):
        return latest > lowest * (1 + noise)
    return risen and latest >= max(values[values.index(lowest) :]) * (1 - noise)


def _middle(results: list[Measurement]) -> Measurement:
    return sorted(results, key=_value_of)[len(results) // 2]


def _peak(window: list[Measurement], noise: float) -> Measurement:
    """The highest earlier result, unless it stands far above both neighbours, as after a transfusion."""
    values, far = [m.value for m in window], 1 + 3 * noise
    highest = sorted(range(len(window) - 1), key=values.__getitem__)[::-1]  # of equals, the latest first
    return next(window[n] for n in highest if n == 0 or values[n] <= far * max(values[n - 1], values[n + 1]))
