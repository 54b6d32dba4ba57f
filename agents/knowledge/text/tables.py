"""The tables of this folder, with a site's changes laid over them."""

import hashlib
import inspect
import tomllib
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar, cast

import msgspec

from agents.core.errors import BadSetting, nearest
from agents.knowledge.text.phrases import expand
from fhir_adapter.files.text import UnreadableFile, text_of

__all__ = ["FOLDER", "Tables"]

FOLDER = Path(__file__).parent

T = TypeVar("T")

_SHIPPED: dict[type, "Tables"] = {}


class Tables:
    """Nothing is read until it is used. A site's file of the same name adds entries and replaces them."""

    files: ClassVar[tuple[str, ...]]

    def __init__(self, site: Path | None = None) -> None:
        self._site = site

    @classmethod
    def of(cls, site: Path | None = None) -> Self:
        """Tenants with no file of their own share one copy of the shipped tables."""
        if site and any((site / name).is_file() for name in cls.files):
            return cls(site)
        return cast(Self, _SHIPPED.setdefault(cls, cls()))

    @cached_property
    def version(self) -> str:
        contents = (path.read_bytes() for name in self.files for path in self._paths(name))
        return f"1+{hashlib.sha256(b''.join(contents)).hexdigest()[:12]}"

    def read_all(self) -> None:
        """Now, and not when a request first needs each part. Raises BadSetting."""
        for name, _ in inspect.getmembers(type(self), lambda member: isinstance(member, cached_property)):
            getattr(self, name)

    def read(self, name: str, shape: type[T]) -> T:
        """Raises BadSetting."""
        table: dict[str, Any] = {}
        for path in self._paths(name):
            try:
                own = tomllib.loads("".join(text_of(path)))
                for key in own.keys() - table.keys() if table else ():
                    raise ValueError(f"there is no part {key!r}. {nearest(key, table)}")
                for listed in _entries(own):
                    list(expand(listed))
                table = _merged(table, own)
                result = msgspec.convert(table, shape)
            except (UnreadableFile, ValueError, msgspec.ValidationError) as error:
                raise BadSetting(f"{path} cannot be used: {error}") from None
        return result

    def _paths(self, name: str) -> list[Path]:
        own = self._site / name if self._site else None
        return [FOLDER / name, *([own] if own and own.is_file() else [])]


def _merged(table: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The changes come first, so that a phrase of theirs wins over the same phrase in another entry."""
    merged = {
        key: _merged(table[key], value)
        if isinstance(value, dict) and isinstance(table.get(key), dict)
        else value
        for key, value in changes.items()
    }
    return merged | {key: value for key, value in table.items() if key not in merged}


def _entries(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for item in value.values():
            yield from _entries(item)
