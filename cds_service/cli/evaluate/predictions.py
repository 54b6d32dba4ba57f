"""chartside evaluate predictions"""

from pathlib import Path

import click
from msgspec.structs import replace

from agents.evaluation.predictions import Predictions, load_predictions, require_both_classes
from agents.evaluation.report import build_report
from cds_service.cli.evaluate.output import print_report, seed_option, threshold_option, write_report
from cds_service.cli.options import config_option, json_option
from cds_service.hooks.markdown import one_line
from fhir_adapter.tables import BadTable


@click.command("predictions")
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option("--percent", is_flag=True, help="The probabilities are percentages, with no % sign.")
@threshold_option
@seed_option
@click.option(
    "--out",
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write report.html and report.json here.",
)
@json_option
@config_option
def command(
    files: tuple[Path, ...],
    percent: bool,
    thresholds: tuple[float, ...],
    seed: int,
    out: Path | None,
    as_json: bool,
) -> None:
    """Measure any model, from a table with the columns `label` and `probability`.

    Optional columns are `patient`, `age`, `sex`, `race` and `model`. A file may also be the predictions.json
    of `evaluate cohort`. Several models or files are compared with the first, patient by patient.
    """
    try:
        sets = [found for file in files for found in _named(file, files, percent)]
        if not sets:
            raise BadTable(f"{files[0]} holds no predictions.")
        for found in sets:
            if found.kind == "table":
                require_both_classes(found)
    except BadTable as error:
        raise click.ClickException(one_line(str(error))) from None
    report = build_report(sets, thresholds=thresholds, seed=seed)
    if out:
        write_report(report, out)
    print_report(report, as_json)


def _named(file: Path, files: tuple[Path, ...], percent: bool) -> list[Predictions]:
    """Among several files, a model is named for its file too."""
    sets = load_predictions(file, percent)
    if len(files) == 1:
        return sets
    where = file.name if len({other.name for other in files}) == len(files) else str(file)
    return [
        replace(found, title=where if found.model == file.name else f"{found.title or found.model} ({where})")
        for found in sets
    ]
