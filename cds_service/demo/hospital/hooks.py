"""The sample EHR as a CDS Hooks client: discovery, prefetch, the call and its feedback."""

import time
import uuid
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl

from cds_service.demo.ehr import CLIENT_ID, Ehr, NoAnswer
from cds_service.demo.hospital.authorization import Access
from cds_service.demo.hospital.state import Hospital
from cds_service.hooks.cards import Card
from fhir_adapter.emit import Resource
from fhir_adapter.times import format_time


@dataclass
class Answer:
    hook: str
    service: str = ""
    cards: list[Card] = field(default_factory=list)
    milliseconds: int = 0
    failure: str = ""
    """Why there are no cards, if Chartside gave no answer."""
    jobs: list[str] = field(default_factory=list)
    """What its `pending` card stands for."""
    outcomes: dict[str, str] = field(default_factory=dict)
    """What the user did, by each answered card's uuid."""

    @property
    def open_cards(self) -> list[Card]:
        return [card for card in self.cards if card["uuid"] not in self.outcomes]


@dataclass(frozen=True)
class HookClient:
    hospital: Hospital
    caller: Ehr

    def fire(self, hook: str, patient_id: str, **context: object) -> Answer:
        try:
            services = self.caller.call("GET", "/cds-services")["services"]
            service = next(service for service in services if service["hook"] == hook)
            body, started = self._request(service, patient_id, context), time.monotonic()
            said = self.caller.call("POST", f"/cds-services/{service['id']}", body)
            milliseconds = round((time.monotonic() - started) * 1000)
            return Answer(
                hook, service["id"], said["cards"], milliseconds, jobs=self.caller.jobs_behind(said)
            )
        except NoAnswer as error:
            return Answer(hook, failure=str(error))

    def is_working(self, answer: Answer) -> bool:
        """Asking the API spares the record a run for each look, and the user a repeated card."""
        try:
            states = {self.caller.call("GET", f"/api/v1/jobs/{job}")["state"] for job in answer.jobs}
        except NoAnswer:
            return False
        return bool(states & {"queued", "running"})

    def send_feedback(self, answer: Answer, card: Card, outcome: str, **fields: object) -> bool:
        """Whether Chartside recorded it."""
        item = {
            "card": card["uuid"],
            "outcome": outcome,
            "outcomeTimestamp": format_time(self.hospital.now()),
        }
        try:
            path = f"/cds-services/{answer.service}/feedback"
            return bool(self.caller.call("POST", path, {"feedback": [item | fields]})["recorded"])
        except NoAnswer:
            return False

    def _request(self, service: dict[str, Any], patient_id: str, more: dict[str, object]) -> dict[str, Any]:
        hospital, authority = self.hospital, self.hospital.authority
        context = {"userId": hospital.user, "patientId": patient_id} | more
        if encounter_id := hospital.encounter_id(patient_id):
            context["encounterId"] = encounter_id
        token = authority.access(Access(patient_id, ("patient/*.read",)))
        return {
            "hook": service["hook"],
            "hookInstance": str(uuid.uuid4()),
            "fhirServer": authority.fhir_url,
            "fhirAuthorization": token | {"subject": CLIENT_ID},
            "context": context,
            "prefetch": {
                key: self._fill(template, patient_id) for key, template in service["prefetch"].items()
            },
        }

    def _fill(self, template: str, patient_id: str) -> Resource | None:
        records, base_url = self.hospital.records, self.hospital.authority.fhir_url
        path, _, query = template.replace("{{context.patientId}}", patient_id).partition("?")
        return records.search(patient_id, path, parse_qsl(query), base_url) if query else records.read(path)
