"""chartside train export, and chartside train trajectories"""

from collections import Counter
from pathlib import Path

import click
import msgspec

from agents.core.wording import counted
from agents.training.recipe import CannotTrain, require_extra
from cds_service.cli.options import ehr_option, json_option, opened_store, pass_settings
from cds_service.cli.printing import print_json
from cds_service.cli.train.options import progress, reported
from cds_service.settings import Settings


@click.command("export")
@click.argument("run", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="A new folder.")
@click.option(
    "--arm", type=click.Choice(["curriculum", "plain"]), help="Of `train agent`.  [default: curriculum]"
)
@click.option("--gguf", is_flag=True, help="Also write model.gguf, for llama.cpp. For SmolLM2's family.")
@json_option
def model(run: Path, out: Path, arm: str | None, gguf: bool, as_json: bool) -> None:
    """Merge the adapter of a finished RUN into its base model, for a model server to load."""
    with reported():
        require_extra(*["gguf"] * gguf)
        from agents.training.export import GGUF, export

        export(run, out, arm, gguf)
    written = {"folder": click.format_filename(out)} | (
        {"gguf": click.format_filename(out / GGUF)} if gguf else {}
    )
    if as_json:
        print_json(written)
    else:
        click.echo("\n".join(written.values()))
    progress("Weights trained on patients' data are patients' data. Read README.md in the folder.")


@click.command("trajectories")
@click.option(
    "--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="A new file, of JSON lines."
)
@ehr_option
@json_option
@pass_settings
def trajectories(settings: Settings, out: Path, ehr: str | None, as_json: bool) -> None:
    """Export the stored workups that clinicians agreed with, for `train agent --trajectories`.

    The file is patient data, and erasing a patient from the record does not reach it.
    """
    from agents.training.agreed import NoLesson, lesson_from
    from agents.training.folder import whole
    from cds_service.assets import site_assets
    from cds_service.store.agreed import agreed_workups
    from cds_service.store.formats import Unreadable
    from cds_service.tenants import load_tenant

    if out.exists():
        raise click.BadParameter("It exists already.", param_hint="--out")
    tenant = load_tenant(settings, ehr)
    assets, exported, left_out = site_assets(settings, tenant.ehr), 0, Counter[str]()
    with reported(), opened_store(settings) as store, whole(out) as part, part.open("wb") as file:
        try:
            for run in agreed_workups(store, tenant.name):
                try:
                    lesson = lesson_from(run.chart, run.request.question, run.result.steps, run.site, assets)
                except NoLesson as why:
                    left_out[str(why)] += 1
                else:
                    file.write(msgspec.json.encode(lesson) + b"\n")
                    exported += 1
        except Unreadable as error:
            raise CannotTrain(f"A stored run cannot be read. {error}") from None
        for reason, count in left_out.most_common():
            progress(f"Left out {count}: {reason}.")
        if not exported:
            raise CannotTrain(
                f"The tenant {tenant.name} has no agreed workup to export. --ehr names another."
            )
    if as_json:
        print_json({"file": click.format_filename(out), "exported": exported, "left_out": left_out})
    else:
        click.echo(
            f"Wrote {counted(exported, 'workup')} to {click.format_filename(out)}. It is patient data."
        )
