"""Connections and transactions, alike on SQLite and PostgreSQL."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL, Connection, Engine, Row, Table, UpdateBase, create_engine, event, exc, make_url
from sqlalchemy.dialects import postgresql, sqlite

from agents.core.errors import BadSetting
from cds_service.settings import Settings

if TYPE_CHECKING:
    from cds_service.store.postgresql import PostgreSql

_WAIT_SECONDS = 5
_NOT_PERMITTED = "42501"
"""PostgreSQL's insufficient_privilege."""

CHECK_PLACE = "Check data_dir and database_url, and that this user may read them."


class StoreUnavailable(Exception):
    """The database cannot be reached or written to. The message holds no patient data."""


class Database:
    def __init__(self, settings: Settings, *, create: bool = True) -> None:
        """Without `create`, an SQLite file that is not there raises StoreUnavailable."""
        url = _url(settings, create)
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.name = url.database or "" if self.is_sqlite else url.set(query={}).render_as_string()
        """Where it is, without any password."""
        if self.is_sqlite and not create and not os.access(self.name, os.R_OK):
            raise StoreUnavailable(f"There is no database at {self.name}. {CHECK_PLACE}")
        self._server = None if self.is_sqlite else _postgresql(url)
        self._engine = self._server.engine if self._server else _sqlite(url)
        self._writer = threading.Lock()

    def hurry(self) -> None:
        """From now on, fail within seconds rather than wait. For the service; a command may take its time."""
        self.close()
        if self._server:
            self._server.hurried = True

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """No transaction: each statement sees what has been committed by then."""
        with self._connection() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that is on disk when the block ends."""
        with self._turn_to_write(), self._connection() as connection, connection.begin():
            connection.exec_driver_sql(self._server.begin if self._server else "BEGIN IMMEDIATE")
            yield connection

    def write(self, statement: UpdateBase, values: Mapping[str, Any], *also: UpdateBase) -> Row[Any] | None:
        """Like `writing`, in one round trip. Returns the first row of `statement`, which must return some.

        The statements in `also` take the same values, and must not depend on what the first one changes.
        """
        if self._server:
            with self._connection() as connection:
                return connection.execute(_as_one(statement, also) if also else statement, values).first()
        with self.writing() as connection:
            row = connection.execute(statement, values).first()
            for other in also:
                connection.execute(other, values)
            return row

    def insert(self, table: Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that can say what to do on a conflict."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _turn_to_write(self) -> Iterator[None]:
        """SQLite makes a waiting writer sleep and poll; within a process a lock hands over at once."""
        if self._server:
            yield
        elif self._writer.acquire(timeout=_WAIT_SECONDS):
            try:
                yield
            finally:
                self._writer.release()
        else:
            raise self._unavailable("database is locked")

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        if self._server and self._server.silent:
            raise self._unavailable("it does not answer")
        try:
            with self._engine.connect() as connection:
                yield connection
        except (exc.IntegrityError, exc.DataError) as error:  # their messages quote the row
            raise StoreUnavailable(f"The database refused a write: {type(error.orig).__name__}.") from None
        except (exc.DBAPIError, exc.TimeoutError, sqlite3.Error) as error:
            original = getattr(error, "orig", error)
            cause = str(original).strip().partition("\n")[0]
            if getattr(original, "sqlstate", None) == _NOT_PERMITTED:
                cause += ". Chartside's role must own the database and its tables."
            raise self._unavailable(cause) from None

    def _unavailable(self, cause: str) -> StoreUnavailable:
        return StoreUnavailable(f"The database {self.name} is not available: {cause}")


@lru_cache(32)
def _as_one(statement: UpdateBase, others: tuple[UpdateBase, ...]) -> UpdateBase:
    return statement.add_cte(*(other.cte(f"also_{n}") for n, other in enumerate(others)))


def private_folder(folder: Path) -> Path:
    """Make a folder that only its owner can open, unless it is there already. Raises BadSetting."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise BadSetting(f"The folder {folder} cannot be made: {error.strerror}. Set data_dir.") from None
    return folder


def _url(settings: Settings, create: bool) -> URL:
    if settings.database_url is None:
        folder = private_folder(settings.data_dir) if create else settings.data_dir
        return URL.create("sqlite", database=str(folder / "chartside.db"))
    example = "such as postgresql+psycopg://user@host/chartside"
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (exc.ArgumentError, ValueError):
        raise BadSetting(f"database_url is not a URL {example}.") from None
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername != "sqlite" or url.database in (None, "", ":memory:"):
        raise BadSetting(f"database_url must name PostgreSQL or an SQLite file, {example}.")
    return url


def _sqlite(url: URL) -> Engine:
    try:
        if not (path := Path(url.database or "")).exists():
            path.touch(mode=0o600)
    except OSError as error:
        raise BadSetting(f"The database {url.database} cannot be made: {error.strerror}.") from None
    # With isolation_level None the driver begins no transaction of its own; `writing` does.
    arguments = {"timeout": _WAIT_SECONDS, "isolation_level": None}
    engine = create_engine(url, connect_args=arguments, hide_parameters=True, max_overflow=-1)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        give_up = time.monotonic() + _WAIT_SECONDS
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:  # this one does not wait for a lock by itself
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                    raise
                time.sleep(0.02)
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA secure_delete = ON")  # or erased content would stay in free pages

    return engine


def _postgresql(url: URL) -> "PostgreSql":
    from cds_service.store.postgresql import PostgreSql  # the driver is slow to import

    return PostgreSql(url)
