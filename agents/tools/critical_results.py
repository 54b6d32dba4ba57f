"""Which laboratory results are critical and still stand, and which cannot be judged but may be."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from itertools import chain
from typing import Literal

from msgspec import Struct

from agents.core.tool import tool
from agents.core.wording import in_unit_of, quantity
from agents.knowledge.critical_limits import AGE_GROUPS, Analyte, CriticalLimits, Limits, Range, Side
from fhir_adapter.chart import Chart
from fhir_adapter.concepts import CONCEPTS, MEANINGS
from fhir_adapter.timeline import Measurement, Observation, SetAside
from fhir_adapter.times import EARLIEST
from fhir_adapter.units import conversion

__all__ = ["HISTORY", "Critical", "Doubt", "LabReview", "critical_results", "flagged_results"]

HISTORY = timedelta(days=365)
"""How far back an abnormality is followed, to tell whether it is long-standing."""
_LONG_STANDING = timedelta(days=30)
_DAY = timedelta(days=1)
_HAIR = 1e-6
_SIDES: tuple[Side, Side] = ("low", "high")
_OFF_SCALE = frozenset({"hi", "lo", "critical", "critical high", "critical low"})


class Critical(Struct, frozen=True, omit_defaults=True):
    result: Measurement
    side: Side | None = None
    limit: float | None = None
    """Both are None when only the laboratory's flag makes it critical."""
    grade: int = 1
    previous: Measurement | None = None
    conflicting: Measurement | None = None
    """A result that is not critical, and cannot be put before or after this one."""
    unsettled_by: str | None = None
    """A later result that neither confirms nor ends it."""
    stable_since: Measurement | None = None


class Doubt(Struct, frozen=True, omit_defaults=True):
    """A result that was set aside, and that no usable one has followed."""

    item: SetAside
    kind: Literal["would-be-critical", "off-scale", "flagged", "impossible"]
    unit: str = ""
    """The unit in which it would be critical."""


class LabReview(Struct, frozen=True, omit_defaults=True):
    judged: tuple[str, ...]
    """The concepts with a result that could be judged."""
    critical: tuple[Critical, ...]
    doubts: tuple[Doubt, ...]


@tool
def critical_results(chart: Chart, table: CriticalLimits, site: Mapping[str, Limits]) -> LabReview:
    """For each analyte, the latest critical result that no later result has ended."""
    unusable: dict[str, list[SetAside]] = {}
    for item in chart.set_aside:
        if item.concept and item.reason != "specimen":
            unusable.setdefault(item.concept, []).append(item)
    judged, critical, doubts = [], [], []
    for name, analyte in table.analytes.items():
        if name not in chart.measurements and name not in unusable:
            continue
        judge = _Judge(chart, name, analyte, site.get(name))
        standing, settled_at = judge.standing(unusable.get(name, []))
        if standing or settled_at:
            judged.append(name)
        doubt = judge.doubt(unusable.get(name, []), settled_at)
        if doubt and not (standing and doubt.kind == "impossible"):
            doubts.append(doubt)
        if standing:
            critical.append(standing)
    return LabReview(tuple(judged), tuple(critical), tuple(doubts))


@tool
def flagged_results(
    chart: Chart, table: CriticalLimits, within: timedelta
) -> tuple[Measurement | Observation, ...]:
    """The latest result of each test outside the table, where the laboratory flagged it as critical."""
    latest: dict[object, Measurement | Observation] = {}
    for name in chart.measurements:
        outside = name not in table.analytes and CONCEPTS[name].section == "labs"
        if outside and (result := chart.latest(name, within)):
            latest[name] = result
    if not any(item.flag == "critical" for item in chain(latest.values(), chart.observations)):
        return ()
    for item in chart.observations:
        answered = item.number is not None or item.answer.label or item.flag
        if (
            item.time
            and chart.as_of - item.time <= within
            and answered
            and item.status != "registered"
            and (not item.categories or "laboratory" in item.categories)
            and _concept_of(item) is None
        ):
            test = item.code.first_code or item.code.label
            rival = latest.get(test)
            if not (rival and rival.time == item.time and rival.flag == "critical"):
                latest[test] = item
    return tuple(result for result in latest.values() if result.flag == "critical")


def _concept_of(item: Observation) -> str | None:
    return next((m.concept.name for c in item.code.codes if (m := MEANINGS.get((c.system, c.code)))), None)


class _Judge:
    """One analyte's results against its limits."""

    def __init__(self, chart: Chart, name: str, analyte: Analyte, site: Limits | None) -> None:
        self.chart, self.name, self.analyte, self.site = chart, name, analyte, site

    def standing(self, unusable: list[SetAside]) -> tuple[Critical | None, datetime | None]:
        """The critical result that stands, and the time of the last result that was judged either way."""
        results = self.chart.results(self.name, self.analyte.look_back)
        if prefer := self.analyte.prefer:
            preferred = {m.time for m in results if prefer in m.tags}
            results = tuple(m for m in results if prefer in m.tags or m.time not in preferred)
        cleared: dict[Side | None, Measurement] = {}
        found: list[Critical] = []
        settled_at, all_clear = None, EARLIEST
        for result in reversed(results):
            if found and result.time < found[0].result.time:
                break
            if (result.time if result.precision == "time" else _last(result)) < all_clear:
                continue  # an earlier one, dated only by its month, may still stand
            critical, clears = self._verdict(result)
            if critical or len(clears) == 3:
                settled_at = settled_at or result.time
            if critical and (critical.side not in cleared or cleared[critical.side].time <= _last(result)):
                found.append(critical)
            for side in clears:
                cleared.setdefault(side, result)
            if len(cleared) == 3:
                all_clear = min(m.time for m in cleared.values())
        if not found:
            return None, settled_at
        worst = max(found, key=lambda c: (c.side is not None, _excess(c), "haemolysed" not in c.result.tags))
        result = worst.result
        last = _last(result)
        later = [m.source for m in results if m.time > last]
        later += [item.source for item in unusable if item.time and item.time > result.time]
        history = HISTORY if self.analyte.stable else self.analyte.look_back
        earlier = [m for m in self.chart.results(self.name, history) if m.time < result.time]
        beside = (m for m in results if result.time <= m.time <= last)
        return Critical(
            result,
            worst.side,
            worst.limit,
            worst.grade,
            earlier[-1] if earlier else None,
            next((m for m in beside if worst.side in self._verdict(m)[1]), None),
            later[-1] if later else None,
            self._stable_since(result, earlier),
        ), settled_at

    def doubt(self, unusable: list[SetAside], settled_at: datetime | None) -> Doubt | None:
        """The latest unusable result that may be critical or, failing that, the latest impossible one."""
        since = max(self.chart.as_of - self.analyte.look_back, settled_at or EARLIEST)
        open_items = [item for item in unusable if item.time is None or item.time >= since]
        open_items.sort(key=lambda item: item.time or EARLIEST, reverse=True)
        doubts = [doubt for item in open_items if (doubt := self._doubt(item))]
        impossible = (d for d in doubts if d.item.time and d.item.time != settled_at)
        return next((d for d in doubts if d.kind != "impossible"), None) or next(impossible, None)

    def _doubt(self, item: SetAside) -> Doubt | None:
        concept = CONCEPTS[self.name]
        words = [
            o
            for o in self.chart.observations
            if o.source == item.source and o.number is None and _concept_of(o) == self.name
        ]
        flagged = any(o.flag == "critical" for o in words)
        if item.reported is None:
            off_scale = flagged or any(o.answer.label.lower() in _OFF_SCALE for o in words)
            return Doubt(item, "off-scale") if off_scale else None
        if flagged:
            return Doubt(item, "flagged")
        if item.reason == "impossible":
            return Doubt(item, "impossible")
        has_unit = item.reason == "undated" and conversion(concept, item.reported_unit)
        units = (item.reported_unit,) if has_unit else (concept.unit, *self.analyte.units)
        critical_in, possible = [], False
        for unit in units:
            if (convert := conversion(concept, unit)) is None:
                continue
            value = item.reported * convert.factor + convert.offset
            if not concept.possible[0] <= value <= concept.possible[1]:
                continue
            possible = True
            time = item.time or self.chart.as_of
            guess = Measurement(item.source, self.name, time, value, item.comparator, item.reported, unit)
            if self._verdict(guess)[0]:
                critical_in.append(unit)
            elif self.analyte.ordinary[0] <= value <= self.analyte.ordinary[1]:
                return None
        if critical_in:
            return Doubt(item, "would-be-critical", critical_in[0])
        return None if possible or item.comparator else Doubt(item, "impossible")

    def _verdict(self, result: Measurement) -> tuple[Critical | None, tuple[Side | None, ...]]:
        """Whether it is critical, and which alerts it would end: low, high, or None for a flag alone."""
        limits = self.analyte.range(self.site, self._age_groups(result.time), result.tags)
        for side, limit in limits.items():
            if _reaches(result, side, limit):
                step = self.analyte.step
                step = step[_SIDES.index(side)] if isinstance(step, tuple) else step
                grade = 1 + int((abs(result.value - limit) + _HAIR) / step)
                return Critical(result, side, limit, grade), ("high" if side == "low" else "low", None)
        if result.flag == "critical":
            # Flagged, and no longer past a limit of ours: it takes the place of any alert before it.
            return Critical(result), () if result.comparator else _SIDES
        if not limits and any(tag in self.analyte.specimen for tag in result.tags):
            return None, ()
        clears = [side for side in _SIDES if _is_clear(result, side, limits)]
        if self.name == "potassium" and "haemolysed" in result.tags and "low" in clears:
            clears.remove("low")  # haemolysis raises it, and may be hiding a low one
        return None, (*clears, None) if len(clears) == 2 or not result.comparator else tuple(clears)

    def _age_groups(self, time: datetime) -> tuple[str, ...]:
        """Those that the patient was in at `time`. With no birth date, none: adult limits apply."""
        born, born_by = self.chart.patient.born, self.chart.patient.born_by
        age = self.chart.age(time) if born_by and time.year - born_by.year < 20 else None
        if age is None or born is None or age >= 18:
            return ()
        days = (self.chart.local(time).date() - born).days
        return AGE_GROUPS[: 1 + (days < 28) + (days < 3)]

    def _stable_since(self, result: Measurement, earlier: list[Measurement]) -> Measurement | None:
        """The first of three or more like results in a row, if one was critical 30 days before this."""
        stable = self.analyte.stable
        if stable is None or result.comparator or not stable.low < result.value < stable.high:
            return None
        alike = []
        for other in reversed(earlier):
            if other.comparator or abs(other.value - result.value) > stable.drift * other.value + _HAIR:
                break
            alike.append(other)
        known = any(result.time - m.time >= _LONG_STANDING and self._verdict(m)[0] for m in alike)
        return alike[-1] if known and len(alike) >= 2 else None


def _reaches(result: Measurement, side: Side, limit: float) -> bool:
    if result.is_at_most(limit + _HAIR) if side == "low" else result.is_at_least(limit - _HAIR):
        return True
    # 2.8 mmol/L of glucose is a little over 50 mg/dL, yet it is the limit as that laboratory would print it.
    points_inward = (result.comparator or "").startswith(">" if side == "low" else "<")
    converted = result.value != result.reported
    return converted and not points_inward and quantity(result).lstrip("<>≤≥") == in_unit_of(result, limit)


def _is_clear(result: Measurement, side: Side, limits: Range) -> bool:
    if side not in limits:
        return True
    return result.is_above(limits[side]) if side == "low" else result.is_below(limits[side])


def _excess(critical: Critical) -> tuple[int, float]:
    return critical.grade, abs(critical.result.value - (critical.limit or 0))


def _last(result: Measurement) -> datetime:
    """The last instant at which it may have been collected."""
    days = {"time": 0, "day": 1, "month": 31, "year": 366}[result.precision]
    return result.time + days * _DAY - timedelta(microseconds=1) if days else result.time
