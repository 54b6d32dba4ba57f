"""A stored run as JSON, for `audit show` and the API."""

from collections.abc import Sequence
from typing import Any

import msgspec

from cds_service.hooks.feedback import Feedback
from cds_service.store.runs import Header, StoredRun
from fhir_adapter.times import format_time


def header_as_json(header: Header) -> dict[str, Any]:
    readable = {"sealed_at": format_time(header.sealed_at), "versions": header.read_versions()}
    return header._asdict() | readable


def trajectory_as_json(run: StoredRun, feedback: Sequence[Feedback]) -> dict[str, Any]:
    """The header, what `assess --json` gives, and all that is needed to repeat the run."""
    if (assessment := run.assessment) is None:
        return header_as_json(run.header) | {"erased": True}
    chart = msgspec.to_builtins(assessment.chart)
    chart["measurements"] = {  # stored as arrays, for size
        concept: [msgspec.to_builtins(msgspec.structs.asdict(result)) for result in series]
        for concept, series in assessment.chart.measurements.items()
    }
    rest = {
        "caller": assessment.caller,
        "request": assessment.request,
        "site": assessment.site,
        "steps": assessment.result.steps,
        "withheld": assessment.withheld,
        "feedback": feedback,
        "images": list(assessment.result.images),
    }
    if assessment.result.report:
        rest["report"] = assessment.result.report
    return {**header_as_json(run.header), **assessment.as_json(), **msgspec.to_builtins(rest), "chart": chart}
