"""A temporary folder for patient data, and the key without which what lies there is noise."""

import hashlib
import os
import shutil
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

__all__ = ["Cipher", "Scratch", "scratch_root"]

_PREFIX = "chartside-spool-"
_NONCE_BYTES = 12
_handed_out: set["Scratch"] = set()


def scratch_root() -> str:
    """TMPDIR if it is set. Otherwise /var/tmp, because /tmp is memory on many systems."""
    if chosen := os.environ.get("TMPDIR"):
        return chosen
    return "/var/tmp" if os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()


class Scratch:
    """A file in a folder that only its user can enter, and a key that is never written down.

    The folder is deleted when nothing refers to it or, once it was pickled for another process, when this
    one ends. If this one is killed, the next Scratch deletes it. Raises OSError.
    """

    def __init__(self) -> None:
        root = scratch_root()
        _delete_abandoned(Path(root))
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=root))
        weakref.finalize(self, _delete, folder, _hold(folder), os.getpid())
        self.path, self.key = folder.absolute() / "spool.sqlite", os.urandom(64)

    def __getstate__(self) -> dict[str, object]:
        _handed_out.add(self)
        return {"path": self.path, "key": self.key}


class Cipher:
    def __init__(self, scratch: Scratch) -> None:
        self._aes, self._naming_key = AESGCM(scratch.key[:32]), scratch.key[32:]

    def seal(self, plain: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._aes.encrypt(nonce, plain, None)

    def open(self, sealed: bytes) -> bytes:
        return self._aes.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)

    def alias(self, name: str) -> bytes:
        """What stands for a name in an index."""
        text = name.encode(errors="surrogatepass")
        return hashlib.blake2b(text, key=self._naming_key, digest_size=16).digest()


def _hold(folder: Path) -> int | None:
    """Lock a folder until the descriptor is closed. None if it is held already, or cannot be locked."""
    if sys.platform == "win32":
        return None
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


def _delete_abandoned(root: Path) -> None:
    for folder in root.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            # One that has no file yet may be about to be locked.
            if (folder / "spool.sqlite").exists() and (lock := _hold(folder)) is not None:
                _delete(folder, lock, os.getpid())


def _delete(folder: Path, lock: int | None, owner: int) -> None:
    if os.getpid() == owner:  # a forked worker must leave it to its parent
        shutil.rmtree(folder, ignore_errors=True)
    if lock is not None:
        os.close(lock)
