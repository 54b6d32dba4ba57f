"""chartside db"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import click

from cds_service.cli.options import pass_settings, store_failures_reported
from cds_service.settings import Settings
from cds_service.store import Store, migrate
from cds_service.store.database import Database
from cds_service.store.files import back_up, empty_log, rewrite
from cds_service.store.rotation import begin_rotation, is_unfinished, reseal, retire_key_file


@click.group("db")
def command() -> None:
    """Look after the database."""


@command.command()
@pass_settings
def upgrade(settings: Settings) -> None:
    """Create the tables, or bring them up to date. It is safe to run again."""
    with store_failures_reported(), closing(Database(settings)) as database:
        before, after = migrate.upgrade(database)
    click.echo(f"{database.name} {'is already' if before == after else 'is now'} at revision {after}.")


@command.command()
@pass_settings
def encrypt(settings: Settings) -> None:
    """Encrypt the content that was stored before encryption. The service may be running."""
    with opened_existing_store(settings) as store:
        _fail_if(_reseal(store))


@command.command("rotate-key")
@pass_settings
def rotate_key(settings: Settings) -> None:
    """Move to a new record key, and encrypt all content again. If it is interrupted, run it again."""
    with opened_existing_store(settings) as store:
        begun = begin_rotation(store.database, store.key, store.chains, settings, datetime.now(UTC))
        click.echo(f"{'Moved to' if begun else 'Going on with'} key {store.key.number}.")
        damaged = _reseal(store)
        if retired := retire_key_file(settings, store.key):
            click.echo(f"Back up the new record.key, and move {retired} away: only earlier backups need it.")
        else:
            click.echo("Now set record_key to the new key, and unset next_record_key, in every process.")
    _fail_if(damaged)


@command.command()
@pass_settings
def compact(settings: Settings) -> None:
    """Rewrite the database's files without what was deleted. Hooks fail meanwhile, so stop the service."""
    with opened_existing_store(settings) as store:
        if not rewrite(store.database):
            raise click.ClickException("A reader keeps SQLite's log in use. Stop it, and run this again.")
        click.echo(f"{store.database.name} has been rewritten.")


@command.command()
@click.argument("path", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path))
@pass_settings
def backup(settings: Settings, path: Path) -> None:
    """Copy an SQLite database to a new file, while it is in use. The record key is not in the copy."""
    if path.exists():
        raise click.BadParameter(f"{path} exists, and a backup is never overwritten.", param_hint="FILE")
    with opened_existing_store(settings) as store:
        if not store.database.is_sqlite:
            raise click.UsageError("Back PostgreSQL up with its own tools, such as: pg_dump --format=custom")
        try:
            back_up(store.database, path)
        except OSError as error:
            raise click.ClickException(f"{path} cannot be written: {error.strerror}.") from None
        click.echo(f"Wrote {path}. Only record key {store.key.number} opens it, so keep that key, elsewhere.")
        if is_unfinished(settings, store.key):
            click.echo("A rotation is unfinished, so keep both the record key and the next one.", err=True)


@contextmanager
def opened_existing_store(settings: Settings) -> Iterator[Store]:
    """A mistyped data_dir must not yield a new database, which would verify and back up very well."""
    with store_failures_reported(), closing(Store.open(settings, create=False)) as store:
        yield store


def _reseal(store: Store) -> int:
    """Returns how many rows would not open."""
    done, damaged = reseal(store.database, store.key)
    empty_log(store.database)
    click.echo(f"Rows encrypted: {done:,}. To clear old copies from the disk, run: chartside db compact")
    return damaged


def _fail_if(damaged: int) -> None:
    if damaged:
        raise click.ClickException(f"Rows that would not open: {damaged:,}. Run: chartside audit verify")
