"""chartside knowledge import rxnorm"""

from pathlib import Path

import click

from agents.knowledge.rxnorm import shipped_rxnorm, write_rxnorm
from agents.knowledge.rxnorm_building import laid_over
from agents.knowledge.rxnorm_files import BadRelease, read_release
from cds_service.assets import RXNORM_FILE
from cds_service.cli.options import json_option, pass_settings
from cds_service.cli.printing import print_json
from cds_service.settings import Settings


@click.command("rxnorm")
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@json_option
@pass_settings
def command(settings: Settings, path: Path, as_json: bool) -> None:
    """Load RxNorm, so that newer drugs, packs and NDCs are identified.

    PATH is NLM's Current Prescribable Content, as its ZIP file or unpacked. It replaces an earlier import.
    Shipped codes that it lacks stay known, since charts still hold retired ones.
    """
    target = settings.data_dir.expanduser() / RXNORM_FILE
    try:
        release = read_release(path)
        write_rxnorm(laid_over(shipped_rxnorm(), release), target)
    except BadRelease as error:
        raise click.ClickException(f"{click.format_filename(path)}: {error}") from None
    except OSError as error:
        raise click.ClickException(f"{target} cannot be written: {error.strerror}.") from None
    counts = {
        "ingredients": len(release.ingredients),
        "concepts": len(release.concepts),
        "ndcs": len(release.ndcs),
    }
    if as_json:
        print_json({"file": str(target), "release": release.release, **counts})
    else:
        told = "Imported {ingredients:,} ingredients, {concepts:,} other concepts and {ndcs:,} NDCs."
        click.echo(f"{told.format(**counts)} Restart the service to use them.")
