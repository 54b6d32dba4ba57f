"""What a site's charts held, boiled down to a few numbers each so that months of them fit in memory."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from agents.core.wording import shortened
from fhir_adapter.chart import Chart
from fhir_adapter.codes import Code
from fhir_adapter.concepts import CONCEPTS, MEANINGS
from fhir_adapter.timeline import SetAsideReason
from fhir_adapter.units import conversion, to_ucum

__all__ = ["LOOK_BACK", "REASONS", "Column", "InputLog", "Inputs"]

LOOK_BACK = timedelta(days=14)
REASONS: tuple[str, ...] = ("", *get_args(SetAsideReason))
"""Why a result was not used; first comes "", for one that was."""

_NOT_THE_LABORATORYS = ("retracted", "other-patient")
_MOST_CODES = 5000
_SPREAD = timedelta(days=7).total_seconds()


class Column(NamedTuple):
    """One test's newest result in each chart that had any, in the charts' order."""

    chart: NDArray[np.intp]
    value: NDArray[np.float64]
    """In the canonical unit, even if it is impossible; as reported if it cannot be converted; else NaN."""
    unit: NDArray[np.intc]
    reason: NDArray[np.intc]
    """Places in `Inputs.units` and in REASONS."""

    def only(self, chosen: NDArray[np.bool_]) -> "Column":
        return Column(*(part[chosen] for part in self))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Inputs:
    """Charts, oldest first."""

    patients: NDArray[np.intc]
    times: NDArray[np.float64]
    in_icu: NDArray[np.bool_]
    concepts: dict[str, Column]
    unknown: dict[Code, Column]
    """Numeric results under codes that name no concept."""
    gaps: dict[str, Column]
    units: list[str]

    def day(self, chart: int) -> date:
        return datetime.fromtimestamp(self.times[chart], UTC).date()

    def has(self, column: Column) -> NDArray[np.bool_]:
        present = np.zeros(len(self.patients), bool)
        present[column.chart] = True
        return present


@dataclass
class _Rows:
    numbers: "array[int]" = field(default_factory=lambda: array("i"))
    values: "array[float]" = field(default_factory=lambda: array("f"))

    def add(self, chart: int, value: float = math.nan, unit: int = 0, reason: int = 0) -> None:
        self.numbers.extend((chart, unit, reason))
        self.values.append(value if abs(value) < 1e30 else math.nan)

    def column(self, places: NDArray[np.intp]) -> Column:
        chart, unit, reason = np.array(self.numbers, np.intc).reshape(-1, 3).T
        order = places[chart].argsort()
        return Column(places[chart][order], np.array(self.values, float)[order], unit[order], reason[order])


class InputLog:
    """Takes charts in any order, and keeps 16 bytes for each test in each."""

    def __init__(self) -> None:
        self._charts = array("d")
        self._concepts: dict[str, _Rows] = defaultdict(_Rows)
        self._unknown: dict[tuple[str, str], _Rows] = defaultdict(_Rows)
        self._names: dict[tuple[str, str], str] = {}
        self._gaps: dict[str, _Rows] = defaultdict(_Rows)
        self._units: dict[str, int] = {"": 0}

    def add(self, chart: Chart, patient: int, sequence: int, *, in_icu: bool) -> None:
        """`patient` is one number for all of a patient's charts; `sequence` is the order of recording."""
        number = len(self._charts) // 4
        self._charts.extend((patient, chart.as_of.timestamp(), sequence, in_icu))
        for concept, (_, value, unit, reason) in dict(_newest_last(chart)).items():
            self._concepts[concept].add(number, value, self._unit(unit), REASONS.index(reason))
        for key, (name, value, unit) in dict(_unknown(chart)).items():
            if key in self._names or len(self._names) < _MOST_CODES:
                self._names.setdefault(key, name)
                self._unknown[key].add(number, value, self._unit(unit))
        for section, gap in chart.gaps.items():
            if gap.state != "unsupported":
                self._gaps[section].add(number)

    def inputs(self, *, by_date: bool = False) -> Inputs:
        """By as-of time. Charts that all date from one week, as a data set's do, go in order of recording."""
        patients, times, sequences, in_icu = np.array(self._charts).reshape(-1, 4).T
        dated = by_date or (len(times) and np.ptp(times) > _SPREAD)
        order = np.lexsort((sequences, times)) if dated else sequences.argsort()
        places = order.argsort()
        return Inputs(
            patients[order].astype(np.intc),
            times[order],
            in_icu[order] > 0,
            {name: rows.column(places) for name, rows in sorted(self._concepts.items())},
            {
                Code(*key, self._names[key]): rows.column(places)
                for key, rows in sorted(self._unknown.items())
            },
            {name: rows.column(places) for name, rows in sorted(self._gaps.items())},
            list(self._units),
        )

    def _unit(self, unit: str) -> int:
        return self._units.setdefault(unit, len(self._units))


def _newest_last(chart: Chart) -> Iterator[tuple[str, tuple[datetime, float, str, str]]]:
    """An implausible value never reaches the timeline, so what was set aside is read too."""
    since = chart.as_of - LOOK_BACK
    results = [
        (concept, (last.time, last.value, _spelt(last.reported_unit), ""))
        for concept, series in chart.measurements.items()
        if series and concept in CONCEPTS and (last := series[-1]).time >= since
    ]
    used = {concept for concept, _ in results}
    for item in chart.set_aside:
        if item.concept not in CONCEPTS or item.reason in _NOT_THE_LABORATORYS:
            continue
        assert item.concept
        # A blank or an undated result beside good ones says nothing of the laboratory.
        if item.concept in used and (item.time is None or item.reason == "no-value"):
            continue
        if (time := item.time or chart.as_of) >= since:
            value = math.nan if item.reported is None else item.reported
            if item.reason == "impossible" and (to := conversion(CONCEPTS[item.concept], item.reported_unit)):
                value = value * to.factor + to.offset
            results.append((item.concept, (time, value, _spelt(item.reported_unit), item.reason)))
    return iter(sorted(results, key=lambda result: result[1][0]))


def _unknown(chart: Chart) -> Iterator[tuple[tuple[str, str], tuple[str, float, str]]]:
    since = chart.as_of - LOOK_BACK
    for result in chart.observations:
        codes = result.code.codes
        if result.number is None or result.time is None or result.time < since:
            continue
        if not any((code.system, code.code) in MEANINGS for code in codes):
            name = shortened(result.code.label, 60)
            key = (shortened(codes[0].system, 100), shortened(codes[0].code, 60)) if codes else ("", name)
            yield key, (name, result.number, _spelt(result.unit))


def _spelt(unit: str) -> str:
    """So that another spelling is not taken for another unit."""
    return to_ucum(unit[:30]) if unit else ""
