"""chartside import"""

import click

from cds_service.cli.importing import cohort, mimic, stays


@click.group(
    "import", commands=[stays.import_physionet2012, stays.import_eicu, mimic.command, cohort.command]
)
def command() -> None:
    """Turn a public data set into FHIR, or charts into a cohort."""
