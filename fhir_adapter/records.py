"""Resources as they arrive, from prefetch, a FHIR server or files, before they become a Chart."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import msgspec

from fhir_adapter import resources as fhir
from fhir_adapter.decoding import (
    UNREADABLE,
    VIEWS,
    Json,
    Malformed,
    decode_part,
    decode_resource,
    decode_whole,
)
from fhir_adapter.sections import Gap, Section
from fhir_adapter.versions import current_version

__all__ = ["Records", "TooManyResources"]

R = TypeVar("R", bound=fhir.Resource)

_WHOLE_ENTRY = msgspec.json.Decoder(fhir.WholeEntry)
_LOOSE_ENTRY = msgspec.json.Decoder(fhir.LooseEntry)
_MAX_BUNDLE_NESTING = 8
_PREFIXES = {view: f"{name}/" for name, view in VIEWS.items() if name not in ("Bundle", "OperationOutcome")}
"""Of the source references of the resources that are kept."""


class TooManyResources(ValueError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"There are more than {limit:,} resources, which is the limit.")


class _Entry(msgspec.Struct):
    resource: Any
    """A view; Malformed; or None for a type that is not read."""
    full_url: str | None


@dataclass
class Records:
    """A heap of resources, with what is known about how complete it is."""

    limit: int | None = None
    """The most resources to accept, counting those of types that are not read."""
    versions: dict[str, list[fhir.Resource]] = field(default_factory=dict)
    """Every copy of each resource, by its source reference, in order of arrival."""
    malformed: list[Malformed] = field(default_factory=list)
    gaps: dict[Section, Gap] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    count: int = 0
    _full_urls: dict[str, str] = field(default_factory=dict)
    _besides_observations: dict[str, list[fhir.Resource]] = field(init=False)
    """The few that `of_type` usually has to look through."""

    def __post_init__(self) -> None:
        kept = self.versions.items()
        self._besides_observations = {
            s: copies for s, copies in kept if type(copies[0]) is not fhir.Observation
        }

    def read(self, json: Json, full_url: str | None = None) -> list[fhir.Resource]:
        """Add a resource, or all that a Bundle holds, and return what was read.

        OperationOutcomes are returned and not kept; what cannot be read goes to `malformed`.
        """
        return self.add(decode_whole(json), full_url)

    def add(
        self, resource: fhir.Resource | Malformed | None, full_url: str | None = None
    ) -> list[fhir.Resource]:
        """Like `read`, for what `decode_resource` returned."""
        found: list[fhir.Resource] = []
        self._add([_Entry(resource, full_url)], found, 0)
        return found

    def of_type(self, view: type[R]) -> Iterator[tuple[str, R]]:
        """Each resource of one type, in its newest version, with its source reference."""
        among = self.versions if issubclass(fhir.Observation, view) else self._besides_observations
        for source, copies in among.items():
            if isinstance(copies[0], view):
                yield source, cast(R, current_version(copies))

    def source_of(self, reference: str) -> str:
        """A reference in any of its forms (absolute, versioned, urn:uuid) as "Type/id"."""
        if known := self._full_urls.get(reference):
            return known
        if reference.startswith("urn:") or "?" in reference:
            return reference
        return "/".join(reference.strip().partition("/_history/")[0].rstrip("/").split("/")[-2:])

    def is_local(self, reference: str) -> bool | None:
        """Whether a reference is to the server that these records came from; None if they do not tell."""
        if "://" not in reference:
            return True
        bases = {url.rsplit("/", 2)[0] for url in self._full_urls if "://" in url}
        return reference.partition("/_history/")[0].rsplit("/", 2)[0] in bases if bases else None

    def resolve(self, reference: str | None, view: type[R], within: fhir.Resource | None = None) -> R | None:
        """What a reference points to, among these records or contained in `within`."""
        if not reference:
            return None
        if reference.startswith("#"):
            contained = (decode_resource(raw) for raw in (within.contained if within else ()))
            return next((r for r in contained if isinstance(r, view) and r.id == reference[1:]), None)
        copies = self.versions.get(self.source_of(reference))
        return cast(R, current_version(copies)) if copies and isinstance(copies[0], view) else None

    def _add(
        self, entries: Iterable[fhir.WholeEntry | _Entry], found: list[fhir.Resource], depth: int
    ) -> None:
        versions, limit = self.versions, math.inf if self.limit is None else self.limit
        for entry in entries:
            resource, full_url = entry.resource, entry.full_url
            prefix = _PREFIXES.get(kind := type(resource))
            if prefix is None and isinstance(resource, fhir.Bundle):
                self._add_entries(resource, found, depth)
                continue
            self.count += 1
            if self.count > limit:
                raise TooManyResources(int(limit))
            if prefix:
                if not resource.id:
                    resource.id = _stand_in_id(resource, full_url)
                if (source := prefix + resource.id) in versions:
                    versions[source].append(resource)
                else:
                    versions[source] = [resource]
                if kind is not fhir.Observation:
                    self._besides_observations[source] = versions[source]
                if full_url:
                    self._full_urls[full_url] = source
                found.append(resource)
            elif isinstance(resource, Malformed):
                self.malformed.append(resource)
            elif resource is not None:
                found.append(resource)

    def _add_entries(self, bundle: fhir.Bundle, found: list[fhir.Resource], depth: int) -> None:
        if self.limit is not None and self.count + len(bundle.entry) > self.limit:
            raise TooManyResources(self.limit)
        if depth >= _MAX_BUNDLE_NESTING:
            self.malformed.append(Malformed("Bundles are nested too deeply", "Bundle"))
            return
        if "link" in bundle.unread:
            self.malformed.append(Malformed("link has the wrong type, so pages may be missing", "Bundle"))
        entries = bundle.entry if isinstance(bundle, fhir.WholeBundle) else map(_entry, bundle.entry)
        self._add(entries, found, depth + 1)


def _entry(raw: msgspec.Raw) -> fhir.WholeEntry | _Entry:
    try:
        return _WHOLE_ENTRY.decode(raw)
    except UNREADABLE:
        return _Entry(*_loose_entry(raw))


def _loose_entry(raw: msgspec.Raw) -> tuple[fhir.Resource | Malformed | None, str | None]:
    """The resource and full URL of an entry that is misshapen, empty, or of a type that is not read."""
    try:
        entry = _LOOSE_ENTRY.decode(raw)
    except UNREADABLE:
        return Malformed("it is not a Bundle entry"), None
    if entry.resource:
        return decode_resource(entry.resource), entry.full_url if isinstance(entry.full_url, str) else None
    if entry.resource_type:  # a resource put straight into `entry`
        return decode_resource(raw), None
    # Only a request, or the receipt for one that succeeded, has no need of a resource.
    excused = str(entry.response.status).strip().startswith("2") if entry.response else entry.request
    return None if excused else Malformed("it is a Bundle entry with no resource"), None


def _stand_in_id(resource: fhir.Resource, full_url: str | None) -> str:
    """An id for a resource that has none, the same for every copy of it."""
    if full_url:
        return full_url.rstrip("/").rpartition("/")[2].removeprefix("urn:uuid:")
    content = msgspec.json.encode(_content(resource), order="sorted")
    return "no-id-" + hashlib.sha256(content).hexdigest()[:16]


def _content(value: Any) -> Any:
    """What a view says, however its JSON was laid out."""
    if isinstance(value, fhir.Observation | fhir.Component):
        value = msgspec.structs.replace(value, code_json=decode_part(value.code_json, fhir.CodeableConcept))
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.astuple(value)
    if isinstance(value, tuple):
        return [_content(item) for item in value]
    return decode_part(value, object) if isinstance(value, msgspec.Raw) else value
