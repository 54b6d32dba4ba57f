"""What the pages that take a clinician's text share: reading it, and running a differential or a message."""

from datetime import timedelta
from typing import Literal

from flask import request
from msgspec.structs import replace

from agents.core.run import Request
from agents.pipelines.catalogue import pipeline
from agents.tools.differential.charted import LOOK_BACK
from cds_service.assessment import Assessment
from cds_service.consultation import MODEL_SECONDS, consult
from cds_service.smart import stops
from cds_service.smart.pages.showing import refuse_if_silent, shown_findings
from cds_service.smart.visit import ChartUnavailable, Visit
from fhir_adapter.chart import no_chart
from fhir_adapter.concepts import CONCEPTS
from fhir_adapter.needs import Needs
from fhir_adapter.sections import SECTIONS, Gap
from fhir_adapter.timeline import Patient

__all__ = ["LEFT_OUT", "consulted", "every_result", "finding_place", "own_run", "typed"]

Name = Literal["differential", "message"]

LEFT_OUT = Gap("partial", "the clinician chose to leave them out")

_YEAR = timedelta(days=365)


def every_result(vitals: timedelta, others: timedelta) -> Needs:
    """By category, and also by code, since many Observations lack a category."""
    spans = {"vitals": vitals, "labs": others, "assessments": others}
    return Needs.of(spans | {name: spans[concept.section] for name, concept in CONCEPTS.items()})


# Neither check declares these, as a hook would then fetch them all; each reads them if they are there.
_HISTORY = Needs.of(dict.fromkeys(("conditions", "medications", "medication_statements", "allergies")))
_RESULTS = {
    "differential": every_result(LOOK_BACK["vitals"], LOOK_BACK["labs"]),
    "message": every_result(LOOK_BACK["vitals"], _YEAR),
}


def typed(name: str) -> str:
    """A form's text, with the line breaks that were typed."""
    return request.form.get(name, "").replace("\r\n", "\n").replace("\0", "").strip()


def consulted(visit: Visit, name: Name, asked: Request, with_results: bool = True) -> Assessment:
    """Run it on the chart as it stands, and record it. An emergency in the text does not wait for the EHR."""
    needs = Needs.union(pipeline(name).needs, _HISTORY, *[_RESULTS[name]] * with_results)
    try:
        chart = visit.chart(needs)
        if not with_results:
            chart = replace(chart, gaps=chart.gaps | {"vitals": LEFT_OUT, "labs": LEFT_OUT})
    except ChartUnavailable:
        patient_id, gap = visit.launch.patient_id, Gap("unavailable", "the EHR did not give the chart")
        chart = replace(
            no_chart(visit.now),
            patient=Patient(f"Patient/{patient_id}", patient_id),
            timezone=visit.tenant.options.timezone,
            gaps=dict.fromkeys(SECTIONS, gap),
        )
    asked = replace(asked, seconds=MODEL_SECONDS)
    return visit.record(consult(name, asked, chart, visit.tenant, visit.caller, visit.now))


def own_run(visit: Visit, name: Name, run_id: str) -> Assessment:
    """One of this patient's runs of that pipeline. Raises Stop."""
    refuse_if_silent(visit, name)
    run = visit.run(run_id)
    if run.pipeline != name or (run.result.findings and not shown_findings(visit, run)):
        raise stops.not_found()
    return run


def finding_place(run: Assessment, check_id: str) -> int | None:
    return next((place for place, own in enumerate(run.result.findings) if own.id == check_id), None)
