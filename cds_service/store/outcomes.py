"""What became of patients, as their site reported it later."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, delete, select

from agents.evaluation.monitoring.joining import Outcome
from cds_service.store.database import Database
from cds_service.store.formats import pack_evenly
from cds_service.store.keys import RecordKey
from cds_service.store.schema import outcomes
from cds_service.store.sealing import OUTCOME

Saved = Literal["added", "corrected", "unchanged"]

_WHOSE = (outcomes.c.tenant == bindparam("tenant"), outcomes.c.patient_key == bindparam("patient_key"))
_ALL = select(outcomes).where(*_WHOSE)
_WHICH = outcomes.c.digest == bindparam("digest")
_ONE = _ALL.where(_WHICH)
_BATCH = 500


class OutcomeStore:
    """One row for each patient, model and stay. No patient's id is stored."""

    def __init__(self, database: Database, key: RecordKey) -> None:
        self._database, self._key = database, key
        insert = database.insert(outcomes)
        self._put = insert.on_conflict_do_update(
            index_elements=["tenant", "patient_key", "digest"],
            set_={name: insert.excluded[name] for name in ("received_at", "format", "body")},
        )

    def save(self, tenant: str, given: Iterable[tuple[str, Outcome]], now: datetime) -> Counter[Saved]:
        """Pairs of a patient key and an outcome. In short transactions, so that no hook waits for them."""
        counts: Counter[Saved] = Counter()
        pairs = list(given)
        for start in range(0, len(pairs), _BATCH):
            with self._database.writing() as connection:
                self._key.refresh(connection)
                for patient_key, outcome in pairs[start : start + _BATCH]:
                    row = self._row(tenant, patient_key, outcome.model, outcome.stay)
                    encoded = msgspec.msgpack.encode(outcome)
                    old = connection.execute(_ONE, row).first()
                    if old and OUTCOME.read(self._key, old._mapping) == encoded:
                        counts["unchanged"] += 1
                    else:
                        row["received_at"] = now
                        connection.execute(self._put, OUTCOME.sealed(self._key, row, pack_evenly(encoded)))
                        counts["corrected" if old else "added"] += 1
        return counts

    def withdraw(self, tenant: str, given: Iterable[tuple[str, Outcome]]) -> int:
        """Delete what is stored for the same patients, models and stays, and return how many there were."""
        statement = delete(outcomes).where(*_WHOSE, _WHICH)
        with self._database.writing() as connection:
            return sum(
                connection.execute(statement, self._row(tenant, key, outcome.model, outcome.stay)).rowcount
                for key, outcome in given
            )

    def of(self, connection: Connection, tenant: str, patient_key: str) -> list[Outcome]:
        """Raises Unreadable."""
        rows = connection.execute(_ALL, {"tenant": tenant, "patient_key": patient_key})
        return [
            replace(OUTCOME.decode(self._key, row._mapping, Outcome), received=row.received_at)
            for row in rows.all()
        ]

    def _row(self, tenant: str, patient_key: str, model: str, stay: tuple[str, ...]) -> dict[str, object]:
        digest = self._key.digest("outcome", patient_key, model, *stay)
        return {"tenant": tenant, "patient_key": patient_key, "digest": digest}
