"""Which cards each user was shown, what they did with them, and what they think of a finding."""

import uuid
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, case, delete, func, select

from agents.core.finding import Finding
from cds_service.assessment import Assessment, Caller
from cds_service.hooks.cards import EXTENSION
from cds_service.hooks.feedback import ANSWERS, VERDICTS, Feedback
from cds_service.hooks.policy import Earlier, occurrence
from cds_service.store.database import Database
from cds_service.store.formats import pack, unpack
from cds_service.store.keys import RecordKey
from cds_service.store.schema import cards, feedback

_TOLD = (cards.c.occurrence, cards.c.severity, cards.c.grade)
_ANSWERED_AT = case((feedback.c.outcome.in_(ANSWERS), feedback.c.received_at))
_OVERRIDDEN_AT = case((feedback.c.outcome == "overridden", feedback.c.received_at))
_EARLIER = (
    select(*_TOLD, func.max(_ANSWERED_AT), func.max(_OVERRIDDEN_AT))
    .select_from(cards.outerjoin(feedback))
    .where(
        cards.c.tenant == bindparam("tenant"),
        cards.c.patient_key == bindparam("patient_key"),
        cards.c.user_key == bindparam("user_key"),
        cards.c.occurrence.is_not(None),
        cards.c.shown,
    )
    .group_by(*_TOLD)
)


class CardStore:
    def __init__(self, database: Database, key: RecordKey) -> None:
        self._database, self._key = database, key

    def save(self, connection: Connection, tenant: str, patient_key: str, run: Assessment) -> None:
        """Part of the transaction that stores the run."""
        user_key = run.caller.user and self._key.user(tenant, run.caller.fhir_server, run.caller.user)
        findings = {(finding.id, finding.key): finding for finding in run.result.findings}
        rows = []
        for card in run.cards:
            about = card["extension"][EXTENSION]
            finding = findings.get((about["id"], about.get("key")))
            rows.append(
                {
                    "uuid": card["uuid"],
                    "tenant": tenant,
                    "patient_key": patient_key,
                    "user_key": user_key,
                    "run_id": run.id,
                    "finding_id": about["id"],
                    "occurrence": occurrence(finding) if finding else None,
                    "severity": finding.severity if finding else card["indicator"],
                    "grade": finding.grade if finding else 0,
                }
            )
        if rows:
            connection.execute(cards.insert(), rows)

    def earlier(self, tenant: str, caller: Caller, patient_id: str) -> list[Earlier]:
        """What this caller's user has been shown of this patient. A caller with no user has seen nothing."""
        if not caller.user:
            return []
        whose = self._whose(tenant, caller, patient_id)
        with self._database.reading() as connection:
            return [Earlier(*row) for row in connection.execute(_EARLIER, whose)]

    def save_feedback(self, tenant: str, items: Sequence[Feedback], now: datetime) -> int:
        """Keep the items about this tenant's cards, and return their number. A repeat is kept once."""
        named = {item.card for item in items if item.card.isprintable()}
        query = select(cards.c.uuid, cards.c.patient_key).where(
            cards.c.tenant == tenant, cards.c.uuid.in_(named), cards.c.shown
        )
        with self._database.writing() as connection:
            patient_keys = {row.uuid: row.patient_key for row in connection.execute(query)}
            known = [item for item in items if item.card in patient_keys]
            for item in known:
                self._add(connection, tenant, patient_keys[item.card], item, now)
        return len(known)

    def save_verdict(
        self, tenant: str, caller: Caller, run: Assessment, finding: Finding, verdict: Feedback, now: datetime
    ) -> None:
        """Keep it with the card that this user had in that run, or else on a row that was never shown.

        It takes the place of their earlier verdict there. Its `card` is filled in.
        """
        row = self._whose(tenant, caller, run.chart.patient.id)
        row |= {"run_id": run.id, "finding_id": finding.id, "occurrence": occurrence(finding)}
        with self._database.writing() as connection:
            card = connection.scalar(select(cards.c.uuid).filter_by(**row))
            if card is None:
                # The same each time, so that a double click makes one row.
                card = str(uuid.uuid5(uuid.NAMESPACE_OID, self._key.digest("verdict", *row.values())))
                row |= {"uuid": card, "severity": finding.severity, "grade": finding.grade, "shown": False}
                connection.execute(self._database.insert(cards).on_conflict_do_nothing(), row)
            connection.execute(
                delete(feedback).where(feedback.c.card_uuid == card, feedback.c.outcome.in_(VERDICTS))
            )
            verdict = replace(verdict, card=card, at=now, finding=(finding.id, finding.key), user=caller.user)
            self._add(connection, tenant, row["patient_key"], verdict, now)

    def verdicts(self, tenant: str, caller: Caller, run: Assessment) -> list[Feedback | None]:
        """This user's latest on each of a run's findings. It holds in any run where that is unchanged."""
        whose = self._whose(tenant, caller, run.chart.patient.id)
        query = (
            select(*_TOLD, feedback.c.format, feedback.c.body)
            .select_from(feedback.join(cards))
            .where(
                *(cards.c[name] == value for name, value in whose.items()), feedback.c.outcome.in_(VERDICTS)
            )
            .order_by(feedback.c.received_at, cards.c.run_id == run.id)
        )
        with self._database.reading() as connection:
            latest = {tuple(row[:3]): _decoded(row.format, row.body) for row in connection.execute(query)}
        return [latest.get((occurrence(f), f.severity, f.grade)) for f in run.result.findings]

    def feedback_on(self, tenant: str, run_id: str) -> list[Feedback]:
        query = (
            select(feedback.c.format, feedback.c.body)
            .select_from(feedback.join(cards))
            .where(cards.c.tenant == tenant, cards.c.run_id == run_id)
            .order_by(feedback.c.received_at, feedback.c.digest)
        )
        with self._database.reading() as connection:
            return [_decoded(*row) for row in connection.execute(query)]

    def _whose(self, tenant: str, caller: Caller, patient_id: str) -> dict[str, Any]:
        return {
            "tenant": tenant,
            "patient_key": self._key.patient(tenant, caller.fhir_server, patient_id),
            "user_key": self._key.user(tenant, caller.fhir_server, caller.user or ""),
        }

    def _add(
        self, connection: Connection, tenant: str, patient_key: str, item: Feedback, now: datetime
    ) -> None:
        encoded = msgspec.msgpack.encode(item)
        row = {
            "card_uuid": item.card,
            "digest": self._key.digest("feedback", encoded),
            "tenant": tenant,
            "patient_key": patient_key,
            "outcome": item.outcome,
            "received_at": now,
        }
        connection.execute(self._database.insert(feedback).on_conflict_do_nothing(), row | pack(encoded))


def _decoded(format: int, body: bytes) -> Feedback:
    return msgspec.msgpack.decode(unpack(format, body), type=Feedback)
