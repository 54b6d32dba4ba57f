"""How a run came to its findings, step by step, and the resources that it rests on."""

import math

from flask import Blueprint, render_template, url_for

from agents.core.wording import quantity
from cds_service.assessment import Assessment
from cds_service.smart import stops
from cds_service.smart.pages.outline import Outliner, Span, kind_of
from cds_service.smart.pages.showing import (
    is_unheard,
    refuse_if_silent,
    shown_findings,
    shown_headers,
    silent_checks,
)
from cds_service.smart.pages.steps import Describer
from cds_service.smart.pages.timeline import Timeline, heard_steps, timeline
from cds_service.smart.visit import Visit, current_visit
from cds_service.store.jobs import QUESTION, Job
from cds_service.store.runs import Header
from fhir_adapter.concepts import CONCEPTS
from fhir_adapter.timeline import Measurement

routes = Blueprint("trajectory", __name__)

_HEADERS = 100
_OTHER_RUNS = 6
_NEIGHBOURS = 4
_VIA = {"app": "This app", "api": "The API", "cli": "The command line"}


@routes.get("/runs/<run_id>/trajectory")
def trajectory(run_id: str) -> str:
    visit = current_visit()
    run, silent = _heard_run(visit, run_id)
    line = timeline(run, silent)
    _link_findings(visit, run, line)
    _link_slow_runs(visit, line)
    job = _maker(visit, run)
    headers = shown_headers(visit, _HEADERS)
    return render_template(
        "trajectory.html",
        run=run,
        chart=run.chart,
        line=line,
        home=own_page(run) or Span("Findings", url_for("smart.app.overview.run", run_id=run.id)),
        via=_VIA.get(run.caller.via, f"The EHR ({run.caller.via})"),
        starter=_starter(headers, job),
        is_partial=job is not None and job.pipeline != QUESTION,
        others=[header for header in headers if header.id != run.id][:_OTHER_RUNS],
    )


@routes.get("/runs/<run_id>/steps/<int:place>")
def step(run_id: str, place: int) -> str:
    """One step, with nothing left out."""
    run, silent = _heard_run(current_visit(), run_id)
    if (found := heard_steps(run, silent).get(place)) is None:
        raise stops.not_found()
    entry = Describer(run, silent, math.inf)(place, found)
    return render_template("step.html", run=run, chart=run.chart, entry=entry)


@routes.get("/runs/<run_id>/sources/<int:place>")
def source(run_id: str, place: int) -> str:
    """A resource as the run's snapshot holds it. A panel or a blood pressure is several items of one."""
    visit = current_visit()
    run, _ = _heard_run(visit, run_id)
    items, outliner = list(run.chart.items()), Outliner(run)
    if place >= len(items):
        raise stops.not_found()
    reference = items[place].source
    own = [item for item in items if item.source == reference]
    results = [item for item in own if isinstance(item, Measurement) and item.concept in CONCEPTS]
    return render_template(
        "source.html",
        run=run,
        chart=run.chart,
        reference=reference,
        kind=kind_of(reference),
        name=", ".join(dict.fromkeys(map(outliner.name, own))),
        results=[(result, _around(run, result)) for result in results],
        records=[outliner.record(item) for item in own if not isinstance(item, Measurement)],
        set_aside=[item for item in run.chart.set_aside if item.source == reference],
        citing={n: f for n, f in shown_findings(visit, run).items() if reference in f.sources},
        outliner=outliner,
        quantity=quantity,
    )


def _heard_run(visit: Visit, run_id: str) -> tuple[Assessment, set[str]]:
    """A run, and the checks that are silent in it. Raises Stop."""
    refuse_if_silent(visit)
    run = visit.run(run_id)
    silent = silent_checks(visit, run)
    if is_unheard(run.pipeline, silent):
        raise stops.not_found()
    return run, silent


def _link_findings(visit: Visit, run: Assessment, line: Timeline) -> None:
    shown = shown_findings(visit, run)
    for check, entry in line.checks.items():
        if not (own := {place: finding for place, finding in shown.items() if finding.id == check}):
            continue
        first = next(iter(own.values()))  # the most pressing
        others = f", and {len(own) - 1} more" * (len(own) > 1)
        entry.remark = f"{first.summary.rstrip('.')}{others}. {entry.remark}".strip()
        # A differential that was asked for has no severity, which must not read as "no alert".
        entry.status = None if run.pipeline == "differential" else ("", first.severity)
        for place, finding in own.items():
            url = url_for("smart.app.findings.finding", run_id=run.id, place=place)
            entry.links.append(Span(finding.summary if others else "Open the finding", url))


def _link_slow_runs(visit: Visit, line: Timeline) -> None:
    """Also to a run that has ended since."""
    for asked, entry in line.slow:
        if asked.trajectory:
            label = "Its steps" if asked.state == "done" else "The steps of the earlier result that was shown"
            entry.links.append(Span(label, url_for(".trajectory", run_id=asked.trajectory)))
        job = visit.runtime.store.jobs.get(visit.tenant.name, asked.job) if asked.job else None
        if job and job.run_id and job.run_id != asked.trajectory:
            entry.links.append(Span("Its steps", url_for(".trajectory", run_id=job.run_id)))
            if asked.state == "pending":
                entry.status = ("Done since", "info") if job.state == "done" else ("Failed since", "failed")
        elif job and asked.state == "pending" and job.state in ("failed", "replaced"):
            entry.status = ("Failed since", "failed") if job.state == "failed" else ("Replaced", "empty")
        entry.opened = bool(entry.links)


@routes.app_template_global()
def own_page(run: Assessment) -> Span | None:
    """Where a question, a differential or a message is shown whole."""
    if run.pipeline in ("differential", "message"):
        return Span(run.pipeline.capitalize(), url_for(f"smart.app.{run.pipeline}.result", run_id=run.id))
    job = _maker(current_visit(), run) if run.pipeline == QUESTION else None
    return Span("Answer", url_for("smart.app.ask.question", job_id=job.id)) if job else None


def _maker(visit: Visit, run: Assessment) -> Job | None:
    return visit.runtime.store.jobs.that_made(visit.tenant.name, visit.patient_key, run.id)


def _starter(headers: list[Header], job: Job | None) -> Header | None:
    """The review that queued a slow run, which was sealed at the instant that it asked."""
    if job is None or job.pipeline == QUESTION:
        return None
    return next(
        (h for h in reversed(headers) if h.pipeline == "review" and h.sealed_at == job.asked_at), None
    )


def _around(run: Assessment, result: Measurement) -> list[Measurement]:
    """The results of its kind just before and after it, newest first."""
    series = run.chart.results(result.concept)
    at = series.index(result)
    return list(reversed(series[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS + 1]))
