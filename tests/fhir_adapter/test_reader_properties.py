"""What holds for any chart, tried on one that has every type of resource."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fhir_adapter.chart import Chart
from fhir_adapter.conversions import CONVERSIONS
from fhir_adapter.reader import count_items
from tests.builders import (
    ago,
    blood_pressure,
    chart_of,
    coded,
    condition,
    encounter,
    observation,
    order,
    patient,
    procedure,
    resource,
)
from tests.fuzzing.mutation import paths, replaced

PERIOD = {"start": ago(days=2), "end": ago(days=-1)}
TEXT = {"contentType": "text/plain; charset=utf-8", "data": "Q2xlYXIu"}
DOSAGE = {
    "timing": {"repeat": {"frequency": 2, "period": 1, "periodUnit": "d", "boundsPeriod": PERIOD}},
    "doseAndRate": [{"doseQuantity": {"value": 5, "code": "mg"}}],
}
PATIENT = patient(
    name=[{"given": ["Ada"]}], identifier=[{"value": "1"}], link=[{"other": {"reference": "Patient/p0"}}]
)
RESOURCES = [
    observation(
        "inr",
        "<4",
        meta={"versionId": "1", "lastUpdated": ago()},
        issued=ago(),
        category=[coded("c", "laboratory")],
        note=[{"text": "Haemolysed"}],
        specimen={"reference": "#s"},
        contained=[resource("Specimen", id="s", type={"text": "Serum"})],
    ),
    observation(
        "1-8", None, valueInteger=3, referenceRange=[{"low": {"value": 1}}], interpretation=[{"text": "x"}]
    ),
    observation("fio2", None, valueString="40 %", at="2026-02"),
    blood_pressure(120, 80),
    encounter(ago(days=2), location=[{"location": {"reference": "Location/l"}, "period": PERIOD}]),
    condition("1", onsetDateTime="2020", abatementDateTime="2030-01-01", recordedDate="2020-02"),
    procedure("1", ago(days=1)),
    order("1", ago(days=1), occurrencePeriod=PERIOD),
    resource("DiagnosticReport", status="final", issued=ago(), presentedForm=[TEXT]),
    resource("DocumentReference", date=ago(), content=[{"attachment": TEXT}]),
    resource("ImagingStudy", started=ago(), series=[{"uid": "1.2", "modality": {"code": "DX"}}]),
    resource("AllergyIntolerance", code=coded("s", "1"), reaction=[{"manifestation": [{"text": "Rash"}]}]),
    resource(
        "MedicationRequest",
        status="active",
        medicationCodeableConcept=coded("s", "1"),
        dosageInstruction=[DOSAGE],
    ),
]
JUNK = [
    None, True, 0, -1, 1e-320, 1e308, 10**30, "", " ", "NaN", "inf", "\ud800", "\x00", "#", "9" * 5000,
    "0001-01-01", "9999-12-31T23:59:59-14:00", [], [None], [[]], ["x"], {}, {"x": {}}, [{}, {}],
]  # fmt: skip
JSON = st.recursive(
    st.sampled_from(JUNK) | st.text(max_size=8) | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["code", "value", "text", "start"]), inner)
    ),
    max_leaves=4,
)
FIELDS = {field for field, _ in CONVERSIONS.values()} | {"observations"}


def items(chart):
    listed = {item for field in FIELDS for item in getattr(chart, field)}
    return listed.union(*chart.measurements.values())


def stored(chart):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(chart), type=Chart)


def test_the_sample_fills_every_part_of_a_chart():
    chart = chart_of(PATIENT, *RESOURCES)
    assert (count_items(chart).keys(), chart.set_aside, chart.warnings) == ({*FIELDS, "measurements"}, (), ())
    assert stored(chart) == chart


@pytest.mark.parametrize("original", RESOURCES, ids=lambda r: r["resourceType"])
def test_junk_in_any_field_never_raises_is_never_lost_in_silence_and_can_be_stored(original):
    for path in paths(original):
        for junk in JUNK:
            chart = chart_of(PATIENT, replaced(original, path, junk))
            assert count_items(chart) or chart.set_aside, (path, junk)
            assert stored(chart) == chart, (path, junk)


def test_junk_in_the_patient_costs_no_result():
    result = observation("sodium", 140)
    for path in paths(PATIENT):
        for junk in JUNK if path[0] not in ("resourceType", "id", "link") else ():
            chart = chart_of(replaced(PATIENT, path, junk), result)
            assert chart.latest("sodium"), (path, junk)
            assert (chart.age() or 0) >= 0
            assert stored(chart) == chart


@given(st.data())
def test_any_mutation_costs_at_most_the_resource_that_it_is_in(data):
    victim = data.draw(st.sampled_from(RESOURCES))
    others = [r for r in RESOURCES if r is not victim]
    mutant = replaced(victim, data.draw(st.sampled_from(list(paths(victim)))), data.draw(JSON))
    chart = chart_of(PATIENT, mutant, *others, live=data.draw(st.booleans()))
    assert items(chart) >= items(chart_of(PATIENT, *others, live=chart.live))
    assert stored(chart) == chart


AWKWARD = [
    *(observation("sodium", value, id="unversioned") for value in (130, 140)),
    *(
        observation(name, value)
        for name, value in [("gcs-eye", 3), ("gcs-eye", 4), ("gcs-verbal", 5), ("gcs-motor", 6)]
    ),
    *(resource("Location", id="l", name=name) for name in ("Ward", "Unit")),
    observation("sodium", 141, id=None),
    observation("sodium", 1),
    observation("sodium", 140, code=7),
    {"resourceType": "Observaton"},
    "junk",
]


@given(st.randoms(use_true_random=False))
def test_the_order_and_repetition_of_resources_do_not_change_the_chart(random):
    everything = [PATIENT, *RESOURCES, *AWKWARD]
    shuffled = everything + random.choices(everything, k=10)
    random.shuffle(shuffled)
    assert msgspec.msgpack.encode(chart_of(*shuffled)) == msgspec.msgpack.encode(chart_of(*everything))


def test_huge_text_is_kept_whole():
    text = "1 " * 1_000_000
    chart = chart_of(
        observation("sodium", None, valueString=text), resource("DiagnosticReport", conclusion=text)
    )
    assert stored(chart).reports[0].conclusion == text
    assert [item.reason for item in chart.set_aside] == ["no-value"]
