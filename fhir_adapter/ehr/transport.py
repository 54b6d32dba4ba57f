"""HTTP to one FHIR server: bounded in time and size, and never to any other address.

This uses httpcore, the layer under httpx. httpx logs each URL, keeps cookies from one user's call for the
next, and times each read rather than the call, so a server that drips bytes could hold a thread for ever.
"""

import ipaddress
import logging
import re
import ssl
import time
import urllib.request
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from queue import Empty, LifoQueue
from typing import Any
from urllib.parse import unquote, urlsplit

import httpcore

from fhir_adapter.ehr import reasons
from fhir_adapter.ehr.addresses import Address, within
from fhir_adapter.ehr.calls import MAX_ANSWER_BYTES, Allowance, Call, Reply, WaitingRoom

log = logging.getLogger(__name__)
logging.getLogger("httpcore").setLevel(logging.INFO)  # at DEBUG it prints headers, which may hold URLs

_MAX_REDIRECTS = 4
_MAX_RETRIES = 2
_PAUSE = 0.05
_IDLE_SECONDS = 60
_REDIRECTS = (301, 302, 303, 307, 308)
_PASSING = (429, 502, 503, 504)
_TOKEN = re.compile(r"[\x20-\x7e]+")
_PROBLEMS = {
    401: reasons.NOT_SIGNED_IN,
    403: reasons.FORBIDDEN,
    404: reasons.NOT_FOUND,
    410: reasons.NOT_FOUND,
    429: reasons.BUSY,
    503: reasons.BUSY,
    504: reasons.TOO_SLOW,
} | dict.fromkeys((400, 406, 413, 414, 422, 431, 501), reasons.REFUSED)


class _TooLarge(Exception):
    pass


class Pool:
    """The threads and connections for one server. Its size is the cap on calls in flight."""

    def __init__(self, base: Address, size: int) -> None:
        self.waiting_room = WaitingRoom()
        self._base = base
        self._tls = tls_context() if base.scheme == "https" else None
        self._threads = ThreadPoolExecutor(size, thread_name_prefix="fhir")
        self._idle: LifoQueue[Line] = LifoQueue()  # the last one used is the likeliest to be open still
        self._closed = False

    def submit(self, call: Call, token: str | None, allowance: Allowance) -> Future[Reply]:
        try:
            return self._threads.submit(copy_context().run, self._run, call, token, allowance)
        except RuntimeError:  # closed, or the process can start no more threads
            refused: Future[Reply] = Future()
            refused.set_result(Reply(reasons.UNREACHABLE))
            return refused

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._close_idle()

    def _close_idle(self) -> None:
        with suppress(Empty):
            while True:
                self._idle.get_nowait().http.close()

    def _run(self, call: Call, token: str | None, allowance: Allowance) -> Reply:
        if token and not _TOKEN.fullmatch(token):
            return Reply(reasons.NOT_SIGNED_IN)
        try:
            with self._line() as line:
                line.deadline = allowance.deadline
                return self._get(line, call, token, allowance)
        except Exception as error:  # its message may hold the URL or the token, so only its type is logged
            log.warning("A FHIR call failed: %s", type(error).__name__)
            return Reply(reasons.UNREACHABLE)

    @contextmanager
    def _line(self) -> Iterator["Line"]:
        try:
            line = self._idle.get_nowait()
        except Empty:
            line = Line(self._tls, proxy_for(self._base))
        try:
            yield line
        finally:
            self._idle.put(line)
            if self._closed:
                self._close_idle()

    def _get(self, line: "Line", call: Call, token: str | None, allowance: Allowance) -> Reply:
        """Follow redirects within the server, and try again after a passing fault if there is time."""
        redirects = retries = 0
        while True:
            reply, headers = _exchange(line, call, token, allowance)
            if reply.status:
                self.waiting_room.note_answer()
            if reply.status in _REDIRECTS and "location" in headers:
                address = within(self._base, headers["location"], call.address)
                if address is None or redirects == _MAX_REDIRECTS:
                    return Reply(reasons.LOOP if address else reasons.ELSEWHERE, reply.status)
                call, redirects = call._replace(address=address), redirects + 1
            elif retries < _MAX_RETRIES and (
                reply.status in _PASSING or reply.problem == reasons.UNREACHABLE
            ):
                pause = max(retry_after(headers.get("retry-after", "")), _PAUSE * 2**retries)
                if pause + _PAUSE > allowance.seconds:
                    return reply
                time.sleep(pause)
                retries += 1
            else:
                return reply


def _exchange(
    line: "Line", call: Call, token: str | None, allowance: Allowance
) -> tuple[Reply, dict[str, str]]:
    address = call.address
    url = httpcore.URL(scheme=address.scheme, host=address.host, port=address.port, target=address.target)
    sent = [
        ("Host", address.authority),
        ("Accept", call.accept),
        ("Accept-Encoding", "gzip"),
        ("Cache-Control", "no-cache"),  # or HAPI repeats its last answer to the same search for a minute
        ("User-Agent", "chartside"),
        *([("Authorization", f"Bearer {token}")] if token else []),
    ]
    try:
        with line.http.stream("GET", url, headers=sent) as response:
            status = response.status
            headers = {
                name.decode("latin-1").lower(): text.decode("latin-1") for name, text in response.headers
            }
            if not 200 <= status < 300:
                if re.fullmatch(r"\d{1,4}", headers.get("content-length", "")):
                    response.read()  # a short body is cheaper than a new connection
                return Reply(_PROBLEMS.get(status, reasons.FAILED), status), headers
            body = _body(response.iter_stream(), headers.get("content-encoding", ""), allowance)
            return Reply(None, status, headers.get("content-type", ""), body), headers
    except httpcore.TimeoutException:
        return Reply(reasons.TOO_SLOW), {}
    except _TooLarge:
        return Reply(reasons.TOO_MUCH, status), {}
    except zlib.error:
        return Reply(reasons.UNREADABLE, status), {}
    except (httpcore.NetworkError, httpcore.ProtocolError, httpcore.ProxyError) as error:
        untrusted = any(isinstance(cause, ssl.SSLCertVerificationError) for cause in error.args)
        return Reply(reasons.UNTRUSTED if untrusted else reasons.UNREACHABLE), {}


def _body(chunks: Iterable[bytes], encoding: str, allowance: Allowance) -> bytes:
    compressed = encoding.strip().lower() in ("gzip", "x-gzip", "deflate")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32) if compressed else None
    parts, room = [], MAX_ANSWER_BYTES
    for chunk in chunks:
        part = inflater.decompress(chunk, room + 1) if inflater else chunk
        size = max(len(part), len(chunk))
        room -= size
        allowance.bytes -= size
        if room < 0 or allowance.bytes < 0:
            raise _TooLarge
        parts.append(part)
    if inflater and not inflater.eof:
        raise zlib.error("The compressed stream stops short.")
    return b"".join(parts)


def retry_after(header: str) -> float:
    """Seconds to wait, from a number of them or a date."""
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(header)
        return max(0.0, mktime_tz(date) - time.time() if date else float(header))
    return 0.0


class Line(httpcore.NetworkBackend):
    """One connection, used by one thread at a time, on which every wait ends at `deadline`."""

    def __init__(self, tls: ssl.SSLContext | None, proxy: httpcore.Proxy | None) -> None:
        self.deadline = 0.0
        self.http = httpcore.ConnectionPool(
            tls, proxy, max_connections=1, keepalive_expiry=_IDLE_SECONDS, network_backend=self
        )

    def seconds(self) -> float:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise httpcore.ReadTimeout
        return min(left, 3600)

    def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore.NetworkStream:
        return TimedStream(httpcore.SyncBackend().connect_tcp(host, port, self.seconds()), self)


class TimedStream(httpcore.NetworkStream):
    def __init__(self, stream: httpcore.NetworkStream, line: Line) -> None:
        self._stream = stream
        self._line = line

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, self._line.seconds())

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._stream.write(buffer, self._line.seconds())

    def close(self) -> None:
        self._stream.close()

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.NetworkStream:
        seconds = max(0.001, min(self._line.deadline - time.monotonic(), 3600))  # a failure closes the socket
        return TimedStream(self._stream.start_tls(ssl_context, server_hostname, seconds), self._line)

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)


@cache
def tls_context() -> ssl.SSLContext:
    """Trusts the system's authorities (or SSL_CERT_FILE), where a hospital puts its own, and certifi's."""
    return httpcore.default_ssl_context()


def proxy_for(base: Address) -> httpcore.Proxy | None:
    """The environment's proxy, unless the server is on this machine or in NO_PROXY."""
    with suppress(ValueError):
        if base.host == "localhost" or ipaddress.ip_address(base.host).is_loopback:
            return None
    url = urllib.request.getproxies().get(base.scheme)
    if not url or urllib.request.proxy_bypass(base.authority):
        return None
    parts = urlsplit(url if "://" in url else f"http://{url}")
    credentials = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
    return httpcore.Proxy(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", auth=credentials)
