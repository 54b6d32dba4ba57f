"""chartside audit verify and checkpoint"""

import io
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import click
import msgspec

from agents.core.wording import counted
from cds_service.cli.db import opened_existing_store
from cds_service.cli.options import json_option, pass_settings
from cds_service.cli.printing import print_json
from cds_service.hooks.markdown import one_line
from cds_service.settings import Settings
from cds_service.store import Store
from cds_service.store.checkpoints import Checkpoint
from cds_service.store.database import CHECK_PLACE
from cds_service.store.formats import Unreadable
from cds_service.store.rotation import is_unfinished
from cds_service.store.verify import Verified, verify


@click.command("verify")
@click.option(
    "--checkpoint",
    "path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Lines from `audit checkpoint`. Without them, a database put back to an earlier state passes.",
)
@json_option
@pass_settings
def verify_record(settings: Settings, path: Path | None, as_json: bool) -> None:
    """Check every tenant's chain and all its content. Exits 1 on a fault, or if there is no chain."""
    reports, faulty, torn, unsigned = 0, 0, list[int](), list[int]()
    with opened_existing_store(settings) as store:
        for report in verify(store, _checkpoints(store, path, torn, unsigned) if path else ()):
            reports, faulty = reports + 1, faulty + (not report.ok)
            if as_json:
                print_json(report)
            else:
                click.echo("\n".join(_lines(report)))
        if not reports:
            raise click.ClickException(f"There is no entry to verify in {store.database.name}. {CHECK_PLACE}")
        if store.key.ring.oldest == 0:
            click.echo("Content from before encryption may be left. Run: chartside db encrypt", err=True)
        elif is_unfinished(settings, store.key):
            click.echo("A rotation of the key is unfinished. Run: chartside db rotate-key", err=True)
    if not path:
        click.echo("With no --checkpoint, a roll-back to an earlier state would not show.", err=True)
    if torn:
        damaged = f"In {path}, these lines are damaged, and only the others were used: {_some(torn)}."
        click.echo(damaged, err=True)
    if unsigned:
        click.echo(
            f"In {path}, these lines were not signed by this record's key: {_some(unsigned)}. They have been "
            "changed or are of another database, or this database has been replaced or rolled back. "
            "Only the others were used.",
            err=True,
        )
    if faulty or torn or unsigned:
        raise SystemExit(1)


@click.command("checkpoint")
@pass_settings
def take_checkpoint(settings: Settings) -> None:
    """Print one signed line that says where each chain ends. Append it to a file kept elsewhere."""
    with opened_existing_store(settings) as store:
        try:
            print_json(Checkpoint.take(store, datetime.now(UTC).replace(microsecond=0)))
        except Unreadable as error:
            raise click.ClickException(f"{error} Run: chartside audit verify") from None


def _checkpoints(store: Store, path: Path, torn: list[int], unsigned: list[int]) -> Iterator[Checkpoint]:
    """The numbers of the lines that cannot be read whole go to `torn`, and of another key's to `unsigned`."""
    found = False
    for number, line in enumerate(_text_lines(path), 1):
        # After a write that was cut off, the next checkpoint is on the same line.
        start = max(line.rfind('{"format":1,'), 0)
        try:
            checkpoint = msgspec.json.decode(line[start:], type=Checkpoint)
        except ValueError:
            torn += [number] if line else []
            continue
        torn += [number] if start else []
        found = True
        if checkpoint.is_signed_by(store.key):
            yield checkpoint
        else:
            unsigned.append(number)
    if not found:
        message = f"{path} has no line that `chartside audit checkpoint` printed."
        raise click.BadParameter(message, param_hint="--checkpoint")


def _some(numbers: list[int]) -> str:
    return ", ".join(map(str, numbers[:10])) + ", ..." * (len(numbers) > 10)


def _text_lines(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.peek(4)[:4])
        with io.TextIOWrapper(file, encoding, errors="replace") as lines:
            yield from map(str.strip, lines)


def _lines(report: Verified) -> Iterator[str]:
    tenant, faults = one_line(str(report.tenant)), len(report.faults) + report.more_faults
    verdict = "intact" if report.ok else counted(faults, "fault").upper()
    yield (
        f"{tenant}: {verdict}. Entries: {report.entries:,}, of which runs: {report.runs:,}. "
        f"Content erased: {report.erased:,}, expired: {report.expired:,}."
    )
    for fault in report.faults:
        where = f"Entry {fault.sequence} ({one_line(str(fault.id))}): " if fault.id else ""
        yield f"  {where}{fault.message}"
    if report.more_faults:
        yield f"  And {report.more_faults:,} more."
