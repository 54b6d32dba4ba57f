"""A study's instances from a DICOMweb archive, by WADO-RS, within limits of size and time."""

import io
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Self

import httpx
import msgspec

from imaging.errors import Refused
from imaging.extra import require
from imaging.header import MAX_BYTES, Header, read_header, tolerant

__all__ = ["Archive", "ArchiveDown", "Instance", "is_uid", "split_multipart"]

_AS_STORED = 'multipart/related; type="application/dicom"; transfer-syntax=*'
_DEFAULT_SYNTAX = 'multipart/related; type="application/dicom"'
_METADATA = "application/dicom+json, application/json;q=0.9"
_MAX_METADATA_BYTES = 16 * 2**20
_MAX_INSTANCES = 500
_MAX_SERIES = 8
_HEADER_GROUPS = ("0008", "0010", "0018", "0020")
_TIMEOUT_SECONDS = 20
_BOUNDARY = re.compile(r';\s*boundary\s*=\s*+(?:"([^"]{1,200})"|([^";]{1,200}+)(?![^;]))', re.IGNORECASE)

_NOT_FOUND = "The image archive does not have this study."
_NOT_DICOM = "The image archive's answer is not DICOM."
_CUT_SHORT = "The image archive's answer is cut short."
_TOO_LARGE = "The study is too large for a radiograph."
_TOO_SLOW = "The image archive is too slow to answer."


class ArchiveDown(Exception):
    """The archive may answer if it is asked again later. The text is fit for a clinician to see."""


class _NotOffered(Refused):
    """The archive may have the study, but not by this route or in this form."""

    def __init__(self, reason: str, status: int = 0) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class Instance:
    header: Header | None
    """As the archive lists it; the file's own may differ. None for a part that is not readable DICOM."""
    fetch: Callable[[], bytes]
    """The file. Raises Refused or ArchiveDown."""


def is_uid(text: str | None) -> bool:
    """Digits and dots. Leading zeros break the standard, but scanners write them."""
    return bool(text and len(text) <= 64 and re.fullmatch(r"[0-9]+(\.[0-9]+)*", text))


class Archive:
    """One visit to an archive, for a `with` block. Redirects are not followed, and proxies not used.

    `seconds` bounds the whole visit, and `max_bytes` each answer. `last` is for the operator's log: how the
    latest request ended, without its path.
    """

    def __init__(
        self, url: str, token: str | None = None, *, seconds: float = 90, max_bytes: int = MAX_BYTES
    ) -> None:
        headers = {"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {token}"} if token else {})
        self.url, self.last = url.rstrip("/"), "no request"
        self._client = httpx.Client(headers=headers, verify=_trust(), trust_env=False)
        self._deadline, self._max_bytes = time.monotonic() + seconds, max_bytes
        self._studies: dict[str, list[Instance]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def instances(self, study: str, series: Sequence[str] = ()) -> list[Instance]:
        """The instances of a study, or of some of its series. Raises Refused or ArchiveDown.

        Where the archive lists them, no pixels move until one is fetched. Only retrieving the whole study
        is sure to be offered, so that is the last resort.
        """
        if not is_uid(study):
            raise Refused("The study has no valid DICOM identifier, so its images cannot be fetched.")
        whole = f"/studies/{study}"
        narrow = all(map(is_uid, series)) and len(series) <= _MAX_SERIES
        parts = [f"{whole}/series/{uid}" for uid in series] if narrow else []
        for ask, paths in ((self._listed, parts), (self._listed, [whole]), (self._retrieved, parts)):
            with suppress(_NotOffered):
                if found := [instance for path in paths for instance in ask(path, whole)]:
                    return found
        return self._whole(whole)

    def probe(self) -> None:
        """Ask for a study that cannot exist, so no patient's data moves. Raises Refused or ArchiveDown."""
        try:
            self._listed("/studies/2.25.0", "")
        except _NotOffered as error:
            if error.status not in (204, 404, 410):
                raise

    def _listed(self, path: str, whole: str) -> list[Instance]:
        _, body = self._get(f"{path}/metadata", _METADATA, min(self._max_bytes, _MAX_METADATA_BYTES))
        try:
            listed = msgspec.json.decode(body, type=list[dict[str, Any]])
        except (ValueError, RecursionError):
            raise _NotOffered(_NOT_DICOM) from None
        if len(listed) > _MAX_INSTANCES:
            raise Refused(_TOO_LARGE)
        headers = [_header(tags) for tags in listed]
        if not all(
            h.patient_id and h.study_uid and is_uid(h.series_uid) and is_uid(h.instance_uid) for h in headers
        ):
            raise _NotOffered(_NOT_DICOM)
        return [Instance(header, partial(self._instance, whole, header)) for header in headers]

    def _instance(self, whole: str, header: Header) -> bytes:
        with suppress(_NotOffered):
            return self._files(f"{whole}/series/{header.series_uid}/instances/{header.instance_uid}")[0]
        for instance in self._whole(whole):
            if instance.header and instance.header.instance_uid == header.instance_uid:
                return instance.fetch()
        raise Refused("The image archive lists an image that it does not send.")

    def _whole(self, whole: str) -> list[Instance]:
        if whole not in self._studies:
            try:
                self._studies[whole] = self._retrieved(whole, whole)
            except _NotOffered as error:
                if error.status == 500:
                    raise ArchiveDown("The image archive has a fault.") from None
                raise Refused(str(error)) from None
        return self._studies[whole]

    def _retrieved(self, path: str, whole: str) -> list[Instance]:
        return [Instance(_header_if_any(file), partial(bytes, file)) for file in self._files(path)]

    def _files(self, path: str) -> list[bytes]:
        try:
            content_type, body = self._get(path, _AS_STORED, self._max_bytes)
        except _NotOffered as error:
            if error.status not in (400, 406):
                raise
            content_type, body = self._get(path, _DEFAULT_SYNTAX, self._max_bytes)
        if files := split_multipart(content_type, body):
            return files
        raise _NotOffered(_NOT_FOUND)

    def _get(self, path: str, accept: str, limit: int) -> tuple[str, bytes]:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise ArchiveDown(_TOO_SLOW)
        timeout = min(left, _TIMEOUT_SECONDS)
        try:
            with self._client.stream(
                "GET", self.url + path, headers={"Accept": accept}, timeout=timeout
            ) as answer:
                self.last = f"HTTP {answer.status_code}"
                _check_status(answer.status_code)
                if int(answer.headers.get("Content-Length", 0)) > limit:
                    raise Refused(_TOO_LARGE)
                if answer.headers.get("Content-Encoding", "identity").lower() not in ("identity", "gzip"):
                    raise Refused(_NOT_DICOM)  # one piece of "gzip, gzip" may unpack to gigabytes
                body = io.BytesIO()
                for piece in answer.iter_bytes():
                    if body.tell() + len(piece) > limit:
                        raise Refused(_TOO_LARGE)
                    if time.monotonic() > self._deadline:
                        raise ArchiveDown(_TOO_SLOW)
                    body.write(piece)
                return answer.headers.get("Content-Type", ""), body.getvalue()
        except httpx.DecodingError:
            raise Refused(_NOT_DICOM) from None
        except httpx.TransportError as error:
            # Only a failure to connect is quoted: other texts may repeat a header or part of an answer.
            self.last = type(error).__name__ + (f": {error}" if isinstance(error, httpx.ConnectError) else "")
            slow = isinstance(error, httpx.TimeoutException)
            raise ArchiveDown(_TOO_SLOW if slow else "The image archive cannot be reached.") from None


_trust = cache(httpx.create_ssl_context)
"""Honours SSL_CERT_FILE, for a hospital's own certificate authority."""


def _check_status(status: int) -> None:
    if status in (200, 206):
        return
    if status in (401, 403):
        raise Refused("The image archive refused Chartside's credentials.")
    if status in (204, 404, 410):
        raise _NotOffered(_NOT_FOUND, status)
    if status in (202, 408, 429) or status > 501:
        raise ArchiveDown("The image archive is busy or out of service.")
    if 300 <= status < 400:
        raise _NotOffered("The image archive pointed to another address, which was not followed.", status)
    raise _NotOffered("The image archive would not send this study.", status)


def split_multipart(content_type: str, body: bytes) -> list[bytes]:
    """The files in a WADO-RS answer, byte for byte. Raises Refused.

    The email package is not used: it reads a body line by line, and pixels can hold millions of line ends.
    """
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type == "application/dicom":
        return [body]
    named = _BOUNDARY.search(content_type)
    boundary = named and (named[1] or named[2] or "").rstrip()
    if not media_type.startswith("multipart/") or not boundary:
        raise _NotOffered(_NOT_DICOM)
    return list(_parts(body, b"--" + boundary.encode("latin-1", "replace")))


def _parts(body: bytes, dashes: bytes) -> Iterator[bytes]:
    delimiter = re.compile(re.escape(dashes) + rb"(?:(--)[ \t]*(?:\r?\n|\Z)|[ \t]*(\r?\n))")
    start, line_end, count = None, b"\r\n", 0
    for match in delimiter.finditer(body):
        if match.start() and body[match.start() - 1] != ord("\n"):
            continue
        if start is not None:
            # The line end before `start` counts, so that a part with no headers has its blank line too.
            blank = body.find(line_end * 2, start - len(line_end), match.start())
            if blank < 0:
                raise Refused(_NOT_DICOM)
            if (count := count + 1) > _MAX_INSTANCES:
                raise Refused(_TOO_LARGE)
            yield body[blank + 2 * len(line_end) : match.start() - len(line_end)]
        if match[1]:
            return
        start, line_end = match.end(), match[2]
    raise Refused(_CUT_SHORT if start else _NOT_DICOM)


def _header_if_any(file: bytes) -> Header | None:
    try:
        return read_header(file)
    except Refused:
        return None


def _header(listed: dict[str, Any]) -> Header:
    """Written out as a file and read back, so that listed and fetched tags are understood alike."""
    require("pydicom")
    import pydicom

    pydicom.config.logger.propagate = False
    tags, file = pydicom.Dataset(), io.BytesIO()
    for tag, element in listed.items():
        if tag.startswith(_HEADER_GROUPS) and not tag.endswith("0000"):
            with suppress(Refused), tolerant(_NOT_DICOM):
                tags.update(pydicom.Dataset.from_json({tag: element}, lambda _: b""))
    try:
        with tolerant(_NOT_DICOM):
            tags.SpecificCharacterSet = "ISO_IR 192"
            pydicom.dcmwrite(file, tags, implicit_vr=False, little_endian=True)
        return read_header(file.getvalue())
    except Refused:
        raise _NotOffered(_NOT_DICOM) from None
