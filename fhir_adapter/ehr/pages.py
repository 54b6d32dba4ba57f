"""What one answer of an EHR, prefetched or fetched, says about how complete it is."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from fhir_adapter import resources as fhir
from fhir_adapter.ehr import reasons
from fhir_adapter.identity import Identity, NoPatient
from fhir_adapter.records import Records

# Epic's own issue codes, which come under HTTP 200.
_NO_RESULTS, _MAY_BE_PARTIAL, _WITHHELD = "4101", "4119", "59204"
_NOT_PERMITTED = frozenset({"forbidden", "security", "suppressed"})
_CUT_SHORT = frozenset({"incomplete", "too-costly", "timeout", "throttled"})
_INCLUDED = (fhir.Medication, fhir.Location, fhir.Endpoint, fhir.Binary, fhir.Specimen)
_PLAIN_CODE = re.compile(r"[a-z-]{1,20}|\d{1,5}", re.ASCII)


class Page(NamedTuple):
    """One Bundle of search results."""

    matches: int
    """Its entries, less the resources that were only included."""
    total: int
    """0 if it states none. Epic's is the count of the page, so it says nothing about further pages."""
    next: str | None
    problem: str | None
    """Why its OperationOutcomes say that data is missing."""


def page_of(bundle: fhir.Bundle, found: list[fhir.Resource], label: str, records: Records) -> Page:
    """Judge a Bundle whose resources are `found`. Its OperationOutcomes go to the records' warnings."""
    extras = [r for r in found if type(r) is not fhir.Observation and not isinstance(r, fhir.Clinical)]
    outcomes = [r for r in extras if isinstance(r, fhir.OperationOutcome)]
    return Page(
        len(bundle.entry) - sum(isinstance(r, _INCLUDED) for r in extras),
        bundle.total or 0,
        link_of(bundle, "next"),
        problem_in([issue for outcome in outcomes for issue in outcome.issue], label, records),
    )


def link_of(bundle: fhir.Bundle, relation: str) -> str | None:
    """The URL of a link; empty if the link has none, and None if there is no such link."""
    links = (link for link in bundle.link if (link.relation or "").strip().lower() == relation)
    return next((link.url or "" for link in links), None)


def failure_of(outcome: fhir.OperationOutcome, label: str, records: Records) -> str | None:
    """Why an OperationOutcome stands in place of data; None if it only says that there is none."""
    problem = problem_in(outcome.issue, label, records)
    if problem is None and any(_NO_RESULTS in _details(issue) for issue in outcome.issue):
        return None
    return reasons.WITHHELD if problem == reasons.WITHHELD else reasons.FAILED


def has_patient(records: Records, patient_id: str) -> bool:
    return f"Patient/{patient_id}" in records.versions or _identity(records, patient_id) is not None


def all_of_others(resources: Iterable[fhir.Resource], records: Records, patient_id: str) -> bool:
    """Whether there are clinical resources, and every one is about somebody else."""
    own = f"Patient/{patient_id}"
    identity, others = None, False
    for resource in resources:
        if isinstance(resource, fhir.Clinical):
            subject = resource.subject or resource.patient
            if subject is None or subject.reference == own:
                return False
            identity = identity or _identity(records, patient_id) or _bare_identity(patient_id)
            if identity.owns(subject):
                return False
            others = True
    return others


def _identity(records: Records, patient_id: str) -> Identity | None:
    try:
        return Identity(records, patient_id)
    except NoPatient:
        return None


def _bare_identity(patient_id: str) -> Identity:
    return Identity(Records(versions={f"Patient/{patient_id}": [fhir.Patient(patient_id)]}), patient_id)


def problem_in(issues: Iterable[fhir.Issue], label: str, records: Records) -> str | None:
    found = set()
    for issue in issues:
        severity, code, details = _word(issue.severity), _word(issue.code), _details(issue)
        # Only codes are kept: an issue's text may name the patient.
        words = " ".join(word for word in (severity, code, *details[:3]) if _PLAIN_CODE.fullmatch(word))
        warn(records, f"{label}: the EHR reported an issue ({words or 'no code'}).")
        if _WITHHELD in details or code in _NOT_PERMITTED:
            found.add(reasons.WITHHELD)
        elif _NO_RESULTS in details:
            continue
        elif severity in ("error", "fatal"):
            found.add(reasons.FAILED)
        elif _MAY_BE_PARTIAL in details:
            found.add(reasons.MAY_BE_PARTIAL)
        elif code in _CUT_SHORT:
            found.add(reasons.CUT_SHORT)
    gravest_first = (reasons.WITHHELD, reasons.FAILED, reasons.CUT_SHORT, reasons.MAY_BE_PARTIAL)
    return next((reason for reason in gravest_first if reason in found), None)


def warn(records: Records, warning: str) -> None:
    if len(records.warnings) < 100 and warning not in records.warnings:
        records.warnings.append(warning)


def _details(issue: fhir.Issue) -> list[str]:
    return [_word(coding.code) for coding in issue.details.coding] if issue.details else []


def _word(text: str | None) -> str:
    return (text or "").strip().lower()
