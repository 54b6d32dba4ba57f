"""Cookies that come back inside a cross-site iframe.

A browser sends one there only if it is SameSite=None and Secure and, where third-party cookies are blocked,
Partitioned. Not every client returns a Secure cookie over http, even to loopback, so there it has a twin.
"""

from datetime import timedelta

from flask import Response, request

_TWIN = "-http"


def set_cookie(response: Response, name: str, value: str, path: str, life: timedelta, https: bool) -> None:
    """A `life` of zero removes it."""
    response.set_cookie(
        name, value, life, path=path, httponly=True, secure=True, samesite="None", partitioned=True
    )
    if not https:
        response.set_cookie(name + _TWIN, value, life, path=path, httponly=True, samesite="Lax")


def get_cookie(name: str, https: bool) -> str | None:
    return request.cookies.get(name) or (None if https else request.cookies.get(name + _TWIN))
