"""How content is laid down in the database: MessagePack, compressed. See docs/security/record.md.

What is stored must open in every later version. A field may be added with a default; anything else
needs a new format in sealing.py and a reader for the old one. tests/cds_service/store keeps a record of each.
"""

import zlib
from datetime import UTC, datetime

import msgspec
import zstandard
from msgspec import Struct
from msgspec.structs import replace

from agents.core.context import Site
from agents.core.pipeline import Result
from agents.core.run import Request
from cds_service.assessment import Assessment, Caller
from cds_service.hooks.cards import Card
from cds_service.hooks.policy import Withheld
from fhir_adapter.chart import Chart

_ZSTANDARD = b"\x28\xb5\x2f\xfd"
_NO_TIME = datetime(1970, 1, 1, tzinfo=UTC)


class Unreadable(Exception):
    """Stored content is damaged, or is of a format that this version does not know."""


class _Content(Struct):
    as_of: datetime
    live: bool
    caller: Caller
    request: Request
    site: Site
    result: Result
    cards: tuple[Card, ...]
    withheld: tuple[Withheld, ...]


class _JustResult(Struct):
    result: Result


class Told(Struct, frozen=True, array_like=True):
    """What a card said, as far as the card policy needs to know."""

    finding_id: str
    occurrence: str | None
    """None for a card with no finding behind it."""
    severity: str
    grade: int


class JobInput(Struct):
    """All that a job reads of a patient. It never calls the EHR, and holds no token."""

    chart: Chart
    caller: Caller
    """Who first asked for it."""
    request: Request = Request()


class _Ids(Struct):
    id: str
    linked_ids: tuple[str, ...] = ()


class Whose(Struct):
    """A snapshot, read no further than its patient's ids."""

    patient: _Ids


def encode_snapshot(chart: Chart) -> bytes:
    """Without the as-of time, so that an unchanged chart is the same bytes from one run to the next."""
    return msgspec.msgpack.encode(replace(chart, as_of=_NO_TIME, live=False))


def encode_content(run: Assessment) -> bytes:
    chart = run.chart
    content = _Content(
        chart.as_of, chart.live, run.caller, run.request, run.site, run.result, run.cards, run.withheld
    )
    return msgspec.msgpack.encode(content)


def decode_run(run_id: str, pipeline: str, content: bytes, snapshot: bytes) -> Assessment:
    stored = msgspec.msgpack.decode(content, type=_Content)
    chart = replace(msgspec.msgpack.decode(snapshot, type=Chart), as_of=stored.as_of, live=stored.live)
    return Assessment(
        run_id,
        pipeline,
        stored.caller,
        stored.request,
        stored.site,
        chart,
        stored.result,
        stored.cards,
        stored.withheld,
    )


def decode_result(content: bytes) -> Result:
    return msgspec.msgpack.decode(content, type=_JustResult).result


def pack(encoded: bytes) -> bytes:
    return zstandard.compress(encoded, 1)


def pack_evenly(encoded: bytes) -> bytes:
    """For a short thing of few kinds, whose length would otherwise tell which kind it is."""
    framed = b"\0" + len(encoded).to_bytes(4) + encoded
    return framed.ljust(len(framed) + -len(framed) % 128, b"\0")


def unpack(packed: bytes) -> bytes:
    """Its first bytes say how it was packed. Format 1 used zlib, which it keeps when it is encrypted."""
    if packed[:1] == b"\0":
        return packed[5 : 5 + int.from_bytes(packed[1:5])]
    try:
        return zstandard.decompress(packed) if packed[:4] == _ZSTANDARD else zlib.decompress(packed)
    except (zlib.error, zstandard.ZstdError):
        raise Unreadable("Its stored content is damaged.") from None


def digested(packed: bytes) -> bytes:
    """What a digest is taken of: the packed bytes, which are fewer, or in format 1 the unpacked ones."""
    return packed if packed[:4] == _ZSTANDARD else unpack(packed)
