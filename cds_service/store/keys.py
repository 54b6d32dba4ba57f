"""The record key, which is never in the database, and the ring of working keys that it unlocks."""

import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct
from sqlalchemy import Connection, select, update

from agents.core.errors import BadSetting
from cds_service.settings import Settings
from cds_service.store.database import CHECK_PLACE, Database, StoreUnavailable, private_folder
from cds_service.store.schema import chains, record_keys

__all__ = [
    "NUMBER_HELD",
    "RecordKey",
    "Ring",
    "WrongKey",
    "key_files",
    "key_number_in",
    "load_key",
    "read_or_create",
]

Part = str | int | bytes | datetime | None

_NONCE_BYTES = 12
_ROW = select(record_keys).order_by(record_keys.c.number.desc()).limit(1)
_NUMBER = _ROW.with_only_columns(record_keys.c.number)
NUMBER_HELD = _NUMBER.with_for_update(read=True)
"""Of the working key. No rotation can begin until the transaction that has read it ends."""


class WrongKey(StoreUnavailable):
    """No key at hand unlocks the database. For a running process, the key has been rotated without it."""


class Ring(Struct, frozen=True):
    naming: bytes
    """Makes patient keys and digests. It never changes, because headers hold what it made."""
    working: tuple[bytes, ...]
    """Numbered from 1. The last encrypts and signs; the others are kept to check what they signed."""
    tenants: tuple[str, ...] = ()
    """Those that have a chain, so that none can vanish unnoticed."""
    oldest: int = 1
    """Content under an earlier working key is refused, since others may know that key by now.
    While it is 0, so that format 1 opens, anyone could write a row that opens."""
    format: int = 1


class RecordKey:
    ring: Ring
    secret: str
    """The record key that unlocked it."""
    has_stored_ring: bool
    """False for a database of format 1, which the record key itself signed."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        with database.reading() as connection:
            self.reload(connection)

    @property
    def number(self) -> int:
        """Of the working key. Each entry and each body names the one that it was made with."""
        return len(self.ring.working)

    def digest(self, purpose: str, *parts: Part) -> str:
        """It stays the same when the key is rotated."""
        return _mac(self.ring.naming, purpose, *parts).hex()

    def patient(self, tenant: str, fhir_server: str, patient_id: str) -> str:
        """The same id at another tenant, or on another server, is another patient."""
        return self.digest("patient", tenant, fhir_server, patient_id)

    def user(self, tenant: str, fhir_server: str, user: str) -> str:
        return self.digest("user", tenant, fhir_server, user)

    def sign(self, number: int, purpose: str, *parts: Part) -> str | None:
        """With the working key of that number; None if there is none."""
        working = self._working(number)
        return _mac(working, purpose, *parts).hex() if working else None

    def encrypt(self, content: bytes, purpose: str, *parts: Part) -> bytes:
        """AES-256-GCM, under a key derived from the working key, the purpose and the parts."""
        working = self.ring.working
        return len(working).to_bytes(2) + _encrypt(working[-1], content, purpose, *parts)

    def decrypt(self, sealed: bytes, purpose: str, *parts: Part) -> bytes | None:
        """None if it was changed, or was encrypted for another purpose or other parts."""
        working = self._working(number := key_number_in(sealed))
        return (
            _decrypt(working, sealed[2:], purpose, *parts) if working and number >= self.ring.oldest else None
        )

    def refresh(self, connection: Connection) -> None:
        """Before encrypting outside a chain's lock: follow a rotation, and hold off the next until the
        transaction ends. So nothing is ever written under an old key. Raises WrongKey."""
        if connection.scalar(NUMBER_HELD) != self.number:
            self.reload(connection)

    def follow(self) -> None:
        """Like `refresh`, outside a transaction."""
        with self._database.reading() as connection:
            if connection.scalar(_NUMBER) != self.number:
                self.reload(connection)

    def reload(self, connection: Connection, *, lock: bool = False) -> None:
        """With `lock`, nobody else can change the ring until the transaction ends. Raises WrongKey."""
        row = connection.execute(_ROW.with_for_update() if lock else _ROW).first()
        at_hand = {_fingerprint(secret): secret for secret in _secrets_at_hand(self._settings)}
        if row is None or (secret := at_hand.get(row.fingerprint)) is None:
            which = "another record key" if at_hand else "a record key that is missing here"
            raise WrongKey(
                f"The database {self._database.name} was written with {which}. Restore "
                f"{key_files(self._settings)[0]}, or set record_key to that file's content: "
                "every process that shares a database needs the same key."
            )
        if row.ring is None:
            self.ring = Ring(secret.encode(), (secret.encode(),), oldest=0)
        elif unlocked := _decrypt(secret.encode(), row.ring, "ring"):
            self.ring = msgspec.msgpack.decode(unlocked, type=Ring)
        else:
            raise WrongKey(f"The key ring in {self._database.name} is damaged. Restore it from a backup.")
        self.secret, self.has_stored_ring = secret, row.ring is not None

    def store(self, connection: Connection, ring: Ring, secret: str | None = None) -> None:
        """Replace the ring, after `reload` with its lock. `secret` is a new record key to put it under."""
        secret = secret or self.secret
        connection.execute(update(record_keys).values(_locked(ring, secret)))
        self.ring, self.secret, self.has_stored_ring = ring, secret, True

    def _working(self, number: int) -> bytes | None:
        if number > self.number:
            self.follow()
        working = self.ring.working
        return working[number - 1] if 0 < number <= len(working) else None


def load_key(settings: Settings, database: Database, *, create: bool = True) -> RecordKey:
    """The key of this database; a new one for a new database. Raises BadSetting or StoreUnavailable."""
    with database.reading() as connection:
        # In this order, because a chain is begun only after the ring.
        has_chains = connection.scalar(select(chains.c.tenant).limit(1)) is not None
        has_ring = connection.scalar(_NUMBER) is not None
    if has_chains and not has_ring:
        raise BadSetting(f"The key ring has been removed from {database.name}. Restore it from a backup.")
    if not has_ring and not create:
        raise StoreUnavailable(f"The database {database.name} is new, or has been emptied. {CHECK_PLACE}")
    if not has_ring:
        given = settings.record_key
        secret = given.get_secret_value().strip() if given else read_or_create(key_files(settings)[0])
        first = _locked(Ring(secrets.token_bytes(32), (secrets.token_bytes(32),)), secret)
        with database.writing() as connection:
            connection.execute(database.insert(record_keys).on_conflict_do_nothing(), first)
    try:
        return RecordKey(settings, database)
    except WrongKey as error:
        raise BadSetting(str(error)) from None


def key_number_in(sealed: bytes) -> int:
    return int.from_bytes(sealed[:2])


def key_files(settings: Settings) -> tuple[Path, Path]:
    """Of the record key, and of the next one while a rotation is under way."""
    return settings.data_dir / "record.key", settings.data_dir / "record.key.next"


def read_or_create(path: Path) -> str:
    """Raises BadSetting."""
    try:
        if not path.exists():
            # Linked into place whole, so that of two processes starting at once both get the same key.
            with tempfile.NamedTemporaryFile("w", dir=private_folder(path.parent)) as draft:
                draft.write(secrets.token_hex(32) + "\n")
                draft.flush()
                os.fsync(draft.fileno())
                with suppress(FileExistsError):
                    os.link(draft.name, path)
            _sync(path.parent)
    except OSError as error:
        raise BadSetting(f"The record key {path} cannot be made: {error.strerror}.") from None
    return _read(path) or read_or_create(path)


def _read(path: Path) -> str | None:
    try:
        secret = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except FileNotFoundError:
        if not path.is_symlink():
            return None
        raise BadSetting(f"The record key {path} is a link to nothing.") from None
    except OSError as error:
        raise BadSetting(f"The record key {path} cannot be read: {error.strerror}.") from None
    if len(secret) < 32:
        raise BadSetting(f"The record key {path} is shorter than 32 characters. Restore it from a backup.")
    return secret


def _sync(folder: Path) -> None:
    """A key that the database depends on must outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _secrets_at_hand(settings: Settings) -> list[str]:
    given = [key.get_secret_value().strip() for key in (settings.record_key, settings.next_record_key) if key]
    # The next one first, because a rotation ends by giving it the other's name.
    files = () if settings.record_key else reversed(key_files(settings))
    return [*given, *filter(None, map(_read, files))]


def _locked(ring: Ring, secret: str) -> dict[str, object]:
    locked = _encrypt(secret.encode(), msgspec.msgpack.encode(ring), "ring")
    return {"number": len(ring.working), "fingerprint": _fingerprint(secret), "ring": locked}


def _fingerprint(secret: str) -> str:
    return _mac(secret.encode(), "fingerprint").hex()


def _mac(secret: bytes, purpose: str, *parts: Part) -> bytes:
    """HMAC-SHA-256 over the parts, framed so that no two lists of them read alike."""
    return hmac.digest(secret, msgspec.msgpack.encode((purpose, *parts)), "sha256")


def _encrypt(secret: bytes, content: bytes, purpose: str, *parts: Part) -> bytes:
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return nonce + AESGCM(_mac(secret, "cipher", purpose, *parts)).encrypt(nonce, content, None)


def _decrypt(secret: bytes, sealed: bytes, purpose: str, *parts: Part) -> bytes | None:
    cipher = AESGCM(_mac(secret, "cipher", purpose, *parts))
    try:
        return cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
    except (InvalidTag, ValueError):
        return None
