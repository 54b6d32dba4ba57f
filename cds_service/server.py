"""Running the application under gunicorn."""

import gc
import logging
import os
import socket
import time
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter
from gunicorn.workers.gthread import ThreadWorker

from agents.core.errors import BadSetting
from cds_service.app import create_app
from cds_service.health import Health
from cds_service.heap import share_one_heap
from cds_service.jobs.supervisor import Supervisor
from cds_service.library_logs import GunicornLog
from cds_service.runtime import Runtime
from cds_service.settings import QUEUES
from cds_service.shared_memory import Levels
from cds_service.web import THREAD_WAIT, THREADS

_GRACE_SECONDS = 10
"""For the requests in flight, once a worker has stopped accepting."""
_KEEP_ALIVE_SECONDS = 75
"""Longer than proxies usually keep an idle connection, so that we never close one as they reuse it."""
_DISCARD_SECONDS, _DISCARD_BYTES = 2, 4 << 20
_SHED_SECONDS = 0.1
"""Between the connections that a worker sheds."""


def listen(host: str, port: int) -> socket.socket:
    """A listening socket; port 0 takes any free one. Raises BadSetting."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host.strip("[]"), port), family=family, backlog=2048)
    except OSError as error:
        raise BadSetting(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port."
        ) from None
    # Gunicorn sets this too, but a connection made during start-up would wait 40 ms on every answer.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(
    runtime: Runtime, listener: socket.socket, workers: int, quiet: bool = False, drain_seconds: float = 0
) -> None:
    """Serve until told to stop. Models are loaded once, here, and shared with the forked workers."""
    share_one_heap()
    level = logging.WARNING if quiet else logging.INFO
    runtime.warm()
    app = create_app(runtime)
    runtime.store.database.hurry()  # this also closes its connections, which must not cross a fork
    gc.freeze()
    options = {
        "bind": f"fd://{listener.detach()}",
        "workers": workers,
        "worker_class": _WebWorker,
        "threads": THREADS,
        "keepalive": _KEEP_ALIVE_SECONDS,
        "graceful_timeout": _GRACE_SECONDS,
        "logger_class": GunicornLog,
        "loglevel": logging.getLevelName(level).lower(),
        "control_socket_disable": True,
    }
    supervisor, master = Supervisor(runtime.settings, QUEUES, level), os.getpid()
    try:
        _Master(_Application(app, options), runtime.health, supervisor, drain_seconds).run()
    finally:
        if os.getpid() == master:  # a forked web worker comes out here too
            supervisor.stop()


class _Master(Arbiter):  # type: ignore[misc]
    def __init__(
        self, application: "_Application", health: Health, supervisor: Supervisor, drain_seconds: float
    ) -> None:
        self._health, self._supervisor, self._drain_seconds = health, supervisor, drain_seconds
        super().__init__(application)

    def manage_workers(self) -> None:
        super().manage_workers()
        self._supervisor.tend()

    def handle_term(self) -> None:
        """Hooks are still accepted while a load balancer learns from /readyz that it should send none."""
        self._health.drain()
        self._supervisor.order_stop()
        time.sleep(self._drain_seconds)
        super().handle_term()


class _WebWorker(ThreadWorker):  # type: ignore[misc]
    _shed_at = 0.0

    def notify(self) -> None:
        """Gunicorn calls this whenever it has handled some events, and at least once a second."""
        super().notify()
        self.app.busy.set(self._busy())

    def enqueue_req(self, conn: Any) -> None:
        conn.queued_at = time.monotonic()
        super().enqueue_req(conn)

    def handle(self, conn: Any) -> Any:
        THREAD_WAIT.set(time.monotonic() - conn.queued_at)
        return super().handle(conn)

    def handle_request(self, req: Any, conn: Any) -> Any:
        """A connection stays with its worker, so one that is busier than another sheds some."""
        if self._busy() - self.app.busy.lowest() >= 2 and time.monotonic() > self._shed_at + _SHED_SECONDS:
            self._shed_at = time.monotonic()
            req.force_close()
        if getattr(req.body.reader, "length", 0) > _DISCARD_BYTES:
            req.force_close()
        keep_alive = super().handle_request(req, conn)
        # A refusal leaves the body unread. Gunicorn would hang up unannounced on more than 64 kB of it, and
        # the caller would lose the refusal or its next hook.
        return conn.parser.finish_body(time.monotonic() + _DISCARD_SECONDS, _DISCARD_BYTES) and keep_alive

    def _busy(self) -> int:
        return int(self.nr_conns - len(self.keepalived_conns) - len(self.pending_conns))

    def is_parent_alive(self) -> bool:
        """An orphan stops as if it had been told to, which also ends its kept-alive connections."""
        if not (alive := bool(super().is_parent_alive())):
            self.alive = False
        return alive

    def set_accept_enabled(self, enabled: bool) -> None:
        """Let go of the port on stopping: callers are not kept waiting, and a successor can bind."""
        super().set_accept_enabled(enabled)
        if not enabled and not self.alive:
            while self.sockets:
                self.sockets.pop().close()


class _Application(BaseApplication):  # type: ignore[misc]
    def __init__(self, app: Flask, options: dict[str, Any]) -> None:
        self._app, self._options = app, options
        self.busy = Levels(lasting_seconds=2)
        """How many requests each worker has in hand."""
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        return self._app
