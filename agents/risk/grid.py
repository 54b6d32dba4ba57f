"""From a Chart to what the ICU models see: one value for each variable in each hour of the stay."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from datetime import datetime, timedelta
from operator import attrgetter

import numpy as np

from agents.core.errors import MissingData, NotApplicable
from agents.risk.features import Array
from agents.risk.variables import (
    BODY_SIZE,
    BODY_SIZE_LEAD,
    FIRST_HOUR,
    LAST_HOUR,
    ROW,
    VARIABLES,
    WINDOW_HOURS,
    Variable,
)
from fhir_adapter.chart import Chart
from fhir_adapter.timeline import Measurement
from fhir_adapter.times import EARLIEST

__all__ = ["Grid", "read_grid", "require_vitals"]

_ByHour = dict[int, list[Measurement]]

_HOUR = timedelta(hours=1)
_HOUR_ENDS = [hour * _HOUR for hour in range(1, WINDOW_HOURS + 1)]
_SCALES = np.array([10.0**variable.decimals for variable in VARIABLES])
_time_of = attrgetter("time")


@dataclass(frozen=True)
class Grid:
    """Column 0 is the first hour, from admission to 1:00 inclusive; the last may be incomplete."""

    values: Array
    """Variables by hours: the median of the hour's results, for urine their sum, NaN if there are none."""
    age: int
    male: float
    results: dict[str, _ByHour]
    """The results behind each value, by variable and column."""


def read_grid(chart: Chart, admitted: datetime) -> Grid:
    """The stay up to the as-of time or hour 48. Raises NotAssessed where the models do not apply."""
    age = chart.age(admitted)
    if age is None:
        raise MissingData("No birth date, and the model is for adults.")
    if age < 18:
        raise NotApplicable("The model is for adults, and the patient was under 18 on admission.")
    elapsed = (chart.as_of - admitted) / _HOUR
    if not FIRST_HOUR <= elapsed <= LAST_HOUR:
        side = "too early" if elapsed < FIRST_HOUR else "too late"
        raise NotApplicable(
            f"The model is for hours {FIRST_HOUR} to {LAST_HOUR} of an ICU stay: it is {side}."
        )

    hours = min(math.ceil(elapsed), WINDOW_HOURS)
    # The last hour takes all the rest, because a live chart may run a few minutes past its as-of time.
    ends = [*(admitted + end for end in _HOUR_ENDS[: hours - 1]), admitted + _HOUR_ENDS[-1]]
    results = {variable.name: _by_hour(chart, variable.name, admitted, ends) for variable in VARIABLES}
    values = _hourly_values(results, hours)
    require_vitals(values)
    return Grid(values, int(age), {"male": 1.0, "female": 0.0, None: 0.5}[chart.patient.sex], results)


def require_vitals(values: Array) -> None:
    """Raises MissingData unless the grid has a heart rate and a blood pressure."""
    charted = np.isfinite(values).sum(axis=1)
    wanted = {
        "heart rate": charted[ROW["heart-rate"]],
        "blood pressure": charted[ROW["systolic"]] or charted[ROW["mean-pressure"]],
    }
    if missing := [name for name, had in wanted.items() if not had]:
        raise MissingData(f"No {' or '.join(missing)} in the first {values.shape[1]} h of the ICU stay.")


def _by_hour(chart: Chart, name: str, admitted: datetime, ends: list[datetime]) -> _ByHour:
    by_hour: _ByHour = {}
    series = chart.measurements.get(name, ())
    first, stop = bisect_left(series, admitted, key=_time_of), bisect_right(series, ends[-1], key=_time_of)
    column, end, volume = 0, EARLIEST, name == "urine"
    for result in series[first:stop]:
        # A bound on a volume says too little to add up. A result known only by its month has no hour.
        if result.precision in ("time", "day") and not (volume and result.comparator):
            if result.time > end:
                while result.time > ends[column]:
                    column += 1
                end, hour = ends[column], by_hour.setdefault(column, [])
            hour.append(result)
    if not by_hour and name in BODY_SIZE and first and series[first - 1].time >= admitted - BODY_SIZE_LEAD:
        return {0: [series[first - 1]]}
    return by_hour


def _hourly_values(results: dict[str, _ByHour], hours: int) -> Array:
    """Each result is rounded to its variable's decimals first."""
    rows: list[int] = []
    columns: list[int] = []
    counts: list[int] = []
    numbers: list[float] = []
    for row, (variable, by_hour) in enumerate(zip(VARIABLES, results.values(), strict=True)):
        rows += [row] * len(by_hour)
        columns += by_hour
        counts += map(len, by_hour.values())
        numbers += [
            _within_bound(m, variable) if m.comparator else m.value for hour in by_hour.values() for m in hour
        ]
    values = np.full((len(VARIABLES), hours), np.nan)
    if numbers:
        row_of, count = np.array(rows), np.array(counts)
        cell = np.repeat(np.arange(len(count)), count)
        scale = _SCALES[row_of][cell]
        # Rounding up from .45 keeps a half, such as 1.25, on one side whichever factor converted it.
        rounded = np.floor(np.array(numbers) * scale + 0.55) / scale
        ordered, first = rounded[np.lexsort((rounded, cell))], count.cumsum() - count
        medians = (ordered[first + (count - 1) // 2] + ordered[first + count // 2]) / 2
        values[row_of, columns] = np.where(row_of == ROW["urine"], np.bincount(cell, rounded), medians)
    return values


def _within_bound(result: Measurement, variable: Variable) -> float:
    """Of all that a bound allows, what is nearest to typical: `<2` is unremarkable, `>20` is not."""
    nearest = min if result.comparator in ("<", "<=") else max
    return nearest(result.value, variable.typical)
