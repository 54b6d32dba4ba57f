"""A run's folder. Each file appears whole or not at all, so a run can be killed at any moment."""

import fcntl
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from agents.training.recipe import CannotTrain, Unfit

__all__ = ["claim", "digest", "kept", "locked", "whole"]

T = TypeVar("T")

_FORMAT = 1
_RUN = "run.json"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """For this process alone, and made for this user alone. Raises Unfit."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Unfit(f"Another run is using {folder}.") from None
        yield
    finally:
        os.close(handle)


def claim(folder: Path, about: dict[str, Any], make: Callable[[], T], kind: type[T]) -> T:
    """A run's data: made for a new run, or read for the same one again. Raises Unfit if it is another's."""
    about = msgspec.json.decode(msgspec.json.encode({"format": _FORMAT, **about}))
    run = folder / _RUN
    if not run.exists() and any(path.suffix != ".part" for path in folder.iterdir()):
        raise Unfit(f"{folder} holds other files. Give --out a new or empty folder.")
    before = kept(run, dict[str, Any], lambda: about)
    if changed := sorted(name for name in about | before if about.get(name) != before.get(name)):
        raise Unfit(
            f"{folder} holds a run that differs in: {', '.join(changed)}. "
            f"Resume it as its {_RUN} says, or give --out a new folder."
        )
    try:
        return kept(folder / "data.json", kind, make)
    finally:
        if not (folder / "data.json").exists():  # nothing was done, so other settings may be tried here
            run.unlink()


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()[:16]


def kept(path: Path, kind: type[T], make: Callable[[], T]) -> T:
    """What an earlier run left here, or else what is now made and left."""
    if path.exists():
        try:
            return msgspec.json.decode(path.read_bytes(), type=kind)
        except msgspec.DecodeError:
            raise CannotTrain(f"{path} is damaged. Restore it, or start again in a new folder.") from None
    made = make()
    with whole(path) as part:
        part.write_bytes(msgspec.json.encode(made))
    return made


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """A file to write, for this user alone, which then takes the place of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_name(f"{path.name}.part")
    part.touch(mode=0o600)
    try:
        yield part
        with part.open("rb") as written:
            os.fsync(written.fileno())
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)
