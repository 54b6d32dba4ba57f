"""Connections to PostgreSQL that notice when it has fallen silent.

A frozen server's kernel still acknowledges every packet, so no TCP timeout fires, and its own timeouts are
frozen with it. Only the client can give up. But silence may also be a slow query or a wait for a lock, so
after half a second of it the server is asked, on another connection, whether it is there at all.
"""

import math
import select
import threading
import time
from collections.abc import Generator
from typing import Any, TypeVar

import psycopg
from psycopg.waiting import Ready, Wait
from sqlalchemy import URL, create_engine, event, exc

__all__ = ["PostgreSql"]

T = TypeVar("T")

CONNECTIONS = 10
"""The most that one process opens. They stay open: making one costs more than a whole hook."""

_TICK_SECONDS = 0.1
_SUSPECT_SECONDS = 0.5
_ANSWER_SECONDS = 1.0
"""How long the server has to show that it is there."""
_GIVE_UP_SECONDS = 5.0
"""Of silence on one connection, however well the server answers on others."""
_READABLE = int(Ready.R)
_SILENT = "it does not answer"

# Keepalives find the idle connections that a firewall or a failover has dropped without a word.
_DEFAULTS = {
    "application_name": "chartside",
    "connect_timeout": "2",
    "keepalives_idle": "30",
    "keepalives_interval": "5",
    "keepalives_count": "3",
}
# A process that freezes in a transaction must not keep its locks. The statement timeout clears its other
# connections out of the queue for them, or each would hold the lock in turn.
_BEGIN = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '30s'"
_BEGIN_HURRIED = (
    "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '2s'; SET LOCAL statement_timeout = '4s'"
)
# A statement outside a transaction must not stay in the queue for a lock after its caller has given up.
_HURRIED = "SET lock_timeout = '4s'"
_DURABLE = (
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
)


class PostgreSql:
    def __init__(self, url: URL) -> None:
        self.hurried = False
        # With autocommit a read is one round trip, and no rollback discards the prepared statements.
        self.engine = create_engine(
            url.set(query=_DEFAULTS | dict(url.query)),
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            pool_size=CONNECTIONS,
            max_overflow=0,
            pool_timeout=_GIVE_UP_SECONDS,
            pool_use_lifo=True,
        )
        self._arguments = dict(self.engine.dialect.create_connect_args(self.engine.url)[1])
        self._lock = threading.Lock()
        self._asked_at = math.inf
        """When the server was asked the question that it has yet to answer."""
        self.heard_at = -math.inf
        """When it last said anything. A busy server may be slow to connect, and yet be answering."""
        event.listen(self.engine, "do_connect", self._connect)
        event.listen(self.engine, "checkout", _still_open)

    @property
    def begin(self) -> str:
        return _BEGIN_HURRIED if self.hurried else _BEGIN

    @property
    def silent(self) -> bool:
        return time.monotonic() - max(self._asked_at, self.heard_at) >= _ANSWER_SECONDS

    def suspect(self, since: float = 0) -> None:
        """Ask the server whether it is there, unless that is being asked already."""
        with self._lock:
            if self._asked_at == math.inf:
                threading.Thread(target=self._ask, name="database-watch", daemon=True).start()
            self._asked_at = min(self._asked_at, time.monotonic() - since)

    def _ask(self) -> None:
        """Until there is an answer. A refusal is one: it is quick, so callers can hear it for themselves."""
        try:
            while not self._answers():
                pass
        finally:
            with self._lock:
                self._asked_at = math.inf

    def _answers(self) -> bool:
        try:
            with _Connection.connect(**self._arguments, autocommit=True) as connection:
                connection.give_up_seconds = 2
                connection.execute("SELECT 1")  # a pooler in between accepts connections by itself
        except psycopg.errors.ConnectionTimeout:
            return False
        except psycopg.Error:
            pass
        return True

    def _connect(self, *_: object) -> "_Connection":
        if self.silent:
            raise psycopg.OperationalError(_SILENT)
        try:
            connection = _Connection.connect(**self._arguments, autocommit=True)
        except psycopg.errors.ConnectionTimeout:
            if self.hurried:
                self.suspect(since=_ANSWER_SECONDS)
            raise
        if self.hurried:
            connection.server, connection.give_up_seconds = self, _GIVE_UP_SECONDS
        try:
            connection.execute(f"{_DURABLE}; {_HURRIED}" if self.hurried else _DURABLE)
        except psycopg.Error:
            connection.close()
            raise
        return connection


class _Connection(psycopg.Connection[Any]):
    server: PostgreSql | None = None
    give_up_seconds = math.inf

    def wait(self, gen: Generator[Wait, Any, T], interval: float = _TICK_SECONDS, **options: Any) -> T:  # type: ignore[override]
        """Every exchange with the server comes through here."""
        return super().wait(self._watched(gen, interval), interval, **options)

    def _watched(self, exchange: Generator[Wait, Any, T], interval: float) -> Generator[Wait, Any, T]:
        """Silence is counted in empty polls, not by the clock, so our own delays are not the server's."""
        ticks = 0
        try:
            wanted = next(exchange)
            while True:
                ready = yield wanted
                ticks = 0 if ready else ticks + 1
                if ready & _READABLE and self.server:
                    self.server.heard_at = time.monotonic()
                if ticks and self._hopeless(ticks, interval):
                    self.pgconn.finish()
                    raise psycopg.errors.ConnectionTimeout(_SILENT)
                wanted = exchange.send(ready)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def _hopeless(self, ticks: int, interval: float) -> bool:
        if self.server and ticks % round(_SUSPECT_SECONDS / _TICK_SECONDS) == 0:
            self.server.suspect()
        return ticks * interval >= self.give_up_seconds or bool(self.server and self.server.silent)


def _still_open(connection: psycopg.Connection[Any], *_: object) -> None:
    """An idle connection has nothing to read unless it was ended. Unlike a ping, this needs no round trip."""
    poll = select.poll()
    poll.register(connection.fileno(), select.POLLIN)
    if poll.poll(0):
        raise exc.InvalidatePoolError
