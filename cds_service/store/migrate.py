"""Bringing a database's schema up to date."""

from functools import cache
from importlib.resources import files

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, func, select

from agents.core.errors import BadSetting
from cds_service.store.database import Database

_POSTGRESQL_LOCK = 0x43686172


def upgrade(database: Database) -> tuple[str | None, str | None]:
    """Apply the missing migrations, in one transaction. Returns the revisions before and after."""
    with database.writing() as connection:
        if not database.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(_POSTGRESQL_LOCK)))
        before = _revision(connection, database)
        config = _config()
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
        return before, _revision(connection, database)


def require_current(database: Database) -> None:
    """Migrate SQLite, which one machine owns. A shared database is migrated only when an operator says so."""
    with database.reading() as connection:
        revision = _revision(connection, database)
    if revision == _scripts().get_current_head():
        return
    if not database.is_sqlite:
        raise BadSetting(f"The database {database.name} is not up to date. Run: chartside db upgrade")
    upgrade(database)


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(files("cds_service") / "migrations").replace("%", "%%"))
    return config


@cache
def _scripts() -> ScriptDirectory:
    """Reading them runs every migration's module."""
    return ScriptDirectory.from_config(_config())


def _revision(connection: Connection, database: Database) -> str | None:
    revision = MigrationContext.configure(connection).get_current_revision()
    known = {script.revision for script in _scripts().walk_revisions()}
    if revision is not None and revision not in known:
        raise BadSetting(f"The database {database.name} was written by a newer Chartside. Upgrade this one.")
    return revision
