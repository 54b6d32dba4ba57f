"""The job process: a child that runs a background loop, and is replaced whenever it ends."""

import logging
import math
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from cds_service.jobs.stopping import GRACE_SECONDS, Stop
from cds_service.logs import log_failure, start_logging

if TYPE_CHECKING:
    from cds_service.settings import Settings

__all__ = ["Supervisor"]

log = logging.getLogger("cds_service.jobs.supervisor")

_MAX_PAUSE_SECONDS = 30


class Supervisor:
    """It has no thread, which gunicorn's master must not hold when it forks. Its owner calls `tend`."""

    def __init__(self, settings: "Settings", queues: Sequence[str], level: int = logging.INFO) -> None:
        self._orders = pickle.dumps((settings, tuple(queues), level))
        self._process: subprocess.Popen[bytes] | None = None
        self._started, self._pause = -math.inf, 0.5

    def tend(self) -> None:
        """Start the process if it is not running. One that keeps ending is started less and less often."""
        lasted = time.monotonic() - self._started
        if self._process and self._process.poll() is not None:
            log.error("The job process has ended. Starting another.")
            self._process = None
            self._pause = min(self._pause * 2, _MAX_PAUSE_SECONDS) if lasted < _MAX_PAUSE_SECONDS else 1
        if self._process is None and lasted >= self._pause:
            self._started = time.monotonic()
            try:
                self._start()
            except OSError as error:
                log_failure(log, "The job process could not be started", error)

    def order_stop(self) -> None:
        if self._process:
            self._process.terminate()

    def stop(self) -> None:
        """Return when the process has ended. If it must be killed, its job's lease lapses."""
        self.order_stop()
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(GRACE_SECONDS + 3)
            self._process.kill()
            self._process.wait()

    def _start(self) -> None:
        command = [sys.executable, "-P", "-m", __name__, str(os.getpid())]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE)
        assert self._process.stdin is not None
        with self._process.stdin as pipe:  # a pipe, because settings hold secrets
            pipe.write(self._orders)


def _be_job_process(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which orders the stop
    settings, queues, level = pickle.loads(sys.stdin.buffer.read())
    start_logging(level, settings.log_format)
    try:
        from cds_service.jobs import loops

        stop = Stop(parent)
        signal.signal(signal.SIGTERM, stop.order)
        if settings.broker_url:
            loops.dispatch(settings, stop)
        else:
            loops.work(settings, queues, stop)
    except Exception as error:
        log_failure(log, "The job process failed", error)
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    _be_job_process(int(sys.argv[1]))
