"""Calling an EHR for something small, such as its keys, so that it can neither hold us up nor fill memory."""

import time
from functools import cache
from typing import Any

import httpx

from cds_service.addresses import is_loopback_url

__all__ = ["FetchFailed", "small_fetch"]

_MAX_BYTES = 1 << 20
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "identity"}

_trust = cache(httpx.create_ssl_context)
"""Reading the trusted certificates takes longer than a call does."""


class FetchFailed(Exception):
    pass


def small_fetch(method: str, url: str, seconds: float, **options: Any) -> tuple[int, bytes]:
    """The status and the body. A redirect is not followed. Raises FetchFailed."""
    options |= {"headers": _HEADERS, "verify": _trust(), "trust_env": not is_loopback_url(url)}
    give_up, body = time.monotonic() + seconds, b""
    try:
        with httpx.stream(method, url, timeout=seconds, **options) as response:
            # One piece of "gzip, gzip" may unpack to gigabytes.
            if response.headers.get("Content-Encoding", "identity").lower() not in ("identity", "gzip"):
                raise FetchFailed(f"the answer of {url} is compressed, and not with gzip alone")
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > _MAX_BYTES or time.monotonic() > give_up:
                    raise FetchFailed(f"the answer of {url} is too large or too slow")
            return response.status_code, body
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise FetchFailed(f"{url} did not answer: {type(error).__name__}") from None
