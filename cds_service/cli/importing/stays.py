"""chartside import physionet2012, and chartside import eicu"""

import json
from collections.abc import Iterator
from pathlib import Path

import click

from cds_service.cli.options import json_option
from fhir_adapter.importers import eicu, physionet2012
from fhir_adapter.importers.stays import BadDataset, Stay, write_stays
from fhir_adapter.tables import BadTable

_OUT_DIR = click.argument("out_dir", type=click.Path(file_okay=False, path_type=Path))


@click.command("physionet2012")
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@_OUT_DIR
@json_option
def import_physionet2012(source: Path, out_dir: Path, as_json: bool) -> None:
    """Import the ICU stays of the PhysioNet/CinC Challenge 2012.

    SOURCE holds the sets (set-a, set-b: folders or tar archives) and their Outcomes-*.txt, or is one set.
    OUT_DIR gets one Bundle for each stay, and the outcomes apart from them in outcomes.csv.
    """
    _write(physionet2012.read_stays(source), out_dir, physionet2012.CREDIT, as_json)


@click.command("eicu")
@click.argument("source", type=click.Path(exists=True, file_okay=False, path_type=Path))
@_OUT_DIR
@json_option
def import_eicu(source: Path, out_dir: Path, as_json: bool) -> None:
    """Import the first 48 hours of the ICU stays of the eICU demo.

    SOURCE holds patient.csv.gz, physicalexam.csv.gz and hourly.parquet.
    OUT_DIR gets one Bundle for each stay, and the outcomes apart from them in outcomes.csv.
    """
    _write(eicu.read_stays(source), out_dir, eicu.CREDIT, as_json)


def _write(stays: Iterator[Stay], out_dir: Path, credit: str, as_json: bool) -> None:
    def counted() -> Iterator[Stay]:
        for number, stay in enumerate(stays, start=1):
            if number % 1000 == 0:
                click.echo(f"{number} stays", err=True)
            yield stay

    try:
        count = write_stays(counted(), out_dir, credit)
    except (BadDataset, BadTable, OSError) as error:
        raise click.ClickException(str(error)) from None
    if as_json:
        click.echo(json.dumps({"stays": count, "folder": str(out_dir), "credit": credit}))
    else:
        click.echo(f"Wrote {count} stays to {out_dir}.\n{credit}")
