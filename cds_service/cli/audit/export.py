"""chartside audit export"""

from datetime import datetime

import click

from cds_service.audit_export import Selection, export
from cds_service.cli.audit.read import whose
from cds_service.cli.db import opened_existing_store
from cds_service.cli.options import pass_settings
from cds_service.cli.printing import print_json
from cds_service.settings import Settings
from cds_service.store.entries import tenants
from cds_service.store.formats import Unreadable
from cds_service.tenants import load_tenant
from fhir_adapter.times import BadDate, parse_time


def _time(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
    try:
        return parse_time(text).first if text else None
    except BadDate:
        raise click.BadParameter(
            "Give a day or a time, such as 2026-03-01 or 2026-03-01T08:00:00Z."
        ) from None


@click.command("export")
@click.option("--ehr", metavar="NAME", help="Only this tenant's. Default: every tenant's.")
@click.option("--patient", metavar="ID", help="Only this patient's, at --ehr or else the local tenant.")
@click.option("--fhir-server", metavar="URL", help="The patient's, if the EHR has not exactly one.")
@click.option("--since", metavar="TIME", callback=_time, help="From this time on.")
@click.option("--until", metavar="TIME", callback=_time, help="Before this time.")
@click.option(
    "--after", metavar="N", type=click.IntRange(0, 2**62), default=0, help="After --ehr's entry number N."
)
@click.option("--json", is_flag=True, expose_value=False, hidden=True)
@pass_settings
def export_fhir(
    settings: Settings,
    ehr: str | None,
    patient: str | None,
    fhir_server: str | None,
    since: datetime | None,
    until: datetime | None,
    after: int,
) -> None:
    """Print the record as FHIR NDJSON: an AuditEvent for each entry, and a Provenance for each run.

    It names patients and users. Exits 1 if some content could not be read.
    """
    if after and not ehr:
        raise click.UsageError("Each tenant numbers its own entries, so --after needs --ehr.")
    entries = damaged = 0
    with opened_existing_store(settings) as store:
        with store.database.reading() as connection:
            names = tenants(connection, store.key)
        selection = Selection(since, until, after)
        if ehr in names and patient is None:  # it may have left the settings
            names = [ehr]
        elif ehr is not None or patient is not None:
            names = [(tenant := load_tenant(settings, ehr)).name]
            if who := whose(tenant, patient, fhir_server):
                selection = selection._replace(patient_key=store.key.patient(tenant.name, *who))
        for name in names:
            try:
                for resources, whole in export(store, name, selection):
                    entries, damaged = entries + 1, damaged + (not whole)
                    for resource in resources:
                        print_json(resource)
            except Unreadable as error:
                raise click.ClickException(f"{error} Run: chartside audit verify") from None
    click.echo(f"Entries exported: {entries:,}.", err=True)
    if damaged:
        raise click.ClickException(
            f"The content of {damaged:,} could not be read. Run: chartside audit verify"
        )
