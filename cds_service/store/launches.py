"""SMART launches under way. Each is encrypted under the record key and a secret that only its browser has."""

from datetime import datetime

import msgspec
from msgspec import Struct
from sqlalchemy import delete, select

from cds_service.store.database import Database
from cds_service.store.keys import RecordKey
from cds_service.store.schema import launches
from cds_service.store.sealing import FORMAT


class Launch(Struct, frozen=True):
    """One clinician, let in by one EHR to see one patient."""

    tenant: str
    fhir_server: str
    patient_id: str
    user: str
    """As "Practitioner/id"."""
    access_token: str
    expires_at: datetime
    encounter_id: str | None = None
    needs_banner: bool = True
    """False when the EHR says that it shows the patient's name itself."""

    def __repr__(self) -> str:
        return f"Launch({self.tenant!r})"


class LaunchStore:
    def __init__(self, database: Database, key: RecordKey) -> None:
        self._database, self._key = database, key

    def save(self, launch_id: str, secret: str, launch: Launch, now: datetime) -> None:
        row = {
            "digest": self._key.digest("launch", launch_id, secret),
            "tenant": launch.tenant,
            "patient_key": self._key.patient(launch.tenant, launch.fhir_server, launch.patient_id),
            "expires_at": launch.expires_at,
            "format": FORMAT,
        }
        with self._database.writing() as connection:
            self._key.refresh(connection)
            row["body"] = self._key.encrypt(msgspec.msgpack.encode(launch), "launch", launch_id, secret)
            connection.execute(delete(launches).where(launches.c.expires_at <= now))
            connection.execute(launches.insert(), row)

    def load(self, launch_id: str, secret: str, now: datetime) -> Launch | None:
        """None if it has expired, or never was, or the secret is another browser's."""
        digest = self._key.digest("launch", launch_id, secret)
        query = select(launches.c.body).where(launches.c.digest == digest, launches.c.format == FORMAT)
        with self._database.reading() as connection:
            sealed = connection.scalar(query)
        content = self._key.decrypt(sealed, "launch", launch_id, secret) if sealed else None
        launch = msgspec.msgpack.decode(content, type=Launch) if content else None
        return launch if launch and now < launch.expires_at else None
