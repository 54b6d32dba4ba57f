"""What the sample EHR shows of a chart. It reads the FHIR itself, as an EHR would, and judges nothing."""

from datetime import date, datetime
from typing import Any, NamedTuple

from agents.core.wording import duration
from cds_service.demo.hospital.records import as_list, when
from cds_service.demo.hospital.state import Hospital
from fhir_adapter.emit import Resource
from fhir_adapter.times import EARLIEST

_FLAGS = {"H": "High", "L": "Low"}
_SHORT = {
    "Oxygen saturation by pulse oximetry": "Oxygen saturation",
    "Inhaled oxygen concentration": "Inhaled oxygen",
    "Glasgow coma score total": "Glasgow coma score",
    "Urine albumin/creatinine ratio": "Urine ACR",
    "Alanine aminotransferase": "ALT",
    "Arterial oxygen pressure": "PaO₂",
    "Arterial carbon dioxide pressure": "PaCO₂",
    "Body temperature": "Temperature",
}


class Person(NamedTuple):
    id: str
    name: str
    initials: str
    facts: str
    """As "Male, 71"."""
    mrn: str
    setting: str
    reason: str
    story: str


class Entry(NamedTuple):
    name: str
    note: str
    tag: str = ""


class Result(NamedTuple):
    name: str
    value: str
    unit: str
    flag: str
    age: str
    before: str


class Summary(NamedTuple):
    problems: list[Entry]
    drugs: list[Entry]
    allergies: list[Entry]
    tests: list[Entry]
    """Orders that await a result, and images."""
    observations: list[Result]
    laboratory: list[Result]


def people(hospital: Hospital) -> list[Person]:
    return [person(hospital, patient) for patient in hospital.records.patients()]


def person(hospital: Hospital, patient: Resource) -> Person:
    name = _first(patient.get("name"))
    words = [*name.get("given", ())[:1], *as_list(name.get("family"))] or ["Unnamed"]
    facts = patient.get("gender", "").capitalize(), _age(patient.get("birthDate", ""), hospital.now())
    stay = hospital.records.read(f"Encounter/{hospital.encounter_id(patient['id'])}")
    sample = hospital.samples.get(patient["id"])
    return Person(
        patient["id"],
        " ".join(words),
        "".join(word[:1] for word in words),
        ", ".join(filter(None, facts)),
        _first(patient.get("identifier")).get("value", ""),
        (named(stay.get("serviceType")) or "Inpatient") if stay else "Outpatient",
        named(_first(stay.get("reasonCode"))) if stay else "",
        sample.story if sample else "",
    )


def summary(hospital: Hospital, patient_id: str) -> Summary:
    now = hospital.now()

    def of(kind: str, status: str | None = None) -> list[Resource]:
        return [r for r in hospital.records.of(patient_id, kind) if status in (None, r.get("status"))]

    def entry(resource: Resource, tag: str = "") -> Entry:
        return Entry(named(resource.get("code")) or resource.get("description", ""), _ago(resource, now), tag)

    def is_provisional(problem: Resource) -> bool:
        return _code(problem.get("verificationStatus")) == "provisional"

    results = of("Observation")
    labs = [result for result in results if _code(_first(result.get("category"))) == "laboratory"]
    return Summary(
        [entry(problem, "Provisional" * is_provisional(problem)) for problem in of("Condition")],
        [Entry(drug_name(order), dosage(order)) for order in of("MedicationRequest", "active")],
        [entry(allergy) for allergy in of("AllergyIntolerance")],
        [
            *(entry(order, "Awaited") for order in of("ServiceRequest", "active")),
            *map(entry, of("ImagingStudy")),
        ],
        _latest([result for result in results if result not in labs], now),
        _latest(labs, now),
    )


def named(concept: dict[str, Any] | None) -> str:
    coding = _first((concept or {}).get("coding"))
    return str((concept or {}).get("text") or coding.get("display") or coding.get("code") or "")


def drug_name(order: Resource) -> str:
    return named(order.get("medicationCodeableConcept"))


def dosage(order: Resource) -> str:
    return str(_first(order.get("dosageInstruction")).get("text", ""))


def _latest(results: list[Resource], now: datetime) -> list[Result]:
    """A row for each test, from results that come newest first."""
    by_name: dict[str, list[Resource]] = {}
    for result in results:
        by_name.setdefault(named(result.get("code")), []).append(result)
    rows = []
    for name, (last, *earlier) in by_name.items():
        flag = _FLAGS.get(_code(_first(last.get("interpretation"))), "")
        before = _value(earlier[0])[0] if earlier else ""
        rows.append(Result(_SHORT.get(name, name), *_value(last), flag, _ago(last, now), before))
    return rows


def _value(result: Resource) -> tuple[str, str]:
    """The number and its unit. A blood pressure is its components, as "120/80"."""
    parts = [result] if "valueQuantity" in result else result.get("component", ())
    quantities = [part["valueQuantity"] for part in parts if "valueQuantity" in part]
    unit = _first(quantities).get("unit", "")
    return "/".join(str(q.get("value", "")) for q in quantities), "" if unit in ("score", "pH") else unit


def _ago(resource: Resource, now: datetime) -> str:
    if (time := when(resource)) == EARLIEST:
        return ""
    if (span := now - time).days > 60:
        return f"{time:%b %Y}"
    return f"{duration(span)} ago" if span.total_seconds() >= 60 else "just now"


def _age(born: str, now: datetime) -> str:
    try:
        return str(int((now.date() - date.fromisoformat(born)).days / 365.25))
    except ValueError:
        return ""


def _code(concept: dict[str, Any] | None) -> str:
    return str(_first((concept or {}).get("coding")).get("code", ""))


def _first(items: list[dict[str, Any]] | None) -> dict[str, Any]:
    return items[0] if items else {}
