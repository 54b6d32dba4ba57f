"""An EHR's public keys: cached, and fetched again when it rotates them."""

import json
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from cds_service.settings import Ehr
from cds_service.small_fetch import FetchFailed, small_fetch

log = logging.getLogger(__name__)

FRESH_SECONDS = 600
"""So a key that the EHR has withdrawn is honoured for this long at most, while its key set can be read."""
STALE_SECONDS = 24 * 3600
"""How long known keys serve when the key set cannot be read."""
RETRY_SECONDS = 10
"""Between readings that an unknown key id or a failure brings on, so that callers cannot flood the EHR."""

_TIMEOUT_SECONDS = 1.5

Jwk = dict[str, Any]


class KeysUnavailable(Exception):
    pass


class KeySet:
    def __init__(self, ehr: Ehr, clock: Callable[[], float] = time.monotonic) -> None:
        self._ehr = ehr
        self._clock = clock
        self._lock = threading.Lock()
        self._keys: list[Jwk] = []
        self._read_at = self._retried_at = -float("inf")
        self._problem: str | None = None

    def find(self, key_id: str) -> list[Jwk]:
        """The keys with this id, of which there may be one for each type. Raises KeysUnavailable."""
        known = self._with_id(key_id)
        # While one thread reads the key set, the others make do with a key that they already have.
        if (not known or self._age() > FRESH_SECONDS) and self._lock.acquire(
            timeout=0 if known else _TIMEOUT_SECONDS
        ):
            try:
                self._refresh(key_id)
            finally:
                self._lock.release()
        found = self._with_id(key_id)
        if not found and (self._problem or not self._keys):
            raise KeysUnavailable(self._problem or "it is slow to answer")
        return found

    def read(self) -> list[Jwk]:
        """The signing keys as they stand now. Raises KeysUnavailable."""
        try:
            content = self._ehr.jwks_file.read_bytes() if self._ehr.jwks_file else self._download()
            keys = [key for key in json.loads(content)["keys"] if key.get("use", "sig") == "sig"]
        except OSError as error:
            raise KeysUnavailable(f"{self._ehr.jwks_file}: {error.strerror}") from None
        except FetchFailed as error:
            raise KeysUnavailable(str(error)) from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise KeysUnavailable('it is not a JSON Web Key Set, {"keys": [...]}') from None
        return keys

    def _age(self) -> float:
        return self._clock() - self._read_at

    def _with_id(self, key_id: str) -> list[Jwk]:
        return [key for key in self._keys if key.get("kid") == key_id] if self._age() <= STALE_SECONDS else []

    def _refresh(self, key_id: str) -> None:
        due = self._age() > FRESH_SECONDS
        if not due and self._with_id(key_id):
            return
        if self._problem or not due:
            if self._clock() - self._retried_at < RETRY_SECONDS:
                return
            self._retried_at = self._clock()
        try:
            self._keys = self.read()
            self._read_at, self._problem = self._clock(), None
        except KeysUnavailable as error:
            self._retried_at, self._problem = self._clock(), str(error)
            log.error("The keys of %s cannot be read: %s", self._ehr.name, error)

    def _download(self) -> bytes:
        status, content = small_fetch("GET", self._ehr.jwks_url or "", _TIMEOUT_SECONDS)
        if status != 200:
            raise KeysUnavailable(f"{self._ehr.jwks_url} answered {status}")
        return content
