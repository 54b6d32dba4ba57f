"""chartside audit replay"""

import click

from cds_service.cli.audit.read import stored_run
from cds_service.cli.db import opened_existing_store
from cds_service.cli.options import json_option, pass_settings
from cds_service.cli.printing import console, print_json, print_rows
from cds_service.replay import CannotReplay, replay
from cds_service.settings import Settings


@click.command("replay")
@click.argument("run_id", metavar="ID")
@json_option
@pass_settings
def replay_run(settings: Settings, run_id: str, as_json: bool) -> None:
    """Repeat a run from its stored chart and its models' recorded answers. Exits 1 if it differs."""
    with opened_existing_store(settings) as store:
        header, run = stored_run(store, run_id)
    try:
        if run is None:
            raise CannotReplay("Its content has been erased.")
        result, differences, changed, elsewhere = replay(run, settings, header.tenant)
    except CannotReplay as error:
        raise click.ClickException(f"Trajectory {header.id} cannot be repeated. {error}") from None
    if as_json:
        outcome = {
            "trajectory": header.id,
            "same": not differences,
            "differences": differences,
            "changed": changed,
            "elsewhere": elsewhere,
        }
        print_json(outcome | ({"answer": result.answer} if result.answer else {}))
    else:
        rows = [("Differs", line) for line in differences] or [("Same", "It ends as it did.")]
        rows += [("Changed", f"{name}: {old}, now {new}") for name, (old, new) in changed.items()]
        rows += [("Not repeated", f"What it showed of trajectory {other}.") for other in elsewhere]
        print_rows(console(), rows)
    if differences:
        raise SystemExit(1)
