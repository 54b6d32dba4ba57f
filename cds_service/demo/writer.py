"""Writing a sample patient's record as FHIR R4, in few enough words that the story stays readable."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Any

from cds_service.demo.measures import MEASURES, UNIT_NAMES, Measure
from fhir_adapter.codes import ACT_CODE, LOINC, ROLE_CODE, SNOMED, UCUM
from fhir_adapter.emit import Resource
from fhir_adapter.times import format_time

MRN_SYSTEM = "urn:chartside:demo:mrn"
RXNORM = "http://www.nlm.nih.gov/research/umls/rxnorm"
DOCTOR, COLLEAGUE = "Practitioner/demo-doctor", "Practitioner/demo-colleague"

_HL7 = "http://terminology.hl7.org/CodeSystem/"
_DICOM = "http://dicom.nema.org/resources/ontology/DCM"
_COMPUTED_RADIOGRAPH = {"system": "urn:ietf:rfc:3986", "code": "urn:oid:1.2.840.10008.5.1.4.1.1.1"}
_TEST_DATA = {"security": [{"system": _HL7 + "v3-ActReason", "code": "HTEST", "display": "test health data"}]}
_LAB_DELAY = timedelta(minutes=35)


def practitioner(reference: str, family: str) -> Resource:
    return {
        "resourceType": "Practitioner",
        "id": reference.partition("/")[2],
        "meta": _TEST_DATA,
        "name": [{"family": family, "prefix": ["Dr"]}],
    }


def practitioners() -> list[Resource]:
    return [practitioner(DOCTOR, "Demo"), practitioner(COLLEAGUE, "Demo-Colleague")]


class Writer:
    """Ids depend only on the order of writing, so a record written at a later `now` replaces this one."""

    def __init__(self, patient_id: str, now: datetime) -> None:
        self.resources: list[Resource] = []
        self.encounter_id: str | None = None
        """The latest encounter, to which results and orders belong."""
        self._patient_id = patient_id
        self._now = now.astimezone(UTC).replace(second=0, microsecond=0)
        self._counts: Counter[str] = Counter()

    def ago(self, hours: float) -> datetime:
        return self._now - timedelta(minutes=round(hours * 60))

    def morning(self, days_ago: int) -> datetime:
        return (self._now - timedelta(days=days_ago)).replace(hour=9, minute=20)

    def patient(self, given: str, family: str, gender: str, age: int, mrn: str) -> None:
        born = self._now - timedelta(days=age * 365.25 + 150)
        number = {"type": _coded(_HL7 + "v2-0203", "MR"), "system": MRN_SYSTEM, "value": mrn}
        self.resources.append(
            {
                "resourceType": "Patient",
                "id": self._patient_id,
                "meta": _TEST_DATA,
                "identifier": [number],
                "active": True,
                "name": [{"use": "official", "family": family, "given": [given]}],
                "gender": gender,
                "birthDate": born.date().isoformat(),
                "generalPractitioner": [{"reference": DOCTOR}],
            }
        )

    def visit(self, days_ago: int, **values: float) -> None:
        """A finished outpatient visit, and what was measured at it."""
        at = self.morning(days_ago)
        period = {"start": format_time(at - timedelta(minutes=20)), "end": format_time(at + _LAB_DELAY)}
        self._encounter("finished", "AMB", _coded(SNOMED, "185349003", "Check-up"), period)
        self.measure(at, **values)

    def admit(self, at: datetime, reason: str, icu: bool = False) -> None:
        kind = _coded(SNOMED, "32485007", "Hospital admission")
        if icu:
            kind = _coded(SNOMED, "305351004", "Admission to intensive care unit")
        encounter = self._encounter("in-progress", "IMP", kind, {"start": format_time(at)})
        encounter["reasonCode"] = [{"text": reason}]
        if icu:
            encounter["serviceType"] = _coded(ROLE_CODE, "ICU", "Intensive care unit")

    def problem(self, name: str, snomed: str, since: datetime) -> None:
        self._add(
            "Condition",
            "problem",
            clinicalStatus=_coded(_HL7 + "condition-clinical", "active"),
            verificationStatus=_coded(_HL7 + "condition-ver-status", "confirmed"),
            category=[_coded(_HL7 + "condition-category", "problem-list-item")],
            code=_coded(SNOMED, snomed, name),
            onsetDateTime=format_time(since),
            recordedDate=format_time(since),
        )

    def drug(self, name: str, rxnorm: str, dosage: str, since: datetime) -> None:
        self._add(
            "MedicationRequest",
            "drug",
            **_ordered(since),
            medicationCodeableConcept=_coded(RXNORM, rxnorm, name),
            dosageInstruction=[{"text": dosage}],
        )

    def awaited(self, name: str, loinc: str, at: datetime, so_far: str = "") -> None:
        """A laboratory order with no final result. `so_far` is its preliminary report, if it has one."""
        test = {"code": _coded(LOINC, loinc, name), **self._in_encounter()}
        category = [_coded(SNOMED, "108252007", "Laboratory procedure")]
        order = self._add("ServiceRequest", "order", **_ordered(at), **test, category=category)
        if so_far:
            self._add(
                "DiagnosticReport",
                "report",
                **test,
                status="preliminary",
                basedOn=[{"reference": f"ServiceRequest/{order['id']}"}],
                category=[_coded(_HL7 + "v2-0074", "LAB", "Laboratory")],
                effectiveDateTime=format_time(at),
                issued=format_time(self.ago(3)),
                conclusion=so_far,
            )

    def chest_radiograph(
        self, at: datetime, study: str, series: str, instance: str, archive: str | None
    ) -> None:
        """A study of one image, by its DICOM UIDs, and the Endpoint of its archive if it has one."""
        modality = {"system": _DICOM, "code": "CR"}
        only_series = {
            "uid": series,
            "modality": modality,
            "bodySite": {"system": SNOMED, "code": "51185008"},
            "instance": [{"uid": instance, "sopClass": _COMPUTED_RADIOGRAPH}],
        }
        imaging_study = self._add(
            "ImagingStudy",
            "study",
            identifier=[{"system": "urn:dicom:uid", "value": f"urn:oid:{study}"}],
            status="available",
            modality=[modality],
            **self._in_encounter(),
            started=format_time(at),
            description="Chest radiograph, PA",
            series=[only_series],
        )
        if archive:
            imaging_study["endpoint"] = [{"reference": "Endpoint/demo-archive"}]
            self.resources.append(
                {
                    "resourceType": "Endpoint",
                    "id": "demo-archive",
                    "status": "active",
                    "connectionType": {"system": _HL7 + "endpoint-connection-type", "code": "dicom-wado-rs"},
                    "payloadType": [_coded(_HL7 + "endpoint-payload-type", "any")],
                    "address": archive,
                }
            )

    def measure(self, at: datetime, **values: float) -> None:
        """Observations, by their names in MEASURES. Pressures and pulse oximetry are shaped as in US Core."""

        def components(*names: str) -> dict[str, Any]:
            parts = [_result(MEASURES[name], values.pop(name)) for name in names if name in values]
            return {"component": parts} if parts else {}

        if pressures := components("systolic", "diastolic"):
            code = _coded(LOINC, "85354-9", "Blood pressure")
            self._observation("pressure", "vital-signs", at, code=code, **pressures)
        if "spo2" in values:
            oximetry = _result(MEASURES["spo2"], values.pop("spo2"))
            oximetry["code"]["coding"].append({"system": LOINC, "code": "2708-6"})
            self._observation("spo2", "vital-signs", at, **oximetry, **components("oxygen"))
        for name, value in values.items():
            measure = MEASURES[name]
            self._observation(name.removesuffix("_si"), measure.category, at, **_result(measure, value))

    def table(self, hours_ago: list[float], **rows: list[float | None]) -> None:
        """A flowsheet: a column for each time, and a row for each measure. None was not measured."""
        for hours, *column in zip(hours_ago, *rows.values(), strict=True):
            taken = {name: value for name, value in zip(rows, column, strict=True) if value is not None}
            self.measure(self.ago(hours), **taken)

    def _encounter(self, status: str, setting: str, kind: Resource, period: dict[str, str]) -> Resource:
        fields = {"status": status, "class": {"system": ACT_CODE, "code": setting}, "type": [kind]}
        participant = [{"individual": {"reference": DOCTOR}}]
        encounter = self._add("Encounter", "encounter", **fields, participant=participant, period=period)
        self.encounter_id = encounter["id"]
        return encounter

    def _observation(self, name: str, category: str, at: datetime, **fields: Any) -> None:
        self._add(
            "Observation",
            name.replace("_", "-"),
            status="final",
            category=[_coded(_HL7 + "observation-category", category)],
            **self._in_encounter(),
            effectiveDateTime=format_time(at),
            issued=format_time(at + _LAB_DELAY * (category == "laboratory")),
            **fields,
        )

    def _in_encounter(self) -> dict[str, Any]:
        return {"encounter": {"reference": f"Encounter/{self.encounter_id}"}}

    def _add(self, resource_type: str, name: str, **fields: Any) -> Resource:
        self._counts[name] += 1
        resource = {
            "resourceType": resource_type,
            "id": f"{self._patient_id}-{name}-{self._counts[name]}",
            "subject": {"reference": f"Patient/{self._patient_id}"},
            **fields,
        }
        self.resources.append(resource)
        return resource


def _coded(system: str, code: str, text: str = "") -> Resource:
    return {"coding": [{"system": system, "code": code}], **({"text": text} if text else {})}


def _ordered(at: datetime) -> dict[str, Any]:
    return {
        "status": "active",
        "intent": "order",
        "authoredOn": format_time(at),
        "requester": {"reference": DOCTOR},
    }


def _result(measure: Measure, value: float) -> dict[str, Any]:
    def quantity(number: float) -> dict[str, Any]:
        unit = measure.unit
        return {"value": number, "unit": UNIT_NAMES.get(unit, unit), "system": UCUM, "code": unit}

    result: dict[str, Any] = {
        "code": _coded(LOINC, measure.loinc, measure.name),
        "valueQuantity": quantity(value),
    }
    low, high = measure.low, measure.high
    if limits := {side: quantity(at) for side, at in (("low", low), ("high", high)) if at is not None}:
        flag = "L" if low is not None and value < low else "H" if high is not None and value > high else "N"
        result["interpretation"] = [_coded(_HL7 + "v3-ObservationInterpretation", flag)]
        result["referenceRange"] = [limits]
    return result
