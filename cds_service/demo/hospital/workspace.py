"""What the user does in one patient's chart, and the hooks and feedback that follow from it."""

import uuid
from collections.abc import Mapping
from typing import NamedTuple

from agents.core.wording import counted
from cds_service.demo.hospital.hooks import Answer, HookClient
from cds_service.demo.hospital.records import reference
from cds_service.demo.hospital.summary import dosage, drug_name
from cds_service.demo.writer import RXNORM
from cds_service.hooks.cards import Card
from cds_service.hooks.markdown import one_line
from fhir_adapter.emit import Resource
from fhir_adapter.times import format_time

ORDERS = "orders"
HOOK_OF_TAB = {"review": "patient-view", ORDERS: "order-select", "discharge": "encounter-discharge"}


class Product(NamedTuple):
    rxnorm: str
    dosage: str


FORMULARY = {
    "Acetaminophen 500 mg tablet": Product("198440", "500 mg four times daily"),
    "Amoxicillin 500 mg capsule": Product("308191", "500 mg three times daily"),
    "Clarithromycin 500 mg tablet": Product("197517", "500 mg twice daily"),
    "Ibuprofen 600 mg tablet": Product("197806", "600 mg three times daily"),
    "Metformin 1000 mg tablet": Product("861004", "1000 mg twice daily"),
    "Warfarin 5 mg tablet": Product("855332", "5 mg once daily"),
}


class NotDone(Exception):
    """The message tells the user why."""


class Workspace:
    """Methods that act return a sentence for the user, and raise NotDone."""

    def __init__(self, client: HookClient, patient_id: str) -> None:
        self._client, self._hospital, self._patient_id = client, client.hospital, patient_id
        self.answers: dict[str, Answer] = {}
        """The latest on each tab."""
        self.drafts: dict[str, Resource] = {}
        self._critical_topics: set[str] = set()

    @property
    def is_held(self) -> bool:
        """Whether order-sign has been fired for the drafts as they stand, and stopped them."""
        return ORDERS in self.answers and self.answers[ORDERS].hook == "order-sign" and bool(self.drafts)

    def ask(self, tab: str) -> None:
        """Fire the tab's hook."""
        if tab != ORDERS:
            answer = self.answers[tab] = self._client.fire(HOOK_OF_TAB[tab], self._patient_id)
            self._critical_topics |= {
                _topic(card) for card in answer.cards if card["indicator"] == "critical"
            }
        elif self.drafts:
            self._ask_about_drafts("order-select", selections=list(self.drafts))
        else:
            self.answers.pop(ORDERS, None)

    def refresh(self, tab: str) -> None:
        """Fire it again unasked. A critical card that is still unanswered must not fade while it is read."""
        shown = self.answers[tab].open_cards if tab in self.answers else []
        critical = {_topic(card) for card in shown if card["indicator"] == "critical"}
        self.ask(tab)
        for card in self.answers[tab].cards if tab in self.answers else ():
            if _topic(card) in critical:
                card["indicator"] = "critical"

    def was_critical(self, card: Card) -> bool:
        return card["indicator"] == "warning" and _topic(card) in self._critical_topics

    def is_working(self, tab: str) -> bool:
        return tab in self.answers and self._client.is_working(self.answers[tab])

    def accept(self, tab: str, card_id: str, suggestion_id: str) -> str:
        answer, card = self._open_card(tab, card_id)
        suggestion = next((s for s in card.get("suggestions", ()) if s["uuid"] == suggestion_id), None)
        if suggestion is None:
            raise NotDone("That card has no such suggestion.")
        for action in suggestion["actions"]:
            if action["type"] == "delete":
                self.drafts.pop(action["resourceId"], None)
            elif action["resource"]["resourceType"] == "MedicationRequest":
                self._add_draft(action["resource"])
            else:
                recorded = {"recordedDate": self._now(), "recorder": {"reference": self._hospital.user}}
                self._hospital.records.put(action["resource"] | recorded | {"id": str(uuid.uuid4())})
        outcome = answer.outcomes[card_id] = f"Accepted. {suggestion['label']}."
        sent = self._client.send_feedback(
            answer, card, "accepted", acceptedSuggestions=[{"id": suggestion_id}]
        )
        if tab == ORDERS:
            self.ask(ORDERS)
        return _with_feedback(outcome, sent)

    def override(self, tab: str, card_id: str, code: str, comment: str) -> str:
        answer, card = self._open_card(tab, card_id)
        reason = next((reason for reason in card.get("overrideReasons", ()) if reason["code"] == code), None)
        if reason is None:
            raise NotDone("Choose a reason for the override.")
        why = {"reason": reason} | ({"userComment": comment.strip()} if comment.strip() else {})
        outcome = answer.outcomes[card_id] = f"Overridden. {reason['display']}."
        return _with_feedback(
            outcome, self._client.send_feedback(answer, card, "overridden", overrideReason=why)
        )

    def draft(self, name: str) -> str:
        """A name that is not in the formulary goes uncoded, and with no dose."""
        if not (name := one_line(name)):
            raise NotDone("Name a drug to order.")
        order: Resource = {"resourceType": "MedicationRequest", "medicationCodeableConcept": {"text": name}}
        if product := FORMULARY.get(name):
            order["medicationCodeableConcept"]["coding"] = [{"system": RXNORM, "code": product.rxnorm}]
            order["dosageInstruction"] = [{"text": product.dosage}]
        self._add_draft(order)
        self.ask(ORDERS)
        return f"Drafted {name}."

    def discard(self, draft: str) -> str:
        if (order := self.drafts.pop(draft, None)) is None:
            raise NotDone("That draft was already signed or discarded.")
        self.ask(ORDERS)
        return f"Discarded {drug_name(order)}."

    def sign(self, dosages: Mapping[str, str], anyway: bool) -> str:
        """Any card stops the first attempt, and an unanswered critical one stops every attempt."""
        if not self.drafts:
            raise NotDone("There is nothing to sign.")
        changed = self._set_dosages(dosages)
        if undosed := [drug_name(order) for order in self.drafts.values() if not dosage(order)]:
            raise NotDone(f"Not signed. Give a dose for {undosed[0]}.")
        if changed or not (anyway and self.is_held):
            answer = self._ask_about_drafts("order-sign")
            if answer.failure:
                raise NotDone("Not signed. The orders could not be checked.")
            if answer.cards:
                raise NotDone(f"Not signed yet. Chartside raised {counted(len(answer.cards), 'card')}.")
        if any(card["indicator"] == "critical" for card in self.answers[ORDERS].open_cards):
            raise NotDone("Not signed. A critical card must be accepted or overridden first.")
        signed = {"status": "active", "intent": "order", "authoredOn": self._now()}
        self._hospital.records.put(*(order | signed for order in self.drafts.values()))
        count, self.drafts = len(self.drafts), {}
        del self.answers[ORDERS]
        return f"Signed {counted(count, 'order')}."

    def _set_dosages(self, dosages: Mapping[str, str]) -> bool:
        """Whether any has changed, in which case what was said of the drafts no longer clears them."""
        given = {name: one_line(dosages[name]) for name in self.drafts if name in dosages}
        changes = {name: text for name, text in given.items() if text != dosage(self.drafts[name])}
        for name, text in changes.items():
            order = {key: value for key, value in self.drafts[name].items() if key != "dosageInstruction"}
            self.drafts[name] = order | ({"dosageInstruction": [{"text": text}]} if text else {})
        if changes and self.is_held:
            del self.answers[ORDERS]
        return bool(changes)

    def _ask_about_drafts(self, hook: str, **context: object) -> Answer:
        entries = [{"resource": order} for order in self.drafts.values()]
        drafts = {"resourceType": "Bundle", "type": "collection", "entry": entries}
        self.answers[ORDERS] = self._client.fire(hook, self._patient_id, draftOrders=drafts, **context)
        return self.answers[ORDERS]

    def _add_draft(self, order: Resource) -> None:
        draft = order | {
            "id": str(uuid.uuid4()),
            "status": "draft",
            "intent": "order",
            "subject": {"reference": f"Patient/{self._patient_id}"},
            "requester": {"reference": self._hospital.user},
            "authoredOn": self._now(),
        }
        self.drafts[reference(draft)] = draft

    def _open_card(self, tab: str, card_id: str) -> tuple[Answer, Card]:
        answer = self.answers.get(tab)
        for card in answer.open_cards if answer else ():
            if answer and card["uuid"] == card_id:
                return answer, card
        raise NotDone("That card was already answered or replaced. These are the latest.")

    def _now(self) -> str:
        return format_time(self._hospital.now().replace(microsecond=0))


def _topic(card: Card) -> str:
    return str(card["source"]["topic"]["code"])


def _with_feedback(outcome: str, sent: bool) -> str:
    if not sent:
        raise NotDone(f"{outcome} Chartside did not get the feedback.")
    return f"{outcome} Feedback sent."
