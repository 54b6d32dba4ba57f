"""An Observation's code is decoded late, and a bad one must cost no more and no less for that."""

import json

from fhir_adapter.reader import read_chart
from tests.builders import NOW, ago, blood_pressure, bundle, chart_of, coded, observation, patient


def test_a_code_that_cannot_be_read_costs_its_result_or_its_component_and_says_so():
    pressures = [blood_pressure(120, 80, id=id) for id in "ab"]
    for pressure in pressures:
        pressure["component"][1]["code"] = True
    results = [*pressures, observation("sodium", 140, code=7, id="c"), observation("sodium", 141, id="d")]
    results[-1]["code"] = [coded("http://loinc.org", "2951-2")]  # a slip that leaves no doubt
    chart = chart_of(*results)
    assert {name: len(series) for name, series in chart.measurements.items()} == {"sodium": 1, "systolic": 2}
    assert [(item.source[-1], item.reason) for item in chart.set_aside] == [(id, "malformed") for id in "abc"]


def test_one_with_no_readable_component_is_still_listed():
    chart = chart_of(observation("1-8", None, component=[{"code": 7}]))
    assert (len(chart.observations), [item.reason for item in chart.set_aside]) == (1, ["malformed"])


def test_it_does_not_set_the_time_of_the_latest_chart():
    results = [
        observation("sodium", 140, at=ago(days=9)),
        observation("sodium", 140, at=ago(), code="sodium"),
    ]
    assert (NOW - read_chart(json.dumps(bundle(patient(), *results)).encode(), "latest").as_of).days == 9


def test_a_version_that_has_been_superseded_does_not_stand_in_for_it():
    first, second = (observation("sodium", 140, id="a", meta={"versionId": number}) for number in "12")
    chart = chart_of(first, second | {"code": 7})
    assert (chart.measurements, [item.reason for item in chart.set_aside]) == ({}, ["malformed"])


def test_copies_with_no_id_are_one_result_whatever_else_their_codes_carry():
    result = observation("sodium", 140, id=None)
    chosen = {"coding": [result["code"]["coding"][0] | {"userSelected": True}]}
    assert len(chart_of(result, result | {"code": chosen}).measurements["sodium"]) == 1
