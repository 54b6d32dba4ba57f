"""Low eGFR and albuminuria that persist, by KDIGO 2024."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from operator import attrgetter

from msgspec import Struct

from agents.core.tool import tool
from agents.tools.circumstances import HospitalTimes, Span, Spans
from agents.tools.kidney import ADULT, egfr, gfr_stage
from agents.tools.kidney_injury import ACUTE
from fhir_adapter.chart import Chart
from fhir_adapter.timeline import Measurement
from fhir_adapter.times import EARLIEST

__all__ = ["CHRONIC", "KidneyCourse", "Marker", "Persistence", "gfr_series", "kidney_course"]

CHRONIC = timedelta(days=90)
_DAY, _MONTH, _YEAR = timedelta(days=1), timedelta(days=30), timedelta(days=365)
_LENGTHS = {"time": timedelta(0), "day": timedelta(0), "month": _MONTH, "year": _YEAR}
_UNSTEADY = 1.25
"""Two eGFRs within a week that differ by this factor show an acute illness."""
_OPPOSITE = {None: "", "<": ">", "<=": ">", ">": "<", ">=": "<"}
_time_of = attrgetter("result.time")


class Marker(Struct, frozen=True, omit_defaults=True):
    """One eGFR or albumin-to-creatinine ratio."""

    result: Measurement
    """What was measured, which for an eGFR may be a creatinine."""
    value: float
    abnormal: bool
    stage: int
    """The place in GFR_STAGES from 1, or the A category; 0 if a bound leaves it open."""
    sign: str = ""
    """ "<" or ">" if `value` is only a bound."""


class Persistence(Struct, frozen=True):
    """Abnormal results over at least 90 days, with no normal one among or after them."""

    first: Marker
    latest: Marker
    stage_since: datetime
    """Since when every result has been at the stage of `latest`, or worse."""


class KidneyCourse(Struct, frozen=True, omit_defaults=True):
    gfr: Marker | None = None
    """The latest eGFR outside an acute injury."""
    acr: Marker | None = None
    low_gfr: Persistence | None = None
    albuminuria: Persistence | None = None
    newest: datetime | None = None
    """The time of the newest usable result."""
    acute_since: datetime | None = None
    """Set if the newest eGFR was left out as part of an acute injury."""


@tool
def kidney_course(
    chart: Chart,
    within: timedelta,
    injuries: tuple[Span, ...],
    gfr_limit: float = 60,
    acr_limit: float = 30,
    leave_out: tuple[str, ...] = (),
    site_codes: tuple[str, ...] = (),
) -> KidneyCourse:
    """Whether eGFR has stayed below `gfr_limit`, or urine ACR at or above `acr_limit` mg/g, for 90 days.

    `injuries` are the acute ones, oldest first. `leave_out` names results that are not to be used.
    """
    skipped = set(leave_out)
    gfrs = [m for m in gfr_series(chart, within, gfr_limit) if m.result.source not in skipped]
    acrs = [
        a for m in chart.results("urine-acr", within) if m.source not in skipped and (a := _acr(m, acr_limit))
    ]
    injured, hospital = Spans(injuries), HospitalTimes(chart, site_codes)
    times, values = [m.result.time for m in gfrs], [m.value for m in gfrs]

    def acute(marker: Marker) -> bool:
        return injured.touch(marker.result.time)

    def unwell(marker: Marker) -> bool:
        if hospital.cover(marker.result):
            return True
        time = marker.result.time
        week = values[bisect_left(times, time - ACUTE) : bisect_right(times, time + ACUTE)]
        return bool(week) and max(week) >= _UNSTEADY * min(week)

    gfr, acr = (next((m for m in reversed(series) if not acute(m)), None) for series in (gfrs, acrs))
    return KidneyCourse(
        gfr,
        acr,
        _persistence(gfrs, acute, unwell),
        _persistence(acrs, acute, unwell),
        max((series[-1].result.time for series in (gfrs, acrs) if series), default=None),
        injuries[-1][0] if gfrs and acute(gfrs[-1]) else None,
    )


def _persistence(
    markers: Sequence[Marker], acute: Callable[[Marker], bool], unwell: Callable[[Marker], bool]
) -> Persistence | None:
    last_normal = next((m.result.time for m in reversed(markers) if not m.abnormal), None)
    run = markers[bisect_right(markers, last_normal, key=_time_of) :] if last_normal else markers
    steady = [m for m in run if not acute(m)]
    if not steady or not _apart(run[0], steady[-1], CHRONIC):
        return None
    first, latest = run[0], steady[-1]
    well = next((m for m in reversed(steady) if not unwell(m)), None)
    if well is None:  # two illnesses months apart prove nothing; it takes a third occasion
        if not any(_apart(first, m, _MONTH) and _apart(m, latest, _MONTH) for m in steady):
            return None
    elif _apart(first, well, CHRONIC) and not _apart(well, latest, _YEAR):
        latest = well
    since = latest.result.time
    for marker in reversed([m for m in steady if m.result.time < since]):
        if marker.stage < latest.stage:
            break
        since = marker.result.time
    return Persistence(first, latest, since)


def _apart(earlier: Marker, later: Marker, span: timedelta) -> bool:
    """By calendar days, so that the hour of the appointment decides nothing."""
    start = earlier.result.time + _LENGTHS[earlier.result.precision]
    return later.result.time.date() - start.date() >= span


def gfr_series(chart: Chart, within: timedelta | None, limit: float = 60) -> list[Marker]:
    """From each creatinine, and from the laboratory's own eGFR where there is none within a day."""
    computed, sex = [], chart.patient.sex
    for result, age in _with_ages(chart, chart.results("creatinine", within)):
        if sex and age >= ADULT and result.value > 0:
            computed.append((result, egfr.function(age, sex, result.value), _OPPOSITE[result.comparator]))
    times = [result.time for result, _, _ in computed]
    unadjusted = {m.time for m in chart.results("egfr", within) if "race-adjusted" not in m.tags}
    reported = [
        (m, m.value, (m.comparator or "")[:1])
        for m in chart.results("egfr", within)
        if bisect_left(times, m.time - _DAY) == bisect_right(times, m.time + _DAY)
        and not ("race-adjusted" in m.tags and m.time in unadjusted)
    ]
    markers = [_gfr(result, round(value), sign, limit) for result, value, sign in computed + reported]
    return sorted(filter(None, markers), key=_time_of)


def _with_ages(chart: Chart, results: Sequence[Measurement]) -> Iterator[tuple[Measurement, int]]:
    """Each with the whole years at the time, or 0 if those are not known."""
    years, near_birthday = 0, EARLIEST
    for result in results:
        if result.time >= near_birthday and (age := chart.age(result.time)):
            years, near_birthday = int(age), result.time + timedelta(days=363 - 365 * (age % 1))
        yield result, years


def _gfr(result: Measurement, value: int, sign: str, limit: float) -> Marker | None:
    """None for a bound that could lie on either side of the limit."""
    if sign == ">":  # laboratories write both ">59" and ">60"
        return Marker(result, value, False, 1 if value >= 89 else 0, sign) if value + 1 >= limit else None
    if sign == "<":
        return Marker(result, value, True, 6 if value <= 15 else 0, sign) if value <= limit else None
    return Marker(result, value, value < limit, gfr_stage(value))


def _acr(result: Measurement, limit: float) -> Marker | None:
    # KDIGO's limits in mg/mmol are a tenth of those in mg/g, although the true factor is 8.84.
    molar = "mol" in result.reported_unit.lower()
    value = round(result.value * 10 / 8.84, 6) if molar else result.value
    sign = (result.comparator or "")[:1]
    if sign == "<":
        return Marker(result, value, False, 1, sign) if value <= limit * 1.15 else None  # "<3.4 mg/mmol"
    if sign == ">":
        return Marker(result, value, True, 3 if value >= 300 else 0, sign) if value >= limit else None
    return Marker(result, value, value >= limit, 1 + (value >= 30) + (value > 300))
