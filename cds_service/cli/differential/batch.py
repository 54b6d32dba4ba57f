"""A file of complaints, one JSON object to a line."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import click
from msgspec.structs import replace

from agents.core.run import Request
from fhir_adapter.files.text import UnreadableFile, text_of

SEXES: dict[str, Literal["female", "male"]] = {"female": "female", "f": "female", "male": "male", "m": "male"}

_NOT_GIVEN = ("", "unknown", "other", "u", "na", "n/a", "none", "null")
_OLDEST = 120


def complaints_in(path: Path, defaults: Request) -> Iterator[tuple[int, Request | str]]:
    """Each line that is not blank, by its number: its request, or what is wrong with it."""
    number = 0
    try:
        for number, line in enumerate(_lines(path), 1):
            if line := line.strip().removeprefix("\ufeff"):
                yield number, _request(line, defaults)
    except UnreadableFile as error:
        if not number:
            raise click.ClickException(f"{path}: {error}") from None
        yield number + 1, str(error)


def _lines(path: Path) -> Iterator[str]:
    rest = ""
    for block in text_of(path):
        *whole, rest = (rest + block).split("\n")
        yield from whole
    yield rest


def _request(line: str, defaults: Request) -> Request | str:
    try:
        written = json.loads(line, strict=False)
    except (ValueError, RecursionError):
        return 'It is not JSON. Write each line as {"text": "..."}.'
    fields = {name.strip().lower(): v for name, v in written.items()} if isinstance(written, dict) else {}
    if not isinstance(text := fields.get("text"), str):
        return 'It is not an object with a string under "text".'
    age, sex = (str(fields.get(name)).strip().lower() for name in ("age", "sex"))
    if sex not in SEXES and sex not in _NOT_GIVEN:
        return 'Its "sex" is neither female nor male.'
    try:
        years = defaults.age if age in _NOT_GIVEN else float(age.replace(",", "."))
    except ValueError:
        years = -1
    if years is not None and not 0 <= years <= _OLDEST:
        return f'Its "age" is not a number of years from 0 to {_OLDEST}.'
    return replace(
        defaults, text=text.encode(errors="replace").decode(), age=years, sex=SEXES.get(sex, defaults.sex)
    )
