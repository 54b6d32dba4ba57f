"""The log: a line for each event, which says whose request or job it was and holds no patient data."""

import errno
import json
import logging
import os
import re
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cds_service.store.keys import RecordKey

__all__ = ["PACKAGES", "about", "log_failure", "note", "note_hook", "start_logging", "where"]

PACKAGES = ("agents", "cds_service", "fhir_adapter", "imaging")

_MAX_MESSAGE = 2000
"""A pipe keeps a write whole up to 4,096 bytes, so the lines of several processes do not mix."""
_UUID = re.compile(r"(?:urn:uuid:)?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})", re.IGNORECASE | re.ASCII)

Fields = dict[str, str | float]

_fields: ContextVar[Fields | None] = ContextVar("log fields", default=None)


def start_logging(level: int = logging.INFO, form: str = "auto") -> None:
    """Log to standard error as "json" or "text"; "auto" is text on a terminal.

    A program that has set up logging already keeps its own handlers, and only gets the level.
    """
    from cds_service.library_logs import tame_libraries

    for package in PACKAGES:
        logging.getLogger(package).setLevel(level)
    if (root := logging.getLogger()).handlers:
        return
    handler = logging.StreamHandler()
    as_text = form == "text" or (form == "auto" and sys.stderr.isatty())
    handler.setFormatter(_Text() if as_text else _Json())
    root.addHandler(handler)
    tame_libraries()


@contextmanager
def about(**fields: str | float) -> Iterator[None]:
    """Every line within the block carries these fields, and any that are noted later.

    Another thread joins in by running in a `contextvars.copy_context()`.
    """
    token = _fields.set(fields)
    try:
        yield
    finally:
        _fields.reset(token)


def note(**fields: str | float) -> None:
    """Add to the fields of the enclosing `about`, if there is one."""
    if (known := _fields.get()) is not None:
        known.update(fields)


def note_hook(instance: str | None, key: "RecordKey", *private: str | None) -> None:
    """Note a hookInstance. It should be a random UUID, but it is the caller's text and may be anything.

    Other text, or a UUID that also occurs in a `private` value, is logged as a keyed digest.
    """
    if not instance:
        return
    uuid = _UUID.fullmatch(instance)
    if uuid is None or any(uuid[1].lower() in value.lower() for value in private if value):
        instance = f"digest:{key.digest('hookInstance', instance.encode(errors='replace'))[:24]}"
    note(hookInstance=instance)


def log_failure(log: logging.Logger, what: str, error: BaseException) -> None:
    log.error("%s: %s", what, where(error))


def where(error: BaseException) -> str:
    """An error's type and where it arose, but not its message, which may quote a chart or a token."""
    frames = [
        f"{frame.f_code.co_name} ({frame.f_code.co_filename.rpartition('/')[2]}:{line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    kind = type(error).__name__
    if isinstance(error, OSError) and error.errno and error.errno in errno.errorcode:
        kind += f" ({os.strerror(error.errno)})"  # the system's own words, such as "No space left on device"
    return kind + (f" in {' < '.join(frames[:-7:-1])}" if frames else "")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        line = {
            "time": f"{second}.{int(record.msecs):03}Z",
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage()[:_MAX_MESSAGE],
        }
        return json.dumps(line | (_fields.get() or {}))


class _Text(logging.Formatter):
    _SHOWN = ("tenant", "hookInstance", "job", "trajectory")

    def format(self, record: logging.LogRecord) -> str:
        fields = _fields.get() or {}
        shown = "".join(f" {name}={fields[name]}" for name in self._SHOWN if name in fields)
        message = record.getMessage()[:_MAX_MESSAGE]
        line = f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname:7} {message}{shown}"
        # Nothing that a caller wrote may begin a line, or give orders to the terminal.
        return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)
