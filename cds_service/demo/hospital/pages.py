"""The pages: a list of patients, and a chart with Chartside's cards beside it."""

import threading

from flask import Blueprint, Response, abort, make_response, redirect, render_template, request, url_for
from markdown_it import MarkdownIt
from markupsafe import Markup
from werkzeug.exceptions import BadRequest

from cds_service.demo.hospital.hooks import HookClient
from cds_service.demo.hospital.summary import Person, dosage, drug_name, people, person, summary
from cds_service.demo.hospital.workspace import FORMULARY, HOOK_OF_TAB, ORDERS, NotDone, Workspace

_MARKDOWN = MarkdownIt("commonmark", {"html": False}).disable("image")
_TABS = ",".join(HOOK_OF_TAB)


def markdown(text: str) -> Markup:
    """With HTML shown as text, no images, and no link that could run a script."""
    return Markup(_MARKDOWN.render(text))


def page_routes(client: HookClient) -> Blueprint:
    routes, hospital = Blueprint("pages", __name__), client.hospital
    routes.add_app_template_filter(markdown)
    routes.add_app_template_filter(dosage)
    routes.add_app_template_filter(drug_name)
    workspaces: dict[str, Workspace] = {}
    one_at_a_time = threading.Lock()

    def patient_of(patient_id: str) -> Person:
        if (patient := hospital.records.read(f"Patient/{patient_id}")) is None:
            abort(404, "There is no such patient.")
        return person(hospital, patient)

    @routes.get("/")
    def patients() -> str:
        return render_template("patients.html", people=people(hospital))

    @routes.post("/reset")
    def reset() -> Response:
        with one_at_a_time:
            hospital.reset()
            workspaces.clear()
        return make_response(redirect(url_for(".patients"), 303))

    @routes.route("/patients/<patient_id>", defaults={"tab": "review"}, methods=["GET", "POST"])
    @routes.route(f"/patients/<patient_id>/<any({_TABS}):tab>", methods=["GET", "POST"])
    def chart(patient_id: str, tab: str) -> Response:
        """A GET fires no hook: its page asks for that as soon as it is shown."""
        patient, notice, refused = patient_of(patient_id), "", False
        if tab == "discharge" and not hospital.encounter_id(patient_id):
            abort(404, "This patient is not in hospital, so there is no discharge to review.")
        with one_at_a_time:
            workspace = workspaces.setdefault(patient_id, Workspace(client, patient_id))
            if request.form.get("do") == "poll" and workspace.is_working(tab):
                return Response(status=204)
            if request.method == "POST":
                try:
                    notice = _act(workspace, tab)
                except NotDone as error:
                    notice, refused = str(error), True
            opening = request.method == "GET" and (tab != ORDERS or bool(workspace.drafts))
            page = render_template(
                "chart.html",
                patient=patient,
                chart=summary(hospital, patient_id),
                tab=tab,
                opening=opening,
                answer=None if opening else workspace.answers.get(tab),
                workspace=workspace,
                formulary=FORMULARY,
                notice=notice,
                refused=refused,
            )
        return make_response(page)

    @routes.get("/patients/<patient_id>/launch")
    def launch(patient_id: str) -> Response:
        if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            abort(403, "That request came from another site.")
        context = hospital.context(
            patient_of(patient_id).id, request.args.get("context"), has_banner="panel" in request.args
        )
        return make_response(redirect(hospital.launch_url(context)))

    return routes


def _act(workspace: Workspace, tab: str) -> str:
    form = request.form
    match form["do"]:
        case "poll":
            workspace.refresh(tab)
            return ""
        case "open":
            workspace.ask(tab)
            return ""
        case "accept":
            return workspace.accept(tab, form["card"], form["suggestion"])
        case "override":
            return workspace.override(tab, form["card"], form.get("reason", ""), form.get("comment", ""))
        case "draft":
            return workspace.draft(form["drug"])
        case "discard":
            return workspace.discard(form["draft"])
        case "sign":
            return workspace.sign(form, anyway="anyway" in form)
        case _:
            raise BadRequest("There is no such action.")
