"""Moving to a new key, and encrypting what an older key or format left."""

import os
import secrets
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace
from sqlalchemy import LargeBinary, bindparam, func, select, tuple_, update

from agents.core.errors import BadSetting
from cds_service.settings import Settings
from cds_service.store.chain import Chains
from cds_service.store.database import Database
from cds_service.store.formats import Unreadable
from cds_service.store.keys import RecordKey, key_files, key_number_in, read_or_create
from cds_service.store.sealing import ALL_SEALED, FORMAT, Sealed

__all__ = ["Resealed", "begin_rotation", "is_unfinished", "reseal", "retire_key_file"]

_PAGE = 100
_PAUSE_SECONDS = 0.02
"""Between batches, so that another process gets its turn at SQLite's one lock."""


class Resealed(NamedTuple):
    done: int
    damaged: int
    """Bodies that would not open, and were left as they were."""


def begin_rotation(
    database: Database, key: RecordKey, chains: Chains, settings: Settings, now: datetime
) -> bool:
    """Put the ring under the next record key, with a new working key. False if that was done before.

    From here on the old record key unlocks nothing in this database. Raises BadSetting.
    """
    if settings.next_record_key:
        secret = settings.next_record_key.get_secret_value().strip()
    elif settings.record_key:
        raise BadSetting(
            "record_key is a setting here, so give every process the new key as next_record_key."
        )
    else:
        secret = _next_from_file(settings)
    if settings.record_key and secret == settings.record_key.get_secret_value().strip():
        raise BadSetting("next_record_key is the same as record_key. Make a new one: openssl rand -hex 32")
    with database.writing() as connection:
        key.reload(connection, lock=True)
        if key.secret == secret:
            return False
        ends = [chains.trusted(connection, chains.lock(connection, name)) for name in key.ring.tenants]
        key.store(connection, replace(key.ring, working=(*key.ring.working, secrets.token_bytes(32))), secret)
        for end in ends:  # this entry fixes all before it, whoever may come to hold the old key
            with chains.extending_from(connection, end) as chain:
                chain.add_event("rotation", now)
    return True


def retire_key_file(settings: Settings, key: RecordKey) -> Path | None:
    """Give the next key's file the record key's name, and return where the old key now is.

    Raises BadSetting.
    """
    current, following = key_files(settings)
    if settings.record_key or settings.next_record_key:
        return None
    retired = current.with_name(f"{current.name}.retired-{key.number - 1}")
    try:
        if current.exists():
            # The name may be taken by the key of another database, or of one since restored over.
            while retired.exists() and retired.read_bytes() != current.read_bytes():
                retired = retired.with_name(f"{retired.name}+")
            with suppress(FileExistsError):
                os.link(current, retired)
        following.replace(current)
    except OSError as error:
        raise BadSetting(
            f"{following} is now the record key, but cannot take the place of {current}: {error.strerror}. "
            "Keep the old key for earlier backups, and put the new one there yourself."
        ) from None
    return retired


def is_unfinished(settings: Settings, key: RecordKey) -> bool:
    """Whether a rotation is under way, or was interrupted."""
    return 0 < key.ring.oldest < key.number or (not settings.record_key and key_files(settings)[1].exists())


def _next_from_file(settings: Settings) -> str:
    """Only its maker can read a key's file, so one made with sudo would lock the service out."""
    current, following = key_files(settings)
    if current.exists() and (owner := current.stat().st_uid) not in (0, os.geteuid()):
        raise BadSetting(
            f"Run this as the owner of {current} (uid {owner}), who must be able to read the new key."
        )
    return read_or_create(following)


def reseal(database: Database, key: RecordKey) -> Resealed:
    """Encrypt every body under the working key, and then refuse older ones. It may be stopped and rerun."""
    number = key.number
    passed = [_reseal(database, key, sealed) for sealed in ALL_SEALED]
    with database.writing() as connection:
        key.reload(connection, lock=True)
        key.store(connection, replace(key.ring, oldest=max(number, key.ring.oldest)))
    return Resealed(sum(one.done for one in passed), sum(one.damaged for one in passed))


def _reseal(database: Database, key: RecordKey, sealed: Sealed) -> Resealed:
    table, names = sealed.table, list(sealed.table.primary_key)
    format, body = (table.c[sealed.prefix + name] for name in ("format", "body"))
    page = select(*names, format, func.substr(body, 1, 2, type_=LargeBinary)).order_by(*names).limit(_PAGE)
    this_row = [column == bindparam(f"own_{column.name}") for column in names]
    read, write = select(table).where(*this_row).with_for_update(), update(table).where(*this_row)
    done = damaged = 0
    after: tuple[Any, ...] = ()
    while True:
        with database.reading() as connection:
            rows = connection.execute(page.where(tuple_(*names) > after) if after else page).all()
        if not rows:
            return Resealed(done, damaged)
        after = tuple(rows[-1][:-2])
        old = [
            {f"own_{column.name}": value for column, value in zip(names, which, strict=True)}
            for *which, version, start in rows
            if start is not None and (version != FORMAT or key_number_in(start) != key.number)
        ]
        if not old:
            continue
        with database.writing() as connection:
            key.refresh(connection)
            for which in old:
                row = connection.execute(read, which).mappings().first()
                try:
                    if row and row[body.name] is not None:
                        connection.execute(write, which | sealed.seal(key, row, sealed.open(key, row)))
                        done += 1
                except Unreadable:
                    damaged += 1
        if len(rows) == _PAGE:
            time.sleep(_PAUSE_SECONDS)
