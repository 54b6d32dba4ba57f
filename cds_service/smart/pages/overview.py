"""The overview: all that one review found, and all that it could not tell."""

from collections import Counter
from datetime import timedelta
from typing import Any

from flask import Blueprint, Response, make_response, redirect, render_template, request, url_for

from agents.core.wording import capital, counted, listed
from cds_service.assessment import Assessment
from cds_service.smart.pages.showing import refuse_if_silent, shown_headers, silent_checks
from cds_service.smart.pages.standing import is_under_way, standing_of
from cds_service.smart.stops import Stop
from cds_service.smart.visit import ChartUnavailable, Visit, current_visit
from fhir_adapter.chart import Chart
from fhir_adapter.sections import SECTION_LABELS, SECTIONS, Gap

__all__ = ["routes"]

routes = Blueprint("overview", __name__)

_FRESH = timedelta(minutes=2)
"""A user's review is shown again for this long, so that reloading does not make one record after another."""
_OLD = timedelta(minutes=15)
_MOST_JOBS = 8
_RECORDS = {
    "review": "Chart review",
    "discharge": "Discharge review",
    "orders": "Order check",
    "chest": "Radiograph reading",
    "workup": "Workup",
    "ask": "Question",
    "differential": "Differential",
    "message": "Patient's message",
    "fusion": "Combined risk",
}
_GAPS = {"unavailable": "Not seen", "partial": "Seen in part"}
_UNREAD = {"malformed": "that could not be read in full", "future": "dated in the future"}
_UNUSABLE = {
    "undated": "with no date",
    "no-unit": "with no unit",
    "bad-unit": "with a unit that cannot be used",
    "impossible": "with an impossible value",
    "other-patient": "of another patient",
}


@routes.get("/")
def home() -> Response:
    visit = current_visit()
    refuse_if_silent(visit)
    try:
        return _page(visit, _recent_review(visit) or visit.review())
    except ChartUnavailable as error:
        return _no_review(visit, error)


@routes.post("/review")
def review() -> Response:
    visit = current_visit()
    refuse_if_silent(visit)
    try:
        return make_response(redirect(url_for(".run", run_id=visit.review().id), 303))
    except ChartUnavailable as error:
        return _no_review(visit, error)


@routes.get("/runs/<run_id>")
def run(run_id: str) -> Response:
    """With `waiting` jobs, 204 for as long as all are under way. That shows no record, so none is audited."""
    visit = current_visit()
    refuse_if_silent(visit)
    jobs = [
        visit.runtime.store.jobs.get(visit.tenant.name, id)
        for id in request.args.getlist("waiting")[:_MOST_JOBS]
    ]
    if jobs and all(is_under_way(visit, job) for job in jobs):
        return Response(status=204)
    return _page(visit, visit.run(run_id))


@routes.app_template_filter()
def record_title(pipeline: str) -> str:
    return _RECORDS.get(pipeline, capital(pipeline))


@routes.app_template_global()
def seconds_until_old(run: Assessment) -> int:
    """0 once the chart may well have moved on."""
    return max(round((run.chart.as_of + _OLD - current_visit().now).total_seconds()), 0)


def _recent_review(visit: Visit) -> Assessment | None:
    for header in visit.headers():
        if header.pipeline == "review" and visit.now - header.sealed_at <= _FRESH:
            try:
                found = visit.run(header.id)
            except Stop:
                return None
            # Another user may be allowed to see more of the chart, or less.
            own = found.caller.user == visit.launch.user and found.chart.live
            return found if own and visit.now - found.chart.as_of <= _FRESH else None
    return None


def _page(visit: Visit, run: Assessment) -> Response:
    standing = standing_of(visit, run)
    given: dict[str, Any] = {
        "standing": standing,
        "counts": Counter(entry.finding.severity for entry in standing.entries),
        "gaps": [*_gaps(run.chart), *(f"Left out: {line}." for line in _set_aside(run.chart, _UNREAD))],
        "set_aside": _set_aside(run.chart, _UNUSABLE),
        "silent": sorted(silent_checks(visit, run)),
    }
    return make_response(
        render_template("overview.html", run=run, chart=run.chart, headers=shown_headers(visit), **given)
    )


def _no_review(visit: Visit, error: ChartUnavailable) -> Response:
    return make_response(render_template("no_review.html", why=str(error), headers=shown_headers(visit)))


def _gaps(chart: Chart) -> list[str]:
    sections: dict[Gap, list[str]] = {}
    for section in SECTIONS:
        if gap := chart.gap(section):
            sections.setdefault(gap, []).append(SECTION_LABELS[section])
    return [
        f"{_GAPS[gap.state]}: {listed(labels)} ({gap.reason.rstrip('.')})."
        for gap, labels in sections.items()
    ]


def _set_aside(chart: Chart, reasons: dict[str, str]) -> list[str]:
    """What was meant to be used and could not be. At a past time, later results are simply not there yet."""
    counts = Counter[str](item.reason for item in chart.set_aside if chart.live or item.reason != "future")
    return [
        f"{counted(counts[reason], 'item')} {words}" for reason, words in reasons.items() if counts[reason]
    ]
