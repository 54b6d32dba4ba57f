"""Who the patient is, and which resources are theirs."""

import re
from datetime import date
from urllib.parse import unquote

from fhir_adapter import resources as fhir
from fhir_adapter import timeline
from fhir_adapter.decoding import decode_part
from fhir_adapter.reading import Reading
from fhir_adapter.records import Records
from fhir_adapter.times import EARLIEST, BadDate, parse_time

__all__ = ["Identity", "NoPatient", "same_person"]

_RECORD_NUMBER = re.compile(r"\bmrn?\b|medical[- ]?record", re.IGNORECASE)
_STATE_ISSUED = re.compile(
    r"\b(?:ss|sb|ssn|ppn|dl)\b|social|passport|licen[cs]e|2\.16\.840\.1\.113883\.4\.(?:1|3|330)(?!\d)",
    re.IGNORECASE,
)


class NoPatient(LookupError):
    """The records do not hold the Patient whose chart was asked for."""


def same_person(records: Records, patient_id: str) -> set[str]:
    """The references of all Patient records that `Patient.link` joins to this one, itself included."""
    return _joined(records, dict(records.of_type(fhir.Patient)), patient_id)


def _joined(records: Records, patients: dict[str, fhir.Patient], patient_id: str) -> set[str]:
    pairs = [
        {source, other}
        for source, patient in patients.items()
        for link in patient.link
        if (other := _linked(records, link)).startswith("Patient/")
    ]
    joined = {f"Patient/{patient_id}"}
    while more := [pair for pair in pairs if pair & joined and not pair <= joined]:
        joined.update(*more)
    return joined


def _linked(records: Records, link: fhir.PatientLink) -> str:
    """The local record that a link names. An id on another server may be a stranger's on this one."""
    reference = (link.other.reference if link.other else None) or ""
    local = records.is_local(reference)
    if local is None:  # records are merged within one server
        local = link.type in ("replaces", "replaced-by")
    return records.source_of(reference) if local else ""


class Identity:
    """One person, under all the ids and identifiers that the records give them."""

    def __init__(self, records: Records, patient_id: str | None) -> None:
        patients = dict(records.of_type(fhir.Patient))
        if patient_id is None:
            if not patients:
                raise NoPatient("There is no readable Patient resource.")
            patient_id = next(iter(patients)).removeprefix("Patient/")
            if not patients.keys() <= _joined(records, patients, patient_id):
                raise NoPatient("There are several patients; say which one is meant.")
        self.id = patient_id
        self._records = records
        self._sources = _joined(records, patients, patient_id)
        own = {source: patients[source] for source in sorted(self._sources) if source in patients}
        if not own:
            raise NoPatient("There is no readable Patient resource with that id.")
        self.source = min(own, key=lambda s: (_is_replaced(own[s]), s != f"Patient/{patient_id}"))
        """The record that gives the demographics: after a merge, the one that survived."""
        self._identifiers = {(i.system or "", i.value) for p in own.values() for i in p.identifier if i.value}
        self._verdicts: dict[str, bool] = {}

    def owns(self, subject: fhir.Reference | None) -> bool:
        """Whether a resource with this subject is the patient's. One that names nobody is taken to be."""
        if subject is None:
            return True
        if reference := subject.reference:
            if (verdict := self._verdicts.get(reference)) is None:
                verdict = self._verdicts[reference] = self._is_meant_by(reference)
            return verdict
        if subject.identifier and subject.identifier.value:
            return self._has_identifier(subject.identifier.system, subject.identifier.value)
        return True

    def patient(self, reading: Reading, resource: fhir.Patient) -> tuple[timeline.Patient, list[str]]:
        """The Patient as the Chart holds it, and what was wrong with it. A bad date costs only that field."""
        problems = []
        born: tuple[date | None, date | None] = (None, None)
        try:
            if resource.birth_date:
                span = parse_time(resource.birth_date.strip().partition("T")[0])
                if span.first > EARLIEST:  # else a placeholder, such as 0001-01-01
                    born = span.first.date(), span.last.date()
        except BadDate as error:
            problems.append(f"In birthDate, {error}.")
        deceased = bool(resource.deceased_boolean)
        try:
            if resource.deceased_date_time:
                deceased = reading.ended(resource.deceased_date_time) is not None
        except BadDate as error:
            problems.append(f"In deceasedDateTime, {error}.")
        gender = (resource.gender or "").strip().lower()
        patient = timeline.Patient(
            self.source,
            self.id,
            _name(resource),
            "female" if gender in ("female", "f") else "male" if gender in ("male", "m") else None,
            *born,
            deceased,
            tuple(sorted(self._identifiers)),
            tuple(sorted({s.removeprefix("Patient/") for s in self._sources} - {self.id})),
            _record_number(resource),
        )
        return patient, problems

    def _is_meant_by(self, reference: str) -> bool:
        if "Patient?identifier=" in reference:
            system, _, value = unquote(reference.partition("?identifier=")[2]).rpartition("|")
            return self._has_identifier(system, value)
        source = self._records.source_of(reference)
        return source in self._sources or f"Patient/{source.removeprefix('urn:uuid:')}" in self._sources

    def _has_identifier(self, system: str | None, value: str) -> bool:
        return any(value == own and system in (None, "", own_system) for own_system, own in self._identifiers)


def _is_replaced(patient: fhir.Patient) -> bool:
    return any(link.type == "replaced-by" for link in patient.link)


def _record_number(patient: fhir.Patient) -> str:
    """By its type or, with none, its system. Of several hospitals' numbers, any might be the wrong one."""
    marked, state_issued = set[str](), set[str]()
    for own in patient.identifier:
        value, system = (own.value or "").strip(), own.system or ""
        kind = decode_part(own.type, fhir.CodeableConcept) or fhir.CodeableConcept()
        named = " ".join(filter(None, (kind.text, *(coding.code for coding in kind.coding))))
        period = decode_part(own.period, fhir.Period)
        past = decode_part(own.use, str) in ("old", "temp") or (period and period.end)
        if _STATE_ISSUED.search(f"{named} {system}"):
            state_issued.add(value.replace("-", ""))
        elif value and not past and _RECORD_NUMBER.search(named or system):
            marked.add(value)
    numbers = [value for value in marked if value.replace("-", "") not in state_issued]
    return numbers[0] if len(numbers) == 1 else ""


def _name(patient: fhir.Patient) -> str:
    name = min(patient.name, key=lambda n: n.use != "official", default=fhir.HumanName())
    family = (name.family,) if isinstance(name.family, str) else name.family or ()
    return " ".join((*name.given, *family)) or name.text or ""
