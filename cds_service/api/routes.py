"""Assessments, differentials and messages, with their jobs and trajectories, as JSON or as FHIR."""

import hmac
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib.resources import files
from typing import Any, Literal
from zoneinfo import ZoneInfo

from flask import Blueprint, Response, request
from msgspec import Struct

from agents.core.run import Request
from cds_service import logs
from cds_service.admission import admit, not_authenticated
from cds_service.api.consultations import Complaint, Text
from cds_service.api.fhir_view import assessment_as_fhir
from cds_service.assessment import Caller, assess
from cds_service.bodies import decode_body, utf8_json
from cds_service.consultation import consult, report_as_json
from cds_service.jobs.lane import SlowLane
from cds_service.refusal import Refusal
from cds_service.runtime import Runtime
from cds_service.store.formats import Unreadable
from cds_service.store.runs import StoredRun
from cds_service.tenants import Tenant
from cds_service.trajectory_view import trajectory_as_json
from cds_service.web import FHIR_JSON, bearer_token, json_response, request_body
from fhir_adapter.chart import Chart
from fhir_adapter.identity import NoPatient
from fhir_adapter.reader import NoObservations, build_chart
from fhir_adapter.records import Records, TooManyResources
from fhir_adapter.times import BadDate, format_time, parse_time

log = logging.getLogger(__name__)


class _Typed(Struct, rename="camel"):
    resource_type: Any = None


def api_routes(runtime: Runtime) -> Blueprint:
    routes = Blueprint("api", __name__, url_prefix="/api/v1")
    store = runtime.store

    @routes.get("/openapi.json")
    def description() -> Response:
        return Response(files(__package__).joinpath("openapi.json").read_bytes(), mimetype="application/json")

    @routes.post("/assessments")
    def create_assessment() -> Response:
        tenant = _key_holder(runtime)
        caller, now = Caller("api", _fhir_server(tenant)), runtime.now()
        chart = _chart(request_body(), tenant, now, runtime.settings.max_resources)
        assessment = assess(chart, tenant, caller, slow=SlowLane(store, now))
        store.runs.save(tenant.name, assessment, now)
        logs.note(trajectory=assessment.id)
        if _wants_fhir():
            return json_response(assessment_as_fhir(assessment, now), mimetype=FHIR_JSON)
        return json_response(assessment.as_json())

    def consulted(
        name: Literal["differential", "message"], tenant: Tenant, body: Text, asked: Request
    ) -> Response:
        caller, now, chart = Caller("api"), runtime.now(), None
        if given := body.bundle:
            caller = Caller("api", _fhir_server(tenant))
            chart = _chart(given, tenant, now, runtime.settings.max_resources, "The chart")
        run = consult(name, asked, chart, tenant, caller, now)
        store.runs.save(tenant.name, run, now)
        logs.note(trajectory=run.id)
        if run.result.report is None:
            why = f"{report_as_json(run)['reason']} Its trajectory is {run.id}."
            if any(item.failed for item in run.result.not_assessed):
                raise Refusal(500, "exception", why)
            raise Refusal(409, "business-rule", why)
        return json_response(report_as_json(run))

    @routes.post("/differentials")
    def create_differential() -> Response:
        tenant, body = _key_holder(runtime), Complaint.read(request_body(), "a complaint")
        return consulted("differential", tenant, body, body.request(tenant.context))

    @routes.post("/messages")
    def create_message() -> Response:
        tenant, body = _key_holder(runtime), Text.read(request_body(), "a message")
        return consulted("message", tenant, body, body.request(tenant.context))

    @routes.get("/jobs/<job_id>")
    def read_job(job_id: str) -> Response:
        job = store.jobs.get(_key_holder(runtime).name, job_id)
        if job is None:
            raise Refusal(404, "not-found", "There is no such job.")
        about = {"id": job.id, "pipeline": job.pipeline, "state": job.state, "attempts": job.attempts}
        about |= {"asked_at": format_time(job.asked_at), "trajectory": job.run_id, "error": job.error}
        return json_response({name: value for name, value in about.items() if value is not None})

    def stored_run(tenant: Tenant, run_id: str) -> StoredRun:
        with _damage_reported(run_id):
            run = store.runs.load(tenant.name, run_id)
        if run is None:
            raise Refusal(404, "not-found", "There is no such trajectory.")
        return run

    @routes.get("/trajectories/<run_id>/images/<name>")
    def read_image(run_id: str, name: str) -> Response:
        assessment = stored_run(_key_holder(runtime), run_id).assessment
        if assessment is None or name not in assessment.result.images:
            raise Refusal(404, "not-found", "The trajectory has no such image.")
        return Response(assessment.result.images[name], mimetype="image/png")

    @routes.get("/trajectories/<run_id>")
    def read_trajectory(run_id: str) -> Response:
        tenant = _key_holder(runtime)
        run = stored_run(tenant, run_id)
        if not _wants_fhir():
            with _damage_reported(run_id):
                return json_response(trajectory_as_json(run, store.cards.feedback_on(tenant.name, run_id)))
        if run.assessment is None:
            raise Refusal(410, "deleted", "The trajectory's content has been erased.")
        return json_response(assessment_as_fhir(run.assessment, run.header.sealed_at), mimetype=FHIR_JSON)

    return routes


@contextmanager
def _damage_reported(run_id: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        log.error("Trajectory %s cannot be read. %s", run_id, error)
        raise Refusal(409, "conflict", f"The trajectory cannot be shown. {error}") from None


def _key_holder(runtime: Runtime) -> Tenant:
    """Each route asks this first, and once."""
    given = bearer_token()
    holders = (tenant for key, tenant in runtime.api_keys.items() if hmac.compare_digest(key.encode(), given))
    tenant = next(holders, None) if runtime.authenticator else runtime.tenants[0]
    if tenant is None:
        raise not_authenticated(runtime, "", "api-key", "The bearer key is not in any [[ehr]]'s api_key_env.")
    admit(runtime, tenant, "api")
    return tenant


def _fhir_server(tenant: Tenant) -> str:
    """The server whose patient this is. It is never called."""
    try:
        server = tenant.server_meant(request.args.get("fhir_server"))
    except ValueError as error:
        raise Refusal(400, "value", f"fhir_server is not a FHIR base URL: {error}.") from None
    if not server and tenant.ehr and tenant.fhir_servers:
        raise Refusal(
            400, "required", "This EHR has several FHIR servers. Name the patient's in ?fhir_server=."
        )
    if server and not tenant.may_call(server):
        raise Refusal(400, "value", "fhir_server is not one of this EHR's fhir_servers.")
    return server


def _chart(body: bytes, tenant: Tenant, now: datetime, limit: int, what: str = "The body") -> Chart:
    at = _as_of(tenant)
    body = utf8_json(body)
    if decode_body(body, _Typed, "a FHIR Bundle").resource_type != "Bundle":
        raise Refusal(400, "invalid", f"{what} must be a FHIR Bundle that holds one patient's chart.")
    records = Records(limit=limit)
    try:
        records.read(body)
        return build_chart(records, at or now, live=at is None, conventions=tenant.conventions)
    except TooManyResources as error:
        raise Refusal(413, "too-costly", str(error)) from None
    except NoPatient as error:
        raise Refusal(400, "required", f"The Bundle must hold one patient's chart. {error}") from None
    except NoObservations as error:
        raise Refusal(400, "required", str(error)) from None


def _as_of(tenant: Tenant) -> datetime | Literal["latest"] | None:
    if not (text := request.args.get("at")):
        return None
    try:
        return "latest" if text == "latest" else parse_time(text, ZoneInfo(tenant.options.timezone)).last
    except BadDate:
        raise Refusal(400, "value", "at must be 'latest' or a time such as 2026-03-01T08:00:00Z.") from None


def _wants_fhir() -> bool:
    if "_format" in request.args:
        return "fhir" in request.args["_format"]
    return request.accept_mimetypes.best_match(["application/json", FHIR_JSON]) == FHIR_JSON
