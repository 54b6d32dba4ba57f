"""The database's own files: copying them, and clearing them of what was deleted."""

import os
import tempfile
import time
from pathlib import Path

from sqlalchemy import cast, func, select, text
from sqlalchemy.dialects.postgresql import REGCLASS

from cds_service.store.database import Database, StoreUnavailable
from cds_service.store.schema import metadata

__all__ = ["back_up", "empty_log", "rewrite"]

_TRIES = 50


def empty_log(database: Database) -> bool:
    """SQLite zeroes what is deleted, but its log keeps the pages as they were. False if a reader holds it."""
    if not database.is_sqlite:
        return True
    with database.reading() as connection:
        wait = connection.exec_driver_sql("PRAGMA busy_timeout").scalar()
        # It holds up writers while it waits for readers, so it waits in short turns.
        connection.exec_driver_sql("PRAGMA busy_timeout = 20")
        try:
            for _ in range(_TRIES):
                if not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                    return True
                time.sleep(0.02)
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {wait}")
    return False


def rewrite(database: Database) -> bool:
    """Build the files anew, without any old version of a row. Writers wait meanwhile. As `empty_log`."""
    with database.reading() as connection:
        if database.is_sqlite:
            connection.exec_driver_sql("VACUUM")
        else:
            files = select(*(func.pg_relation_filenode(cast(name, REGCLASS)) for name in metadata.tables))
            before = connection.execute(files).one()
            connection.exec_driver_sql(f"VACUUM FULL {', '.join(metadata.tables)}")
            # It passes over the tables of other users, and yet succeeds.
            if set(before) & set(connection.execute(files).one()):
                raise StoreUnavailable(f"Only the owner of the tables in {database.name} can rewrite them.")
    return empty_log(database)


def back_up(database: Database, path: Path) -> None:
    """Copy an SQLite database as of one instant, while it is in use. Raises OSError."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.") as draft:
        with database.reading() as connection:
            connection.execute(text("VACUUM INTO :path"), {"path": draft.name})
        os.fsync(draft.fileno())
        os.link(draft.name, path)
