"""chartside train diagnosis"""

from pathlib import Path
from typing import Any

import click

from agents.training.recipe import DIAGNOSIS, CannotTrain, Preset, require_extra
from cds_service.cli.options import json_option
from cds_service.cli.printing import print_json
from cds_service.cli.train.options import changed, chosen_preset, progress, recipe_options, reported
from fhir_adapter.tables import BadTable


@click.command("diagnosis")
@click.argument("table", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@recipe_options
@json_option
def command(
    table: Path, out: Path, preset: Preset | None, checkpoint_seconds: float, as_json: bool, **given: Any
) -> None:
    """Teach a language model to name a diagnosis from a description, and score it beside a bag of words.

    TABLE is a CSV file with the columns label and text, and patient if one can have several rows.
    """
    with reported():
        require_extra()
        from agents.training.cases import read_cases, split

        try:
            data = split(read_cases(table), given["seed"])
        except BadTable as error:
            raise CannotTrain(str(error)) from None

        from agents.training.card import summary, write_card
        from agents.training.diagnosis import train_diagnosis

        recipe = changed(DIAGNOSIS[chosen_preset(preset)], given)
        report = train_diagnosis(data, recipe, out, checkpoint_seconds=checkpoint_seconds, progress=progress)
        card = write_card(out, report, [table.name])
    if as_json:
        print_json(report)
    else:
        click.echo(summary(report))
    progress(f"Wrote {card}. Next: chartside train export {out} --out FOLDER")
