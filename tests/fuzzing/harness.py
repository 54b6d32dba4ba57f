"""Running a target on numbered inputs, and noticing each way in which one can fail."""

import logging
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

from tests.fuzzing.mutation import Mutator


class Hung(BaseException):
    """No Exception, which the service would catch and answer."""


class Trial(NamedTuple):
    outcome: str
    """The target's own word for how the input ended, such as "refused" or "412"."""
    failure: str | None
    changes: list[str]


Target = Callable[[Mutator], str]


def trial(target: Target, seed: str, *, longest: int, seconds: float) -> Trial:
    """It fails if it raises, uses that much processor time, or logs an error, as all caught faults are."""
    mutator = Mutator(seed, longest)
    with _errors_logged() as errors:
        try:
            with _bounded(seconds):
                outcome = target(mutator)
        except (Exception, Hung):
            errors.append(traceback.format_exc(limit=-6))
    return Trial("failed" if errors else outcome, errors[0] if errors else None, mutator.changes)


@contextmanager
def _bounded(seconds):
    def stop(*_):
        raise Hung(f"It used more than {seconds:g} s of processor time.")

    before = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


@contextmanager
def _errors_logged():
    """Our log leaves out an exception's message, so that is taken while it is being handled."""
    errors, handler = [], logging.Handler(logging.ERROR)
    handler.addFilter(
        lambda record: record.name != "cds_service.watching"
    )  # a status is the target's to judge
    handler.emit = lambda record: errors.append(
        f"{record.getMessage()}\n{traceback.format_exc(limit=-6) if sys.exception() else ''}"
    )
    logging.root.addHandler(handler)
    try:
        yield errors
    finally:
        logging.root.removeHandler(handler)
