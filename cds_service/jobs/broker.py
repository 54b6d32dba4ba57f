"""Celery on Redis. A message carries a job's id and nothing else, so losing one loses nothing."""

import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cache

import redis
from celery import Celery, signals
from kombu.exceptions import KombuError

from cds_service.jobs.runner import Runner, open_store, yield_to_hooks
from cds_service.jobs.stopping import GRACE_SECONDS, Stop
from cds_service.settings import QUEUES, Settings
from cds_service.store import Store, StoreUnavailable

log = logging.getLogger(__name__)

TASK = "chartside.job"

_TIMEOUTS = {"socket_timeout": 5, "socket_connect_timeout": 5}
_MOST_MESSAGES = 8
"""In a queue. The rest wait in the database, where a question can pass them and a newer job replace them."""
_AGAIN = timedelta(seconds=5)
"""The least time before a message that seems lost is sent again."""


class BrokerUnavailable(Exception):
    pass


class Doorbell:
    """Tells the workers of the jobs that are due. Hooks never touch the broker, so it cannot slow them."""

    def __init__(self, settings: Settings) -> None:
        self._celery = _celery(settings)
        self._redis = redis.Redis.from_url(self._celery.conf.broker_url, **_TIMEOUTS)

    def ring(self, store: Store, now: datetime) -> bool:
        """Returns whether it rang. Raises BrokerUnavailable."""
        return sum(self._ring_for(queue, store, now) for queue in QUEUES) > 0

    def waiting(self, queue: str) -> int:
        """How many messages no worker has taken yet. Raises BrokerUnavailable."""
        try:
            return int(self._redis.llen(queue))
        except redis.RedisError as error:
            raise _unavailable(error) from None

    def queues_served(self) -> set[str]:
        """The queues that some worker is listening to. It takes a second. Raises BrokerUnavailable."""
        self.waiting(QUEUES[0])  # Celery would keep trying a broker that is down
        replies = self._celery.control.inspect(timeout=1).active_queues() or {}
        return {queue["name"] for queues in replies.values() for queue in queues}

    def close(self) -> None:
        self._celery.close()
        self._redis.close()

    def _ring_for(self, queue: str, store: Store, now: datetime) -> int:
        if not (rung_at := store.jobs.next_to_start(queue, now, _MOST_MESSAGES)):
            return 0
        waiting = self.waiting(queue)
        some_lost = waiting < sum(at is not None for at in rung_at.values())
        unheard = [id for id, at in rung_at.items() if at is None or (some_lost and now - at > _AGAIN)]
        if job_ids := unheard[: max(_MOST_MESSAGES - waiting, 0)]:
            try:
                for job_id in job_ids:
                    self._celery.send_task(TASK, (job_id,), queue=queue, retry=False)
            except (KombuError, redis.RedisError, OSError) as error:
                raise _unavailable(error) from None
            store.jobs.note_rung(job_ids, now)
        return len(job_ids)


def run_celery_worker(settings: Settings, queues: Sequence[str], processes: int) -> int:
    """Work until told to stop, and return the exit status."""
    app, stop = _celery(settings), Stop()

    @cache
    def runner() -> Runner:
        """Made in each pool process, since neither a database connection nor CUDA survives a fork."""
        return Runner(settings, open_store(settings), stop=stop)

    def run(job_id: str) -> None:
        # A SIGTERM to the whole group must not cut the grace short. The time limit also sends SIGKILL.
        usual = signal.signal(signal.SIGTERM, lambda *_: None)
        try:
            runner().run(str(job_id))
        except StoreUnavailable as error:
            log.error("%s", error)
        finally:
            signal.signal(signal.SIGTERM, usual)

    def stopping(**_: object) -> None:
        stop.order()
        threading.Thread(target=_exit_when_overdue, args=(stop,), daemon=True).start()

    app.task(name=TASK)(run)
    signals.worker_shutting_down.connect(stopping, weak=False)
    signals.worker_process_init.connect(lambda **_: yield_to_hooks(), weak=False)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # or Celery would add handlers of its own
    worker = app.Worker(
        hostname=f"{'+'.join(queues)}-{os.getpid()}@{socket.gethostname()}",
        queues=list(queues),
        concurrency=processes,
        without_gossip=True,
        without_mingle=True,
        quiet=True,
    )
    worker.start()
    return int(worker.exitcode or 0)


def _exit_when_overdue(stop: Stop) -> None:
    """Celery would wait for a broker that is away. By then each job is finished or handed back."""
    log.info("Stopping. A running job has %d seconds to finish.", GRACE_SECONDS)
    while not stop.overdue(by=3):
        time.sleep(0.1)
    os._exit(0)


def _celery(settings: Settings) -> Celery:
    assert settings.broker_url is not None
    app = Celery("chartside", set_as_current=False)
    app.conf.update(
        broker_url=settings.broker_url.get_secret_value(),
        broker_transport_options=_TIMEOUTS,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        accept_content=["json"],
        task_acks_late=True,
        task_ignore_result=True,
        task_time_limit=settings.jobs.time_limit_seconds,
        worker_prefetch_multiplier=1,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app


def _unavailable(error: Exception) -> BrokerUnavailable:
    return BrokerUnavailable(
        f"The broker is not available ({type(error).__name__}). Check broker_url and Redis."
    )
