"""The real service in a child process, with a data directory of its own and none of the user's settings."""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from agents.core.errors import BadSetting
from cds_service.demo.ehr import CLIENT_ID

if TYPE_CHECKING:
    from cds_service.settings import Settings


class Running(NamedTuple):
    url: str
    config: Path
    """The settings file that leads to its record."""
    process: "subprocess.Popen[bytes]"


def users_variables() -> list[str]:
    """The environment variables that would override the demo's settings."""
    return [name for name in os.environ if name.upper().startswith("CHARTSIDE_")]


def imaging_settings(users: "Settings") -> str:
    """The user's own [imaging], so that weights are fetched once if at all, with the stand-in allowed."""
    table = users.imaging.model_dump(mode="json", exclude_none=True)
    table |= {"allow_stand_in": True, "weights_dir": str(users.weights_dir.expanduser().absolute())}
    return f"imaging = {_toml(table)}\njobs.time_limit_seconds = 840  # the first job may download weights\n"


def model_settings(users: "Settings") -> str:
    """The user's own [llm] and [speech]. Raises BadSetting."""
    if users.llm is None:
        raise BadSetting(
            "--llm needs an [llm] table in your settings. See docs/configure/language-models.md."
        )
    tables = users.model_dump(mode="json", include={"llm", "speech"}, exclude_none=True)
    return "".join(f"{name} = {_toml(table)}\n" for name, table in tables.items())


def _toml(value: object) -> str:
    """A JSON value as inline TOML, which has no null."""
    if isinstance(value, dict):
        pairs = (f"{_toml(key)} = {_toml(item)}" for key, item in value.items() if item is not None)
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)


@contextmanager
def running(listener: socket.socket, ehr_url: str, settings: str = "") -> Iterator[Running]:
    """Hand the socket to a new service. A request may be sent at once: it waits until the service is up."""
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    with tempfile.TemporaryDirectory(prefix="chartside-demo-") as folder:
        config = Path(folder, "chartside.toml")
        app = f'public_url = "{url}"\nsmart_client_id = "{CLIENT_ID}"\nframe_ancestors = ["{ehr_url}"]\n'
        config.write_text(f'data_dir = "."\nlog_format = "text"\n{app}{settings}', "utf-8")
        with listener:
            process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(listener.fileno()), config],
                pass_fds=[listener.fileno()],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                cwd=folder,
                env={name: os.environ[name] for name in os.environ.keys() - users_variables()},
                start_new_session=True,
            )
        with process:
            try:
                yield Running(url, config, process)
            finally:
                # Its record is about to be deleted, so there is nothing to shut down gently.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)


def _end_with_parent() -> None:
    """The parent holds the other end of standard input, which closes even if the parent is killed."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _serve(descriptor: str, config: str) -> None:
    from cds_service import server
    from cds_service.configuration import load_settings
    from cds_service.logs import start_logging
    from cds_service.runtime import Runtime

    start_logging(logging.WARNING, "text")
    threading.Thread(target=_end_with_parent, daemon=True).start()
    runtime = Runtime.open_to_all(load_settings(Path(config)))
    server.serve(runtime, socket.socket(fileno=int(descriptor)), workers=1, quiet=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
