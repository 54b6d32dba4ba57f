"""What can be done to a server that a test has started, and to all of its processes."""

import resource
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, Self

import psutil

from tests.servers.programs import require

__all__ = ["Breakable", "alive", "frozen"]


class Breakable:
    """It runs within a `with` block, and can be started again at the same address."""

    process: subprocess.Popen[bytes]
    user: dict[str, Any] = {}  # noqa: RUF012
    """Popen's options for running as the server's user."""

    def running(self) -> AbstractContextManager[subprocess.Popen[bytes]]:
        raise NotImplementedError

    def __enter__(self) -> Self:
        self._runs = ExitStack()
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._runs.close()

    def start(self) -> None:
        """As systemd or Docker would, once it has ended."""
        self.process = self._runs.enter_context(self.running())

    def family(self) -> list[psutil.Process]:
        """Its first process, and then the others."""
        with suppress(psutil.NoSuchProcess):
            first = psutil.Process(self.process.pid)
            return [first, *first.children(recursive=True)]
        return []

    def kill(self) -> None:
        family = _stopped(self)
        _send(family, signal.SIGKILL)
        self.process.wait()
        while any(map(alive, family)):
            time.sleep(0.01)

    def frozen(self) -> AbstractContextManager[None]:
        return frozen(_stopped(self))

    @contextmanager
    def disk_full(self) -> Iterator[None]:
        """Every write to a file fails. Children inherit that. Unlike a small disk, it needs no root."""
        self._limit_files("0")
        try:
            yield
        finally:
            usual = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
            self._limit_files("unlimited" if usual == resource.RLIM_INFINITY else str(usual))

    def _limit_files(self, size: str) -> None:
        prlimit = require("prlimit", "sudo apt-get install util-linux")
        done: set[int] = set()
        while rest := [p.pid for p in self.family() if p.pid not in done]:
            for pid in rest:  # one may have ended meanwhile
                subprocess.run(
                    [prlimit, f"--pid={pid}", f"--fsize={size}:"], capture_output=True, **self.user
                )
            done.update(rest)


@contextmanager
def frozen(processes: Sequence[psutil.Process]) -> Iterator[None]:
    _send(processes, signal.SIGSTOP)
    try:
        yield
    finally:
        _send(processes, signal.SIGCONT)


def alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _stopped(server: Breakable) -> list[psutil.Process]:
    """Its family, to which the first process can add no more."""
    _send(server.family()[:1], signal.SIGSTOP)
    return server.family()


def _send(processes: Sequence[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
