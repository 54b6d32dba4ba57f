"""The sample EHR's FHIR resources, in memory, and the searches that it can answer."""

import re
import threading
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from fhir_adapter.emit import Resource
from fhir_adapter.times import EARLIEST, BadDate, parse_time

Query = Sequence[tuple[str, str]]

_PAGE = 200
_WHEN = (
    "effectiveDateTime",
    "effectivePeriod",
    "period",
    "performedDateTime",
    "performedPeriod",
    "authoredOn",
    "started",
    "date",
    "recordedDate",
)
_DATES = ("date", "authoredon", "authored", "started")
_TOKENS = {"code": "code", "category": "category", "clinical-status": "clinicalStatus"}
_INCLUDES = {"medication": "medicationReference", "endpoint": "endpoint"}


class BadSearch(ValueError):
    """The message names the parameter."""


class Records:
    """A resource is replaced, never changed in place, so that readers need no lock."""

    def __init__(self) -> None:
        self._resources: dict[str, Resource] = {}
        self._lock = threading.Lock()

    def put(self, *resources: Resource) -> None:
        with self._lock:
            self._resources = self._resources | {reference(resource): resource for resource in resources}

    def read(self, name: str) -> Resource | None:
        """`name` is as "Patient/p1"."""
        return self._resources.get(name)

    def patients(self) -> list[Resource]:
        return [r for r in self._resources.values() if r["resourceType"] == "Patient"]

    def of(self, patient_id: str, kind: str) -> list[Resource]:
        """Newest first."""
        found = (r for r in self._resources.values() if r["resourceType"] == kind and owner(r) == patient_id)
        return sorted(found, key=when, reverse=True)

    def search(self, patient_id: str, kind: str, query: Query, base_url: str) -> Resource:
        """One page of a patient's resources, newest first. Raises BadSearch."""
        found, given = self.of(patient_id, kind), dict(query)
        for name, value in query:
            if name not in ("patient", "_count", "_offset", "_include") and (name, value) != (
                "_sort",
                "-date",
            ):
                found = list(filter(_test(name, value), found))
        start, size = _number(given, "_offset", 0), min(_number(given, "_count", _PAGE), _PAGE)
        page = found[start : start + size]
        included = self._included(page, [value for name, value in query if name == "_include"])
        entries = [
            {"fullUrl": f"{base_url}/{reference(resource)}", "resource": resource, "search": {"mode": mode}}
            for mode, resources in (("match", page), ("include", included))
            for resource in resources
        ]
        bundle: Resource = {"resourceType": "Bundle", "type": "searchset", "total": len(found)}
        if size and start + size < len(found):
            following = [*(pair for pair in query if pair[0] != "_offset"), ("_offset", str(start + size))]
            bundle["link"] = [{"relation": "next", "url": f"{base_url}/{kind}?{urlencode(following)}"}]
        return bundle | {"entry": entries} if entries else bundle

    def _included(self, page: Iterable[Resource], includes: list[str]) -> list[Resource]:
        fields = [_INCLUDES.get(include.partition(":")[2], "") for include in includes]
        links = (link for resource in page for field in fields for link in as_list(resource.get(field)))
        return list(filter(None, map(self.read, dict.fromkeys(link.get("reference", "") for link in links))))


def reference(resource: Resource) -> str:
    return f"{resource['resourceType']}/{resource['id']}"


def owner(resource: Resource) -> str | None:
    """The id of the patient whom it is about; None for what is nobody's, such as an Endpoint."""
    if resource["resourceType"] == "Patient":
        return str(resource["id"])
    subject = resource.get("subject") or resource.get("patient") or {}
    return subject.get("reference", "").rpartition("/")[2] or None


def when(resource: Resource) -> datetime:
    value = next(filter(None, map(resource.get, _WHEN)), None)
    if isinstance(value, dict):
        value = value.get("start")
    try:
        return parse_time(value).first if value else EARLIEST
    except BadDate:
        return EARLIEST


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _number(given: dict[str, str], name: str, default: int) -> int:
    if not re.fullmatch("[0-9]{1,9}", text := given.get(name, str(default))):
        raise BadSearch(f"{name} must be a whole number.")
    return int(text)


def _test(name: str, value: str) -> Callable[[Resource], bool]:
    options = {option.replace("\\", "") for option in re.split(r"(?<!\\),", value)}
    if name == "status":
        return lambda resource: resource.get("status") in options
    if name in _TOKENS:
        return lambda resource: any(
            not options.isdisjoint((coding.get("code"), f"{coding.get('system', '')}|{coding.get('code')}"))
            for concept in as_list(resource.get(_TOKENS[name]))
            for coding in concept.get("coding", ())
        )
    if name not in _DATES:
        raise BadSearch(f"This server cannot search by {name!r}.")
    try:
        since = parse_time(value.removeprefix("ge")).first if value.startswith("ge") else None
    except BadDate:
        since = None
    if since is None:
        raise BadSearch(f"{name} must be as ge2026-03-01.")
    return lambda resource: when(resource) >= since or resource.get("status") == "in-progress"
