"""One finding, with all that a clinician needs to judge it, and their verdict on it."""

from typing import Any

from flask import Blueprint, Response, g, make_response, redirect, render_template, request, url_for

from agents.core.finding import Finding
from cds_service.assessment import Assessment
from cds_service.hooks.cards import OVERRIDE_REASONS, OVERRIDE_SYSTEM
from cds_service.hooks.feedback import VERDICTS, Feedback
from cds_service.model_cards import MODEL_IDS
from cds_service.smart import stops
from cds_service.smart.pages.answers import workup_of
from cds_service.smart.pages.citing import citations
from cds_service.smart.pages.radiographs import reading_of
from cds_service.smart.pages.risks import risk_of
from cds_service.smart.pages.series import finding_plots
from cds_service.smart.pages.showing import refuse_if_silent, shown_findings
from cds_service.smart.pages.templating import source_places
from cds_service.smart.visit import RUN_ID, Visit, current_visit
from fhir_adapter.codes import Code

__all__ = ["routes"]

routes = Blueprint("findings", __name__)

_MAX_COMMENT = 2000
_REASONS = {code: OVERRIDE_REASONS[code] for code in ("wrong-data", "not-relevant", "known")}
_REASONS["disagree"] = "The conclusion is wrong"


@routes.get("/runs/<run_id>/findings/<int:place>")
def finding(run_id: str, place: int) -> str:
    visit = current_visit()
    run, found = _finding(visit, run_id, place)
    maker = _maker(visit, run, found)
    risk, reading = risk_of(run, found, visit.tenant.context), reading_of(maker, found)
    answer = workup_of(maker) if found.id == "workup" else None
    came_from = request.args.get("from", "")
    return render_template(
        "risk.html" if risk else "image.html" if reading else "workup.html" if answer else "finding.html",
        run=run,
        chart=run.chart,
        place=place,
        finding=found,
        maker=maker,
        risk=risk,
        reading=reading,
        answer=answer,
        plots=[] if risk or reading else finding_plots(run, found),
        citations=citations(run.chart, found),
        places=source_places(run.chart),
        overview=came_from if RUN_ID.fullmatch(came_from) else run.id,
        has_model_card=found.id in MODEL_IDS,
    )


@routes.get("/runs/<run_id>/findings/<int:place>/images/<int:number>")
def image(run_id: str, place: int, number: int) -> Response:
    visit = current_visit()
    run, found = _finding(visit, run_id, place)
    maker = _maker(visit, run, found)
    images = list(maker.result.images.values())
    if number >= len(images) or not reading_of(maker, found):  # a run's pictures may be a silent check's
        raise stops.not_found()
    return Response(images[number], mimetype="image/png")


@routes.post("/runs/<run_id>/findings/<int:place>/verdict")
def judge(run_id: str, place: int) -> Response:
    visit = current_visit()
    run, found = _finding(visit, run_id, place)
    visit.runtime.store.cards.save_verdict(visit.tenant.name, visit.caller, run, found, _verdict(), visit.now)
    back, own = request.form.get("next", ""), url_for("smart.app.overview.home")
    if not (
        back.startswith(own)
        and back.isprintable()
        and not any(mark in back for mark in ("..", "\\", "%", "#"))
    ):
        back = url_for(".finding", run_id=run.id, place=place)
    return make_response(redirect(f"{back}#verdict-{place}", 303))


@routes.app_template_global()
def verdicts(run: Assessment) -> list[Feedback | None]:
    """The user's own, for each of a run's findings."""
    visit, known = current_visit(), g.setdefault("verdicts", {})
    if run.id not in known:
        known[run.id] = visit.runtime.store.cards.verdicts(visit.tenant.name, visit.caller, run)
    found: list[Feedback | None] = known[run.id]
    return found


@routes.app_template_global()
def disagreeing() -> tuple[dict[str, str], int]:
    """The reasons on offer, and the longest comment."""
    return _REASONS, _MAX_COMMENT


def _finding(visit: Visit, run_id: str, place: int) -> tuple[Assessment, Finding]:
    """Raises Stop. A silent finding is answered like one that is not there."""
    refuse_if_silent(visit)
    run = visit.run(run_id)
    if (found := shown_findings(visit, run).get(place)) is None:
        raise stops.not_found()
    return run, found


def _maker(visit: Visit, run: Assessment, finding: Finding) -> Assessment:
    """The run that has the finding's steps and pictures, if that is still kept."""
    try:
        return visit.run(finding.trajectory) if finding.trajectory else run
    except stops.Stop:
        return run


def _verdict() -> Feedback:
    """Raises Stop."""
    outcome: Any = request.form.get("outcome")
    reason, comment = (
        request.form.get("reason"),
        request.form.get("comment", "").replace("\r\n", "\n").strip(),
    )
    if outcome not in VERDICTS or (reason and reason not in _REASONS):
        raise stops.Stop(400, "That answer is not one of the choices", "Nothing was saved. Reload the page.")
    if outcome == "agreed":  # the rest of the form is about disagreeing
        return Feedback("", outcome)
    if len(comment) > _MAX_COMMENT:
        advice = f"Nothing was saved. Shorten it to {_MAX_COMMENT:,} characters and try again."
        raise stops.Stop(400, "The comment is too long", advice)
    code = Code(OVERRIDE_SYSTEM, reason, _REASONS[reason]) if reason else None
    return Feedback("", outcome, reason=code, comment=comment)
