"""Chartside's own commands as real processes, for tests and benchmarks."""

import json
import os
import signal
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.servers.programs import free_port, running

COMMAND = Path(sys.executable).with_name("chartside")


def environment(**settings):
    """This process's variables, with these settings as CHARTSIDE_ variables."""
    written = {
        name: value if isinstance(value, str) else json.dumps(value) for name, value in settings.items()
    }
    return dict(os.environ) | {f"CHARTSIDE_{name.upper()}": value for name, value in written.items()}


@contextmanager
def command(arguments, log, env, ready, own_session=True):
    """In a process group of its own, so that its children can be found, and none outlives the block.

    Linux shares the CPU evenly among sessions, whatever their `nice`. So with its own session a worker is not
    starved by other tests, and without one it yields to the server, as it would in production.
    """
    process = None
    try:
        with running(
            "chartside",
            [COMMAND, *arguments],
            ready=ready,
            log=log,
            timeout=180,
            env=env,
            **{"start_new_session": True} if own_session else {"process_group": 0},
        ) as process:
            yield process
    finally:
        if process:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def serving(log, env, *arguments, port=None):
    """`chartside serve`. Gives an HTTP client for it, whose `process` is the server's."""
    port = port or free_port()
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client:

        def ready():
            with suppress(httpx.TransportError):
                return client.get("/readyz").status_code == 200

        with command(["serve", "--port", str(port), *arguments], log, env, ready) as client.process:
            yield client


def working(log, env, *arguments):
    """`chartside worker`."""
    return command(["worker", *arguments], log, env, lambda: "Working on" in log.read_text())


def eventually(attempt, seconds=180):
    """The first true result of `attempt()`. The time is a bound for a stuck test, not a measure of speed."""
    give_up = time.monotonic() + seconds
    while not (result := attempt()):
        assert time.monotonic() < give_up, f"Still not so after {seconds} s."
        time.sleep(0.2)
    return result


def group_of(process):
    """The live processes in its group, as {id: parent's id}."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent, group = stat.read_text().rpartition(") ")[2].split()[:3]
            if int(group) == process.pid and state != "Z":
                found[int(stat.parent.name)] = int(parent)
    return found
