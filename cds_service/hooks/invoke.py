"""Answering one hook: gather the data, build the Chart, assess it."""

import logging
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal

from agents.core.finding import Unassessed
from agents.core.pipeline import Result
from agents.core.run import Request
from agents.pipelines.catalogue import pipeline
from cds_service.assessment import Assessment, Caller, SlowResults, completed, with_cards, without_cards
from cds_service.hooks.policy import Earlier
from cds_service.hooks.request import Call
from cds_service.logs import log_failure
from cds_service.refusal import Refusal
from cds_service.tenants import Tenant
from cds_service.turns import Turns
from fhir_adapter.chart import Chart
from fhir_adapter.drafts import read_drafts
from fhir_adapter.ehr import Connections, FhirServer, gather
from fhir_adapter.identity import NoPatient
from fhir_adapter.needs import Needs
from fhir_adapter.reader import NoObservations, build_chart
from fhir_adapter.records import Records, TooManyResources
from fhir_adapter.sections import Gap, Section
from fhir_adapter.timeline import Patient

log = logging.getLogger(__name__)

_SHARE_FOR_FETCHING = 0.85
"""Of the deadline. The rest is for assessing and recording what was fetched."""
_VITALS = Needs.of({"vitals": None})


def caller_of(call: Call, tenant: Tenant) -> Caller:
    try:
        server = tenant.server_meant(call.fhir_server)
    except ValueError as error:
        raise Refusal(400, "value", f"'fhirServer' is not a FHIR base URL: {error}.") from None
    return Caller(call.hook, server, call.user, call.hook_instance, call.from_epic)


def answer(
    call: Call,
    tenant: Tenant,
    caller: Caller,
    now: datetime,
    *,
    at: datetime | Literal["latest"] | None = None,
    started: float | None = None,
    connections: Connections | None = None,
    earlier: Sequence[Earlier] = (),
    slow: SlowResults | None = None,
    limit: int | None = None,
    turns: Turns | None = None,
) -> Assessment:
    """Assess the hook's patient as of `at` (default: `now`). Without `connections` nothing is fetched.

    `started` is the time.monotonic() at which the request came. Raises Refusal.
    """
    request = Request(f"Encounter/{call.encounter_id}" if call.encounter_id else None)
    ordering = call.pipeline == "orders"
    listed = bool(call.fhir_server) and tenant.may_call(caller.fhir_server)
    token = call.authorization.access_token
    server = (
        FhirServer(caller.fhir_server, token, connections=connections) if listed and connections else None
    )
    if call.fhir_server and connections and not listed:
        log.warning("Nothing is fetched for %s: its fhirServer is not in fhir_servers.", tenant.name)
    try:
        records = gather(
            call.prefetch,
            patient_id=call.patient_id,
            needs=pipeline(call.pipeline).needs,
            now=now,
            server=server,
            deadline=(started or time.monotonic()) + tenant.options.deadline_seconds * _SHARE_FOR_FETCHING,
            encounter_id=call.encounter_id,
            unsupported=tenant.options.unsupported,
            code_map=tenant.conventions.code_map,
            limit=limit,
            drafts=call.draft_orders if ordering else None,
            prefetched_for=pipeline(call.published_pipeline).needs,
        )
        hint = "" if server or not connections else _how_to_let_us_fetch(call, tenant)
        with (turns or Turns()).taken(tenant.name):
            chart = _chart(records, call, tenant, at or now, at is None, hint)
            if ordering:
                drafts = read_drafts(
                    call.draft_orders, call.selections, records, chart, tenant.conventions.code_map
                )
                request = Request(request.encounter, drafts)
            result = pipeline(call.pipeline)(chart, request, tenant.context)
        return completed(result, chart, tenant, caller, call.pipeline, request, earlier=earlier, slow=slow)
    except TooManyResources as error:
        raise Refusal(413, "too-costly", f"{error} Narrow the prefetch, or raise max_resources.") from None
    except (Refusal, NoObservations):
        raise
    except Exception as error:  # our own fault: the clinician is told, and it is recorded
        log_failure(log, "A chart could not be reviewed", error)
        chart = Chart(patient=Patient(f"Patient/{call.patient_id}", call.patient_id), as_of=now, live=True)
        failure = Unassessed(call.pipeline, "Chartside failed on this chart, so nothing was checked.", True)
        result = Result((), (failure,), (), {})
        return with_cards(without_cards(result, chart, tenant, caller, call.pipeline, request), tenant)


def _chart(
    records: Records, call: Call, tenant: Tenant, at: datetime | Literal["latest"], live: bool, hint: str
) -> Chart:
    gaps = records.gaps
    try:
        chart = build_chart(
            records, at, patient_id=call.patient_id, live=live, conventions=tenant.conventions
        )
    except NoPatient:
        why = (
            gaps["patient"].reason if "patient" in gaps else "no readable one has the id in context.patientId"
        )
        raise Refusal(412, "required", f"The Patient is not to be had: {why}.{hint}") from None
    if call.pipeline != "orders" and (no_labs := _lack_of("labs", gaps)):
        if "vitals" not in pipeline(call.pipeline).needs.all_sections:  # nothing has looked for them yet
            gaps = gather(call.prefetch, patient_id=call.patient_id, needs=_VITALS, now=chart.as_of).gaps
        if no_vitals := _lack_of("vitals", gaps):
            why = "; ".join(dict.fromkeys((no_labs, no_vitals)))
            raise Refusal(412, "required", f"Neither vitals nor labs are to be had: {why}.{hint}")
    return chart


def _lack_of(section: Section, gaps: Mapping[Section, Gap]) -> str | None:
    """Why none of a section was had."""
    return gaps[section].reason if section in gaps and gaps[section].state != "partial" else None


def _how_to_let_us_fetch(call: Call, tenant: Tenant) -> str:
    if not call.fhir_server:
        return " Prefetch it, or give a fhirServer."
    setting = "the fhir_servers of this [[ehr]]" if tenant.ehr else "--fhir-server"
    return f" The fhirServer was not asked, because it is not listed in {setting}."
