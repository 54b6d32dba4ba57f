"""chartside train chest"""

from pathlib import Path

import click
import msgspec

from cds_service.cli.options import json_option, pass_settings
from cds_service.cli.printing import print_json
from cds_service.settings import Settings
from imaging.chest.dataset import BadDataset, read_dataset
from imaging.chest.heads import Record
from imaging.chest.weights import HEADS_FILE, encoder_weights
from imaging.errors import BackendUnavailable
from imaging.extra import require


@click.command("chest")
@click.argument("dataset", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default=HEADS_FILE,
    show_default=True,
    help="The file to write.",
)
@click.option(
    "--folds", type=click.IntRange(3, 10), default=4, show_default=True, help="For cross-validation."
)
@json_option
@pass_settings
def command(settings: Settings, dataset: Path, out: Path, folds: int, as_json: bool) -> None:
    """Fit and score the stand-in chest model.

    DATASET is a folder with labels.csv (file, patient_id, and a column of 0 or 1 for each finding) and the
    images, loose or in images.tar.
    """
    if not out.parent.is_dir():
        raise click.BadParameter(f"There is no folder {out.parent}.", param_hint="--out")
    weights_dir = (settings.imaging.weights_dir or settings.data_dir / "weights").expanduser()

    def progress(message: str) -> None:
        click.echo(message, err=True)

    try:
        require("torch", "safetensors", "huggingface_hub", "PIL")
        images = read_dataset(dataset, progress)
        encoder = encoder_weights(weights_dir, download=settings.imaging.download)

        from imaging.chest.training import train

        heads = train(images, encoder, folds, progress)
        heads.save(out)
    except BackendUnavailable as error:
        progress(f"Error: {error}")
        raise SystemExit(2) from None
    except (BadDataset, OSError) as error:
        raise click.ClickException(str(error)) from None
    if as_json:
        print_json({"file": click.format_filename(out), **msgspec.to_builtins(heads.record)})
    else:
        _print(heads.record)
    progress(f"Wrote {out}. The stand-in uses {weights_dir / HEADS_FILE} if there is one.")


def _print(record: Record) -> None:
    low, high = record.gain_interval
    click.echo(
        f"{record.images:,} images of {record.patients:,} patients, in {record.folds} folds by patient"
    )
    click.echo(f"{'':20}positives    AUC  probe  sensitivity  false flags")
    for name, label in record.labels.items():
        flags = f"{label.sensitivity:13.0%}{label.false_flag_rate:13.1%}"
        flags = flags if label.operating_point < 1 else "  never flagged"
        click.echo(f"{name:20}{label.positives:9}{label.auc:7.3f}{label.probe_auc:7.3f}{flags}")
    click.echo(
        f"Macro AUC without hernia {record.macro_auc:.3f}; a plain probe {record.probe_auc:.3f} "
        f"(95% interval of the gain {low:+.3f} to {high:+.3f})"
    )
    click.echo(f"By fold: {', '.join(f'{value:.3f}' for value in record.fold_aucs)}")
    click.echo(f"Images with no finding that get a flag: {record.flagged_without_finding:.1%}")
