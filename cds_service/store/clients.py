"""What all processes must know about callers: the tokens already used, and why calls were refused."""

import hashlib
import time
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import delete, select

from cds_service.store.database import Database, StoreUnavailable
from cds_service.store.schema import refusals, used_tokens

_SWEEP_SECONDS = 60
_KEPT_PAST_EXPIRY = timedelta(minutes=10)
"""In case another process's clock is behind this one's."""
_NOTE_SECONDS = 1


class Refused(NamedTuple):
    tenant: str
    """Empty when the caller was not recognised."""
    cause: str
    last_at: datetime
    detail: str


class ClientStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._add_token = (
            database.insert(used_tokens).on_conflict_do_nothing().returning(used_tokens.c.digest)
        )
        self._swept_at = -float("inf")
        self._noted_at: dict[tuple[str, str], float] = {}

    def first_use(self, tenant: str, token_id: str, expires_at: datetime, now: datetime) -> bool:
        """Note a JWT's id, and say whether it was new. Of two processes that race, one gets True."""
        digest = hashlib.sha256(token_id.encode(errors="surrogatepass")).hexdigest()
        if time.monotonic() - self._swept_at > _SWEEP_SECONDS:
            self._swept_at = time.monotonic()
            long_expired = used_tokens.c.expires_at < now - _KEPT_PAST_EXPIRY
            with self._database.writing() as connection:
                connection.execute(delete(used_tokens).where(long_expired))
        row = {"tenant": tenant, "digest": digest, "expires_at": expires_at}
        return self._database.write(self._add_token, row) is not None

    def note_refusal(self, tenant: str, cause: str, detail: str, now: datetime) -> None:
        """Keep the latest refusal of each cause. At most one a second, so that strangers cause few writes."""
        if time.monotonic() - self._noted_at.get((tenant, cause), -float("inf")) < _NOTE_SECONDS:
            return
        self._noted_at[tenant, cause] = time.monotonic()
        latest = {"last_at": now, "detail": detail}
        insert = self._database.insert(refusals).values(tenant=tenant, cause=cause, **latest)
        with suppress(StoreUnavailable), self._database.writing() as connection:
            connection.execute(insert.on_conflict_do_update(index_elements=["tenant", "cause"], set_=latest))

    def refusals(self, tenant: str, since: datetime) -> list[Refused]:
        """A tenant's refused calls, and those of callers who were not recognised. Newest first."""
        query = select(refusals).where(refusals.c.tenant.in_([tenant, ""]), refusals.c.last_at >= since)
        with self._database.reading() as connection:
            return [Refused(*row) for row in connection.execute(query.order_by(refusals.c.last_at.desc()))]
