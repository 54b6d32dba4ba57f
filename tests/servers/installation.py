"""Chartside as a hospital runs it, in real processes that can be broken one by one.

Its slow lane does workups, and a scripted language model answers them.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import count

import httpx
import psutil
from sqlalchemy import text

from cds_service.settings import Settings
from cds_service.store import migrate
from cds_service.store.database import Database
from tests.servers.breakable import Breakable, alive
from tests.servers.chartside import command, environment, eventually
from tests.servers.postgres import own_postgres
from tests.servers.programs import free_port
from tests.servers.redis import Redis
from tests.servers.scripted_llm import ScriptedLlm, completion
from tests.service import PUBLIC_URL, Client
from tests.workups import answer, fact


class Command(Breakable):
    """`chartside serve` or `chartside worker`."""

    def __init__(self, folder, env, own_session, *arguments):
        self._folder, self._env, self._own_session, self._arguments = folder, env, own_session, arguments
        self._starts = count(1)

    def running(self):
        self.log = self._folder / f"{self._arguments[0]}-{next(self._starts)}.log"
        return command(self._arguments, self.log, self._env, self._started, self._own_session)

    def _started(self):
        return self.readiness() == 200 if "serve" in self._arguments else "Working on" in self.log.read_text()

    @property
    def port(self):
        return int(self._arguments[self._arguments.index("--port") + 1])

    def readiness(self):
        """The status of /readyz on a new connection; None if there is no answer."""
        with suppress(httpx.TransportError):
            url = f"http://127.0.0.1:{self.port}/readyz"
            return httpx.get(url, timeout=30, trust_env=False, verify=False).status_code

    @contextmanager
    def stopping(self):
        """The block tells it to stop. It must then end well, and leave no process behind."""
        family = self.family()
        yield
        assert self.process.wait(120) == 0
        eventually(lambda: not any(map(alive, family)), 10)

    def web_workers(self):
        return [process for process in self.family()[1:] if "serve" in _arguments_of(process)]

    def job_processes(self):
        return [p for p in self.family() if "cds_service.jobs.supervisor" in _arguments_of(p)]


def _arguments_of(process):
    with suppress(psutil.NoSuchProcess):
        return process.cmdline()
    return []


class Model(ScriptedLlm):
    """It answers at once, or when its `gate` is set again. It keeps no requests, so it can run for long."""

    def __init__(self):
        super().__init__()
        self.gate, self.holding = threading.Event(), threading.Event()
        self.gate.set()
        content = answer(claims=[fact("Haemoglobin is low", "R1", "R2")])
        self._reply = completion({"content": content}, usage={"prompt_tokens": 900, "completion_tokens": 30})

    def answer(self, path, headers, request):
        if not self.gate.is_set():
            self.holding.set()
            self.gate.wait()
        return self._reply

    @contextmanager
    def held(self, cause=lambda: None):
        """Within the block, a job is in the middle of its work. `cause` brings that job about."""
        self.holding.clear()
        self.gate.clear()
        try:
            cause()
            assert self.holding.wait(180), "No job has asked the model."
            yield
        finally:
            self.gate.set()


class Installation:
    """With `shared`: PostgreSQL, Redis and a Celery worker. Without: SQLite, and `serve` runs the jobs.

    One that is `measured` waits for the disk, and its processes' priorities count.
    """

    def __init__(self, folder, shared=True, measured=False, workers=2, serve=(), **settings):
        self._folder, self._shared, self._measured, self._settings = folder, shared, measured, settings
        self._serve = ("serve", "--port", str(free_port()), "--workers", str(workers), *serve)

    def __enter__(self):
        with ExitStack() as stack:
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _start(self, stack):
        self.ehr, self.model = Client(self._folder), stack.enter_context(Model())
        threading.Thread(target=self.model.serve_forever, args=(0.05,), daemon=True).start()
        stack.callback(self.model.shutdown)
        settings = {
            "data_dir": str(self._folder / "data"),
            "public_url": PUBLIC_URL,
            "ehr": [self.ehr.entry(jwks_file=str(self.ehr.jwks_file))],
            "llm": self.model.settings(daily_tokens=10**15, trajectories=1),
            "knowledge": {"embeddings": False},
        }
        if self._shared:
            self.postgres = stack.enter_context(own_postgres(self._measured))
            self.redis = stack.enter_context(Redis(self._folder))
            settings |= {"database_url": f"{self.postgres.url}/postgres", "broker_url": self.redis.url}
        self.env = environment(**settings | self._settings)
        self.settings = Settings(data_dir=settings["data_dir"], database_url=settings.get("database_url"))
        self.database = stack.enter_context(closing(Database(self.settings)))
        migrate.upgrade(self.database)
        chartside = partial(Command, self._folder, self.env, not self._measured)
        self.server = chartside(*self._serve)
        self.worker = chartside("worker", "--queue", "agents") if self._shared else None
        with ThreadPoolExecutor() as pool:
            list(pool.map(stack.enter_context, filter(None, (self.server, self.worker))))

    def whole(self):
        """Itself, with any command that has ended started again."""
        for part in filter(None, (self.server, self.worker)):
            if part.process.poll() is not None:
                part.start()
        return self

    def rows(self, query):
        with self.database.reading() as connection:
            return connection.execute(text(query)).all()

    def jobs(self):
        """How many there are in each state."""
        return dict(self.rows("SELECT state, count(*) FROM jobs GROUP BY state"))
