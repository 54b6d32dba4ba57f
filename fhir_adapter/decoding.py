"""JSON to resource views. What is merely misshapen is mended; what cannot be read is named."""

import codecs
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, get_args

import msgspec
from msgspec import Raw, Struct, inspect

from fhir_adapter.resource_types import RESOURCE_TYPES
from fhir_adapter.resources import AnyResource, OperationOutcome, Patient, Reference, WholeBundle

__all__ = [
    "MOST_IN_ONE_GO",
    "UNREADABLE",
    "VIEWS",
    "Json",
    "Malformed",
    "Whole",
    "decode_part",
    "decode_resource",
    "decode_whole",
    "mend_text",
]

T = TypeVar("T")
Json = bytes | Raw

UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
"""All that msgspec raises on bad input."""

VIEWS: dict[str, type] = {view.__name__: view for view in get_args(AnyResource)}

_RESOURCE: msgspec.json.Decoder[AnyResource] = msgspec.json.Decoder(AnyResource)
Whole = WholeBundle | Patient | OperationOutcome
"""What an EHR usually answers, if nothing is wrong with it."""
_WHOLE: msgspec.json.Decoder[Whole] = msgspec.json.Decoder(Whole)
MOST_IN_ONE_GO = 16 << 20
"""Bytes. The entries of a larger Bundle are counted against the limit before they take up memory."""
_FIELDS = msgspec.json.Decoder(dict[str, Raw])
_TYPES_IN_ANY_CASE = {name.lower(): name for name in RESOURCE_TYPES}
# Without these a resource would say something else: whose it is, whether it stands, what, when, how much.
_ESSENTIAL = re.compile(
    r"Patient\.link|\w+\.(?:subject|patient|\w*[sS]tatus|code|doNotPerform|period|entry|issue"
    r"|(?:effective|value|abatement|performed|medication)\w+)"
)
_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)
_STRAY_BYTES = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


class Malformed(Struct, frozen=True):
    """Something that stood where a resource belongs and could not be read."""

    problem: str
    """What was wrong, without any of its content."""
    type: str = ""
    id: str = ""
    subject: str = ""

    @property
    def source(self) -> str:
        return f"{self.type}/{self.id}" if self.type and self.id else self.type or "(not a resource)"


def decode_resource(json: Json) -> AnyResource | Malformed | None:
    """One resource; None if it is of a type that Chartside has no use for, such as Claim.

    A field that cannot be read, and that the resource makes sense without, is named in its `unread`.
    """
    try:
        return _RESOURCE.decode(json)
    except UNREADABLE:
        return _decode_misshapen(json)


def decode_whole(json: Json) -> AnyResource | Malformed | None:
    """Like `decode_resource`, but a Bundle that has nothing wrong with it comes with its entries read."""
    if len(json) <= MOST_IN_ONE_GO:
        with suppress(*UNREADABLE):
            return _WHOLE.decode(json)
    return decode_resource(json)


def decode_part(json: Json, shape: type[T]) -> T | None:
    """A part of a resource that its view left undecoded; None if it is absent or unreadable."""
    try:
        return msgspec.json.decode(json, type=shape) if len(json) else None
    except UNREADABLE:
        try:
            mended = _mend(msgspec.json.decode(mend_text(json)), _type_info(shape))
            return msgspec.json.decode(msgspec.json.encode(mended), type=shape, strict=False)
        except UNREADABLE:
            return None


def mend_text(json: Json) -> bytes:
    """The same JSON without the flaws of encoding for which a parser would refuse all of it.

    A byte order mark goes, a stray byte is read as Latin-1, and half a surrogate pair becomes U+FFFD.
    """
    text = bytes(json).removeprefix(codecs.BOM_UTF8)
    try:
        text.decode()
    except UnicodeDecodeError:
        text = text.decode(errors="surrogateescape").translate(_STRAY_BYTES).encode()
    return _ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], text)


def _decode_misshapen(json: Json) -> AnyResource | Malformed | None:
    try:
        fields = _FIELDS.decode(json)
    except UNREADABLE:
        try:
            fields = _FIELDS.decode(mend_text(json))
        except UNREADABLE:
            return Malformed("it is not a JSON object")
    written = (decode_part(fields.get("resourceType", b""), str) or "").strip()
    if not written:
        return Malformed("it has no resourceType")
    if (name := _TYPES_IN_ANY_CASE.get(written.lower())) is None:
        return Malformed("its resourceType is not one that FHIR R4 defines")
    return _decode_by_field(name, fields) if name in VIEWS else None


def _decode_by_field(name: str, fields: dict[str, Raw]) -> AnyResource | Malformed:
    values: dict[str, Any] = {}
    unread = []
    for field in _fields_of(VIEWS[name]):
        raw = fields.get(field.encode_name)
        if raw is None or raw == Raw(b"null"):
            continue
        if (value := decode_part(raw, field.type)) is None:
            unread.append(field.encode_name)
            value = _readable_items(raw, field.type)
        if value is not None:
            values[field.name] = value
    if lost := next((field for field in unread if _ESSENTIAL.fullmatch(f"{name}.{field}")), None):
        subject = values.get("subject") or values.get("patient") or Reference()
        return Malformed(f"{lost} has the wrong type", name, values.get("id", ""), subject.reference or "")
    resource: AnyResource = VIEWS[name](**values | {"unread": tuple(unread)})
    return resource


def _readable_items(raw: Raw, shape: Any) -> tuple[Any, ...] | None:
    """What can be read of a list that cannot be read whole."""
    with suppress(*UNREADABLE):
        parts = [decode_part(b"[%b]" % item, shape) for item in msgspec.json.decode(raw, type=list[Raw])]
        return tuple(item for part in parts if isinstance(part, tuple) for item in part) or None
    return None


_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)
_fields_of = cache(msgspec.structs.fields)


def _mend(value: Any, expected: inspect.Type) -> Any:
    """Undo the slips that leave no doubt: null for absent, one item for a list, a number for a code."""
    options = expected.types if isinstance(expected, inspect.UnionType) else (expected,)
    many = next((o for o in options if isinstance(o, inspect.VarTupleType)), None)
    struct = next((o for o in options if isinstance(o, inspect.StructType)), None)
    if many:
        items = value if isinstance(value, list) else [value]
        return [_mend(item, many.item_type) for item in items if item is not None]
    if struct and isinstance(value, list) and len(value) == 1:
        value = value[0]
    if struct and struct.cls is Reference and isinstance(value, str):
        value = {"reference": value}
    if struct and isinstance(value, dict):
        fields = (f for f in struct.fields if value.get(f.encode_name) is not None)
        mended = {f.encode_name: _mend(value[f.encode_name], f.type) for f in fields}
        return mended | ({struct.tag_field: struct.tag} if struct.tag_field else {})
    if type(value) is int and isinstance(options[0], inspect.StrType):
        return str(value)
    return value
