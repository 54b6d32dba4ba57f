import json
from datetime import UTC, datetime, timedelta

import pytest

from fhir_adapter.reader import Conventions, NoObservations, build_chart, count_items
from fhir_adapter.records import Records
from fhir_adapter.sections import Gap
from tests.builders import NOW, ago, chart_of, coded, condition, observation, patient


def potassium(chart):
    return [m.value for m in chart.results("potassium")]


def reasons(chart):
    return [item.reason for item in chart.set_aside]


def test_a_result_at_the_as_of_time_is_visible_and_a_later_one_is_not():
    chart = chart_of(observation("potassium", 4, at=ago()), observation("potassium", 5, at=ago(seconds=-1)))
    assert (potassium(chart), reasons(chart)) == ([4], ["future"])


def test_a_live_chart_allows_five_minutes_of_skew_and_reports_anything_later():
    results = (
        observation("potassium", 4, at=ago(seconds=-300)),
        observation("potassium", 5, at=ago(seconds=-301)),
    )
    chart = chart_of(*results, live=True)
    assert potassium(chart) == [4]
    assert [(item.reason, item.time) for item in chart.set_aside] == [
        ("future", NOW + timedelta(seconds=301))
    ]


def test_a_run_at_a_past_time_sees_only_what_had_been_issued():
    chart = chart_of(
        observation("potassium", 4, issued=ago()), observation("potassium", 5, issued=ago(minutes=-1))
    )
    assert (potassium(chart), reasons(chart)) == ([4], ["future"])


def test_a_collection_that_has_not_ended_is_not_visible():
    period = {"start": ago(hours=1), "end": ago(hours=-1)}
    assert reasons(chart_of(observation("urine", 400, effectiveDateTime=None, effectivePeriod=period))) == [
        "future"
    ]


@pytest.mark.parametrize("live", [True, False])
def test_a_result_dated_today_with_no_time_is_visible_and_recent(live):
    chart = chart_of(observation("potassium", 7, at="2026-03-01"), live=live)
    assert chart.latest("potassium", timedelta(hours=1)).precision == "day"


def test_times_with_no_zone_are_in_the_sites_zone():
    result, sydney = observation("potassium", 4, at="2026-03-01T18:00:00"), Conventions("Australia/Sydney")
    assert reasons(chart_of(result)) == ["future"]
    assert chart_of(result, conventions=sydney).latest("potassium").time == NOW - timedelta(hours=1)
    assert chart_of(at=datetime.fromisoformat("2026-03-01T19:00"), conventions=sydney).as_of == NOW


def test_results_are_ordered_by_collection_time_whatever_their_zone_or_issue():
    first = observation("potassium", 4, at="2026-03-01T09:00:00+05:00", issued=ago())
    second = observation("potassium", 5, at="2026-03-01T01:00:00-05:00", issued=ago(hours=1))
    assert potassium(chart_of(second, first)) == [4, 5]


def test_latest_is_the_newest_collection_whenever_it_was_issued():
    chart = chart_of(
        observation("potassium", 4, at=ago(days=9), issued=ago(days=8)),
        observation("potassium", 5, status="cancelled"),
        observation("potassium", 6, subject={"reference": "Patient/p2"}),
        observation("potassium", 7, at="9999-12-31"),
        at="latest",
    )
    assert (chart.as_of, potassium(chart)) == (NOW - timedelta(days=9), [4])


def test_latest_needs_an_observation():
    with pytest.raises(NoObservations):
        chart_of(condition("1"), at="latest")


def test_the_same_resource_twice_counts_once_with_or_without_an_id():
    named, unnamed = observation("potassium", 4), observation("potassium", 5, id=None, at=ago())
    assert potassium(chart_of(named, unnamed, named, dict(reversed(unnamed.items())))) == [4, 5]


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ({"meta": {"versionId": "9"}}, {"meta": {"versionId": "10"}}),
        ({"meta": {"lastUpdated": "2026-03-01T09:00:00+05:00"}}, {"meta": {"lastUpdated": ago(hours=1)}}),
        ({"issued": ago(minutes=9)}, {"issued": ago(minutes=8)}),
        ({"status": "preliminary"}, {"status": "final"}),
        ({"status": "final", "meta": {"versionId": "1"}}, {"status": "corrected"}),
    ],
)
def test_of_two_versions_the_newer_counts_in_either_order(older, newer):
    versions = observation("potassium", 7, id="k", **older), observation("potassium", 4, id="k", **newer)
    assert potassium(chart_of(*versions)) == potassium(chart_of(*reversed(versions))) == [4]


def test_a_correction_issued_after_the_as_of_time_has_not_happened():
    first = observation("potassium", 7, id="k", issued=ago(minutes=9))
    corrected = observation("potassium", 4, id="k", issued=ago(hours=-1), status="corrected")
    assert potassium(chart_of(first, corrected)) == [7]


@pytest.mark.parametrize(
    "versions",
    [
        (
            observation("potassium", 7, id="k"),
            {"resourceType": "Observation", "id": "k", "status": "entered-in-error"},
        ),
        (condition("1", id="c"), condition("1", id="c", verification="entered-in-error")),
    ],
)
def test_a_retraction_withdraws_the_other_copies(versions):
    for chart in chart_of(*versions), chart_of(*reversed(versions)):
        assert (count_items(chart), reasons(chart)) == ({}, ["retracted"])


def test_a_version_after_a_retraction_stands():
    retracted = observation("potassium", 7, id="k", status="entered-in-error", meta={"versionId": "2"})
    assert potassium(chart_of(observation("potassium", 4, id="k", meta={"versionId": "3"}), retracted)) == [4]


def test_an_id_of_130_characters_is_kept_whole():
    long_id = "eA.9-" * 26
    assert (
        chart_of(observation("potassium", 4, id=long_id)).latest("potassium").source
        == f"Observation/{long_id}"
    )


@pytest.mark.parametrize(
    "fields",
    [{"issued": "soon"}, {"issued": {}}, {"meta": "x"}, {"meta": {"versionId": []}}, {"encounter": 7}],
)
def test_a_bad_incidental_field_costs_nothing_and_is_noted(fields):
    chart = chart_of(observation("potassium", 7, id="k", **fields))
    assert (potassium(chart), chart.set_aside) == ([7], ())
    assert chart.warnings == (f"In Observation/k, {next(iter(fields))} could not be read and was ignored.",)


def test_a_bad_field_that_could_matter_is_reported_and_the_rest_is_used():
    chart = chart_of(observation("potassium", 7, note=["haemolysed"]))
    assert (potassium(chart), reasons(chart)) == ([7], ["malformed"])
    assert "note" in chart.set_aside[0].detail


def test_a_malformed_resource_costs_only_itself_and_is_named_without_its_content():
    chart = chart_of(
        observation("sodium", None, id="na", valueQuantity="secret"), observation("potassium", 4)
    )
    [item] = chart.set_aside
    assert (potassium(chart), item.source) == ([4], "Observation/na")
    assert item.detail == "It could not be read: valueQuantity has the wrong type."


def test_another_patients_malformed_resource_is_not_this_charts_loss():
    theirs = observation("sodium", 140, valueQuantity=7, subject={"reference": "Patient/p2"})
    assert chart_of(theirs).set_aside == ()


def test_a_chart_carries_the_gaps_and_warnings_of_its_records():
    records = Records(
        gaps={"labs": Gap("partial", "x"), "imaging": Gap("unsupported", "y")}, warnings=["w", "w"]
    )
    records.read(json.dumps(patient()).encode())
    chart = build_chart(records, datetime(2026, 1, 1, tzinfo=UTC))
    assert [chart.gap(section) for section in ("labs", "imaging", "vitals")] == [
        Gap("partial", "x"),
        None,
        None,
    ]
    assert chart.warnings == ("w",)


def test_items_are_counted_by_kind_and_listed_oldest_first():
    newer, older = condition("2", onsetDateTime="2025"), condition("1", onsetDateTime="2019-06")
    chart = chart_of(newer, older, observation("sodium", 140), observation("1-8", 1, code=coded("x", "y")))
    assert count_items(chart) == {"conditions": 2, "measurements": 1, "observations": 1}
    assert [c.code.first_code for c in chart.conditions] == ["1", "2"]
