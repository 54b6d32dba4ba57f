"""A question about this patient. It runs in the slow lane on a snapshot, so no job is handed a token."""

import secrets
from datetime import timedelta
from typing import Any

import msgspec
from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from agents.core.model import LANGUAGE_MODEL
from agents.core.run import Request
from agents.pipelines.catalogue import pipeline
from agents.pipelines.workflows import WORKFLOWS
from cds_service.assessment import Assessment
from cds_service.hooks.markdown import one_line
from cds_service.jobs.lane import is_overdue
from cds_service.smart import stops
from cds_service.smart.pages.answers import workup_of
from cds_service.smart.pages.consulting import every_result, finding_place, typed
from cds_service.smart.pages.showing import is_silent, refuse_if_silent, shown_findings, shown_unassessed
from cds_service.smart.visit import ChartUnavailable, Visit, current_visit
from cds_service.store.formats import JobInput, Unreadable
from cds_service.store.jobs import QUESTION, Job
from fhir_adapter.needs import Needs

routes = Blueprint("ask", __name__)

MOST_CHARACTERS = 2000

_WORKFLOW = "question"
_VOTERS = 3
_EARLIER = 5
_UNHEARD = timedelta(seconds=30)
# A review fetches only the results that its checks read, and the model would call the rest "not recorded".
_ALL_RESULTS = every_result(vitals=timedelta(days=7), others=timedelta(days=365))


@routes.get("/ask")
def ask() -> str:
    visit = current_visit()
    refuse_if_silent(visit, "workup")
    return _form(visit)


@routes.post("/ask")
def send() -> ResponseReturnValue:
    visit = current_visit()
    refuse_if_silent(visit, "workup")
    text, workflow = one_line(typed("question")), request.form.get("workflow", _WORKFLOW)
    if _unusable(visit):
        return _form(visit), 409
    if not text:
        return _form(visit, "Type a question first."), 422
    if len(text) > MOST_CHARACTERS:
        return _form(visit, f"It has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}."), 422
    if workflow not in visit.tenant.context.get(WORKFLOWS).by_name:
        return _form(visit, "Choose one of the kinds of answer in the list."), 422
    try:
        chart = visit.chart(Needs.union(pipeline("review").needs, _ALL_RESULTS))
    except ChartUnavailable as error:
        return _form(visit, f"{error} The question was not asked."), 502
    asked = Request(
        question=text, workflow=workflow, trajectories=_VOTERS if "vote" in request.form else None
    )
    # One form sent twice is one job; the same question from a new form is asked afresh.
    recipe = msgspec.msgpack.encode((visit.launch.user, typed("once"), asked))
    given, queue = JobInput(chart, visit.caller, asked), pipeline("workup").queue
    job = visit.runtime.store.queue.ask(visit.tenant.name, QUESTION, queue, given, recipe, visit.now).job
    if job is None:
        return _form(visit, "Too much is waiting to be answered. Try again in a few minutes."), 503
    return redirect(url_for(".question", job_id=job.id), 303)


@routes.get("/ask/<job_id>")
def question(job_id: str) -> str:
    visit = current_visit()
    job = _own_job(visit, job_id)
    given = _given(visit, job)
    if given is None:  # it may have ended between the two reads
        job = _own_job(visit, job_id)
        given = _given(visit, job)
    run = given if isinstance(given, Assessment) else None
    return render_template(
        "question.html",
        given=given,
        chart=given.chart if given else None,
        once=secrets.token_urlsafe(9),
        **_outcome(visit, job, run),
    )


@routes.get("/ask/<job_id>/outcome")
def outcome(job_id: str) -> str:
    """The part of the page that changes. Until the job ends it holds nothing from the chart."""
    visit = current_visit()
    job = _own_job(visit, job_id)
    return render_template("question_outcome.html", **_outcome(visit, job, _run(visit, job)))


def _own_job(visit: Visit, job_id: str) -> Job:
    """Raises Stop."""
    refuse_if_silent(visit, "workup")
    job = visit.runtime.store.jobs.get(visit.tenant.name, job_id)
    if job and job.patient_key != visit.patient_key:
        visit.note(job.run_id, refused=True)
        raise stops.not_found()
    if job is None or job.pipeline != QUESTION:
        raise stops.not_found()
    return job


def _run(visit: Visit, job: Job) -> Assessment | None:
    """Raises Stop."""
    run = visit.run(job.run_id) if job.run_id else None
    if run and is_silent(visit, "workup", run):
        raise stops.not_found()
    return run


def _given(visit: Visit, job: Job) -> Assessment | JobInput | None:
    """What holds the question and the chart. A job that crashed for good has neither. Raises Stop."""
    if run := _run(visit, job):
        return run
    if given := visit.runtime.store.jobs.input_of(job):
        visit.note(None)
    return given


def _outcome(visit: Visit, job: Job, run: Assessment | None) -> dict[str, Any]:
    if run is None:
        waiting, waited = job.state in ("queued", "running"), visit.now - job.asked_at
        return {
            "job": job,
            "run": None,
            "waiting": waiting,
            "progress": visit.runtime.store.jobs.progress(job),
            "unheard": job.state == "queued" and waited > _UNHEARD,
            "overdue": waiting and is_overdue(job, visit.now),
        }
    place, left = finding_place(run, "workup"), shown_unassessed(visit, run)
    rules = shown_findings(visit, run).items()
    return {
        "job": job,
        "run": run,
        "waiting": False,
        "place": place,
        "answer": workup_of(run),
        "why": " ".join(item.reason for item in left if item.id == "workup"),
        "alerts": {n: own for n, own in rules if own.severity in ("critical", "warning")},
        "broken": [item.reason for item in left if item.failed and item.id != "workup"],
    }


def _unusable(visit: Visit) -> str | None:
    """Why no question can be asked, and what to set."""
    if visit.tenant.context.site.of("workup").mode == "off":
        return 'Questions are switched off at this site, by findings.workup.mode = "off".'
    return visit.tenant.context.get(LANGUAGE_MODEL).unusable


def _form(visit: Visit, problem: str = "") -> str:
    workflows = visit.tenant.context.get(WORKFLOWS).by_name.values()
    return render_template(
        "ask.html",
        problem=problem,
        unusable=_unusable(visit),
        workflows=sorted(
            workflows, key=lambda own: (own.name != _WORKFLOW, own.name != "general", own.title)
        ),
        most=MOST_CHARACTERS,
        voters=_VOTERS,
        once=secrets.token_urlsafe(9),
        earlier=_earlier(visit),
    )


def _earlier(visit: Visit) -> list[tuple[Job, str]]:
    """This patient's latest questions, so that leaving the page loses none."""
    found = []
    for job in visit.runtime.store.jobs.questions(visit.tenant.name, visit.patient_key, _EARLIER):
        try:
            given = _given(visit, job)
        except (stops.Stop, Unreadable):  # erased or damaged, which must not keep a new one from being asked
            continue
        if given:
            found.append((job, given.request.question or ""))
    return found
