"""What an EHR publishes about its authorisation server."""

import time
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import msgspec
from msgspec import Struct

from cds_service.addresses import is_loopback_url
from cds_service.small_fetch import FetchFailed, small_fetch
from cds_service.smart import stops
from cds_service.tenants import Tenant

T = TypeVar("T")

_FRESH_SECONDS = 600
_TIMEOUT_SECONDS = 10
_MAX_KEPT = 256


class Configuration(Struct, frozen=True):
    authorization_endpoint: str
    token_endpoint: str
    issuer: str | None = None
    jwks_uri: str | None = None
    capabilities: tuple[str, ...] | None = None


class Discovery:
    """Keeps each answer for ten minutes, so that strangers' launches cannot flood an EHR."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[float, Configuration]] = {}

    def of(self, fhir_server: str, tenant: Tenant) -> Configuration:
        """Raises Stop."""
        read_at, known = self._known.get(fhir_server, (0, None))
        if known and time.monotonic() - read_at < _FRESH_SECONDS:
            return known
        found = fetch(f"{fhir_server}/.well-known/smart-configuration", Configuration)
        found = msgspec.structs.replace(
            found,
            authorization_endpoint=endpoint(found.authorization_endpoint, fhir_server, tenant),
            token_endpoint=endpoint(found.token_endpoint, fhir_server, tenant),
        )
        if len(self._known) >= _MAX_KEPT:
            self._known.clear()
        self._known[fhir_server] = time.monotonic(), found
        return found


def endpoint(named: str, fhir_server: str, tenant: Tenant) -> str:
    """An address that the EHR gave, made absolute, if it is as safe as the EHR's own. Raises Stop."""
    try:
        url = urljoin(f"{fhir_server}/", named)
        scheme, on_this_machine = urlsplit(url).scheme, is_loopback_url(url)
    except ValueError:
        raise stops.ehr_failed("the EHR names an endpoint that is no URL") from None
    plain_allowed = on_this_machine or bool(tenant.ehr and tenant.ehr.allow_http)
    if not url.isprintable() or (scheme != "https" and not (scheme == "http" and plain_allowed)):
        raise stops.ehr_failed(f"the EHR names {url!r}, which is not https")
    if on_this_machine and not is_loopback_url(fhir_server):
        raise stops.ehr_failed(f"the EHR names {url!r}, which is on this machine")
    return url


def fetch(url: str, shape: type[T]) -> T:
    """Raises Stop."""
    status, body = call("GET", url)
    if status != 200:
        raise stops.ehr_failed(f"{url} answered {status}")
    return decode(body, shape, url)


def decode(body: bytes, shape: type[T], url: str) -> T:
    try:
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=shape, strict=False)
    except msgspec.ValidationError as error:
        raise stops.ehr_failed(f"the answer of {url} is not as SMART specifies: {error}") from None
    except (ValueError, RecursionError):
        raise stops.ehr_failed(f"the answer of {url} is not JSON") from None


def call(method: str, url: str, **options: Any) -> tuple[int, bytes]:
    """The status and the body. A redirect is not followed. Raises Stop."""
    try:
        return small_fetch(method, url, _TIMEOUT_SECONDS, **options)
    except FetchFailed as error:
        raise stops.ehr_failed(str(error)) from None
