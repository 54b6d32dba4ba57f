import codecs
import json

import pytest

from fhir_adapter.decoding import VIEWS, Malformed, decode_resource, mend_text
from fhir_adapter.reader import read_chart
from fhir_adapter.resource_types import RESOURCE_TYPES
from tests.builders import NOW, bundle, chart_of, observation, patient


def decoded(**fields):
    return decode_resource(json.dumps({"resourceType": "Observation"} | fields).encode())


@pytest.mark.parametrize(
    ("slip", "clean"),
    [
        ({"resourceType": " observation"}, {}),
        ({"note": None, "component": [None]}, {}),
        ({"id": 7}, {"id": "7"}),
        ({"interpretation": {"coding": {"code": 123}}}, {"interpretation": [{"coding": [{"code": "123"}]}]}),
        ({"valueCodeableConcept": [{"text": "x"}]}, {"valueCodeableConcept": {"text": "x"}}),
        ({"valueInteger": "15"}, {"valueInteger": 15}),
        ({"subject": "Patient/p1"}, {"subject": {"reference": "Patient/p1"}}),
    ],
)
def test_a_slip_that_leaves_no_doubt_is_mended(slip, clean):
    assert decoded(**slip) == decoded(**clean)


@pytest.mark.parametrize("field", ["subject", "status", "effectiveDateTime", "valueQuantity"])
def test_a_resource_is_not_used_without_a_field_that_decides_its_meaning(field):
    assert decoded(id="o", **{field: [1.5, 2]}) == Malformed(
        f"{field} has the wrong type", "Observation", "o"
    )


def test_an_outcome_with_an_unreadable_issue_does_not_pass_for_one_with_none():
    assert isinstance(decoded(resourceType="OperationOutcome", issue=["forbidden"]), Malformed)


def test_the_readable_items_of_a_list_are_kept_and_the_loss_is_named():
    resource = decoded(note=[7, {"text": "kept"}])
    assert ([note.text for note in resource.note], resource.unread) == (["kept"], ("note",))


@pytest.mark.parametrize(
    "text", [b"", b"[]", b"null", b"{", b"{}", b'{"resourceType": 7}', pytest.param(b"[" * 10**5, id="deep")]
)
def test_what_is_no_resource_is_malformed(text):
    assert decode_resource(text).source == "(not a resource)"


def test_a_type_of_no_use_is_passed_over_and_a_misspelt_one_is_not():
    assert VIEWS.keys() <= RESOURCE_TYPES
    assert decoded(resourceType="Claim") is None
    assert "resourceType" in decoded(resourceType="Observaton").problem


def test_half_a_surrogate_pair_costs_one_character():
    [kept] = chart_of(observation("1-8", None, valueString="😀 \ud83d \\ud83d \udc00")).observations
    assert kept.answer.text == "😀 \ufffd \\ud83d \ufffd"


def test_a_byte_order_mark_and_latin_1_change_nothing():
    text = json.dumps(bundle(patient(), observation("temperature", 37, "°C")), ensure_ascii=False)
    clean = read_chart(text.encode(), NOW)
    assert clean.latest("temperature")
    assert (
        read_chart(codecs.BOM_UTF8 + text.encode(), NOW) == read_chart(text.encode("latin-1"), NOW) == clean
    )
    assert mend_text(text.encode()) == text.encode()


def test_a_number_too_large_to_hold_costs_only_its_resource():
    text = json.dumps(bundle(patient(), observation("sodium", 140), observation("potassium", 4.25), total=[]))
    chart = read_chart(text.replace("4.25", "1e999").encode(), NOW)
    assert (list(chart.measurements), [item.reason for item in chart.set_aside]) == (
        ["sodium"],
        ["malformed"],
    )
