"""A risk as people out of 100, with its drivers and its course.

The course is worked out afresh from the stored chart. It is drawn only if doing so gives the recorded figure.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from agents.core.context import Context
from agents.core.errors import CheckFailed, NotAssessed
from agents.core.finding import Driver, Finding, Probability
from agents.core.wording import percent
from agents.pipelines.checks import icu_risk
from agents.pipelines.fusion import risks as fusion
from agents.risk.calibration import calibration_used
from agents.risk.variables import FIRST_HOUR, WINDOW_HOURS
from agents.tools.cognition import risk as dementia
from cds_service.assessment import Assessment
from cds_service.smart.pages.plots import Line, Plot, Point
from cds_service.smart.pages.series import driver_plots, recorded_scores
from fhir_adapter.chart import Chart

__all__ = ["Risk", "risk_of"]

_OUTCOMES = {
    "icu-mortality": "would die before leaving hospital",
    "long-stay": "would still be in hospital 7 days after ICU admission",
    "dementia-risk": "would develop dementia within 5 years, if they lived that long",
}
_STEP_HOURS = 3
_CHANGED = "The model or its calibration has changed since this record, so its course cannot be worked out."

_Estimates = list[tuple[datetime, Probability]]


class Bar(NamedTuple):
    driver: Driver
    length: float
    """As a percentage of the longest."""
    odds: str
    """What it multiplies the odds by."""
    plots: list[Plot]


class Risk(NamedTuple):
    probability: Probability
    outcome: str
    bars: list[Bar]
    course: Plot | None
    course_note: str

    @property
    def people(self) -> str:
        value = self.probability.value
        return "Fewer than 1" if value < 0.01 else "More than 99" if value > 0.99 else f"{value * 100:.0f}"

    @property
    def figures(self) -> int:
        """How many of the hundred to fill in. A risk is never drawn as none or as certain."""
        return min(max(round(self.probability.value * 100), 1), 99)


def risk_of(run: Assessment, finding: Finding, context: Context) -> Risk | None:
    if finding.probability is None:
        return None
    icu = finding.id in icu_risk.WORDS
    admitted = datetime.fromisoformat(finding.episode) if icu and finding.episode else None
    longest = max((abs(driver.effect) for driver in finding.drivers), default=0) or 1
    bars = []
    for number, driver in enumerate(finding.drivers):
        plots, odds = driver_plots(run, driver, admitted), math.exp(driver.effect)
        for plot in plots:
            plot.id += f"-{number}"
        bars.append(
            Bar(driver, round(100 * abs(driver.effect) / longest, 1), f"{odds:.{1 + (odds < 1)}f}", plots)
        )
    try:
        course, note = _course(run, finding, finding.probability, context, admitted)
    except CheckFailed:
        course, note = None, _CHANGED
    return Risk(finding.probability, _OUTCOMES.get(finding.id, "would have this outcome"), bars, course, note)


def _course(
    run: Assessment, finding: Finding, given: Probability, context: Context, admitted: datetime | None
) -> tuple[Plot | None, str]:
    if admitted is None and finding.id != dementia.ID:
        return None, ""
    name, version = (
        (icu_risk.MODEL.name, context.get(icu_risk.MODEL).version)
        if admitted
        else (dementia.MODEL.name, context.get(dementia.MODEL).version)
    )
    if run.result.versions.get(name) != version:
        return None, _CHANGED
    local = calibration_used(context, run.result.versions, finding.id)

    def calibrated(shipped: Probability, hour: float | None) -> Probability:
        return local.apply(shipped, hour) if local else shipped

    if admitted:
        estimates = list(_over_the_stay(run.chart, finding.id, context, admitted, calibrated))
        note = (
            "Earlier points are worked out now, by the same model, from the results collected by each hour. "
            "Some of those may have been reported later."
        )
    else:
        estimates = list(_over_the_tests(run, finding, context, calibrated))
        note = "Earlier points are worked out now, by the same model, from each earlier MMSE."
    if estimates and (finding.trajectory or run.pipeline == fusion.NAME):
        own = (
            f"This is the ICU model alone. The combined estimate above is made once, at hour {WINDOW_HOURS}."
        )
        return _plot(run.chart, estimates, admitted, recorded=False), f"{own} {note}"
    if not estimates or abs(estimates[-1][1].value - given.value) > 0.0005:
        return None, _CHANGED
    if len(estimates) < 2:
        return None, "This is the first estimate that the model can make, so there is no course yet."
    return _plot(run.chart, [*estimates[:-1], (estimates[-1][0], given)], admitted), note


def _over_the_stay(
    chart: Chart,
    id: str,
    context: Context,
    admitted: datetime,
    calibrated: Callable[[Probability, float | None], Probability],
) -> Iterator[tuple[datetime, Probability]]:
    from agents.risk.assessment import icu_risks  # numpy is imported only where a model is used

    end = min(chart.as_of, admitted + timedelta(hours=WINDOW_HOURS))
    hours = (admitted + timedelta(hours=hour) for hour in range(FIRST_HOUR, WINDOW_HOURS, _STEP_HOURS))
    for time in (*(time for time in hours if end - time >= timedelta(hours=1)), end):
        try:
            found = icu_risks(
                chart if time == end else _until(chart, time), context.get(icu_risk.MODEL), admitted
            )
        except NotAssessed:
            continue
        yield time, calibrated(found.risks[id].probability, found.hours)


def _until(chart: Chart, time: datetime) -> Chart:
    earlier = {
        name: series[: bisect_right(series, time, key=lambda m: m.time)]
        for name, series in chart.measurements.items()
    }
    return replace(chart, as_of=time, measurements=earlier)


def _over_the_tests(
    run: Assessment,
    finding: Finding,
    context: Context,
    calibrated: Callable[[Probability, float | None], Probability],
) -> Iterator[tuple[datetime, Probability]]:
    from agents.risk.dementia import Visit

    model, sex = context.get(dementia.MODEL), run.chart.patient.sex
    for score in recorded_scores(run):
        age = run.chart.age(score.time)
        applies = age is not None and model.ages[0] <= int(age) <= model.ages[1]
        if (
            age
            and applies
            and score.scale == "mmse"
            and not score.during
            and score.value >= model.lowest_mmse
        ):
            visit = Visit(age, None if sex is None else sex == "male", score.value)
            value, (low, high) = model.dementia.risk(visit), model.dementia.interval(visit)
            yield score.time, calibrated(Probability(value, low, high, model.base_rate), None)


def _plot(chart: Chart, estimates: _Estimates, admitted: datetime | None, recorded: bool = True) -> Plot:
    points = [
        Point(
            time,
            100 * p.value,
            percent(p.value),
            cited=recorded and time == estimates[-1][0],
            precision="time" if admitted else "day",
            remark=f"95% interval {percent(p.low)} to {percent(p.high)}",
            interval=(100 * p.low, 100 * p.high),
        )
        for time, p in estimates
    ]
    base_rate = estimates[-1][1].base_rate
    highest = max(base_rate, *(p.high for _, p in estimates))
    return Plot(
        "course",
        "Estimate",
        "%",
        points,
        chart.timezone,
        [Line(100 * base_rate, "Base rate", percent(base_rate))],
        (0, next(top for top in (20, 40, 60, 80, 100) if top >= min(110 * highest, 100))),
        hours_from=admitted,
        key=("As recorded", "Worked out now"),
    )
