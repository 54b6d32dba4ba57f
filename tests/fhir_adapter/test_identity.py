import json

import pytest

from fhir_adapter.identity import NoPatient
from fhir_adapter.reader import read_chart
from tests.builders import NOW, ago, bundle, chart_of, observation, patient

MRN = {"system": "urn:mrn", "value": "42"}


def link(other, kind):
    return {"other": {"reference": f"Patient/{other}"}, "type": kind}


def about(patient_id):
    return observation("sodium", 140, id=patient_id, subject={"reference": f"Patient/{patient_id}"})


@pytest.mark.parametrize(
    ("subject", "own"),
    [
        ({"reference": "https://ehr.example/api/FHIR/R4/Patient/p1"}, True),
        ({"reference": "Patient/p1/_history/3"}, True),
        ({"reference": "urn:uuid:p1"}, True),
        ({"reference": "Patient?identifier=urn:mrn%7C42"}, True),
        ({"identifier": MRN}, True),
        ("Patient/p1", True),
        (None, True),
        ("Patient/p2", False),
        ({"reference": "Patient/p11"}, False),
        ({"reference": "Group/p1"}, False),
        ({"reference": "Patient?identifier=urn:mrn|43"}, False),
        ({"identifier": MRN | {"system": "urn:other"}}, False),
    ],
)
def test_a_resource_is_the_patients_however_it_names_them(subject, own):
    chart = chart_of(patient(identifier=[MRN]), observation("sodium", 140, subject=subject))
    assert bool(chart.measurements) is own
    assert [item.reason for item in chart.set_aside] == ([] if own else ["other-patient"])


def test_a_reference_to_an_entrys_full_url_is_followed():
    entries = [
        {"fullUrl": "urn:uuid:0b1", "resource": patient()},
        {"resource": observation("sodium", 140, subject={"reference": "urn:uuid:0b1"})},
    ]
    assert read_chart(json.dumps(bundle(entry=entries)).encode(), NOW).latest("sodium")


def test_a_merged_records_data_is_this_patients_through_any_number_of_links():
    merged = patient(link=[link("old", "replaces")]), patient(id="older", link=[link("old", "replaced-by")])
    chart = chart_of(*merged, *map(about, ("p1", "old", "older", "p2")))
    assert [m.source for m in chart.results("sodium")] == [
        "Observation/old",
        "Observation/older",
        "Observation/p1",
    ]
    assert chart.patient.linked_ids == ("old", "older")


def test_the_surviving_record_gives_the_demographics():
    chart = chart_of(patient(sex="unknown", link=[link("new", "replaced-by")]), patient(id="new", sex="Male"))
    assert (chart.patient.id, chart.patient.source, chart.patient.sex) == ("p1", "Patient/new", "male")


def test_the_patient_must_be_there_and_be_the_only_one_or_be_named():
    with pytest.raises(NoPatient, match="with that id"):
        chart_of(patient(id="p2"))
    with pytest.raises(NoPatient, match="several patients"):
        chart_of(patient(), patient(id="p2"), patient_id=None)
    with pytest.raises(NoPatient, match="no readable Patient"):
        read_chart(b"<html>", NOW)


@pytest.mark.parametrize(
    ("fields", "deceased"),
    [
        ({}, False),
        ({"deceasedBoolean": True}, True),
        ({"deceasedBoolean": "false"}, False),
        ({"deceasedDateTime": ago()}, True),
        ({"deceasedDateTime": "2025"}, True),
        ({"deceasedDateTime": ago(seconds=-1)}, False),
    ],
)
def test_a_death_after_the_as_of_time_has_not_happened(fields, deceased):
    assert chart_of(patient(**fields)).patient.deceased is deceased


@pytest.mark.parametrize(
    "fields", [{"birthDate": "1/2/60"}, {"birthDate": {}}, {"gender": []}, {"deceasedDateTime": "x"}]
)
def test_a_bad_field_of_the_patient_costs_only_itself_and_is_reported(fields):
    chart = chart_of(patient(**fields), about("p1"))
    [item] = chart.set_aside
    assert (item.source, item.reason) == ("Patient/p1", "malformed")
    assert next(iter(fields)) in item.detail
    assert chart.latest("sodium")


def test_the_official_name_is_preferred():
    names = [
        {"use": "nickname", "text": "Sam"},
        {"use": "official", "given": ["Samira"], "family": "Example"},
    ]
    assert chart_of(patient(name=names)).patient.name == "Samira Example"


@pytest.mark.parametrize(
    ("server", "merged"), [("https://here.example", True), ("https://there.example", False)]
)
def test_a_link_to_another_server_does_not_claim_the_patient_with_that_id_on_this_one(server, merged):
    linked = patient(link=[{"other": {"reference": f"{server}/Patient/p2"}, "type": "seealso"}])
    entries = [{"fullUrl": "https://here.example/Patient/p1", "resource": linked}, {"resource": about("p2")}]
    assert bool(read_chart(json.dumps(bundle(entry=entries)).encode(), NOW).latest("sodium")) is merged


def typed(code, value, **fields):
    return {"type": {"coding": [{"code": code}]}, "system": "urn:oid:1.2", "value": value} | fields


@pytest.mark.parametrize(
    ("identifiers", "number"),
    [
        ([typed("SS", "1"), typed("MR", "2"), typed("MB", "3")], "2"),
        ([MRN | {"type": 7}], "42"),
        ([typed("MR", "1", use="old"), typed("MR", "2", period={"end": "2020"}), typed("MR", "3")], "3"),
        ([{"system": "https://hospital.example/ids", "value": "123-45-6789"}], ""),
        ([typed("SS", "1", system="https://hospital.example/mrn")], ""),
        ([typed("MR", "1", system="http://hl7.org/fhir/sid/us-ssn")], ""),
        ([typed("SS", "123-45-6789"), typed("MR", "123456789")], ""),
        ([typed("MR", "1"), typed("MR", "2")], ""),
    ],
)
def test_a_record_number_is_never_guessed_and_never_a_social_security_number(identifiers, number):
    assert chart_of(patient(identifier=identifiers)).patient.record_number == number
