"""Who looked at what in the SMART app."""

import uuid
from datetime import datetime

import msgspec
from msgspec import Struct
from sqlalchemy import select

from cds_service.store.chain import Chains
from cds_service.store.database import Database
from cds_service.store.formats import pack_evenly
from cds_service.store.keys import RecordKey
from cds_service.store.launches import Launch
from cds_service.store.schema import views
from cds_service.store.sealing import VIEW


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
    def __init__(self, database: Database, key: RecordKey, chains: Chains) -> None:
        self._database, self._key, self._chains = database, key, chains

    def save(self, launch: Launch, view: View) -> None:
        """It is on disk when this returns. Raises StoreUnavailable."""
        view_id, tenant = str(uuid.uuid4()), launch.tenant
        patient_key = self._key.patient(tenant, launch.fhir_server, launch.patient_id)
        row = {"id": view_id, "tenant": tenant, "patient_key": patient_key}
        packed = pack_evenly(msgspec.msgpack.encode(view))
        with self._database.writing() as connection, self._chains.extending(connection, tenant) as chain:
            chain.add(views, VIEW.sealed(self._key, row | {"run_id": view.trajectory, "at": view.at}, packed))
            chain.add_event(
                "view", view.at, patient_key, self._key.digest("view", view_id, packed), id=view_id
            )

    def latest(self, tenant: str, limit: int, patient: tuple[str, str] | None = None) -> list[View]:
        """Newest first. `patient` is a FHIR server and an id."""
        query = select(views).where(views.c.tenant == tenant)
        if patient:
            query = query.where(views.c.patient_key == self._key.patient(tenant, *patient))
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(views.c.at.desc()).limit(limit))
            return [VIEW.decode(self._key, row, View) for row in rows.mappings().all()]
