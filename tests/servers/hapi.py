"""A real HAPI FHIR R4 JPA server on loopback. It validates writes and keeps its data in memory.

Tests take the `hapi` fixture. To run it yourself: python -m tests.servers.hapi [--port 8080] [--page-size N]
"""

import fcntl
import hashlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click
import httpx
import pytest

from tests.servers.programs import ProgramFailed, free_port, require, running, tail

__all__ = ["PAGE_SIZE", "hapi"]

PAGE_SIZE = 5
"""The most that the fixture's server puts on a page, whatever `_count` asks for."""

_PROJECT = Path(__file__).parent / "hapi_server"
_TARGET = _PROJECT / "target"
_INSTALL = "sudo apt-get install default-jdk-headless maven (Java 17 or later; on macOS: brew install maven)"


@pytest.fixture(scope="session")
def hapi(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The base URL of a FHIR server that all tests share: CHARTSIDE_TEST_FHIR_URL, or else our own."""
    if url := os.environ.get("CHARTSIDE_TEST_FHIR_URL", "").strip():
        yield url.rstrip("/")
        return
    _build()
    with _serve(free_port(), PAGE_SIZE, tmp_path_factory.mktemp("hapi")) as (url, _):
        yield url


def _build() -> None:
    """Compile the server and collect its jars, unless these very sources have been built."""
    digest = hashlib.sha256()
    for source in [_PROJECT / "pom.xml", *sorted(_PROJECT.glob("src/**/*.java"))]:
        digest.update(source.read_bytes())
    stamp, log = _TARGET / "sources.sha256", _TARGET / "build.log"
    _TARGET.mkdir(exist_ok=True)
    with (_TARGET / "build.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Parallel test runs share one build.
        if stamp.exists() and stamp.read_text() == digest.hexdigest():
            return
        require("javac", _INSTALL)
        maven = require("mvn", _INSTALL)
        click.echo("Building HAPI. The first build downloads about 300 MB.", err=True)
        stamp.unlink(missing_ok=True)
        for stale in ("classes", "dependency"):
            shutil.rmtree(_TARGET / stale, ignore_errors=True)
        with log.open("wb") as output:
            build = subprocess.run(
                [maven, "-B", "--no-transfer-progress", "compiler:compile", "dependency:copy-dependencies"],
                cwd=_PROJECT,
                stdout=output,
                stderr=subprocess.STDOUT,
            )
        if build.returncode:
            raise ProgramFailed(f"Maven could not build HAPI. Its log:\n{tail(log)}")
        stamp.write_text(digest.hexdigest())


@contextmanager
def _serve(port: int, page_size: int, folder: Path) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    url = f"http://127.0.0.1:{port}/fhir"
    command: list[str | Path] = [
        require("java", _INSTALL),
        # A short life on few cores: the quick compiler and the simplest collector.
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-Xms1g",
        "-Xmx2g",
        "-Duser.timezone=UTC",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "--class-path",
        os.pathsep.join([str(_TARGET / "classes"), str(_TARGET / "dependency" / "*")]),
        "chartside.Launcher",
        str(port),
        str(page_size),
    ]
    log = folder / "hapi.log"
    with (
        httpx.Client(base_url=url, timeout=30, trust_env=False) as client,
        running("HAPI", command, ready=lambda: _answers(client), log=log, timeout=300, cwd=folder) as process,
    ):
        yield url, process


def _answers(client: httpx.Client) -> bool:
    try:
        return client.get("metadata").is_success
    except httpx.TransportError:
        return False


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=8080, show_default=True)
@click.option(
    "--page-size", type=click.IntRange(1, 10_000), default=200, show_default=True, help="Most results a page."
)
def main(port: int, page_size: int) -> None:
    """Run an empty HAPI FHIR R4 server on this machine until Ctrl-C. Nothing is saved."""
    try:
        free_port(port)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise click.UsageError(f"Cannot listen on port {port}: {reason}. Choose another --port.") from None
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # `kill` stops the Java process too.
    try:
        with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="hapi-") as folder:
            _build()
            click.echo("Starting HAPI. This takes up to a minute.", err=True)
            with _serve(port, page_size, Path(folder)) as (url, process):
                click.echo(f"HAPI is ready at {url} (Ctrl-C stops it)")
                status = process.wait()
                raise ProgramFailed(
                    f"HAPI exited with status {status}. Its log:\n{tail(Path(folder, 'hapi.log'))}"
                )
    except (ProgramFailed, pytest.skip.Exception, pytest.fail.Exception) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
