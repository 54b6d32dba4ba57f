"""A differential or a message: one run over a text, with a chart or without. It has no cards."""

import re
from datetime import datetime
from typing import Any, Literal

from msgspec.structs import replace

from agents.core.run import Request
from agents.pipelines.catalogue import pipeline
from cds_service.assessment import Assessment, Caller, without_cards
from cds_service.tenants import Tenant
from fhir_adapter.chart import Chart, no_chart

MODEL_SECONDS = 25
"""Over HTTP a caller waits for the answer, and proxies commonly give up after 30 to 60 seconds."""

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
"""Pasted from a terminal, these would join the next word and hide it."""


def consult(
    name: Literal["differential", "message"],
    request: Request,
    chart: Chart | None,
    tenant: Tenant,
    caller: Caller,
    now: datetime,
) -> Assessment:
    chart = chart or no_chart(now)
    request = replace(request, text=_COLOUR.sub("", request.text or ""))
    return without_cards(pipeline(name)(chart, request, tenant.context), chart, tenant, caller, name, request)


def report_as_json(run: Assessment, recorded: bool = True) -> dict[str, Any]:
    """If the run broke, there is only a `reason`, and `failed`."""
    report = run.result.report
    if report is None:
        report = {"reason": " ".join(item.reason for item in run.result.not_assessed), "failed": True}
    return report | ({"trajectory": run.id} if recorded else {})
