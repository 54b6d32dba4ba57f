"""chartside message"""

import sys
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from agents.core.run import Request
from cds_service.assessment import Caller
from cds_service.cli.charts import at_option, chart_option, one_chart
from cds_service.cli.options import ehr_option, json_option, opened_store, pass_settings
from cds_service.cli.printing import console, print_json, print_rows
from cds_service.consultation import consult, report_as_json
from cds_service.hooks.markdown import one_line
from cds_service.settings import LOCAL, Settings
from cds_service.tenants import load_tenant
from fhir_adapter.files.text import decoded


@click.command("message")
@click.argument("text")
@chart_option
@at_option
@click.option("--no-audit", is_flag=True, help="Store nothing.")
@ehr_option
@json_option
@pass_settings
def command(
    settings: Settings,
    text: str,
    chart_path: Path | None,
    at: str | None,
    no_audit: bool,
    ehr: str | None,
    as_json: bool,
) -> None:
    """Read a patient's message, and draft a reply for a clinician to approve. With - it reads stdin.

    The chart is the sender's, and is not used for a message about someone else.
    """
    if at and not chart_path:
        raise click.UsageError("--at is the time of a chart, so it needs --chart.")
    tenant, now = load_tenant(settings, ehr), datetime.now(UTC).replace(microsecond=0)
    chart = one_chart(chart_path, tenant, at) if chart_path else None
    text = decoded(sys.stdin.buffer.read() if text == "-" else text.encode(errors="surrogateescape"))
    with nullcontext() if no_audit else opened_store(settings) as store:
        run = consult("message", Request(text=text), chart, tenant, Caller("cli"), now)
        if store:
            store.runs.save(LOCAL, run, now)
    report = report_as_json(run, recorded=not no_audit)
    if as_json:
        print_json(report)
    else:
        _print(report)
    if "failed" in report:
        sys.exit(1)


def _print(report: dict[str, Any]) -> None:
    out = console()
    if report.get("emergency"):
        out.print("EMERGENCY", style="bold white on red")
    elif report.get("urgent"):
        out.print("For today", style="bold yellow")
    if "reason" in report:
        out.print(f"Not read{' in full' * ('emergency' in report)}: {report['reason']}")
    if "reply" in report:
        out.print("Draft reply, for a clinician to approve", style="bold underline")
        out.print("\n\n".join(map(one_line, report["reply"].split("\n\n"))) + "\n")
    lists = {
        "To do": report.get("to_do", ()),
        "Asks": [f"{q['intent']} ({q['confidence']:.2f}): {q['query']}" for q in report.get("intents", ())],
        "Plan": [" → ".join(report.get("plan", ()))],
        "Re-planned": [own["why"] for replan in report.get("replans", ()) for own in replan["found"]],
        "Sources": ["; ".join(report.get("sources", ()))],
        "Model": report.get("model", ()),
        "Trajectory": [report.get("trajectory", "")],
    }
    print_rows(
        out,
        ((label * (not n), line) for label, lines in lists.items() for n, line in enumerate(lines) if line),
    )
