"""Who looked at what in the SMART app."""

import uuid
from datetime import datetime

import msgspec
from msgspec import Struct
from sqlalchemy import select

from cds_service.store.database import Database
from cds_service.store.formats import pack, unpack
from cds_service.store.keys import RecordKey
from cds_service.store.launches import Launch
from cds_service.store.schema import views


class View(Struct, frozen=True, omit_defaults=True):
    at: datetime
    user: str
    patient: str
    """The id of the launch's patient."""
    page: str
    trajectory: str | None = None
    refused: bool = False
    """Whether the run was another patient's, and so was not shown."""


class ViewStore:
    def __init__(self, database: Database, key: RecordKey) -> None:
        self._database, self._key = database, key

    def save(self, launch: Launch, view: View) -> None:
        """It is on disk when this returns. Raises StoreUnavailable."""
        row = {
            "id": str(uuid.uuid4()),
            "tenant": launch.tenant,
            "patient_key": self._key.patient(launch.tenant, launch.fhir_server, launch.patient_id),
            "run_id": view.trajectory,
            "at": view.at,
        }
        with self._database.writing() as connection:
            connection.execute(views.insert(), row | pack(msgspec.msgpack.encode(view)))

    def latest(self, tenant: str, limit: int, patient: tuple[str, str] | None = None) -> list[View]:
        """Newest first. `patient` is a FHIR server and an id."""
        query = select(views.c.format, views.c.body).where(views.c.tenant == tenant)
        if patient:
            query = query.where(views.c.patient_key == self._key.patient(tenant, *patient))
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(views.c.at.desc()).limit(limit))
            return [msgspec.msgpack.decode(unpack(*row), type=View) for row in rows]
