"""Whether this server should be sent requests, and how the slow lane stands. Neither answer can hang."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from datetime import datetime, timedelta
from typing import Generic, Literal, NamedTuple, TypeVar

from sqlalchemy import Connection, and_, func, or_, select, text

from cds_service.logs import log_failure
from cds_service.shared_memory import shared_floats
from cds_service.store.database import Database, StoreUnavailable
from cds_service.store.schema import jobs

__all__ = ["NOT_READY", "Health", "Queue"]

log = logging.getLogger(__name__)

T = TypeVar("T")

Trouble = Literal["draining", "database", "read-only", "schema"]

NOT_READY: dict[Trouble, str] = {
    "draining": "This server is shutting down.",
    "database": "The database is not available, and no answer leaves without its record.",
    "read-only": "The database is read-only, and no answer leaves without its record.",
    "schema": "The database's schema has changed under this server. Restart it on the matching release.",
}

_PATIENCE_SECONDS = 2.0
_ABANDON_SECONDS = 30.0
_FAILURES_WITHIN = timedelta(hours=1)


class Queue(NamedTuple):
    waiting: int = 0
    """Due to start, or left by a worker that has gone silent."""
    longest_wait_seconds: float = 0
    running: int = 0
    failed: int = 0
    """In the last hour, after their last attempt."""


class Health:
    def __init__(self, database: Database) -> None:
        """Raises StoreUnavailable."""
        self._database = database
        self._draining = shared_floats(1)
        self._of_database = _Probe[Trouble | None]()
        self._of_queues = _Probe[dict[str, Queue]]()
        with database.reading() as connection:
            self._revision = _revision(connection)

    def drain(self) -> None:
        """Have every process of this server say that it is not ready. Safe in a signal handler."""
        self._draining[0] = 1

    def trouble(self) -> Trouble | None:
        """Why this server is not ready, or None if it is."""
        return "draining" if self._draining[0] else self.database_trouble()

    def database_trouble(self) -> Trouble | None:
        try:
            return self._of_database.answer(self._examine)
        except StoreUnavailable:
            return "database"

    def queues(self, now: datetime) -> dict[str, Queue] | None:
        """Those with any jobs to report, whichever machines run them. None if the database does not say."""
        try:
            return self._of_queues.answer(lambda: self._count_jobs(now))
        except StoreUnavailable:
            return None

    def _examine(self) -> Trouble | None:
        with self._database.reading() as connection:
            if _revision(connection) != self._revision:
                return "schema"
            if not self._database.is_sqlite and connection.scalar(text("SHOW transaction_read_only")) == "on":
                return "read-only"
        return None

    def _count_jobs(self, now: datetime) -> dict[str, Queue]:
        state, due_at = jobs.c.state, jobs.c.due_at
        unfinished = state.in_(("queued", "running"))
        waiting = and_(unfinished, due_at <= now)
        failed = and_(state == "failed", due_at > now - _FAILURES_WITHIN)
        query = select(
            jobs.c.queue,
            func.count().filter(waiting),
            func.min(due_at).filter(waiting),
            func.count().filter(state == "running", due_at > now),
            func.count().filter(failed),
        )
        with self._database.reading() as connection:
            rows = connection.execute(query.where(or_(unfinished, failed)).group_by(jobs.c.queue)).all()
        return {
            queue: Queue(due, (now - since).total_seconds() if since else 0, running, failures)
            for queue, due, since, running, failures in rows
        }


class _Probe(Generic[T]):
    """A question for a database that may never answer. Callers share the one that is under way."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._asked: Future[T] | None = None
        self._asked_at = 0.0

    def answer(self, ask: Callable[[], T]) -> T:
        """Raises StoreUnavailable, at once if the question under way is already overdue."""
        with self._lock:
            now = time.monotonic()
            if self._asked is None or self._asked.done() or now - self._asked_at > _ABANDON_SECONDS:
                self._asked, self._asked_at = Future(), now
                threading.Thread(target=_settle, args=(self._asked, ask), name="probe", daemon=True).start()
            asked, left = self._asked, self._asked_at + _PATIENCE_SECONDS - now
        try:
            return asked.result(max(left, 0))
        except TimeoutError:
            raise StoreUnavailable("The database did not answer in time.") from None


def _settle(future: Future[T], ask: Callable[[], T]) -> None:
    try:
        future.set_result(ask())
    except StoreUnavailable as error:
        log.error("%s", error)
        future.set_exception(error)
    except Exception as error:
        log_failure(log, "The database could not be examined", error)
        future.set_exception(StoreUnavailable("The database could not be examined."))


def _revision(connection: Connection) -> str | None:
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision
