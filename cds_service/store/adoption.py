"""Taking over a database of format 1, which had no key ring, no sealed ends and no events."""

import secrets
from contextlib import suppress
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, select

from agents.core.errors import BadSetting
from cds_service.assessment import Caller
from cds_service.store.chain import Chains, End, Extension
from cds_service.store.database import Database
from cds_service.store.formats import Unreadable, Whose
from cds_service.store.keys import RecordKey
from cds_service.store.runs import link_rows
from cds_service.store.schema import (
    cards,
    chains,
    events,
    feedback,
    patient_links,
    run_contents,
    run_headers,
    snapshots,
    views,
)
from cds_service.store.sealing import CONTENT, SNAPSHOT
from fhir_adapter.times import format_time

__all__ = ["adopt"]


class _Asker(Struct):
    caller: Caller


def adopt(database: Database, key: RecordKey, writer: Chains) -> None:
    """Seal its chains as they stand. Its bodies stay in the clear until `db encrypt`. Raises BadSetting."""
    if key.has_stored_ring:
        return
    with database.writing() as connection:
        key.reload(connection, lock=True)
        if key.has_stored_ring:
            return
        later = select(run_headers.c.id).where(run_headers.c.key_number != 1)
        if connection.scalar(later.union_all(select(events.c.id)).limit(1)):
            raise BadSetting(f"The key ring has been removed from {database.name}. Restore it from a backup.")
        for name in connection.scalars(select(views.c.tenant).except_(select(chains.c.tenant))).all():
            connection.execute(chains.insert(), End(name, 0, "", 1)._asdict())
        tenants = tuple(connection.scalars(select(chains.c.tenant)))
        working = (*key.ring.working, secrets.token_bytes(32))
        key.store(connection, replace(key.ring, working=working, tenants=tenants))
        _note_links(connection, database, key)
        for tenant in tenants:
            with writer.extending_from(connection, writer.lock(connection, tenant)) as chain:
                chain.add_event("rotation", datetime.now(UTC))
                _chain_views_and_feedback(connection, key, chain)


def _chain_views_and_feedback(connection: Connection, key: RecordKey, chain: Extension) -> None:
    for row in connection.execute(select(views).filter_by(tenant=chain.end.tenant).order_by(views.c.at)):
        chain.add_event("view", row.at, row.patient_key, key.digest("view", row.id, row.body), id=row.id)
    answers = select(feedback, run_contents.c.at).select_from(feedback.join(cards).join(run_contents))
    for row in connection.execute(answers.where(feedback.c.tenant == chain.end.tenant)):
        detail = {"card": row.card_uuid, "run_at": format_time(row.at)}
        chain.add_event("feedback", row.received_at, row.patient_key, row.digest, **detail)


def _note_links(connection: Connection, database: Database, key: RecordKey) -> None:
    """Format 1 kept no list of merged records, so it is made from the charts."""
    add = database.insert(patient_links).on_conflict_do_nothing()
    names = select(snapshots.c.tenant, snapshots.c.patient_key, snapshots.c.digest)
    for tenant, patient_key, digest in connection.execute(names).all():
        whose = {"tenant": tenant, "patient_key": patient_key}
        chart = connection.execute(select(snapshots).filter_by(**whose, digest=digest)).mappings().one()
        with suppress(Unreadable):  # `audit verify` reports it
            if (patient := SNAPSHOT.decode(key, chart, Whose).patient).linked_ids:
                for run in (
                    connection.execute(select(run_contents).filter_by(**whose).limit(1)).mappings().all()
                ):
                    server = CONTENT.decode(key, run, _Asker).caller.fhir_server
                    connection.execute(add, link_rows(key, tenant, server, patient.id, patient.linked_ids))
