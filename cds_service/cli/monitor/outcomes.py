"""chartside monitor outcomes"""

from datetime import UTC, datetime
from pathlib import Path

import click

from agents.core.wording import counted
from cds_service.cli.options import json_option, opened_store, pass_settings
from cds_service.cli.printing import print_json
from cds_service.hooks.markdown import one_line
from cds_service.monitoring.importing import import_outcomes
from cds_service.settings import LOCAL, Settings
from cds_service.tenants import load_tenant
from fhir_adapter.tables import BadTable


@click.command("outcomes")
@click.argument("table", metavar="FILE", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--ehr", metavar="NAME", default=LOCAL, show_default=True, help="Whose patients they are.")
@click.option("--fhir-server", metavar="URL", help="The patients' server, if the EHR has not exactly one.")
@click.option("--withdraw", is_flag=True, help="Delete these outcomes instead.")
@json_option
@pass_settings
def command(
    settings: Settings, table: Path, ehr: str, fhir_server: str | None, withdraw: bool, as_json: bool
) -> None:
    """Store what became of patients. A row that is imported again corrects the earlier one.

    The table has a column patient, and any of died, discharged, hospital_days and dementia. Where a
    patient has several stays, admitted or encounter says which. It exits 1 if no row's patient has a run.
    """
    tenant = load_tenant(settings, ehr)
    try:
        server = tenant.server_meant(fhir_server)
    except ValueError as error:
        raise click.BadParameter(f"{error}.", param_hint="--fhir-server") from None
    with opened_store(settings) as store:
        try:
            done = import_outcomes(store, tenant, server, table, datetime.now(UTC), withdraw=withdraw)
        except BadTable as error:
            raise click.ClickException(one_line(f"{error} Nothing was stored.")) from None
    if as_json:
        print_json(done)
    else:
        stored = f"{done.added:,} added, {done.corrected:,} corrected, {done.unchanged:,} unchanged"
        click.echo(
            f"{counted(done.rows, 'row')}: {done.unmatched:,} of patients with no run, {done.empty:,} with "
            f"no outcome yet. Outcomes: {f'{done.withdrawn:,} withdrawn' if withdraw else stored}."
        )
        for note in done.notes:
            click.echo(note, err=True)
    if done.unmatched == done.rows:
        raise click.ClickException(
            f"No row is of a patient of tenant {tenant.name}. Check the ids and --ehr."
        )
