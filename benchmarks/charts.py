"""Charts of any size for the speed benchmarks: a patient 48 hours into intensive care."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone
from typing import Any

from fhir_adapter.concepts import CONCEPTS
from tests.builders import ago, blood_pressure, coded, condition, icu_encounter, observation, patient

Resource = dict[str, Any]

VITALS = {
    "heart-rate": 112,
    "respiratory-rate": 24,
    "oxygen-saturation": 93,
    "temperature": 38.1,
    "urine": 25,
}
LABS = {"sodium": 136, "potassium": 4.6, "bicarbonate": 19, "bun": 72, "creatinine": 2.1, "glucose": 160}
LABS |= {"lactate": 3.1, "haemoglobin": 9.5, "platelets": 120, "leukocytes": 16, "bilirubin": 2.4, "gcs": 5}


def chart(size: int, seed: int) -> list[Resource]:
    """`size` Observations, as full as a US Core server sends them: about seven in ten are vital signs."""
    chance, now = random.Random(seed), datetime.now(UTC)

    def rounds() -> Iterator[Resource]:
        for turn in range(size):
            at = ago(now.replace(microsecond=0), seconds=chance.randrange(48 * 3600))
            yield dressed(blood_pressure(chance.randint(80, 115), chance.randint(42, 65), at), "vital-signs")
            for name, usual in (VITALS | (LABS if turn % 5 == 0 else {})).items():
                value = round(usual * chance.uniform(0.97, 1.03), CONCEPTS[name].decimals)
                result = observation(name, value, at=at, issued=at)
                result["code"]["coding"][0]["display"] = result["code"]["text"] = CONCEPTS[name].label
                yield dressed(result, "vital-signs" if name in VITALS else "laboratory")

    def dressed(result: Resource, category: str) -> Resource:
        system = "http://terminology.hl7.org/CodeSystem/observation-category"
        return result | {"category": [coded(system, category)], "encounter": {"reference": "Encounter/stay"}}

    results = [result for result, _ in zip(rounds(), range(size), strict=False)]
    return [patient(84), icu_encounter(ago(now, hours=48), id="stay"), condition("38341003"), *results]


def untidy_chart(size: int, seed: int) -> list[Resource]:
    """The same, but each result has times of its own, and laboratory ones a specimen, a range and a flag."""
    chance, resources = random.Random(seed), chart(size, seed)
    for result in resources[3:]:
        at = datetime.fromisoformat(result["effectiveDateTime"]) - timedelta(seconds=chance.randrange(600))
        at = at.astimezone(timezone(timedelta(hours=-5)))
        issued = (at + timedelta(seconds=chance.randrange(1, 60))).isoformat()
        result |= {"effectiveDateTime": at.isoformat(), "issued": issued}
        result["meta"] = {"versionId": "1", "lastUpdated": issued}
        if result["category"][0]["coding"][0]["code"] == "laboratory":
            quantity = result["valueQuantity"]
            system = "http://terminology.hl7.org/CodeSystem/v3-ObservationInterpretation"
            result["specimen"] = {"reference": f"Specimen/{result['id']}"}
            result["interpretation"] = [coded(system, "H")]
            result["referenceRange"] = [{"low": quantity | {"value": 1}, "high": quantity | {"value": 2}}]
    return resources
