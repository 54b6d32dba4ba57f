"""The record as FHIR: an AuditEvent for every entry of a chain, and a Provenance for every run."""

import json
import uuid
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, select

from cds_service.api.fhir_view import TRAJECTORY_SYSTEM
from cds_service.assessment import Assessment
from cds_service.hooks.feedback import Feedback
from cds_service.store import Store
from cds_service.store.chain import Entry, Event, Header
from cds_service.store.entries import detail_of, event_body, pages
from cds_service.store.formats import Unreadable, unpack
from cds_service.store.schema import cards, chains
from cds_service.store.views import View
from fhir_adapter.chart import NOBODY
from fhir_adapter.emit import Resource, validated
from fhir_adapter.times import format_time

__all__ = ["Selection", "export"]

KIND_SYSTEM = "urn:chartside:audit-event"
PATIENT_KEY_SYSTEM = "urn:chartside:patient-key"

_TERMINOLOGY = "http://terminology.hl7.org/CodeSystem/"
_DICOM = "http://dicom.nema.org/resources/ontology/DCM"
_PATIENT_RECORD = {"system": _DICOM, "code": "110110", "display": "Patient Record"}
_APPLICATION = {"system": _DICOM, "code": "110100", "display": "Application Activity"}
_ACTIONS = {"run": "E", "view": "R", "feedback": "C", "erasure": "D", "expiry": "D", "rotation": "U"}
_CHARTSIDE = {"display": "Chartside"}


class Selection(NamedTuple):
    since: datetime | None = None
    until: datetime | None = None
    """Exclusive."""
    after: int = 0
    """A sequence number."""
    patient_key: str | None = None

    def holds(self, entry: Entry) -> bool:
        at = entry.sealed_at
        in_time = (self.since is None or at >= self.since) and (self.until is None or at < self.until)
        return in_time and self.patient_key in (None, entry.patient_key)


class _Known(NamedTuple):
    """What an entry's content adds to the entry."""

    detail: dict[str, Any]
    user: str | None = None
    patient: str | None = None
    trajectory: str | None = None
    failure: tuple[str, str] | None = None
    """An AuditEvent's outcome, and its description."""
    sources: tuple[str, ...] = ()


_REMOVED = _Known({"content": "removed"})
_DAMAGED = _Known({"content": "unreadable"})


def export(store: Store, tenant: str, selection: Selection) -> Iterator[tuple[list[Resource], bool]]:
    """For each entry in order: its resources, and whether its content, if it has any, could be read.

    Raises Unreadable at an entry that is itself malformed.
    """
    with store.database.reading() as connection:
        last = connection.scalar(select(chains.c.sequence).filter_by(tenant=tenant)) or 0
        try:
            for page in pages(connection, tenant, last, selection.after):
                for entry in filter(selection.holds, page):
                    yield _exported(store, connection, entry)
        except (ValueError, TypeError):
            raise Unreadable(f"An entry of {tenant} is malformed, so the export stops before it.") from None


def _exported(store: Store, connection: Connection, entry: Entry) -> tuple[list[Resource], bool]:
    try:
        return _resources(entry, _known(store, connection, entry)), True
    except (Unreadable, ValueError):
        return _resources(entry, _DAMAGED), False


def _known(store: Store, connection: Connection, entry: Entry) -> _Known:
    if isinstance(entry, Header):
        stored = store.runs.load(entry.tenant, entry.id)
        return _of_run(stored.assessment) if stored and stored.assessment else _REMOVED
    if entry.kind not in ("view", "feedback"):
        return _Known(detail_of(entry))
    if (packed := event_body(connection, store.key, entry)) is None:
        return _REMOVED
    if entry.kind == "view":
        view = msgspec.msgpack.decode(unpack(packed), type=View)
        refusal = ("4", "Refused: the run is another patient's.") if view.refused else None
        return _Known({"page": view.page}, view.user, view.patient, view.trajectory, refusal)
    item = msgspec.msgpack.decode(unpack(packed), type=Feedback)
    run_id = connection.scalar(select(cards.c.run_id).filter_by(uuid=item.card))
    return _Known({"card": item.card, "outcome": item.outcome}, item.user, trajectory=run_id)


def _of_run(run: Assessment) -> _Known:
    caller, patient = run.caller, run.chart.patient
    detail = {"via": caller.via, "hook-instance": caller.hook_instance, "fhir-server": caller.fhir_server}
    failed = any(item.failed for item in run.result.not_assessed)
    return _Known(
        detail | {"cards": len(run.cards)},
        caller.user,
        None if patient == NOBODY else patient.id,
        failure=("4", "A check failed.") if failed else None,
        sources=tuple(dict.fromkeys(source for f in run.result.findings for source in f.sources)),
    )


def _resources(entry: Entry, known: _Known) -> list[Resource]:
    if isinstance(entry, Event):
        return [_audit_event(entry, entry.kind, known)]
    known = known._replace(trajectory=entry.id, detail={"pipeline": entry.pipeline, **known.detail})
    return [_audit_event(entry, "run", known), _provenance(entry, known)]


def _audit_event(entry: Entry, kind: str, known: _Known) -> Resource:
    outcome, why = known.failure or ("0", None)
    detail = {"sequence": entry.sequence, "chain-digest": entry.chain_digest, **known.detail}
    requestor = {"reference": known.user} if known.user else {"display": known.detail.get("by")}
    has_requestor = any(requestor.values())
    patient = {
        "what": {
            "reference": known.patient and f"Patient/{known.patient}",
            "identifier": {"system": PATIENT_KEY_SYSTEM, "value": entry.patient_key},
        },
        "type": _code("audit-entity-type", "1", "Person"),
        "role": _code("object-role", "1", "Patient"),
    }
    record = {
        "what": _trajectory(known.trajectory) if known.trajectory else None,
        "type": _code("audit-entity-type", "2", "System Object"),
        "detail": [{"type": name, "valueString": str(value).strip()} for name, value in _given(detail)],
    }
    return validated(
        {
            "resourceType": "AuditEvent",
            "id": entry.id,
            "type": _PATIENT_RECORD if entry.patient_key else _APPLICATION,
            "subtype": [{"system": KIND_SYSTEM, "code": kind}],
            "action": _ACTIONS.get(kind),
            "recorded": format_time(entry.sealed_at),
            "outcome": outcome,
            "outcomeDesc": why,
            "agent": [
                *[{"who": requestor, "requestor": True}] * has_requestor,
                {"who": _CHARTSIDE, "requestor": False},
            ],
            "source": {"site": entry.tenant, "observer": _CHARTSIDE},
            "entity": [*[patient] * bool(entry.patient_key), record],
        }
    )


def _provenance(header: Header, known: _Known) -> Resource:
    versions = ", ".join(f"{name} {version}" for name, version in json.loads(header.versions).items())
    return validated(
        {
            "resourceType": "Provenance",
            "id": str(uuid.uuid5(uuid.NAMESPACE_URL, f"{TRAJECTORY_SYSTEM}:{header.id}")),
            "target": [_trajectory(header.id)],
            "recorded": format_time(header.sealed_at),
            "agent": [
                {
                    "type": {"coding": [_code("provenance-participant-type", "assembler", "Assembler")]},
                    "who": {"display": f"Chartside ({versions})"},
                    "onBehalfOf": {"reference": known.user},
                }
            ],
            "entity": [{"role": "source", "what": {"reference": source}} for source in known.sources],
        }
    )


def _given(detail: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    return ((name, value) for name, value in detail.items() if value is not None and str(value).strip())


def _trajectory(run_id: str) -> dict[str, Any]:
    return {"identifier": {"system": TRAJECTORY_SYSTEM, "value": run_id}}


def _code(system: str, code: str, display: str) -> dict[str, str]:
    return {"system": _TERMINOLOGY + system, "code": code, "display": display}
