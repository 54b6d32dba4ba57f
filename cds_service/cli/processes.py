"""One function over a stream of items, in several processes, with the results in the items' order."""

import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Generic, TypeVar

__all__ = ["ProcessLost", "in_order"]

Item = TypeVar("Item")
Result = TypeVar("Result")

_ALONE = 32
"""So many items are done before any process starts. They also load the tables that all will then share."""
_SHARE = 8
"""Items handed over at a time."""
_LEAD = 4
"""Shares for each process that may be done ahead of one that is slow."""


class ProcessLost(Exception):
    """A process could not be started, or ended with work in hand."""


def in_order(
    work: Callable[[Item], Result], items: Iterable[Item], processes: int, before_fork: Callable[[], None]
) -> Generator[Result, None, None]:
    """Like `map`, and only a few items ahead of its reader. Closing it ends the processes.

    They are forks, so `work` may be a closure, but items, results and exceptions must be picklable.
    `before_fork` closes what they must not share, such as database connections. Raises ProcessLost.
    """
    rest = iter(items)
    alone = processes == 1 or not hasattr(os, "fork")
    yield from map(work, islice(rest, None if alone else _ALONE))
    shares = iter(lambda: list(islice(rest, _SHARE)), [])
    first = list(islice(shares, 2))
    if len(first) < 2:
        yield from map(work, chain(*first))
        return
    before_fork()
    with closing(_Pool(work, processes)) as pool:
        yield from pool.results(chain(first, shares))


class _Pool(Generic[Item, Result]):
    """Each process has a pipe of its own, so a death at any moment, theirs or ours, reads as its end."""

    def __init__(self, work: Callable[[Item], Result], size: int) -> None:
        self._work, self._size = work, size
        self._processes: dict[Connection, BaseProcess] = {}
        self._busy: dict[Connection, int] = {}
        """The number of the share that each has in hand."""

    def results(self, shares: Iterator[list[Item]]) -> Iterator[Result]:
        done: dict[int, tuple[list[Result], Exception | None]] = {}
        given = taken = 0
        while True:
            room = min(self._size - len(self._busy), _LEAD * self._size - (given - taken))
            for share in islice(shares, room):
                self._give(share, given)
                given += 1
            if taken in done:
                results, error = done.pop(taken)
                yield from results
                if error:
                    raise error
                taken += 1
            elif not self._busy:
                return
            else:
                ready = wait(list(self._busy))
                for pipe in [pipe for pipe in self._busy if pipe in ready]:
                    done[self._busy.pop(pipe)] = self._take(pipe)

    def close(self) -> None:
        for process in self._processes.values():
            process.kill()
        for pipe, process in self._processes.items():
            process.join()
            process.close()
            pipe.close()

    def _give(self, share: list[Item], number: int) -> None:
        pipe = next((pipe for pipe in self._processes if pipe not in self._busy), None) or self._start()
        self._busy[pipe] = number
        with suppress(ConnectionError):  # `_take` will tell of it
            pipe.send(share)

    def _take(self, pipe: Connection) -> tuple[list[Result], Exception | None]:
        try:
            results, error = pipe.recv()
        except (EOFError, OSError):
            process = self._processes[pipe]
            process.join()
            status = process.exitcode or 0
            how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            why = ", as happens when memory runs out" if status == -signal.SIGKILL else ""
            raise ProcessLost(f"One of the processes {how}{why}.") from None
        return results, error

    def _start(self) -> Connection:
        # Held back until the new process is on our list, and has stopped listening for them.
        usual = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
        gc.freeze()  # or its collector would touch, and so copy, every page that we share
        try:
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                process = multiprocessing.get_context("fork").Process(target=self._serve, args=(theirs, ours))
                process.start()
            self._processes[ours] = process
        except OSError as error:
            raise ProcessLost(f"Another process cannot be started: {error.strerror}.") from None
        finally:
            gc.unfreeze()
            signal.pthread_sigmask(signal.SIG_SETMASK, usual)
        return ours

    def _serve(self, pipe: Connection, other_end: Connection) -> None:
        for stop in (signal.SIGINT, signal.SIGHUP):  # a terminal sends these to all, and the parent answers
            signal.signal(stop, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for inherited in (other_end, *self._processes):
            inherited.close()
        with suppress(EOFError, ConnectionError):
            while True:
                pipe.send(self._do(pipe.recv()))

    def _do(self, share: list[Item]) -> tuple[list[Result], Exception | None]:
        results = []
        try:
            for item in share:
                results.append(self._work(item))
        except Exception as error:
            return results, error
        return results, None
