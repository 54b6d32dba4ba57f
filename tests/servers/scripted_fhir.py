"""A small FHIR server on loopback that searches and pages the resources it is given, and misbehaves to order.

    with ScriptedFhir(patient(), observation("sodium", 140), page_size=5, delay=0.05) as fhir:
        fhir.on("AllergyIntolerance", Answer(403))        # a regular expression, sought in the decoded URL
        fhir.on("Observation", Answer(429), times=1)
        ...                                               # call fhir.url
        assert len(fhir.requests) == 14

`vendor` is "plain", "epic", "cerner" or "hapi". The quirks are those in the vendors' documents and recorded
traffic; neither Epic nor Cerner was tried live. Results come in the order given, so the oldest may be first.
"""

import base64
import itertools
import json
import re
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from fhir_adapter.times import EARLIEST, LATEST, parse_time

__all__ = ["Answer", "Request", "ScriptedFhir", "epic_outcome", "searchset"]

_time = cache(parse_time)
_FHIR_JSON = "application/fhir+json"
_DATES = {
    "date": (
        "effectiveDateTime",
        "effectivePeriod",
        "period",
        "performedDateTime",
        "performedPeriod",
        "date",
    ),
    "authoredon": ("authoredOn",),
    "authored": ("authoredOn",),
    "started": ("started",),
}
_TOKENS = {"code": "code", "category": "category", "clinical-status": "clinicalStatus"}
_INCLUDES = {"medication": "medicationReference", "endpoint": "endpoint"}
_EPIC_ISSUES = {4101: "processing", 4119: "processing", 59204: "suppressed", 59108: "required"}


@dataclass
class Answer:
    status: int = 200
    body: dict | str | bytes | Iterable[bytes] = b""
    """JSON, text, bytes, or chunks, which may be endless."""
    headers: dict = field(default_factory=dict)
    delay: float = 0.0
    """Seconds of silence first. A long one ends when the server stops."""
    drip: float = 0.0
    """Seconds between single bytes, from the status line on."""
    hang_up: bool = False
    """Close the connection without a word."""


@dataclass
class Request:
    target: str
    """As it was sent."""
    path: str
    """Below the base, such as "Observation" or "Patient/p1"."""
    query: list
    headers: dict
    """With names in lower case."""

    def values(self, name):
        return [value for key, value in self.query if key == name]


def searchset(*resources, next=None, **fields):
    """A page of search results."""
    entries = {"entry": [{"resource": resource} for resource in resources]} if resources else {}
    links = {"link": [{"relation": "next", "url": next}]} if next else {}
    return {"resourceType": "Bundle", "type": "searchset"} | entries | links | fields


def epic_outcome(number, severity="warning"):
    """4101: no results. 4119: may be partial. 59204: withheld. 59108: a parameter is missing."""
    details = {"coding": [{"system": "urn:oid:1.2.840.114350.1.13.0.1.7.2.657369", "code": str(number)}]}
    issue = {"severity": severity, "code": _EPIC_ISSUES[number], "details": details}
    return {"resourceType": "OperationOutcome", "issue": [issue]}


class ScriptedFhir:
    """`page_size` is the most on a page, `delay` the seconds that each call takes, `token` the bearer token
    that it demands, `refuses` the search parameters that get 400, and `tls` a server's SSLContext."""

    def __init__(
        self, *resources, page_size=200, delay=0.0, token=None, vendor="plain", refuses=(), tls=None
    ):
        self.page_size, self.delay, self.token, self.vendor = page_size, delay, token, vendor
        self.refuses = set(refuses) | ({"_sort", "_include"} if vendor == "cerner" else set())
        self.requests = []
        self.connections = 0
        self.most_in_flight = 0
        self._by_type = {}
        self._rows = {}
        self._by_code = {}
        self._script = []
        self._searches = []
        self._cache = {}
        self._sockets = set()
        self._in_flight = 0
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self.add(*resources)
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.fhir = self
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}/fhir"
        self._thread = threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True)
        self._thread.start()

    def add(self, *resources):
        """Serve these too. A Bundle stands for its entries."""
        for resource in resources:
            if resource["resourceType"] == "Bundle":
                self.add(*(entry["resource"] for entry in resource.get("entry", ())))
            else:
                self._by_type.setdefault(resource["resourceType"], {})[resource["id"]] = resource
                if resource["resourceType"] == "Observation":
                    row = self._rows.setdefault(resource["id"], len(self._rows))
                    for coding in resource.get("code", {}).get("coding", ()):
                        self._by_code.setdefault(coding.get("code"), []).append(row)

    def on(self, pattern, answer, times=None):
        """Answer matching requests so, `times` times or always. The latest rule that matches wins.

        `answer` is an Answer, a resource, or a function from the Request to either (or None, for the usual).
        """
        turns = itertools.repeat(True) if times is None else itertools.repeat(True, times)
        self._script.insert(0, (re.compile(pattern), answer, turns))

    def close(self):
        self._stopped.set()
        self._http.shutdown()
        for connection in list(self._sockets):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._http.server_close()
        self._thread.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def usual_answer(self, request):
        """What the server says when no rule applies."""
        if self.token and request.headers.get("authorization") != f"Bearer {self.token}":
            return Answer(401)
        if cursor := request.values("_getpages") or request.values("sessionID"):
            return self._page(*map(int, cursor[0].split("-")))
        kind, _, name = request.path.partition("/")
        if not name:
            return self._search(kind, request)
        if (resource := self._by_type.get(kind, {}).get(name.partition("/_history")[0])) is None:
            return Answer(404, "<html>Not found</html>", {"Content-Type": "text/html"})
        accept = request.headers.get("accept", _FHIR_JSON)
        if kind != "Binary" or accept == _FHIR_JSON:
            return Answer(body=resource)
        if self.vendor == "cerner" and accept != resource["contentType"].partition(";")[0]:
            return Answer(406)
        return Answer(200, base64.b64decode(resource["data"]), {"Content-Type": resource["contentType"]})

    def _answer(self, request):
        for pattern, answer, turns in self._script:
            if pattern.search(unquote(request.target)) and next(turns, False):
                answer = answer(request) if callable(answer) else answer
                if answer is not None:
                    return answer if isinstance(answer, Answer) else Answer(body=answer)
        return self.usual_answer(request)

    def _search(self, kind, request):
        names = {name for name, _ in request.query}
        known = {"patient", "subject", "_id", "status", "_count", "_sort", "_include", *_DATES, *_TOKENS}
        if names - (known - self.refuses):
            return Answer(400, {"resourceType": "OperationOutcome", "issue": [{"severity": "error"}]})
        if self.vendor == "epic" and kind == "Observation" and not names & {"category", "code"}:
            return Answer(400, epic_outcome(59108, "fatal"))
        found = list(self._by_type.get(kind, {}).values())
        if kind == "Observation" and (codes := request.values("code")):  # the index keeps a long chart quick
            rows = {
                row for code in _options(codes[0]) for row in self._by_code.get(code.split("|", 1)[-1], ())
            }
            found = [found[row] for row in sorted(rows)]
        for name, value in request.query:
            found = list(filter(_test(name, value), found))
        if self.vendor == "epic":
            found.sort(key=lambda resource: json.dumps(resource.get("code")))
        elif self.vendor == "cerner" or request.values("_sort") == ["-date"]:
            found.sort(key=lambda resource: _span(resource, "date") or (EARLIEST,), reverse=True)
        if self.vendor == "hapi" and "no-cache" not in request.headers.get("cache-control", ""):
            found = self._cache.setdefault(request.target, found)
        size = min([self.page_size, *map(int, request.values("_count"))])
        with self._lock:
            self._searches.append((kind, found, size, request.values("_include")))
            number = len(self._searches) - 1
        return self._page(number, 0)

    def _page(self, number, start):
        if number >= len(self._searches):
            return Answer(410)
        kind, found, size, includes = self._searches[number]
        matches = found[start : start + size]
        links = [link for r in matches for i in includes for link in _list(r.get(_INCLUDES[i.split(":")[1]]))]
        names = dict.fromkeys(link.get("reference", "").partition("/")[::2] for link in links)
        extras = [r for kind, name in names if (r := self._by_type.get(kind, {}).get(name))]
        following = f"/{kind}?sessionID=" if self.vendor == "epic" else "?_getpages="
        more = f"{self.url}{following}{number}-{start + size}" if start + size < len(found) else None
        if self.vendor == "epic" and not found:
            extras = [epic_outcome(4101)]
        total = {"plain": {"total": len(found)}, "epic": {"total": len(matches)}}.get(self.vendor, {})
        return Answer(body=searchset(*matches, *extras, next=more, **total))


def _list(value):
    return value if isinstance(value, list) else [value] if value else []


def _options(value):
    return {option.replace("\\", "") for option in re.split(r"(?<!\\),", value)}


def _test(name, value):
    """Whether a resource meets one search parameter."""
    options = _options(value)
    if name in ("patient", "subject"):
        ids = {option.rpartition("/")[2] for option in options}
        return lambda r: (
            (r.get("subject") or r.get("patient") or {}).get("reference", "").split("/")[-1] in ids
        )
    if name in ("status", "_id"):
        return lambda r: r.get(name.lstrip("_")) in options
    if name in _TOKENS:
        return lambda r: any(
            coding.get("code") in options or f"{coding.get('system', '')}|{coding.get('code')}" in options
            for concept in _list(r.get(_TOKENS[name]))
            for coding in concept.get("coding", ())
        )
    if name in _DATES:
        bound = _time(value[2:])
        compare = {
            "ge": lambda span: span[1] >= bound.first,
            "gt": lambda span: span[1] > bound.last,
            "le": lambda span: span[0] <= bound.last,
            "lt": lambda span: span[0] < bound.first,
        }[value[:2]]
        return lambda r: (span := _span(r, name)) is not None and compare(span)
    return lambda r: True


def _span(resource, parameter):
    value = next(filter(None, map(resource.get, _DATES[parameter])), None)
    if isinstance(value, dict):  # an open period counts as its start alone, as on the less helpful servers
        start, end = value.get("start"), value.get("end") or value.get("start")
        return _time(start).first if start else EARLIEST, _time(end).last if end else LATEST
    return (_time(value).first, _time(value).last) if value else None


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    daemon_threads = False  # so that closing waits for them


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        fhir = self.server.fhir
        with fhir._lock:
            fhir.connections += 1
            fhir._sockets.add(self.connection)
        with suppress(OSError):  # the client gave up
            if not fhir._stopped.is_set():
                super().handle()
        fhir._sockets.discard(self.connection)

    def do_GET(self):
        fhir, parts = self.server.fhir, urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        path = unquote(parts.path).removeprefix("/fhir").strip("/")
        request = Request(self.path, path, parse_qsl(parts.query), headers)
        with fhir._lock:
            fhir.requests.append(request)
            fhir._in_flight += 1
            fhir.most_in_flight = max(fhir.most_in_flight, fhir._in_flight)
        try:
            due = time.monotonic() + fhir.delay  # its own work is part of the delay
            answer = fhir._answer(request)
            stopped = fhir._stopped.wait(max(0, due - time.monotonic()) + answer.delay)
        finally:
            with fhir._lock:
                fhir._in_flight -= 1
        if stopped or answer.hang_up:
            self.close_connection = True
            return
        for data in _wire(answer):
            for piece in (data[n : n + 1] for n in range(len(data))) if answer.drip else (data,):
                self.wfile.write(piece)
                if fhir._stopped.wait(answer.drip):
                    self.close_connection = True
                    return

    def log_message(self, *_):
        pass


def _wire(answer):
    body = json.dumps(answer.body) if isinstance(answer.body, dict) else answer.body
    body = body.encode() if isinstance(body, str) else body
    whole = isinstance(body, bytes)
    framing = {"Content-Length": len(body)} if whole else {"Transfer-Encoding": "chunked"}
    headers = {"Content-Type": _FHIR_JSON} | framing | answer.headers
    head = f"HTTP/1.1 {answer.status} Scripted\r\n" + "".join(f"{k}: {v}\r\n" for k, v in headers.items())
    yield head.encode() + b"\r\n" + (body if whole else b"")
    if not whole:
        yield from (b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in body)
        yield b"0\r\n\r\n"
