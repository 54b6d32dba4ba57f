"""CSV as spreadsheets and people save it, and CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from fhir_adapter.files.text import UnreadableFile, text_of

__all__ = ["BadTable", "Row", "read_table", "write_table"]

_DELIMITERS = ",;\t|"
_LINES_BEFORE_HEADER = 50
# What a spreadsheet would run, or would alter as a number or a date: 007, 8867-4, 12E3, a long code.
_NOT_LEFT_ALONE = re.compile(r"[=+\-@].*|0\d+|\d+[-/.eE][\d\-/.]+|\d{12,}", re.DOTALL)
_AS_TEXT = re.compile(r"""="(.*)"|'([=+\-@\d].*)""", re.DOTALL)
_COMMENT = re.compile(r"#+(?:\s|$)|```")
_NUMBER = re.compile(r"[+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d{1,2})?|[+-]?\d[.,]?\d*[eE]-\d{3}")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_BLANK = frozenset(
    (
        "",
        "na",
        "n/a",
        "#n/a",
        "<na>",
        "nan",
        "null",
        "\\n",
        "none",
        "unknown",
        "missing",
        ".",
        "-",
        "–",
        "—",
        "?",
    )
)
# A spreadsheet writes TRUE and FALSE in its user's language.
_YES = ("true", "t", "yes", "y", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "vero", "verdadeiro", "waar")
_NO = ("false", "f", "no", "n", "falsch", "nein", "faux", "non", "falso", "onwaar")
_TRUTH = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)

Column = str | tuple[str, ...]
"""A column's name, or several of which one is enough."""


class BadTable(ValueError):
    """Its message names the file, the line and the fix."""


class Row(NamedTuple):
    file: str
    line: int
    cells: dict[str, str]
    """By the names asked for, without surrounding spaces. An optional column that is absent is empty."""
    headings: Mapping[str, str] = MappingProxyType({})
    """The columns that the table has, with their headings as written."""

    @property
    def where(self) -> str:
        return f"{self.file}, line {self.line}"

    def number(self, column: str) -> float:
        """A cell as a finite number, with a decimal point or comma. Raises BadTable."""
        text = self.cells[column].replace("−", "-")
        if _THOUSANDS.fullmatch(text):
            raise BadTable(
                f"{self.where}: the comma in {column} may mark decimals or thousands. Use a point."
            )
        if not _NUMBER.fullmatch(text):
            raise BadTable(f"{self.where}: {column} is {'not a number' if text else 'empty'}.")
        return float(text.replace(",", "."))

    def blank(self, column: str) -> bool:
        """Whether a cell is empty, or holds a mark for "not known" such as NA."""
        return self.cells[column].casefold() in _BLANK

    def truth(self, column: str) -> bool | None:
        """A cell such as 1, 0.0, yes or FALSE; None if it is blank. Raises BadTable."""
        text = self.cells[column].casefold()
        if text in _BLANK:
            return None
        if _NUMBER.fullmatch(text) and (value := float(text.replace(",", "."))) in (0, 1):
            return bool(value)
        if text not in _TRUTH:
            raise BadTable(f"{self.where}: {column} must be 1 or 0, yes or no, true or false, or empty.")
        return _TRUTH[text]


def read_table(
    path: Path,
    columns: Sequence[Column],
    optional: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
) -> Iterator[Row]:
    """The rows under the first line that names all of `columns`, read as they are needed. Raises BadTable.

    The file may be gzipped, in any common encoding, and divided by commas, semicolons, tabs or bars.
    Titles, blank rows, `# ` comments and repeated headers are passed over. Column names are compared by their
    letters and digits alone; `aliases` gives other headings for them, as {heading: column}.
    """
    choices = [(column,) if isinstance(column, str) else column for column in columns]
    known = {_plain(name): name for name in chain(*choices, optional)}
    known |= {_plain(heading): name for heading, name in (aliases or {}).items()}
    try:
        yield from _rows(str(path), _lines(text_of(path)), choices, known)
    except UnreadableFile as error:
        raise BadTable(f"{path}: {error}") from None


def write_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """CSV in which no text is taken for a formula or a date. `read_table` gives back the text as it was."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    for row in chain([header], rows):
        writer.writerow(
            f"'{cell.strip()}" if isinstance(cell, str) and _NOT_LEFT_ALONE.fullmatch(cell.strip()) else cell
            for cell in row
        )
    return out.getvalue()


def _rows(
    file: str, lines: Iterator[str], choices: Sequence[tuple[str, ...]], known: dict[str, str]
) -> Iterator[Row]:
    header_line, delimiter, header = _find_header(file, lines, choices, known)
    names = [known.get(_plain(heading)) for heading in header]
    for name in filter(None, names):
        if names.count(name) > 1:
            raise BadTable(f"{file}, line {header_line}: two columns are {name}. Remove one.")
    positions = {name: position for position, name in enumerate(names) if name}
    absent = {name: "" for name in known.values() if name not in positions}
    headings = {name: header[position].strip() for name, position in positions.items()}
    columns = [next(name for name in choice if name in positions) for choice in choices]
    needed = max(positions[name] for name in columns)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    following = header_line + 1
    try:
        for cells in reader:
            line, following = following, header_line + reader.line_num + 1
            if not "".join(cells).strip() or _COMMENT.match(cells[0]):
                continue
            if following - line > 1 and _holds_rows(cells, delimiter, len(header)):
                raise BadTable(f"{file}, line {line}: a quotation mark is not closed.")
            if len(cells) <= needed or "".join(cells[len(header) :]).strip():
                raise BadTable(
                    f"{file}, line {line}: the header has {len(header)} cells and this row has {len(cells)}."
                    f" Divide cells with {delimiter!r}, and put any that holds one in quotation marks."
                )
            cells += [""] * (len(header) - len(cells))
            row = {name: _text(cells[position]) for name, position in positions.items()}
            if not all(known.get(_plain(row[name])) == name for name in columns):
                yield Row(file, line, row | absent, headings)
    except csv.Error:
        raise BadTable(f"{file}, line {following}: a quotation mark is not closed.") from None


def _find_header(
    file: str, lines: Iterator[str], choices: Sequence[tuple[str, ...]], known: dict[str, str]
) -> tuple[int, str, list[str]]:
    missing = list(choices)
    for number, line in enumerate(islice(lines, _LINES_BEFORE_HEADER), start=1):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            header = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            found = {known.get(_plain(heading)) for heading in header}
            missing = min(missing, [choice for choice in choices if found.isdisjoint(choice)], key=len)
            if not missing:
                return number, delimiter, header
    lacking = " or ".join(missing[0] if len(missing) == 1 else (choice[0] for choice in missing))
    wanted = ", ".join(choice[0] for choice in choices)
    raise BadTable(f"{file}: no column is headed {lacking}. The header must name {wanted}.")


def _lines(blocks: Iterator[str]) -> Iterator[str]:
    rest = ""
    for block in blocks:
        *whole, rest = (rest + block.replace("\ufeff", "").replace("\x00", "")).split("\n")
        for line in whole:
            yield line + "\n"
    if rest := rest.rstrip("\x1a"):
        yield rest


def _holds_rows(cells: list[str], delimiter: str, width: int) -> bool:
    """Whether a cell of several lines has swallowed the rows below it."""
    return any(line.count(delimiter) >= width - 1 > 0 for cell in cells for line in cell.split("\n")[1:])


def _text(cell: str) -> str:
    """A cell without what kept a spreadsheet from taking it for a number or a formula."""
    cell = cell.strip()
    match = _AS_TEXT.fullmatch(cell) if cell.startswith(("=", "'")) else None
    return (match[1] or match[2] or "") if match else cell


def _plain(heading: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", heading).casefold()))
