from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from fhir_adapter.times import EARLIEST, LATEST, BadDate, format_time, parse_time


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-01T08:00:00Z",
        "2026-03-01T03:00:00-05:00",
        "2026-03-01T13:30:00+05:30",
        "2026-02-28T22:00:00-1000",
        "2026-03-01T08:00:00.000000000Z",
        "2026-03-01t08:00:00z",
        " 2026-03-01 08:00 ",
    ],
)
def test_one_instant_may_be_written_in_many_ways(text):
    span = parse_time(text)
    assert (format_time(span.first), span.last, span.precision) == (
        "2026-03-01T08:00:00Z",
        span.first,
        "time",
    )


@pytest.mark.parametrize(
    ("text", "first", "last", "precision"),
    [
        ("2024", "2024-01-01", "2024-12-31", "year"),
        ("2024-02", "2024-02-01", "2024-02-29", "month"),
        ("2024-02-03", "2024-02-03", "2024-02-03", "day"),
        ("20240203", "2024-02-03", "2024-02-03", "day"),
        ("2024-02-03+02:00", "2024-02-03", "2024-02-03", "day"),
    ],
)
def test_a_partial_date_spans_all_that_it_can_mean(text, first, last, precision):
    span = parse_time(text)
    assert format_time(span.first) == f"{first}T00:00:00Z"
    assert format_time(span.last) == f"{last}T23:59:59.999999Z"
    assert span.precision == precision


def test_a_time_or_day_with_no_zone_is_in_the_zone_given():
    zone = ZoneInfo("America/New_York")
    assert parse_time("2026-07-01T08:00:00", zone).first == datetime(2026, 7, 1, 12, tzinfo=UTC)
    assert parse_time("2026-01-01", zone).first == datetime(2026, 1, 1, 5, tzinfo=UTC)
    assert parse_time("2026-07-01T08:00:00Z", zone).first == datetime(2026, 7, 1, 8, tzinfo=UTC)


def test_a_leap_second_is_read():
    assert format_time(parse_time("2016-12-31T23:59:60Z").first) == "2016-12-31T23:59:59Z"


def test_placeholders_at_the_ends_of_the_calendar_do_not_overflow():
    assert parse_time("0001-01-01T00:00:00+14:00").first == EARLIEST
    assert parse_time("9999-12-31", ZoneInfo("Pacific/Honolulu")).last == LATEST


@pytest.mark.parametrize(
    "text", ["", "yesterday", "03/01/2026", "2026-13", "2026-02-30", "0000", "2026-00", "٢٠٢٦"]
)
def test_anything_else_is_refused_with_the_form_that_is_wanted(text):
    with pytest.raises(BadDate, match="ISO 8601"):
        parse_time(text)


@pytest.mark.parametrize("offset", ["Z", "+00:00", "-00:00", "+05:45", "-03:30", "+14:00", "-00:44", "+0100"])
@pytest.mark.parametrize("local", ["2026-01-01T00:30:00", "2024-02-29T23:59:59.25", "1971-01-01T00:00"])
def test_an_instant_with_any_offset_is_read_into_utc(local, offset):
    span = parse_time(local + offset)
    assert (span.first, span.first.tzinfo) == (datetime.fromisoformat(local + offset), UTC)
