import json

import pytest

from fhir_adapter import resources as fhir
from fhir_adapter.records import Records, TooManyResources
from tests.builders import bundle, coded, observation, resource


def records_of(document, **options):
    records = Records(**options)
    records.read(json.dumps(document).encode())
    return records


def test_nested_bundles_and_resources_put_straight_into_entry_are_read():
    nested = bundle(
        bundle(observation("sodium", 140, id="a")), bundle(entry=observation("sodium", 140, id="b"))
    )
    assert list(records_of(nested).versions) == ["Observation/a", "Observation/b"]


def test_bundles_cannot_nest_without_end():
    document = observation("sodium", 140)
    for _ in range(20):
        document = bundle(document)
    assert [m.problem for m in records_of(document).malformed] == ["Bundles are nested too deeply"]


@pytest.mark.parametrize(
    "entry",
    [
        {},
        {"fullUrl": "Observation/1"},
        {"resource": None},
        {"resource": "<html>"},
        {"resource": {"resourceType": "Observaton"}},
        {"request": {"method": "GET"}, "response": {"status": "404 Not Found"}},
        {"resourceType": "Condition", "code": 7},
        "text",
    ],
)
def test_an_entry_that_gives_no_resource_is_reported(entry):
    records = records_of(bundle(entry=[entry, {"resource": observation("sodium", 140)}]))
    assert (len(records.malformed), len(records.versions)) == (1, 1)


@pytest.mark.parametrize(
    "entry",
    [
        {"resource": {"resourceType": "Claim"}},
        {"request": {"method": "DELETE"}},
        {"response": {"status": 201}},
    ],
)
def test_an_entry_of_no_use_is_passed_over(entry):
    records = records_of(bundle(entry=[entry]))
    assert (records.malformed, records.versions) == ([], {})


def test_a_bad_field_of_a_bundle_or_entry_does_not_cost_its_resources():
    entries = [{"fullUrl": 7, "resource": observation("sodium", 140)}]
    records = records_of(bundle(entry=entries, total="many", meta=[1, 2]))
    assert (records.malformed, len(records.versions)) == ([], 1)


def test_an_unreadable_link_is_reported_because_it_may_have_led_to_more():
    records = records_of(bundle(observation("sodium", 140), link=["next"]))
    assert len(records.versions) == 1
    assert "pages may be missing" in records.malformed[0].problem


def test_an_operation_outcome_among_the_results_is_returned_and_not_kept():
    records = Records()
    outcome = {"resourceType": "OperationOutcome", "issue": [{"severity": "warning", "code": "suppressed"}]}
    [found] = records.read(json.dumps(bundle(outcome)).encode())
    assert (found.issue[0].code, records.versions, records.malformed) == ("suppressed", {}, [])


def test_the_limit_counts_every_resource_but_no_bundle():
    document = bundle(bundle(observation("sodium", 140), {"resourceType": "Claim"}), "junk")
    assert records_of(document, limit=3).count == 3
    with pytest.raises(TooManyResources, match="more than 2"):
        records_of(document, limit=2)


def test_resources_with_no_id_that_differ_only_in_what_they_contain_are_two():
    def request(drug):
        contained = [resource("Medication", id="m", code=coded("rx", drug))]
        return resource(
            "MedicationRequest", id=None, contained=contained, medicationReference={"reference": "#m"}
        )

    assert len(records_of(bundle(request("1"), request("2"), request("1"))).versions) == 2


def test_a_reference_resolves_to_the_newest_version_of_the_right_type():
    versions = [resource("Location", id="w", name=name, meta={"versionId": name}) for name in "21"]
    records = records_of(bundle(*versions))
    assert records.resolve("https://ehr.example/fhir/Location/w/_history/1", fhir.Location).name == "2"
    assert records.resolve("Location/w", fhir.Medication) is None
