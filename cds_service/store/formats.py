"""How content is laid down in the database: MessagePack, compressed with zlib. See docs/security/record.md.

What is stored must open in every later version. A field may be added with a default; anything else
needs a new FORMAT and a reader for the old one. tests/cds_service/store keeps a record of each format.
"""

import zlib
from datetime import UTC, datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agents.core.context import Site
from agents.core.pipeline import Result
from agents.core.run import Request
from cds_service.assessment import Assessment, Caller
from cds_service.hooks.cards import Card
from cds_service.hooks.policy import Withheld
from fhir_adapter.chart import Chart

FORMAT = 1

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


class JobInput(Struct):
    """All that a job reads of a patient. It never calls the EHR, and holds no token."""

    chart: Chart
    caller: Caller
    """Who first asked for it."""
    request: Request = Request()


def encode_job_input(given: JobInput) -> bytes:
    return msgspec.msgpack.encode(given)


def decode_job_input(encoded: bytes) -> JobInput:
    return msgspec.msgpack.decode(encoded, type=JobInput)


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


def pack(encoded: bytes) -> dict[str, object]:
    """The `format` and `body` columns."""
    return {"format": FORMAT, "body": zlib.compress(encoded, 1)}


def unpack(format: int, body: bytes) -> bytes:
    if format != FORMAT:
        raise Unreadable(f"It is in format {format}, which needs a newer Chartside.")
    try:
        return zlib.decompress(body)
    except zlib.error:
        raise Unreadable("Its stored content is damaged.") from None
