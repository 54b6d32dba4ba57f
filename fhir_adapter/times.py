"""FHIR dates, which may be a year, a month, a day or an instant, in any time zone or none."""

import calendar
import re
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Literal

from msgspec import Struct

Precision = Literal["year", "month", "day", "time"]

# Placeholders such as 0001-01-01 and 9999-12-31 are clamped, so that date arithmetic cannot overflow.
EARLIEST = datetime(1000, 1, 1, tzinfo=UTC)
LATEST = datetime(9000, 1, 1, tzinfo=UTC)

_ORDINARY_YEARS = range(EARLIEST.year + 1, LATEST.year)
_OFFSETS = {
    f"{sign}{minutes // 60:02}:{minutes % 60:02}": timedelta(minutes=minutes if sign == "+" else -minutes)
    for sign in "+-"
    for minutes in range(0, 14 * 60 + 1, 15)
}
_PARTIAL = re.compile(r"(\d{4})(?:-(\d{2})(?:-(\d{2})(?:Z|[+-]\d\d:\d\d)?)?)?", re.ASCII)
_LEAP_SECOND = re.compile(r"(T\d\d:\d\d):60")


class Span(Struct, frozen=True, gc=False):
    """The first and last instants, in UTC, that a date can mean. They are equal when it has a time."""

    first: datetime
    last: datetime
    precision: Precision


class BadDate(ValueError):
    def __init__(self) -> None:
        super().__init__("a date is not in ISO 8601 form, such as 2026-03-01 or 2026-03-01T08:00:00Z")


def parse_time(text: str, zone: tzinfo = UTC) -> Span:
    """Read a FHIR date, dateTime or instant. One with no offset is in `zone`."""
    if moment := zoned_instant(text):
        return Span(moment, moment, "time")
    text = text.strip()
    try:
        if partial := "T" not in text and _PARTIAL.fullmatch(text):
            return _partial_date(partial, zone)
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            moment = datetime.fromisoformat(_LEAP_SECOND.sub(r"\1:59", text.upper()))
    except ValueError:
        raise BadDate from None
    if len(text) <= 10:  # the compact form of a day, 20260301
        return parse_time(moment.date().isoformat(), zone)
    moment = _in_utc(moment, zone)
    return Span(moment, moment, "time")


def zoned_instant(text: str) -> datetime | None:
    """A quick reading, into UTC, of the usual form: a recent instant with its offset. Otherwise None."""
    offset = _OFFSETS.get(text[-6:])  # subtracting one takes a fraction of the time of `astimezone`
    try:
        moment = datetime.fromisoformat(text if offset is None else text[:-6] + "Z")
    except ValueError:
        return None
    if moment.tzinfo is not UTC or not 1970 < moment.year < 3000:
        return None
    return moment - offset if offset else moment


def format_time(instant: datetime) -> str:
    """An instant as FHIR writes it, in UTC."""
    return instant.astimezone(UTC).isoformat().replace("+00:00", "Z")


def _partial_date(match: re.Match[str], zone: tzinfo) -> Span:
    year, month, day = (int(part) if part else None for part in match.groups())
    assert year is not None
    first = datetime(year, 1 if month is None else month, 1 if day is None else day, tzinfo=zone)
    last_month = month or 12
    last_day = datetime(year, last_month, day or calendar.monthrange(year, last_month)[1], tzinfo=zone)
    last = last_day + timedelta(days=1, microseconds=-1)
    return Span(_in_utc(first, zone), _in_utc(last, zone), "day" if day else "month" if month else "year")


def _in_utc(moment: datetime, zone: tzinfo) -> datetime:
    if moment.year in _ORDINARY_YEARS:
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
    return EARLIEST if moment.year <= EARLIEST.year else LATEST
