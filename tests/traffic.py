"""Signed hooks from several clients at once. It is cheap, since it shares the cores with the service."""

import http.client
import json
import threading
import time
from contextlib import closing
from typing import NamedTuple

from tests.service import REVIEW, about


class Answer(NamedTuple):
    client: int
    sent_at: float
    """By time.monotonic()."""
    seconds: float
    status: int | None
    """None if the connection failed."""
    cards: tuple[tuple[str, str, str], ...] = ()
    """Of each: its finding's id, its uuid and its trajectory."""


class Traffic:
    """Within a `with` block, each client sends `body()` and, `pause` after its answer, the next."""

    def __init__(self, site, body, clients, pause=0.0):
        self.answers = []
        self._site, self._body, self._pause = site, body, pause
        self._ended = threading.Event()
        self._clients = [threading.Thread(target=self._keep_calling) for _ in range(clients)]

    def __enter__(self):
        for client in self._clients:
            client.start()
        return self

    def __exit__(self, *_):
        self._ended.set()
        for client in self._clients:
            client.join()

    def since(self, moment):
        return [answer for answer in self.answers if answer.sent_at >= moment]

    def call(self):
        """One more hook, on a connection of its own."""
        with self._connection() as connection:
            return self._call(connection)

    def _connection(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self._site.server.port, timeout=120))

    def _keep_calling(self):
        with self._connection() as connection:
            while not self._ended.is_set():
                answered = self._call(connection).status == 200
                self._ended.wait(self._pause if answered else max(self._pause, 0.05))

    def _call(self, connection):
        body, headers = self._body(), self._site.ehr.headers()
        sent_at, status, content = time.monotonic(), None, b""
        try:
            connection.request("POST", REVIEW, body, headers | {"Content-Type": "application/json"})
            response = connection.getresponse()
            content, status = response.read(), response.status
        except (OSError, http.client.HTTPException):
            connection.close()
        seconds = time.monotonic() - sent_at
        cards = json.loads(content)["cards"] if status == 200 else ()
        shown = tuple((about(card)["id"], card["uuid"], about(card)["trajectory"]) for card in cards)
        self.answers.append(answer := Answer(threading.get_ident(), sent_at, seconds, status, shown))
        return answer
