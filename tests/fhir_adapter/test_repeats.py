import json
import random
from datetime import timedelta

import pytest

from fhir_adapter.observations import ObservationReader
from fhir_adapter.reader import read_chart
from fhir_adapter.repeats import Repeats
from tests.builders import NOW, ago, blood_pressure, bundle, chart_of, observation, patient

TIMES = [
    ago(hours=9),
    ago(hours=-1),
    ago(minutes=-3),
    "2026-03-01T01:00:00-05:00",
    "2026-03-01T03:30:00-05:00",
]
TIMES += ["2026-03-01", "2026-03-01T01:00:00", "1970-01-01T00:00:00Z", "soon", "", None]
NUMBERS = [0, -0.0, 0.4, 4, 7.3, 36.6, 98.6, 100, 1e9, -5, "<2", None]
ODDITIES = {
    "id": ["twice"],
    "status": ["preliminary", "registered", "Final", "cancelled", "done", None],
    "subject": [{"reference": "Patient/p2"}, None],
    "encounter": [{"reference": "Encounter/a"}, {"reference": "https://ehr.test/Encounter/b"}, {}, None, 3],
    "effectiveDateTime": TIMES,
    "issued": TIMES,
    "effectivePeriod": [{"start": TIMES[0], "end": end} for end in TIMES[:2]],
    "meta": [{"versionId": "2"}],
    "specimen": [{"display": "urine"}, {"display": "venous blood"}],
    "note": [[{"text": "Haemolysed"}]],
    "interpretation": [[{"coding": [{"code": code}]}] for code in ("HH", "N", "HEM")],
    "referenceRange": [[{"low": {"value": 3}, "high": {"value": 5}}]],
    "basedOn": [[{"reference": "ServiceRequest/s"}]],
    "valueQuantity": [{"value": 4, "unit": unit} for unit in ("mmol/L", "[degF]", "%", "furlong")]
    + [{"value": value} for value in ("4 mmol/L", "37 Cel", "<4", 4, 37)],
    "valueString": ["<3 mmol/L"],
}


def untidy_bundle(chance):
    """Each test has some oddities throughout, and each result may have another."""

    def oddities(share):
        return {name: chance.choice(values) for name, values in ODDITIES.items() if chance.random() < share}

    tests = {name: oddities(0.06) for name in ("potassium", "temperature", "fio2", "pao2", "pressure")}
    results = []
    for name, usual in chance.choices(list(tests.items()), k=60):
        if name == "pressure":
            result = blood_pressure(chance.choice([120, 80, 1e9, "<60"]), chance.choice([80, 60]))
            parts = result["component"]
            result["component"] = chance.choice(
                [parts] * 4 + [parts[:1], parts[::-1], parts * 2, parts[:1] * 2]
            )
        else:
            result = observation(name, chance.choice(NUMBERS))
        results.append(result | usual | oddities(0.03))
    return json.dumps(bundle(patient(), *results)).encode()


@pytest.mark.parametrize(
    ("at", "live"), [(NOW, True), (NOW - timedelta(minutes=50), False), ("latest", False)]
)
def test_the_short_cut_changes_nothing_in_a_chart(at, live, monkeypatch):
    bundles = [untidy_bundle(random.Random(seed)) for seed in range(60)]
    quick = [read_chart(each, at, live=live) for each in bundles]
    monkeypatch.setattr(Repeats, "learn", lambda *_: False)
    assert quick == [read_chart(each, at, live=live) for each in bundles]


def test_only_the_first_result_of_a_test_is_read_in_full(monkeypatch):
    read, in_full = ObservationReader.read, []
    monkeypatch.setattr(ObservationReader, "read", lambda *given: in_full.append(given[1]) or read(*given))
    results = [observation("heart-rate", 60 + n, at=ago(hours=n), id=f"h{n}") for n in range(3)]
    results += [blood_pressure(120 + n, 80, ago(hours=n), id=f"p{n}") for n in range(3)]
    chart = read_chart(json.dumps(bundle(patient(), *results)).encode(), NOW)
    assert in_full == ["Observation/h0", "Observation/p0"]
    assert [result.value for result in chart.measurements["systolic"]] == [122, 121, 120]


def test_a_unit_that_was_written_into_one_value_is_not_lent_to_the_next():
    chart = chart_of(*(observation("glucose", 0, valueQuantity={"value": v}) for v in ("5.5 mmol/L", 40)))
    assert (len(chart.measurements["glucose"]), [item.reason for item in chart.set_aside]) == (1, ["no-unit"])
