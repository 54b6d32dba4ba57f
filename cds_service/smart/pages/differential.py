"""The interview. Each round is a run of its own, which holds all that was told, so nothing else is kept."""

import logging
import math

import msgspec
from flask import Blueprint, Response, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from msgspec.structs import replace
from werkzeug.exceptions import RequestEntityTooLarge

from agents.core.endpoint import transcribe
from agents.core.errors import BadSetting
from agents.core.model import NO_MODEL, ModelFailed
from agents.core.run import Request
from agents.pipelines.differential.consulting import PERSON
from agents.pipelines.differential.corrections import told_more
from agents.pipelines.differential.report import Report
from agents.tools.diagnoses import INDEXED
from cds_service.assessment import Assessment
from cds_service.consultation import report_as_json
from cds_service.language_model import speech_target
from cds_service.reasons import by_reader
from cds_service.smart import stops
from cds_service.smart.pages.consulting import LEFT_OUT, consulted, finding_place, own_run, typed
from cds_service.smart.pages.outline import Outliner
from cds_service.smart.pages.showing import refuse_if_silent
from cds_service.smart.visit import current_visit
from cds_service.web import json_response, request_body

log = logging.getLogger(__name__)

routes = Blueprint("differential", __name__)

_ANSWERS = {"yes": True, "no": False, "unknown": None}
_OLDEST = 120


@routes.get("/differential")
def differential() -> str:
    refuse_if_silent(current_visit(), "differential")
    return _opening()


@routes.post("/differential")
def begin() -> ResponseReturnValue:
    refuse_if_silent(current_visit(), "differential")
    if not (text := typed("text")):
        return _opening(problem="Describe the complaint first."), 422
    return _round(Request(text=text))


@routes.get("/differential/<run_id>")
def result(run_id: str) -> str:
    run = own_run(current_visit(), "differential", run_id)
    report = _report(run)
    if report.reason and not report.triage:
        return _opening(run.request.text or "", report.reason)
    return _result(run, report)


@routes.post("/differential/<run_id>")
def go_on(run_id: str) -> ResponseReturnValue:
    visit = current_visit()
    run = own_run(visit, "differential", run_id)
    report = _report(run)
    try:
        asked = _answered(run.request, report)
    except ValueError as error:
        return _result(run, report, str(error)), 422
    asked = told_more(asked, report, typed("text"), visit.tenant.context)
    with_results = "without-results" not in request.form
    if (asked, with_results) == (run.request, _has_results(run)):
        return _result(run, report, "Answer a question, or add what else you know."), 422
    return _round(asked, with_results)


@routes.post("/speech")
def speech() -> Response:
    """A recording as text, for the clinician to check. It is the whole body, so it never touches a disk."""
    visit = current_visit()
    refuse_if_silent(visit, "differential")
    if visit.runtime.settings.speech is None:
        raise stops.not_found()
    try:
        target, seconds = speech_target(visit.runtime.settings)
        return json_response({"text": transcribe(target, request_body(), seconds)})
    except RequestEntityTooLarge:
        return json_response({"problem": "The recording is too long."}, 413)
    except (BadSetting, ModelFailed) as error:
        log.warning("A dictation was not transcribed. %s", error)
        plain = by_reader(str(error))[0]
        return json_response({"problem": plain or "Dictation is not working at the moment."}, 422)


def _round(asked: Request, with_results: bool = True) -> ResponseReturnValue:
    run = consulted(current_visit(), "differential", asked, with_results)
    return redirect(url_for(".result", run_id=run.id), 303)


def _has_results(run: Assessment) -> bool:
    return run.chart.gaps.get("labs") != LEFT_OUT


def _report(run: Assessment) -> Report:
    return msgspec.convert(report_as_json(run), Report)


def _answered(before: Request, report: Report) -> Request:
    """With the form's answers to this round, and its changes to earlier ones. Raises ValueError."""
    answers, asked = dict(before.answers), [own.id for own in report.asked]
    for name in (name for name in (*answers, *asked) if name not in PERSON):
        if (given := request.form.get(f"answer-{name}")) in _ANSWERS:
            answers[name] = _ANSWERS[given]
    now = replace(before, rounds=before.rounds + any(n in answers for n in asked if n not in PERSON))
    if "age" in asked and typed("age"):
        now = replace(now, age=_age(typed("age")))
    if "sex" in asked and typed("sex") in ("female", "male"):
        now = replace(now, sex="female" if typed("sex") == "female" else "male")
    if "sex" in asked and typed("sex") == "unknown":
        answers["sex"] = None
    return replace(now, answers=tuple(answers.items()))


def _age(text: str) -> float:
    try:
        years = float(text.replace(",", "."))
    except ValueError:
        years = math.nan
    if not 0 <= years <= _OLDEST:
        raise ValueError(f"Give the age as a number of years from 0 to {_OLDEST}, such as 34 or 0.5.")
    return years


def _can_listen() -> bool:
    try:
        speech_target(current_visit().runtime.settings)
    except BadSetting:
        return False
    return True


def _opening(text: str = "", problem: str = "") -> str:
    return render_template("differential.html", text=text, problem=problem, listening=_can_listen())


def _result(run: Assessment, report: Report, problem: str = "") -> str:
    known = current_visit().tenant.context.get(INDEXED).findings
    words = {answer: word for word, answer in _ANSWERS.items()}
    return render_template(
        "differential_result.html",
        run=run,
        chart=run.chart,
        report=report,
        earlier=[
            (name, known[name].name, words[answer]) for name, answer in run.request.answers if name in known
        ],
        model_trouble=report.model.reason if report.model and report.model.reason != NO_MODEL else "",
        place=finding_place(run, "differential"),
        outliner=Outliner(run),
        rests_on_results=any(
            own.present and own.source.startswith("Observation/") for own in report.findings
        ),
        has_results=_has_results(run),
        problem=problem,
        listening=_can_listen(),
    )
