"""Which of a chart's values to plot for a finding or a driver, in the unit that its clinicians know."""

import re
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

import msgspec

from agents.core.finding import Driver, Finding, Limit
from agents.core.trajectory import ToolCalled
from agents.core.wording import in_unit_of, number, quantity
from agents.knowledge.cognition import COGNITION
from agents.risk.variables import ROW, VARIABLES, WINDOW_HOURS
from agents.tools.cognition.scores import Score
from agents.tools.trends.series import results_of
from cds_service.assessment import Assessment
from cds_service.smart.pages.plots import Line, Plot, Point
from fhir_adapter.chart import Chart
from fhir_adapter.concepts import CONCEPTS
from fhir_adapter.timeline import Measurement
from fhir_adapter.units import conversion

__all__ = ["driver_plots", "finding_plots", "recorded", "recorded_scores"]

_MOST_PLOTS = 8
_REMARKS = {"from-creatinine": "from creatinine", "summed": "sum of its parts"}


def recorded(run: Assessment, tool: str) -> list[ToolCalled]:
    """A tool's calls that gave a result."""
    return [s for s in run.result.steps if isinstance(s, ToolCalled) and s.tool == tool and s.result]


def recorded_scores(run: Assessment) -> tuple[Score, ...]:
    """The cognitive scores, as the run read them."""
    found: list[Any] = [
        s for call in recorded(run, "cognitive_record")[:1] for s in call.result.get("scores", ())
    ]
    return msgspec.convert(found, tuple[Score, ...])


def finding_plots(run: Assessment, finding: Finding) -> list[Plot]:
    """What it has limits for, and then whatever else it cites."""
    chart, cited = run.chart, set(finding.sources)
    plots = list(_score_plots(run, cited, finding.limits))
    limited = dict.fromkeys(limit.series for limit in finding.limits if limit.series in CONCEPTS)
    series = {name: results for name in limited if (results := results_of(chart, name, None))}
    # One resource may hold both pressures, or the creatinine behind an eGFR: the rule judged only one.
    rest = cited - {m.source for results in series.values() for m in results}
    series |= {name: list(chart.results(name)) for name in _concepts(chart, rest, "") if name not in series}
    for name, results in series.items():
        limits = [limit for limit in finding.limits if limit.series == name]
        plots.append(_plot(chart, _around(results, cited, chart.as_of), cited, limits, len(results)))
    points = recorded(run, "news2_score") if finding.id == "news2" else []
    for plot in plots:
        if points and plot.id in points[-1].result["points"]:
            plot.tag = f"Scores {points[-1].result['points'][plot.id]}"
    return [plot for plot in plots if plot.lines or len(plot.points) > 1][:_MOST_PLOTS]


def driver_plots(run: Assessment, driver: Driver, admitted: datetime | None) -> list[Plot]:
    """With `admitted`, over the hours that the ICU model read, against its unremarkable range."""
    chart, cited = run.chart, set(driver.sources)
    plots = list(_score_plots(run, cited, ()))
    for name in _concepts(chart, cited, driver.text):
        results = chart.results(name)
        if admitted is None or name not in ROW:
            plots.append(_plot(chart, _around(results, cited, chart.as_of), cited, (), len(results)))
            continue
        end = admitted + timedelta(hours=WINDOW_HOURS)
        if seen := [m for m in results if admitted <= m.time <= end]:
            period = admitted, min(end, chart.as_of)
            plots.append(_plot(chart, seen, cited, list(_usual_range(name)), period=period))
    return plots


def _concepts(chart: Chart, cited: Collection[str], text: str) -> list[str]:
    """Those with a cited result. Of several in one resource, those that the text names, if it names any."""
    by_source: dict[str, list[str]] = {}
    for name, results in chart.measurements.items():
        for m in results:
            for source in m.based_on if "summed" in m.tags else (m.source,):
                if source in cited and not name.startswith("gcs-"):
                    by_source.setdefault(source, []).append(name)
    chosen = (
        [name for name in names if CONCEPTS[name].label.split()[0].lower() in text.lower()] or names
        for names in by_source.values()
    )
    return list(dict.fromkeys(name for names in chosen for name in names))


def _is_cited(result: Measurement, cited: Collection[str]) -> bool:
    return result.source in cited or ("summed" in result.tags and any(s in cited for s in result.based_on))


def _around(results: Sequence[Measurement], cited: Collection[str], now: datetime) -> Sequence[Measurement]:
    """All from the first that is cited, and enough before it to give it a setting without crowding it."""
    first = next((m.time for m in results if _is_cited(m, cited)), results[-1].time)
    since = first - max(2 * (results[-1].time - first), now - first, timedelta(days=2))
    if len(results) > 1 and results[-2].time < since:
        since = results[-2].time - 2 * (results[-1].time - results[-2].time)
    return [m for m in results if m.time >= since]


def _usual_range(name: str) -> Iterator[Limit]:
    variable, (least, most) = VARIABLES[ROW[name]], CONCEPTS[name].possible
    if variable.low > max(least, 0):
        yield Limit(name, "<", variable.low, "Low for the model")
    if variable.high < most and name != "pao2":
        yield Limit(name, ">", variable.high, "High for the model")


def _plot(
    chart: Chart,
    results: Sequence[Measurement],
    cited: Collection[str],
    limits: Sequence[Limit],
    in_all: int = 0,
    period: tuple[datetime, datetime] | None = None,
) -> Plot:
    """In the unit of the latest cited result, whichever the others came in."""
    lead = next((m for m in reversed(results) if _is_cited(m, cited)), results[-1])
    concept = CONCEPTS[lead.concept]
    unit = re.sub(r"^[-\d.]+ ?", "", in_unit_of(lead, lead.value))
    convert = conversion(concept, lead.reported_unit) if unit != concept.shown_unit else None

    def shown(value: float) -> float:
        return (value - convert.offset) / convert.factor if convert else value

    def point(m: Measurement) -> Point:
        text, remarks = quantity(m), [_REMARKS.get(tag, tag) for tag in m.tags]
        if m.reported_unit != lead.reported_unit and not text.endswith(unit):
            text, remarks = (
                (m.comparator or "") + in_unit_of(lead, m.value),
                [f"reported as {text}", *remarks],
            )
        return Point(
            m.time, shown(m.value), text, _is_cited(m, cited), m.source, m.precision, ", ".join(remarks),
            bound=m.comparator is not None,
        )  # fmt: skip

    lines = [Line(shown(x.value), x.label, in_unit_of(lead, x.value, exact=True), x.beyond) for x in limits]
    return Plot(
        concept.name,
        concept.label,
        unit,
        [point(m) for m in results],
        chart.timezone,
        lines,
        highest=shown(concept.possible[1]),
        period=period,
        hours_from=period[0] if period else None,
        left_out=max(in_all - len(results), 0),
    )


def _score_plots(run: Assessment, cited: Collection[str], limits: Sequence[Limit]) -> Iterator[Plot]:
    scores, scales = recorded_scores(run), COGNITION.load().scales
    for key in dict.fromkeys(s.scale for s in scores if s.source in cited and s.scale in scales):
        points = [
            Point(s.time, s.value, number(s.value, 1), s.source in cited, s.source, "day", s.during or "")
            for s in scores
            if s.scale == key
        ]
        lines = [Line(x.value, x.label, number(x.value, 1), x.beyond) for x in limits if x.series == key]
        yield Plot(key, scales[key].label, "", points, run.chart.timezone, lines, highest=scales[key].highest)
