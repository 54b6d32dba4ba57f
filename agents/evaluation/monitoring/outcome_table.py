"""A table of outcomes that arrived later. Unlike a cohort's, it says which stay each is of, and when."""

import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from agents.evaluation.monitoring.joining import Outcome
from agents.evaluation.outcomes import ID_ALIASES, LONG_STAY_DAYS, id_in
from fhir_adapter.tables import BadTable, Row, read_table
from fhir_adapter.times import BadDate, parse_time

__all__ = ["Reported", "read_reported"]

_ONE_DIGIT_HOUR = re.compile(r" (\d):")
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
    for row in read_table(path, (_IDS, _OUTCOMES), _OPTIONAL, _ALIASES):
        patient = id_in(row, next(column for column in _IDS if column in row.headings))
        stay = _stay(row, now, zone)
        outcomes = (*_of_stay(row, stay), *_dementia(row, now, zone))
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


def _stay(row: Row, now: datetime, zone: str) -> Outcome:
    admitted, (ended, ended_by) = _time(row, "admitted", now, zone)[0], _time(row, "discharged", now, zone)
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


def _dementia(row: Row, now: datetime, zone: str) -> Iterator[Outcome]:
    if (diagnosed := row.truth("dementia")) is not None:
        yield Outcome("dementia-risk", diagnosed, ended=_time(row, "dementia_date", now, zone)[0])


def _time(row: Row, column: str, now: datetime, zone: str) -> tuple[datetime | None, datetime | None]:
    """Its first instant and, for a bare date, its last."""
    if row.blank(column):
        return None, None
    try:
        span = parse_time(_ONE_DIGIT_HOUR.sub(r"T0\1:", row.cells[column]), ZoneInfo(zone))
    except BadDate:
        span = None
    if span is None or span.precision not in ("time", "day"):
        raise BadTable(
            f"{row.where}: {column} must be written like 2026-03-01 08:00: 01/03/2026 can be read two ways."
        )
    if span.first > now:
        raise BadTable(f"{row.where}: {column} is in the future. Leave it empty until it has happened.")
    return span.first, None if span.precision == "time" else span.last
