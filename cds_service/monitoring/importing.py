"""Storing a table of outcomes under the keys of the patients that it names."""

from datetime import datetime
from pathlib import Path

from msgspec import Struct

from agents.evaluation.monitoring.outcome_table import read_reported
from agents.evaluation.outcomes import Case, lines, match_ids
from cds_service.store import Store
from cds_service.store.outcomes import OutcomeStore
from cds_service.store.survey import Survey
from cds_service.tenants import Tenant

__all__ = ["Imported", "import_outcomes"]


class Imported(Struct, frozen=True, kw_only=True):
    tenant: str
    rows: int
    empty: int
    """Rows with no outcome yet."""
    unmatched: int
    """Rows of patients who have no run. Their outcomes are not stored."""
    added: int = 0
    corrected: int = 0
    unchanged: int = 0
    withdrawn: int = 0
    """These four count outcomes, of which a row may hold several."""
    notes: list[str]


def import_outcomes(
    store: Store, tenant: Tenant, server: str, path: Path, now: datetime, *, withdraw: bool = False
) -> Imported:
    """Raises BadTable before anything is stored."""
    rows = read_reported(path, now, tenant.options.timezone)
    cases = [Case(row.patient, row.patient, {}, line=row.line) for row in rows]

    def key_of(patient_id: str) -> str:
        return store.key.patient(tenant.name, server, patient_id)

    with store.database.reading() as connection:
        survey = Survey(connection, store.key, tenant.name)
        keys = set(survey.patients())
        known = {case.id: key_of(case.id) for case in cases if key_of(case.id) in keys}
        elsewhere = set()
        if any(case.id not in known for case in cases):  # a spreadsheet may have altered them
            for key in keys - set(known.values()):
                if (patient_id := survey.patient_id(key)) and key_of(patient_id) == key:
                    known[patient_id] = key
                else:
                    elsewhere.add(patient_id)
    ids, unmatched, notes = match_ids(cases, known)
    if unmatched:
        notes.append(f"No run is of the patient of {lines(unmatched)}.")
    if others := [case for case in unmatched if case.id in elsewhere]:
        notes.append(f"The ids of {lines(others)} are known from another FHIR server. Give --fhir-server.")
    pairs = [(known[ids[row.patient]], one) for row in rows if row.patient in ids for one in row.outcomes]
    outcomes = OutcomeStore(store.database, store.key)
    counts: dict[str, int] = {}
    if withdraw:
        counts["withdrawn"] = outcomes.withdraw(tenant.name, pairs)
    else:
        counts.update(outcomes.save(tenant.name, dict.fromkeys(pairs), now).items())
    empty = sum(not row.outcomes for row in rows)
    return Imported(
        tenant=tenant.name, rows=len(rows), empty=empty, unmatched=len(unmatched), notes=notes, **counts
    )
