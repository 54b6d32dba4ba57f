"""What other people's code may put in the log.

Libraries log URLs, headers, task arguments and the messages of exceptions, and any of those can name a
patient or hold a token. So a library's line keeps only the words that stand in its source code. Its values
are left out, and an exception is reduced to its type and its place.
"""

import logging
import os
import re
import sys
import threading
import warnings
from pathlib import Path
from types import FrameType
from typing import Any

from gunicorn.glogging import Logger

from cds_service.logs import PACKAGES, log_failure, where

__all__ = ["GunicornLog", "tame_libraries"]

log = logging.getLogger(__name__)

_OURS = tuple(f"{Path(__file__).parents[1] / package}{os.sep}" for package in PACKAGES)
_PASSING_ON = ("logging", "gunicorn.glogging", __name__)
"""Modules that only carry another's line."""
_SEES_NO_REQUEST = "gunicorn.arbiter"
"""Its values are process ids, signals and the address that it listens on."""
_PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[-#0 +]*\d*(?:\.\d+)?[a-zA-Z]")
_WARNING = re.compile(r"[^:\n]*?([\w.-]+):(\d+): (\w+): ")
"""How a warning begins once `logging.captureWarnings` has it, which Celery switches on."""


class GunicornLog(Logger):  # type: ignore[misc]
    """Gunicorn's `logger_class`: its lines join ours. It keeps no access log: a URL can name a patient."""

    def setup(self, cfg: Any) -> None:
        super().setup(cfg)
        self.error_log.handlers.clear()
        self.error_log.propagate = True


def tame_libraries() -> None:
    """For this process and its forks. It acts as a record is made, so it covers a library's own handlers."""
    logging.setLogRecordFactory(_record)
    logging.raiseExceptions = False  # it would print the values of a line that could not be written
    warnings.showwarning = _warn
    sys.excepthook = lambda _, error, __: log_failure(log, "The process failed", error)
    threading.excepthook = lambda failed: _uncaught("A thread failed", failed.exc_value)
    sys.unraisablehook = lambda failed: _uncaught("A clean-up failed", failed.exc_value)


def _uncaught(what: str, error: BaseException | None) -> None:
    if error is not None and not isinstance(error, SystemExit):
        log_failure(log, what, error)


def _warn(message: object, category: type[Warning], filename: str, lineno: int, *_: Any, **__: Any) -> None:
    log.warning("%s at %s:%d", category.__name__, Path(filename).name, lineno)


def _record(*arguments: Any, **named: Any) -> logging.LogRecord:
    record = logging.LogRecord(*arguments, **named)
    if not record.pathname.startswith(_OURS):
        record.msg, record.args = _without_values(record, _author()), None
    if record.exc_info and (error := record.exc_info[1]):
        record.msg, record.args = f"{record.getMessage()}: {where(error)}", None
    record.exc_info = record.stack_info = None
    return record


def _author() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in _PASSING_ON:
        frame = frame.f_back
    return frame


def _without_values(record: logging.LogRecord, author: FrameType) -> str:
    module, text = author.f_globals.get("__name__"), record.msg
    if module == _SEES_NO_REQUEST and isinstance(text, str) and "\n" not in (whole := record.getMessage()):
        return whole  # several lines would be a worker's traceback
    if record.name == "py.warnings" and (warning := _WARNING.match(record.getMessage())):
        return warning.expand(r"\3 at \1:\2")
    constants = (
        *author.f_code.co_consts,
        *(value for name, value in list(author.f_globals.items()) if name.isupper()),
    )
    if isinstance(text, str) and any(text is constant for constant in constants):
        values = iter(record.args if isinstance(record.args, tuple) else ())
        return " ".join(_PLACEHOLDER.sub(lambda _: _stand_in(next(values, None)), text).split())
    return f"A message of {module}, line {author.f_lineno}, is withheld"


def _stand_in(value: object) -> str:
    return type(value).__name__ if isinstance(value, BaseException) else "_"
