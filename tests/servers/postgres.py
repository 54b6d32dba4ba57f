"""A throw-away PostgreSQL on loopback. Tests take `postgres_url`."""

import os
import pwd
import secrets
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import psycopg
import pytest

from tests.servers.breakable import Breakable
from tests.servers.programs import ProgramFailed, free_port, require, running

__all__ = ["Postgres", "own_postgres", "postgres", "postgres_url"]

_INSTALL = "sudo apt-get install postgresql (on macOS: brew install postgresql)"
_SETTINGS = ["listen_addresses=127.0.0.1", "unix_socket_directories=", "timezone=UTC"]


class Postgres(Breakable):
    def __init__(self, folder: Path, durable: bool) -> None:
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        initdb = require("initdb", _INSTALL, also_in=debian).resolve()
        port, password = free_port(), secrets.token_hex(16)
        self.url = f"postgresql://chartside:{password}@127.0.0.1:{port}"
        """The superuser's, without a database."""
        (folder / "password").write_text(password)
        self._folder, self.user = folder, _hand_over(folder)
        _create_cluster(initdb, {"cwd": folder, **self.user})
        settings = [*_SETTINGS, f"port={port}", f"fsync={'on' if durable else 'off'}"]
        self._command = [initdb.with_name("postgres"), "-D", "data", *(f"--{s}" for s in settings)]

    def running(self) -> AbstractContextManager[subprocess.Popen[bytes]]:
        return running(
            "PostgreSQL",
            self._command,
            ready=lambda: _accepts(self.url),
            log=self._folder / "postgres.log",
            stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to leave.
            cwd=self._folder,
            **self.user,
        )


@contextmanager
def own_postgres(durable: bool = False) -> Iterator[Postgres]:
    """Only a `durable` one waits for the disk, as benchmarks need."""
    # Not under pytest's temporary folder, which only the user running the tests may enter.
    with (
        tempfile.TemporaryDirectory(prefix="chartside-postgres-") as name,
        Postgres(Path(name), durable) as server,
    ):
        yield server


@pytest.fixture(scope="session")
def postgres() -> Iterator[str]:
    """The superuser's `postgresql://` URL, without a database, of a server that all tests share."""
    with own_postgres() as server:
        yield server.url


@pytest.fixture
def postgres_url(postgres: str) -> Iterator[str]:
    """The SQLAlchemy URL of an empty database, which is dropped after the test."""
    database = f"test_{secrets.token_hex(8)}"
    with psycopg.connect(f"{postgres}/postgres", autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {database}")
        yield f"{postgres.replace('postgresql:', 'postgresql+psycopg:', 1)}/{database}"
        admin.execute(f"DROP DATABASE {database} WITH (FORCE)")


def _hand_over(folder: Path) -> dict[str, Any]:
    """PostgreSQL refuses to run as root, so root gives the folder to `nobody`. Returns Popen options."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    for path in (folder, *folder.iterdir()):
        os.chown(path, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _create_cluster(initdb: Path, options: dict[str, Any]) -> None:
    login = ["--username=chartside", "--pwfile=password", "--auth=scram-sha-256"]
    command: list[str | Path] = [initdb, "-D", "data", "--encoding=UTF8", "--no-locale", "--no-sync", *login]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    if result.returncode:
        raise ProgramFailed(f"initdb could not create a database cluster. Its log:\n{result.stderr}")


def _accepts(url: str) -> bool:
    try:
        psycopg.connect(f"{url}/postgres", connect_timeout=5).close()
    except psycopg.OperationalError:
        return False
    return True
