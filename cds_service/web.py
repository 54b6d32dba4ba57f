"""What all routes share: reading a body, answering in JSON, and what a page may load."""

from collections.abc import Sequence
from contextvars import ContextVar

import msgspec
from flask import Response, request
from werkzeug.exceptions import RequestEntityTooLarge

from cds_service.refusal import Refusal

FHIR_JSON = "application/fhir+json"

THREADS = 32
"""Per worker. A hook that waits for a slow EHR holds one, so there are many more than cores."""
THREAD_WAIT = ContextVar("seconds waited for a thread", default=0.0)
"""Of this request. The worker sets it."""

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'"
)


def request_body() -> bytes:
    if (request.content_encoding or "identity").lower() != "identity":
        raise Refusal(415, "not-supported", "A compressed body cannot be read. Send plain JSON.")
    body = request.get_data(cache=False)
    # A chunked body has no length to refuse it by, and is cut off silently at the limit.
    if request.content_length is None and len(body) == request.max_content_length:
        raise RequestEntityTooLarge
    return body


def bearer_token() -> bytes:
    """Empty if the request has none."""
    scheme, _, token = request.headers.get("Authorization", "").strip().partition(" ")
    return token.strip().encode() if scheme.lower() == "bearer" else b""


def json_response(content: object, status: int = 200, mimetype: str = "application/json") -> Response:
    return Response(msgspec.json.encode(content), status, mimetype=mimetype)


def page_policy(response: Response, frame_ancestors: Sequence[str] = ()) -> Response:
    """Nothing inline and nothing from elsewhere; only those origins may embed it; no URL of ours leaves."""
    ancestors = " ".join(frame_ancestors) or "'none'"
    response.headers["Content-Security-Policy"] = f"{_POLICY}; frame-ancestors {ancestors}"
    response.headers["Referrer-Policy"] = "same-origin"
    return response
