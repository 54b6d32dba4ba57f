"""A table of outcomes that arrived later. Unlike a cohort's, it says which stay each is of, and when."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, time
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from agents.evaluation.monitoring.joining import Outcome
from agents.evaluation.outcomes import ID_ALIASES, LONG_STAY_DAYS, id_in
from fhir_adapter.table_times import read_times
from fhir_adapter.tables import BadTable, Row, read_table

__all__ = ["Reported", "read_reported"]

_Span = tuple[datetime | None, datetime | None]
"""A time's first instant and, for a bare date, its last."""

_END_OF_DAY = time(23, 59, 59)
_IDS = ("patient", "stay", "id")
_OUTCOMES = ("died", "hospital_days", "long-stay", "dementia", "discharged")
_OPTIONAL = ("encounter", "admitted", "dementia_date")
_ALIASES = {
    **ID_ALIASES,
    **dict.fromkeys(("died in hospital", "icu-mortality", "in-hospital death", "hospital death"), "died"),
    **dict.fromkeys(("admission", "admission time", "admit time", "admitted at"), "admitted"),
    **dict.fromkeys(("discharge", "discharge time", "dischtime", "discharged at"), "discharged"),
    "dementia-risk": "dementia",
    "encounter id": "encounter",
}


class Reported(NamedTuple):
    patient: str
    line: int
    outcomes: tuple[Outcome, ...]
    """Empty if the row knows nothing yet."""


def read_reported(path: Path, now: datetime, zone: str = "UTC") -> list[Reported]:
    """Raises BadTable, also for two rows of one stay that disagree."""
    rows: list[Reported] = []
    seen: dict[tuple[str, str, tuple[str, ...]], tuple[int, Outcome]] = {}
    table = list(read_table(path, (_IDS, _OUTCOMES), _OPTIONAL, _ALIASES))
    times = (_spans(table, column, now, zone) for column in ("admitted", "discharged", "dementia_date"))
    for row, admitted, discharged, last_seen in zip(table, *times, strict=True):
        patient = id_in(row, next(column for column in _IDS if column in row.headings))
        stay = _stay(row, admitted[0], *discharged)
        outcomes = (*_of_stay(row, stay), *_dementia(row, last_seen[0]))
        for outcome in outcomes:
            line, earlier = seen.setdefault((patient, outcome.model, outcome.stay), (row.line, outcome))
            if earlier != outcome:
                raise BadTable(
                    f"{row.where} repeats the patient of line {line}, with another outcome. Remove one or, "
                    "if they are two stays, add the columns admitted and discharged."
                )
        rows.append(Reported(patient, row.line, outcomes))
    if not rows:
        raise BadTable(f"{path} has a header and no rows.")
    return rows


def _stay(row: Row, admitted: datetime | None, ended: datetime | None, ended_by: datetime | None) -> Outcome:
    if admitted and ended and (ended_by or ended) < admitted:
        raise BadTable(f"{row.where}: discharged is before admitted.")
    days = None if row.blank("hospital_days") else row.number("hospital_days")
    encounter = None if row.blank("encounter") else id_in(row, "encounter").removeprefix("Encounter/")
    days = None if days is None or days < 0 else days  # data sets write -1 for "not known"
    return Outcome("", None, encounter and f"Encounter/{encounter}", admitted, ended, ended_by, days)


def _of_stay(row: Row, stay: Outcome) -> Iterator[Outcome]:
    if (died := row.truth("died")) is not None:
        yield stay.of("icu-mortality", died)
    long = row.truth("long-stay")
    if stay.days is not None and long is None:
        long = stay.days > LONG_STAY_DAYS
    if long is not None or stay.ended:
        yield stay.of("long-stay", long)


def _dementia(row: Row, ended: datetime | None) -> Iterator[Outcome]:
    if (diagnosed := row.truth("dementia")) is not None:
        yield Outcome("dementia-risk", diagnosed, ended=ended)


def _spans(rows: Sequence[Row], column: str, now: datetime, zone: str) -> Iterator[_Span]:
    for row, last in zip(rows, read_times(rows, column, zone), strict=True):
        local = last and last.astimezone(ZoneInfo(zone))
        bare = local is not None and local.time() == _END_OF_DAY
        first = datetime.combine(local.date(), time(), local.tzinfo) if local and bare else last
        if first and first > now:
            raise BadTable(f"{row.where}: {column} is in the future. Leave it empty until it has happened.")
        yield first and first.astimezone(UTC), last.astimezone(UTC) if last and bare else None
