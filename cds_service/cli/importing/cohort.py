"""chartside import cohort"""

from collections import Counter
from pathlib import Path

import click

from agents.core.errors import MissingData
from agents.core.wording import counted
from agents.tools.sql.cohort import SMALLEST_CELL
from agents.tools.sql.cohort_building import END_OF_RECORD, CohortBuilder
from cds_service.cli.options import ehr_option, json_option, pass_settings
from cds_service.cli.printing import print_json
from cds_service.cohort import cohort_file
from cds_service.hooks.markdown import one_line
from cds_service.settings import Settings
from cds_service.tenants import load_tenant
from fhir_adapter.files import FileProblem, PatientFile, read_files
from fhir_adapter.identity import NoPatient
from fhir_adapter.reader import build_chart


@click.command("cohort")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", type=click.Path(path_type=Path))
@click.option(
    "--smallest-cell",
    type=click.IntRange(min=SMALLEST_CELL),
    default=SMALLEST_CELL,
    show_default=True,
    help="No count below this is told.",
)
@click.option("--partial", is_flag=True, help="Write the cohort even if some files cannot be read.")
@ehr_option
@json_option
@pass_settings
def command(
    settings: Settings,
    paths: tuple[Path, ...],
    smallest_cell: int,
    partial: bool,
    ehr: str | None,
    as_json: bool,
) -> None:
    """Build the de-identified cohort that the tool similar_patients counts in.

    Each PATH is a Bundle, NDJSON or a folder of them. It replaces the tenant's earlier cohort.
    Exits 1 if a file cannot be read.
    """
    tenant = load_tenant(settings, ehr)
    builder = CohortBuilder(smallest_cell, tenant.options.icu_codes)
    left_out: Counter[str] = Counter()
    problems = patients = 0
    for item in read_files(paths):
        if not isinstance(item, PatientFile):
            why = item.message if isinstance(item, FileProblem) else "A hook request is not a whole chart."
            click.echo(one_line(f"Error: {item.origin}: {why}"), err=True)
            problems += 1
            continue
        try:
            records, conventions = item.records(), tenant.conventions
            builder.add(
                build_chart(records, END_OF_RECORD, patient_id=item.patient_id, conventions=conventions)
            )
        except (MissingData, NoPatient) as error:
            left_out[str(error) if isinstance(error, MissingData) else "no Patient resource"] += 1
        if (patients := patients + 1) % 1000 == 0:
            click.echo(f"{patients:,} patients", err=True)
    for reason, count in left_out.items():
        click.echo(f"Left out {counted(count, 'patient')}: {reason}.", err=True)
    if problems and not partial:
        raise click.ClickException("Nothing was changed. Mend the files, or import the rest with --partial.")
    file = cohort_file(settings, tenant.ehr)
    try:
        cohort = builder.build()
        file.write(cohort)
    except MissingData as error:
        raise click.ClickException(f"{error} Nothing was changed.") from None
    except OSError as error:
        raise click.ClickException(f"{file.path} cannot be written: {error.strerror}.") from None
    counts = {"patients": len(cohort.members), "conditions": len(cohort.names), "results": len(cohort.cuts)}
    if as_json:
        where = {"tenant": tenant.name, "file": str(file.path), "version": file.version}
        print_json(where | counts | {"left_out": left_out.total()})
    else:
        click.echo(
            f"Wrote {counts['patients']:,} patients to {file.path} for the tenant {tenant.name}, with "
            f"{counted(len(cohort.names), 'condition')} and {counted(len(cohort.cuts), 'result')}."
        )
    if problems:
        raise click.exceptions.Exit(1)
