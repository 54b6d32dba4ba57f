"""The /cds-services routes."""

import logging
import re
import time

from flask import Blueprint, Response, g, request
from werkzeug.exceptions import HTTPException

from cds_service import logs
from cds_service.admission import admit, admitted_tenant, not_authenticated
from cds_service.hooks.client_auth import Unauthenticated
from cds_service.hooks.feedback import read_feedback
from cds_service.hooks.invoke import answer, caller_of
from cds_service.hooks.request import Call, read_call
from cds_service.hooks.services import SERVICES, Service, discovery
from cds_service.jobs.lane import SlowLane
from cds_service.refusal import Refusal
from cds_service.runtime import Runtime
from cds_service.store import StoreUnavailable
from cds_service.store.keys import RecordKey
from cds_service.tenants import Tenant
from cds_service.web import json_response, request_body

log = logging.getLogger(__name__)

_INSTANCE = re.compile(rb'"hookInstance"\s*:\s*"([^"]{1,100})"')
_START_BYTES = 2**14


def hook_routes(runtime: Runtime) -> Blueprint:
    routes = Blueprint("hooks", __name__, url_prefix="/cds-services")
    store = runtime.store

    def calling_tenant() -> Tenant:
        """Each route asks this first, so that none of a stranger's body is read."""
        if (authenticator := runtime.authenticator) is None:
            admit(runtime, runtime.tenants[0], "hooks")
            return runtime.tenants[0]
        now = runtime.now()
        try:
            token = authenticator.verify(request.headers.get("Authorization"), request.path, now)
            admit(runtime, token.tenant, "hooks", lambda: authenticator.use(token, now))
        except Unauthenticated as refused:
            g.signed = refused.signed
            store.clients.note_refusal(refused.tenant, refused.cause, refused.detail, now)
            raise not_authenticated(runtime, refused.tenant, refused.cause, refused.detail) from None
        return token.tenant

    def admitted_call(service_id: str) -> tuple[Tenant, Call]:
        """From here on the log has the hookInstance, even if the call is refused."""
        body = b""
        try:
            tenant, service = calling_tenant(), _service(service_id)
            call = read_call(body := request_body(), service)
        except (Refusal, StoreUnavailable):
            if g.get("signed") or admitted_tenant():
                _note_refused_hook(body or _start_of_body(), store.key)
            raise
        private = call.patient_id, call.encounter_id, call.user, call.authorization.access_token
        logs.note_hook(call.hook_instance, store.key, *private)
        return tenant, call

    @routes.get("")
    def discover() -> Response:
        return json_response(discovery(calling_tenant()))

    @routes.post("/<service_id>")
    def invoke(service_id: str) -> Response:
        started = time.monotonic()
        tenant, call = admitted_call(service_id)
        if call.viewer_is_patient_or_relative:
            log.info("No cards, as the viewer is no clinician.")
            return json_response({"cards": []})
        caller, now = caller_of(call, tenant), runtime.now()
        assessment = answer(
            call,
            tenant,
            caller,
            now,
            started=started,
            connections=runtime.connections,
            earlier=store.cards.earlier(tenant.name, caller, call.patient_id),
            slow=SlowLane(store, now),
            limit=runtime.settings.max_resources,
            turns=runtime.turns,
        )
        store.runs.save(tenant.name, assessment, now)
        runtime.metrics.answered(tenant.name, assessment)
        logs.note(trajectory=assessment.id, cards=len(assessment.cards))
        return json_response({"cards": assessment.cards})

    @routes.post("/<service_id>/feedback")
    def feedback(service_id: str) -> Response:
        tenant = calling_tenant()
        _service(service_id)
        items, problems = read_feedback(request_body())
        known = store.cards.save_feedback(tenant.name, items, runtime.now())
        if problems:
            raise Refusal(
                400, "invalid", " ".join(problems[:5]) + (" The others were kept." if items else "")
            )
        # A card of another tenant gets the same answer as one that never was.
        return json_response({"recorded": known, "unknownCards": len(items) - known})

    return routes


def _start_of_body() -> bytes:
    try:
        return request.stream.read(_START_BYTES)
    except (HTTPException, OSError):  # too long, or cut off: the first reason for refusing it stands
        return b""


def _note_refused_hook(body: bytes, key: RecordKey) -> None:
    """The hookInstance of a body that was not read, or could not be."""
    if found := _INSTANCE.search(body):
        around = body[: min(found.start(), _START_BYTES)] + body[found.end() : found.end() + _START_BYTES]
        logs.note_hook(found[1].decode(errors="replace"), key, around.decode("latin-1"))


def _service(service_id: str) -> Service:
    if service_id not in SERVICES:
        raise Refusal(404, "not-found", f"There is no such service. There are: {', '.join(SERVICES)}.")
    return SERVICES[service_id]
