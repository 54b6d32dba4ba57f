"""JSON request bodies: their encoding, and the limit on their nesting."""

import json
from contextlib import suppress
from typing import TypeVar

import msgspec

from cds_service.nesting import nested_beyond
from cds_service.refusal import Refusal
from fhir_adapter.decoding import MOST_IN_ONE_GO, UNREADABLE, mend_text

T = TypeVar("T")

MAX_NESTING = 100


def utf8_json(body: bytes) -> bytes:
    """The body as UTF-8 with no byte-order mark. Refuses one that is empty or nested too deeply."""
    if not body or body.isspace():
        raise Refusal(400, "structure", "The body is empty. Send JSON.")
    if (encoding := json.detect_encoding(body)) != "utf-8":
        try:
            body = body.decode(encoding).encode()
        except UnicodeError:
            raise Refusal(400, "structure", "The body is not JSON text in UTF-8.") from None
    if nested_beyond(body, MAX_NESTING):
        raise Refusal(
            400, "too-costly", f"The JSON is nested more than {MAX_NESTING} levels deep, the limit."
        )
    return body


def decode_body(body: bytes, shape: type[T], what: str, hoped: type[T] | None = None) -> T:
    """`hoped` is a stricter shape to try first, which leaves less to be decoded later. Raises Refusal."""
    body = utf8_json(body)
    if hoped and len(body) <= MOST_IN_ONE_GO:
        with suppress(*UNREADABLE):
            return msgspec.json.decode(body, type=hoped)
    try:
        try:
            return msgspec.json.decode(body, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError):  # half an emoji in one note must not cost the chart
            return msgspec.json.decode(mend_text(body), type=shape)
    except msgspec.ValidationError as error:
        raise Refusal(400, "invalid", f"This is not {what}: {error}.") from None
    except msgspec.DecodeError as error:
        raise Refusal(400, "structure", f"The body is not valid JSON. {error}.") from None
