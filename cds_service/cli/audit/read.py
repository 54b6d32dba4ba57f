"""chartside audit show, list and views"""

from collections.abc import Callable, Iterator

import click

from cds_service.assessment import Assessment
from cds_service.cli.db import opened_existing_store
from cds_service.cli.options import json_option, pass_settings
from cds_service.cli.printing import console, print_assessment, print_json, print_rows
from cds_service.cli.steps import audit_rows
from cds_service.hooks.feedback import Feedback
from cds_service.hooks.markdown import one_line
from cds_service.settings import LOCAL, Settings
from cds_service.store import Store
from cds_service.store.formats import Unreadable
from cds_service.store.runs import StoredRun
from cds_service.tenants import Tenant, load_tenant
from cds_service.trajectory_view import header_as_json, trajectory_as_json
from fhir_adapter.times import format_time


@click.command()
@click.argument("run_id", metavar="ID")
@json_option
@pass_settings
def show(settings: Settings, run_id: str, as_json: bool) -> None:
    """Print one trajectory: its cards, the steps that led to them, and any feedback.

    With --json, the stored chart is included.
    """
    with opened_existing_store(settings) as store:
        run = stored_run(store, run_id)
        try:
            feedback = store.cards.feedback_on(run.header.tenant, run.header.id)
        except Unreadable as error:
            raise click.ClickException(f"Its cards or their feedback cannot be shown. {error}") from None
    if as_json:
        return print_json(trajectory_as_json(run, feedback))
    out, header = console(), run.header
    versions = ", ".join(f"{name} {version}" for name, version in header.read_versions().items())
    out.print(f"Trajectory {header.id}", style="bold underline")
    rows = [
        ("Recorded", f"{format_time(header.sealed_at)}, entry {header.sequence} of tenant {header.tenant}"),
        ("Versions", versions),
    ]
    if run.assessment is None:
        return print_rows(out, [*rows, ("Content", "Removed. `audit verify` tells whether that was lawful.")])
    caller = run.assessment.caller
    asked = (caller.via, caller.user, caller.fhir_server, caller.hook_instance)
    rows.append(("Asked by", ", ".join(filter(None, asked))))
    if question := run.assessment.request.question:
        rows.append(("Question", question))
    print_rows(out, [*rows, ("", "")])
    print_assessment(out, run.assessment, recorded=False)
    out.print("Steps", style="bold underline")
    steps = (row for step in run.assessment.result.steps for row in audit_rows(step))
    print_rows(out, [*steps, *_data_rows(run.assessment, feedback)])
    return None


def _whose_options(function: Callable[..., None]) -> Callable[..., None]:
    options = (
        click.option("--ehr", metavar="NAME", default=LOCAL, show_default=True, help="The tenant."),
        click.option("--patient", metavar="ID", help="Only this patient's."),
        click.option("--fhir-server", metavar="URL", help="The patient's, if the EHR has not exactly one."),
        click.option("--limit", type=click.IntRange(1, 10**9), default=20, show_default=True),
    )
    for option in reversed(options):
        function = option(function)
    return function


def whose(tenant: Tenant, patient: str | None, fhir_server: str | None) -> tuple[str, str] | None:
    """The FHIR server and the id. An empty server stands for calls that named none."""
    if patient is None:
        return None
    if not (patient := patient.strip().removeprefix("Patient/")):  # an unset variable must not mean everyone
        raise click.BadParameter("It is empty.", param_hint="--patient")
    try:
        return "" if fhir_server == "" else tenant.server_meant(fhir_server), patient
    except ValueError as error:
        raise click.BadParameter(f"{error}.", param_hint="--fhir-server") from None


@click.command("views")
@_whose_options
@json_option
@pass_settings
def list_views(
    settings: Settings, ehr: str, patient: str | None, fhir_server: str | None, limit: int, as_json: bool
) -> None:
    """List who looked at what in the SMART app, newest first."""
    tenant = load_tenant(settings, ehr)
    with opened_existing_store(settings) as store:
        try:
            views = store.views.latest(tenant.name, limit, whose(tenant, patient, fhir_server))
        except Unreadable as error:
            raise click.ClickException(f"A view cannot be shown. {error}") from None
    for view in views:
        if as_json:
            print_json(view)
        else:
            what = (
                view.user,
                f"Patient/{view.patient}",
                view.page,
                view.trajectory,
                "REFUSED" * view.refused,
            )
            click.echo(f"{view.at:%Y-%m-%d %H:%M:%SZ}  " + "  ".join(one_line(part) for part in what if part))
    if not views:
        click.echo(f"No such views of tenant {tenant.name}.", err=True)


@click.command("list")
@_whose_options
@json_option
@pass_settings
def list_runs(
    settings: Settings, ehr: str, patient: str | None, fhir_server: str | None, limit: int, as_json: bool
) -> None:
    """List a tenant's latest trajectories. This is how to find those of a silent trial."""
    tenant = load_tenant(settings, ehr)
    with opened_existing_store(settings) as store:
        headers = store.runs.latest(tenant.name, limit, whose(tenant, patient, fhir_server))
    for header in headers:
        if as_json:
            print_json(header_as_json(header))
        else:
            click.echo(
                f"{header.sequence:>7}  {header.sealed_at:%Y-%m-%d %H:%M:%SZ}  {header.id}  {header.pipeline}"
            )
    if not headers:
        click.echo(f"No such runs of tenant {tenant.name}.", err=True)


def stored_run(store: Store, run_id: str) -> StoredRun:
    run_id = run_id.strip().lower()
    try:
        tenant = store.runs.tenant_of(run_id)
        run = store.runs.load(tenant, run_id) if tenant else None
    except Unreadable as error:
        raise click.ClickException(f"Trajectory {run_id} cannot be shown. {error}") from None
    if run is None:
        raise click.ClickException(f"There is no trajectory {run_id!r} in {store.database.name}.")
    return run


def _data_rows(assessment: Assessment, feedback: list[Feedback]) -> Iterator[tuple[str, str]]:
    for finding in assessment.result.findings:
        yield "Evidence", f"{finding.id} ({finding.key}): {', '.join(finding.sources)}"
    for section, gap in assessment.chart.gaps.items():
        yield "Gap", f"{section}: {gap.state} ({gap.reason})"
    for item in assessment.chart.set_aside:
        yield "Set aside", f"{item.source}: {item.detail}"
    for name in assessment.result.images:
        yield "Image", name
    for warning in assessment.chart.warnings:
        yield "EHR said", warning
    summaries = {card["uuid"]: card["summary"] for card in assessment.cards}
    findings = {(finding.id, finding.key): finding.summary for finding in assessment.result.findings}
    for answer in feedback:
        reason = answer.reason.display or answer.reason.code if answer.reason else None
        about = summaries.get(answer.card) or findings.get(answer.finding or ("", ""))
        yield (
            "Feedback",
            " | ".join(filter(None, (about, answer.outcome, answer.user, reason, answer.comment))),
        )
