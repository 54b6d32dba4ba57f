"""A throw-away Redis on loopback."""

from contextlib import closing, suppress

import pytest
import redis

from tests.servers.breakable import Breakable
from tests.servers.programs import free_port, require, running


class Redis(Breakable):
    """It keeps nothing on disk, so it is empty after each start."""

    def __init__(self, folder):
        self._folder, self._port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self._port}/0"

    def running(self):
        program = require("redis-server", "apt-get install redis-server")
        arguments = ["--bind", "127.0.0.1", "--port", str(self._port), "--save", "", "--dir", self._folder]
        return running("Redis", [program, *arguments], ready=self._answers, log=self._folder / "redis.log")

    def client(self):
        return closing(redis.Redis("127.0.0.1", self._port, retry=None))

    def _answers(self):
        with suppress(redis.ConnectionError), self.client() as client:
            return client.ping()


@pytest.fixture
def broker(tmp_path):
    """A client of an empty Redis. Its `url` is the server's address, and its `process` the server."""
    with Redis(tmp_path) as server, server.client() as client:
        client.url, client.process = server.url, server.process
        yield client
