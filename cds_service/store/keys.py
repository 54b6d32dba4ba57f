"""The secret behind patient keys and digests. It is never in the database."""

import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import select

from agents.core.errors import BadSetting
from cds_service.settings import Settings
from cds_service.store.database import Database, private_folder
from cds_service.store.schema import record_keys

_NONCE_BYTES = 12


class RecordKey:
    number = 1
    """Headers name the key that sealed them."""

    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()

    def digest(self, purpose: str, *parts: str | int | bytes) -> str:
        """HMAC-SHA-256 over the parts, framed so that no two lists of them read alike."""
        return hmac.digest(self._secret, msgspec.msgpack.encode((purpose, *parts)), "sha256").hex()

    def encrypt(self, content: bytes, purpose: str, *parts: str) -> bytes:
        """AES-256-GCM, under a key derived from the purpose and the parts."""
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._cipher(purpose, parts).encrypt(nonce, content, None)

    def decrypt(self, sealed: bytes, purpose: str, *parts: str) -> bytes | None:
        """None if it was changed, or was encrypted for another purpose or other parts."""
        try:
            return self._cipher(purpose, parts).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError):
            return None

    def _cipher(self, purpose: str, parts: tuple[str, ...]) -> AESGCM:
        return AESGCM(bytes.fromhex(self.digest("cipher", purpose, *parts)))

    def patient(self, tenant: str, fhir_server: str, patient_id: str) -> str:
        """The same id at another tenant, or on another server, is another patient."""
        return self.digest("patient", tenant, fhir_server, patient_id)

    def user(self, tenant: str, fhir_server: str, user: str) -> str:
        return self.digest("user", tenant, fhir_server, user)


def load_key(settings: Settings, database: Database) -> RecordKey:
    """The key that this database was begun with; a new one for a new database. Raises BadSetting."""
    path = settings.data_dir / "record.key"
    with database.reading() as connection:
        expected = connection.scalar(select(record_keys.c.fingerprint))
    mismatch = BadSetting(
        f"The database {database.name} was written with another record key. Restore {path}, "
        "or set record_key to that file's content: every process that shares a database needs the same key."
    )
    if settings.record_key:
        key = RecordKey(settings.record_key.get_secret_value().strip())
    elif expected is None or path.exists():
        key = RecordKey(_read_or_create(path))
    else:
        raise mismatch
    fingerprint = key.digest("fingerprint")
    if expected is None:
        with database.writing() as connection:
            row = {"number": key.number, "fingerprint": fingerprint}
            connection.execute(database.insert(record_keys).on_conflict_do_nothing(), row)
            expected = connection.scalar(select(record_keys.c.fingerprint))
    if fingerprint != expected:
        raise mismatch
    return key


def _read_or_create(path: Path) -> str:
    try:
        if not path.exists():
            # Linked into place whole, so that of two processes starting at once both get the same key.
            with tempfile.NamedTemporaryFile("w", dir=private_folder(path.parent)) as draft:
                draft.write(secrets.token_hex(32) + "\n")
                draft.flush()
                os.fsync(draft.fileno())
                with suppress(FileExistsError):
                    os.link(draft.name, path)
        secret = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise BadSetting(f"The record key {path} cannot be read or made: {error.strerror}.") from None
    if len(secret) < 32:
        raise BadSetting(f"The record key {path} is shorter than 32 characters. Restore it from a backup.")
    return secret
