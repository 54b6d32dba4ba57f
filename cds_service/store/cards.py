"""Which cards each user was shown, what they did with them, and what they think of a finding."""

import logging
import uuid
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, Select, bindparam, func, select

from agents.core.finding import Finding
from cds_service.assessment import Assessment, Caller
from cds_service.hooks.cards import EXTENSION
from cds_service.hooks.feedback import ANSWERS, VERDICTS, Feedback
from cds_service.hooks.policy import Earlier, occurrence
from cds_service.store.chain import Chains, Extension
from cds_service.store.database import Database, StoreUnavailable
from cds_service.store.formats import Told, Unreadable, pack_evenly
from cds_service.store.keys import RecordKey
from cds_service.store.schema import cards, feedback, run_contents
from cds_service.store.sealing import CARD, FEEDBACK, Fields
from fhir_adapter.times import format_time

__all__ = ["WITH_ANSWERS", "CardStore", "StoredCard", "read_cards"]

log = logging.getLogger(__name__)

_OF_ANSWER = {column.name: f"answer_{column.name}" for column in feedback.c}

WITH_ANSWERS = (
    select(cards, *(feedback.c[name].label(label) for name, label in _OF_ANSWER.items()))
    .select_from(cards.outerjoin(feedback))
    .order_by(feedback.c.received_at, feedback.c.sequence, feedback.c.digest)
)
"""Each card once for each answer to it, the last answer last. `read_cards` takes it, with conditions."""

_WHOSE = ("tenant", "patient_key", "user_key")
_OF_USER = WITH_ANSWERS.where(*(cards.c[name] == bindparam(name) for name in _WHOSE))
_alike = cards.alias()
_ONE_OF_EACH = (
    select(func.min(_alike.c.uuid))
    .where(*(_alike.c[name] == bindparam(name) for name in _WHOSE), _alike.c.shown)
    .group_by(_alike.c.told)
)
# However often a chart has been opened, only one card of each kind, and those answered, are decrypted.
_EARLIER = _OF_USER.where(cards.c.shown, feedback.c.digest.is_not(None) | cards.c.uuid.in_(_ONE_OF_EACH))


class StoredCard(NamedTuple):
    uuid: str
    run_id: str
    user_key: str | None
    shown: bool
    told: Told
    answer: Feedback | None
    answered_at: datetime | None


class CardStore:
    def __init__(self, database: Database, key: RecordKey, chains: Chains) -> None:
        self._database, self._key, self._chains = database, key, chains

    def rows_of(self, tenant: str, patient_key: str, run: Assessment) -> list[tuple[dict[str, Any], bytes]]:
        """For the transaction that stores the run: each card's row, and the body to seal in it."""
        user_key = run.caller.user and self._key.user(tenant, run.caller.fhir_server, run.caller.user)
        whose = {"tenant": tenant, "patient_key": patient_key, "user_key": user_key}
        findings = {(finding.id, finding.key): finding for finding in run.result.findings}
        rows = []
        for card in run.cards:
            about = card["extension"][EXTENSION]
            finding = findings.get((about["id"], about.get("key")))
            told = _told(finding) if finding else Told(about["id"], None, card["indicator"], 0)
            rows.append(self._row(whose, card["uuid"], run.id, told, shown=True))
        return rows

    def earlier(self, tenant: str, caller: Caller, patient_id: str) -> list[Earlier]:
        """What this caller's user has been shown of this patient. A caller with no user has seen nothing."""
        if not caller.user:
            return []
        with self._database.reading() as connection:
            rows = connection.execute(_EARLIER, self._whose(tenant, caller, patient_id)).mappings().all()
        seen: dict[Told, Earlier] = {}
        for row in rows:
            try:
                card = _stored(self._key, row)
            except Unreadable:  # a card too many is safer than none
                log.error("A card of %s is damaged. Run: chartside audit verify", tenant)
                continue
            if (told := card.told).occurrence:
                known = seen.get(told) or Earlier(told.occurrence, told.severity, told.grade, None)
                if card.answer and card.answer.outcome in ANSWERS:
                    overridden = card.answered_at if card.answer.outcome == "overridden" else known.overridden
                    known = known._replace(answered=card.answered_at, overridden=overridden)
                seen[told] = known
        return list(seen.values())

    def save_feedback(self, tenant: str, items: Sequence[Feedback], now: datetime) -> int:
        """Keep the items about this tenant's cards, and return their number. A repeat is kept once."""
        named = {item.card for item in items if item.card.isprintable()}
        query = (
            select(cards.c.uuid, cards.c.patient_key, run_contents.c.at, feedback.c.digest)
            .select_from(cards.join(run_contents).outerjoin(feedback))
            .where(cards.c.tenant == tenant, cards.c.uuid.in_(named), cards.c.shown)
        )
        with self._database.writing() as connection, self._chains.extending(connection, tenant) as chain:
            rows = connection.execute(query).all()
            known, kept = {row.uuid: row for row in rows}, {row.digest for row in rows}
            for item in items:
                digest = self._key.digest("feedback", msgspec.msgpack.encode(item))
                if (card := known.get(item.card)) and digest not in kept:
                    kept.add(digest)
                    self._add(chain, card.patient_key, card.at, item, digest, now)
        return sum(item.card in known for item in items)

    def save_verdict(
        self, tenant: str, caller: Caller, run: Assessment, finding: Finding, verdict: Feedback, now: datetime
    ) -> None:
        """Keep it with the card that this user had in that run, or else on a row that was never shown.

        It takes the place of their earlier verdict there, which stays on record. Its `card` is filled in.
        """
        whose, told = self._whose(tenant, caller, run.chart.patient.id), _told(finding)
        with self._database.writing() as connection, self._chains.extending(connection, tenant) as chain:
            run_at = connection.scalar(select(run_contents.c.at).where(run_contents.c.run_id == run.id))
            if run_at is None:
                raise StoreUnavailable("The run has been erased.")
            had = read_cards(connection, self._key, _OF_USER.where(cards.c.run_id == run.id), whose)
            card = next((own.uuid for own in had if own.told.occurrence == told.occurrence), None)
            if card is None:
                row, body = self._row(whose, card := str(uuid.uuid4()), run.id, told, shown=False)
                chain.add(cards, CARD.sealed(self._key, row, body))
            verdict = replace(verdict, card=card, at=now, finding=(finding.id, finding.key), user=caller.user)
            digest = self._key.digest("verdict", tenant, chain.next_sequence, msgspec.msgpack.encode(verdict))
            self._add(chain, whose["patient_key"], run_at, verdict, digest, now)

    def verdicts(self, tenant: str, caller: Caller, run: Assessment) -> list[Feedback | None]:
        """This user's latest on each of a run's findings. It holds in any run where that is unchanged."""
        whose = self._whose(tenant, caller, run.chart.patient.id)
        with self._database.reading() as connection:
            answered = read_cards(
                connection, self._key, _OF_USER.where(feedback.c.digest.is_not(None)), whose
            )
            latest = {c.told: c.answer for c in answered if c.answer and c.answer.outcome in VERDICTS}
        return [latest.get(_told(finding)) for finding in run.result.findings]

    def feedback_on(self, tenant: str, run_id: str) -> list[Feedback]:
        """Oldest first. Of a user's verdicts on one finding, only the latest."""
        query = WITH_ANSWERS.where(cards.c.tenant == tenant, cards.c.run_id == run_id)
        with self._database.reading() as connection:
            items = [card.answer for card in read_cards(connection, self._key, query, {}) if card.answer]
        standing = {item.card: item for item in items if item.outcome in VERDICTS}
        return [item for item in items if item.outcome in ANSWERS or standing[item.card] is item]

    def _whose(self, tenant: str, caller: Caller, patient_id: str) -> dict[str, Any]:
        return {
            "tenant": tenant,
            "patient_key": self._key.patient(tenant, caller.fhir_server, patient_id),
            "user_key": self._key.user(tenant, caller.fhir_server, caller.user or ""),
        }

    def _row(
        self, whose: dict[str, Any], card: str, run_id: str, told: Told, *, shown: bool
    ) -> tuple[dict[str, Any], bytes]:
        encoded = msgspec.msgpack.encode(told)
        alike = self._key.digest("told", whose["patient_key"], whose["user_key"], encoded)[:32]
        return whose | {"uuid": card, "run_id": run_id, "told": alike, "shown": shown}, pack_evenly(encoded)

    def _add(
        self, chain: Extension, patient_key: str, run_at: datetime, item: Feedback, digest: str, now: datetime
    ) -> None:
        row = {"tenant": chain.end.tenant, "patient_key": patient_key, "card_uuid": item.card}
        whole = row | {"digest": digest, "received_at": now, "sequence": chain.next_sequence}
        chain.add(feedback, FEEDBACK.sealed(self._key, whole, pack_evenly(msgspec.msgpack.encode(item))))
        # Feedback expires with its run, so its event says when that was.
        chain.add_event("feedback", now, patient_key, digest, card=item.card, run_at=format_time(run_at))


def read_cards(
    connection: Connection, key: RecordKey, query: Select[Any], values: dict[str, Any]
) -> Iterator[StoredCard]:
    """`query` is WITH_ANSWERS, narrowed. Raises Unreadable."""
    return (_stored(key, row) for row in connection.execute(query, values).mappings().all())


def _stored(key: RecordKey, row: Fields) -> StoredCard:
    answer = {name: row[label] for name, label in _OF_ANSWER.items()} if row["answer_digest"] else None
    return StoredCard(
        row["uuid"],
        row["run_id"],
        row["user_key"],
        row["shown"],
        CARD.decode(key, row, Told),
        FEEDBACK.decode(key, answer, Feedback) if answer else None,
        row["answer_received_at"],
    )


def _told(finding: Finding) -> Told:
    return Told(finding.id, occurrence(finding), finding.severity, finding.grade)
