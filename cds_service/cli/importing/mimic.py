"""chartside import mimic-demo"""

import json
from pathlib import Path

import click

from fhir_adapter.importers.mimic import CREDIT, SETTINGS, import_demo
from fhir_adapter.importers.stays import BadDataset


@click.command("mimic-demo")
@click.argument("source", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("out_dir", type=click.Path(file_okay=False, path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
def command(source: Path, out_dir: Path, as_json: bool) -> None:
    """Import the MIMIC-IV demo, in its own local codes and units.

    SOURCE holds the demo's three releases, as fhir/, csv/ and meds/. OUT_DIR gets the published FHIR files,
    the vitals and labs rebuilt as FHIR from the tables, a code map, and settings that use it.
    """
    try:
        counts = import_demo(source, out_dir)
    except (BadDataset, OSError) as error:
        raise click.ClickException(str(error)) from None
    if as_json:
        click.echo(json.dumps(counts._asdict() | {"folder": str(out_dir), "credit": CREDIT}))
        return
    click.echo(
        f"Wrote {counts.patients:,} patients to {out_dir}, with {counts.lab_events:,} laboratory results"
        f" and {counts.chart_events:,} charted values rebuilt.\n{CREDIT}\n"
        f"Next: chartside codes unmapped {out_dir} --config {out_dir / SETTINGS}"
    )
