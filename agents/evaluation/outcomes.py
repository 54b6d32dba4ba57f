"""A site's table of what became of its patients, and whose rows they are."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from agents.evaluation.groups import ALIASES, ATTRIBUTES, groups_in
from fhir_adapter.table_times import read_times
from fhir_adapter.tables import BadTable, Row, read_table

__all__ = ["ID_ALIASES", "LONG_STAY_DAYS", "Case", "Matching", "id_in", "lines", "match_ids", "read_outcomes"]

LONG_STAY_DAYS = 7
ID_ALIASES = {
    **dict.fromkeys(("patient id", "subject", "subject id"), "patient"),
    **dict.fromkeys(("stay id", "record id"), "stay"),
    "person id": "person",
}

_IDS = ("patient", "stay", "id")
_ANY_OUTCOME = ("label", "outcome")
_FACTS = {"icu-mortality": ("died_in_hospital", "died"), "long-stay": ("hospital_days",)}
"""Columns from which an outcome follows."""
_ALIASES = ALIASES | ID_ALIASES | {"as of": "time", "prediction time": "time", "in-hospital death": "died"}
_SUMS = ("total", "totals", "grand total", "sum", "average", "mean")
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d\d", re.IGNORECASE)
_WHOLE = re.compile(r"0*(\d+?)(?:[.,]0+)?")
_THOUSANDS = re.compile(r"\d{1,3}(?:[,\s]\d{3})+")


class Case(Struct, frozen=True):
    """One row: a patient at one time, and what followed."""

    id: str
    person: str
    """The same for all rows of one person, who is resampled whole and never split from an example."""
    labels: dict[str, bool]
    """By outcome. One that is not known is absent."""
    time: datetime | None = None
    """The as-of time of the prediction."""
    groups: dict[str, str] = {}
    icu_hours: float | None = None
    line: int = 0


class Matching(NamedTuple):
    ids: dict[str, str]
    """The known id that each of the table's stands for."""
    unmatched: list[Case]
    notes: list[str]


def read_outcomes(path: Path, outcomes: Sequence[str] = ("icu-mortality",), zone: str = "UTC") -> list[Case]:
    """Each row once. Raises BadTable, also for two rows of one patient and time that disagree.

    An outcome's column bears its name. `label` or `outcome` will do when only one is asked for.
    """
    general = _ANY_OUTCOME if len(outcomes) == 1 else ()
    sources = {outcome: (outcome, *_FACTS.get(outcome, ()), *general) for outcome in outcomes}
    optional = ("person", "time", "icu_hours", *ATTRIBUTES)
    cases: dict[tuple[str, datetime | None], Case] = {}
    rows = list(read_table(path, (_IDS, *sources.values()), optional, _ALIASES))
    for row, time in zip(rows, read_times(rows, "time", zone), strict=True):
        name = id_in(row, next(column for column in _IDS if column in row.headings))
        found = {outcome: _label(row, columns) for outcome, columns in sources.items()}
        case = Case(
            name,
            name if row.blank("person") else row.cells["person"],
            {outcome: label for outcome, label in found.items() if label is not None},
            time,
            groups_in(row),
            None if row.blank("icu_hours") else row.number("icu_hours"),
            row.line,
        )
        earlier = cases.setdefault((case.id, case.time), case)
        if (earlier.labels, earlier.person) != (case.labels, case.person):
            raise BadTable(
                f"{row.where} repeats the id of line {earlier.line}, with another outcome or person. "
                "Remove one, or tell them apart with a column `time`."
            )
    if not cases:
        raise BadTable(f"{path} has a header and no rows.")
    return list(cases.values())


def match_ids(cases: Sequence[Case], known_ids: Collection[str]) -> Matching:
    """An id matches as written or, where that is certain, as it was before a spreadsheet altered it."""
    known, written = set(known_ids), {case.id for case in cases}
    ids = {name: name for name in written & known}
    candidates, claims = _by_form(known), _by_form(written)
    for form, names in claims.items():
        if len(names) == 1 == len(candidates.get(form, ())):
            ids[names[0]] = candidates[form][0]
    unmatched = [case for case in cases if case.id not in ids]
    notes = []
    if restored := [case for case in cases if ids.get(case.id, case.id) != case.id]:
        notes.append(
            f"Ids were matched despite lost leading zeros, or another case or format: {lines(restored)}."
        )
    if unsure := [case for case in unmatched if _form(case.id) in candidates]:
        notes.append(
            "Ids that differ from another only in leading zeros, case or number format were not matched: "
            f"{lines(unsure)}. Save the id column as text."
        )
    return Matching(ids, unmatched, notes)


def lines(cases: Sequence[Case]) -> str:
    """Where some rows are, which says nothing of who they are."""
    more = f" and {len(cases) - 5:,} more" if len(cases) > 5 else ""
    return f"line{'s' * (len(cases) > 1)} {', '.join(str(case.line) for case in cases[:5])}{more}"


def id_in(row: Row, column: str) -> str:
    """Raises BadTable."""
    name = row.cells[column].removeprefix("Patient/")
    if not name:
        raise BadTable(f"{row.where}: {column} is empty. Remove the row if it is a total or a remark.")
    if name.casefold().rstrip(":") in _SUMS:
        raise BadTable(f"{row.where} is a total, and no patient. Remove it.")
    if _ROUNDED.fullmatch(name):
        raise BadTable(
            f"{row.where}: a spreadsheet has rounded the id, as in 1.2E+15, and its digits are lost. "
            "Export the table again with that column as text."
        )
    return name


def _by_form(names: Iterable[str]) -> dict[str, list[str]]:
    forms = defaultdict(list)
    for name in names:
        forms[_form(name)].append(name)
    return dict(forms)


def _form(name: str) -> str:
    """What is left of an id once a spreadsheet has had it."""
    digits = re.sub(r"\D", "", name) if _THOUSANDS.fullmatch(name) else name
    return match[1] if (match := _WHOLE.fullmatch(digits)) else name.casefold()


def _label(row: Row, columns: Sequence[str]) -> bool | None:
    column = next(column for column in columns if column in row.headings)
    if column != "hospital_days":
        return row.truth(column)
    days = -1 if row.blank(column) else row.number(column)
    return None if days < 0 else days > LONG_STAY_DAYS
