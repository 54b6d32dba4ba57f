"""Each tenant's calibrations, which never change, and the history of which was in force."""

import zlib
from datetime import datetime
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, insert, inspect, select

from agents.risk.calibration import FORMAT, Calibration
from cds_service.store.database import Database
from cds_service.store.formats import Unreadable
from cds_service.store.schema import calibration_uses as uses
from cds_service.store.schema import calibrations

__all__ = ["CalibrationStore", "Use"]


class Use(NamedTuple):
    """An activation or a roll-back."""

    model: str
    version: str | None
    """None for the shipped model."""
    at: datetime


class CalibrationStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def exists(self) -> bool:
        """False for a database that has not been upgraded since calibrations began to be stored."""
        with self._database.reading() as connection:
            return inspect(connection).has_table(uses.name)

    def save(self, tenant: str, calibration: Calibration, now: datetime) -> None:
        """The same fit has the same version, and is stored once."""
        key = {"tenant": tenant, "model": calibration.model, "version": calibration.version}
        body = zlib.compress(msgspec.json.encode(calibration))
        row = self._database.insert(calibrations).values(**key, created_at=now, format=FORMAT, body=body)
        with self._database.writing() as connection:
            connection.execute(row.on_conflict_do_nothing())

    def get(self, tenant: str, model: str, version: str) -> Calibration | None:
        """Raises Unreadable."""
        c = calibrations.c
        query = select(c.format, c.body).where(c.tenant == tenant, c.model == model, c.version == version)
        with self._database.reading() as connection:
            row = connection.execute(query).first()
        return _decoded(row.format, row.body) if row else None

    def versions(self, tenant: str) -> list[tuple[datetime, Calibration]]:
        """Oldest first, each with when it was fitted. Raises Unreadable."""
        query = select(calibrations).where(calibrations.c.tenant == tenant)
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(calibrations.c.created_at, calibrations.c.model)).all()
        return [(row.created_at, _decoded(row.format, row.body)) for row in rows]

    def history(self, tenant: str) -> list[Use]:
        """Each model's, oldest first."""
        with self._database.reading() as connection:
            return _history(connection, tenant)

    def in_force(self, tenant: str) -> dict[str, str]:
        """Versions, by model."""
        latest = {use.model: use.version for use in self.history(tenant)}
        return {model: version for model, version in latest.items() if version}

    def activate(self, tenant: str, model: str, version: str | None, now: datetime) -> None:
        """With no version, return to the shipped model."""
        with self._database.writing() as connection:
            _append(connection, tenant, model, _versions(connection, tenant, model), version, now)

    def roll_back(self, tenant: str, model: str, now: datetime) -> str | None:
        """Return to what was in force before the present version first was, and say what that is.

        Rolling back again goes further back, as far as the shipped model.
        """
        with self._database.writing() as connection:
            past = _versions(connection, tenant, model)
            trail: list[str | None] = [None]
            for version in past:
                trail = trail[: trail.index(version) + 1] if version in trail else [*trail, version]
            earlier = trail[-2] if len(trail) > 1 else None
            _append(connection, tenant, model, past, earlier, now)
        return earlier


def _history(connection: Connection, tenant: str) -> list[Use]:
    query = select(uses.c.model, uses.c.version, uses.c.at).where(uses.c.tenant == tenant)
    return [Use._make(row) for row in connection.execute(query.order_by(uses.c.model, uses.c.number))]


def _versions(connection: Connection, tenant: str, model: str) -> list[str | None]:
    return [use.version for use in _history(connection, tenant) if use.model == model]


def _append(
    connection: Connection,
    tenant: str,
    model: str,
    past: list[str | None],
    version: str | None,
    now: datetime,
) -> None:
    """Of two operators who race on PostgreSQL, the second is refused by the primary key."""
    if version != (past[-1] if past else None):
        row = {"tenant": tenant, "model": model, "number": len(past) + 1, "version": version, "at": now}
        connection.execute(insert(uses).values(row))


def _decoded(format: int, body: bytes) -> Calibration:
    if format != FORMAT:
        raise Unreadable(f"A calibration is in format {format}, which needs a newer Chartside.")
    try:
        return msgspec.json.decode(zlib.decompress(body), type=Calibration)
    except (zlib.error, msgspec.DecodeError):
        raise Unreadable("A stored calibration is damaged.") from None
