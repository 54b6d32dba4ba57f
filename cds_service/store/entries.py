"""Walking a tenant's chain, a page at a time, and finding the content of each entry."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Table, bindparam, func, select

from cds_service.store.chain import Entry, Event, Header
from cds_service.store.formats import Unreadable
from cds_service.store.keys import RecordKey
from cds_service.store.schema import cards, chains, events, feedback, run_headers, views
from cds_service.store.sealing import FEEDBACK, VIEW, Fields

__all__ = ["detail_of", "entry_before", "event_body", "pages", "tenants", "time_in"]

PAGE = 200

_KINDS: dict[Table, type[Entry]] = {run_headers: Header, events: Event}
_VIEW = select(views).where(views.c.id == bindparam("id"))
# Through its card, as every reader finds it: SQLite's shell deletes a card and leaves its feedback.
_FEEDBACK = (
    select(feedback)
    .join(cards)
    .where(feedback.c.card_uuid == bindparam("card"), feedback.c.digest == bindparam("digest"))
)


def tenants(connection: Connection, key: RecordKey) -> list[str]:
    """All that have a chain or any part of one, or ever had."""
    key.reload(connection)
    found = {*key.ring.tenants, *connection.scalars(select(chains.c.tenant))}
    for table in _KINDS:
        first = select(func.min(table.c.tenant))
        name = connection.scalar(first)
        while name is not None:  # by the index, without reading every entry
            found.add(name)
            name = connection.scalar(first.where(table.c.tenant > name))
    return sorted(found, key=str)  # SQLite lets any column hold anything


def pages(connection: Connection, tenant: str, last: int, after: int = -(2**63)) -> Iterator[list[Entry]]:
    """In order, up to that sequence number. No query is long, and none holds anything afterwards."""
    while True:
        starts = (
            connection.scalar(
                select(func.min(t.c.sequence)).where(t.c.tenant == tenant, t.c.sequence > after)
            )
            for t in _KINDS
        )
        start = min((one for one in starts if one is not None), default=last + 1)
        if start > last:
            return
        after = min(start + PAGE - 1, last)
        yield _between(connection, tenant, start, after)


def entry_before(connection: Connection, entry: Entry) -> Entry | None:
    return next(iter(_between(connection, entry.tenant, entry.sequence - 1, entry.sequence - 1)), None)


def event_body(connection: Connection, key: RecordKey, event: Event) -> bytes | None:
    """Of a view or of feedback, still packed; None if it is not there. Raises Unreadable."""
    row: Fields | None
    if event.kind == "view":
        if (row := connection.execute(_VIEW, {"id": event.id}).mappings().first()) is None:
            return None
        if key.digest("view", event.id, packed := VIEW.open(key, row)) != event.content_digest:
            raise Unreadable("Its content does not match its digest: it has been changed.")
        return packed
    which = {"card": str(detail_of(event).get("card")), "digest": event.content_digest}
    row = connection.execute(_FEEDBACK, which).mappings().first()
    return FEEDBACK.open(key, row) if row else None


def detail_of(event: Event) -> dict[str, Any]:
    """Empty if it has been changed into something else, which its link then shows."""
    try:
        detail = json.loads(event.detail)
    except (ValueError, TypeError):
        return {}
    return detail if isinstance(detail, dict) else {}


def time_in(event: Event, name: str) -> datetime | None:
    try:
        time = datetime.fromisoformat(detail_of(event)[name])
    except (KeyError, ValueError, TypeError):
        return None
    return time if time.tzinfo else None


def _between(connection: Connection, tenant: str, first: int, last: int) -> list[Entry]:
    found = [
        kind._make(row)
        for table, kind in _KINDS.items()
        for row in connection.execute(
            select(table).where(table.c.tenant == tenant, table.c.sequence.between(first, last))
        )
    ]
    return sorted(found, key=lambda entry: entry.sequence)
