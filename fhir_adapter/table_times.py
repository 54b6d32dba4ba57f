"""A table's column of times, in ISO 8601 or as a spreadsheet has rewritten them."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from zoneinfo import ZoneInfo

from fhir_adapter.tables import BadTable, Row
from fhir_adapter.times import BadDate, parse_time

__all__ = ["read_times"]

_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
)
_CLOCKS = (" %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p", "")


def read_times(rows: Sequence[Row], column: str, zone: str = "UTC") -> list[datetime | None]:
    """None where it is blank, and a bare date is its end. Raises BadTable.

    The column as a whole must settle whether 01/03/2026 is in January or March.
    """
    local = ZoneInfo(zone)
    times = [None if row.blank(column) else _iso(row.cells[column], local) for row in rows]
    others = [place for place, row in enumerate(rows) if times[place] is None and not row.blank(column)]
    readings: dict[str, list[datetime]] = {form: [] for form in _DATES}
    for place in others:
        for form in list(readings):
            if time := _written(rows[place].cells[column], form, local):
                readings[form].append(time)
            else:
                del readings[form]
        if not readings:
            raise BadTable(f"{rows[place].where}: {column} is not a time such as 2026-03-01 08:00.")
    first, *rivals = readings.values()
    for number, place in enumerate(others):
        if any(rival[number] != first[number] for rival in rivals):
            raise BadTable(
                f"{rows[place].where}: {column} can be read two ways, day first or month first. "
                "Write it as 2026-03-01 08:00."
            )
        times[place] = first[number]
    return times


def _iso(text: str, zone: ZoneInfo) -> datetime | None:
    try:
        span = parse_time(text.replace(" ", "T", 1), zone)
    except BadDate:
        return None
    return {"time": span.last, "day": span.last.replace(microsecond=0)}.get(span.precision)


def _written(text: str, date: str, zone: ZoneInfo) -> datetime | None:
    for clock in _CLOCKS:
        with suppress(ValueError):
            time = datetime.strptime(text, date + clock).replace(tzinfo=zone)
            return time if clock else time.replace(hour=23, minute=59, second=59)
    return None
