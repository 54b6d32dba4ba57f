"""A patient's message: any emergency first, what it asks, the plan, and a draft to edit. Nothing is sent."""

import msgspec
from flask import Blueprint, redirect, render_template, url_for
from flask.typing import ResponseReturnValue

from agents.core.run import Request
from agents.pipelines.messages.parts import Report
from cds_service.consultation import report_as_json
from cds_service.smart.pages.consulting import consulted, finding_place, own_run, typed
from cds_service.smart.pages.outline import Outliner
from cds_service.smart.pages.showing import refuse_if_silent
from cds_service.smart.visit import current_visit

routes = Blueprint("message", __name__)


@routes.get("/message")
def message() -> str:
    refuse_if_silent(current_visit(), "message")
    return render_template("message.html", text="", problem="")


@routes.post("/message")
def read() -> ResponseReturnValue:
    visit = current_visit()
    refuse_if_silent(visit, "message")
    if not (text := typed("text")):
        return render_template("message.html", text="", problem="Paste the patient's message first."), 422
    run = consulted(visit, "message", Request(text=text))
    return redirect(url_for(".result", run_id=run.id), 303)


@routes.get("/message/<run_id>")
def result(run_id: str) -> str:
    run = own_run(current_visit(), "message", run_id)
    if run.result.report is None:
        problem = f"{report_as_json(run)['reason']} Read the message yourself: it may not be able to wait."
        return render_template("message.html", text=run.request.text, problem=problem)
    report = msgspec.convert(run.result.report, Report)
    pressing = _pressing(report)
    return render_template(
        "message_result.html",
        run=run,
        chart=run.chart,
        report=report,
        pressing=pressing,
        to_do=[task for task in report.to_do if task not in pressing],
        outliner=Outliner(run),
        place=finding_place(run, "message"),
    )


def _pressing(report: Report) -> list[str]:
    """What makes it an emergency, or a matter for today. The chart may do so, whatever the message says."""
    found = [own.why for replan in report.replans for own in replan.found if own.intent == "emergency"]
    causes = [next((task for task in report.to_do if why in task), why) for why in found]
    first = (
        report.to_do[:1] if report.emergencies or (not causes and (report.emergency or report.urgent)) else ()
    )
    return list(dict.fromkeys((*first, *causes)))
