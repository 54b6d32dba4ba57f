"""The names that a resource goes by, and which of several of one name a reference means."""

from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import TypeVar
from urllib.parse import unquote

from fhir_adapter import resources as fhir

__all__ = ["Place", "identifier_name", "names_in", "names_of", "nearest"]

T = TypeVar("T")
Place = tuple[str, ...]
"""Where something was read: the parts of its file's path, then the Bundles that it lies in."""


def names_of(
    kind: str,
    id: str | None,
    full_url: str | None,
    identifiers: Iterable[fhir.Identifier | fhir.PatientIdentifier],
) -> list[str]:
    names = [full_url] if full_url else []
    if id:
        names += [f"{kind}/{id}", id]
    for identifier in identifiers:
        if identifier.value:
            names += [identifier_name(kind, system, identifier.value) for system in (identifier.system, None)]
    return list(dict.fromkeys(names))


def names_in(reference: str) -> list[str]:
    """The names to look for, the most exact first."""
    path, conditional, query = reference.partition("?identifier=")
    if conditional:
        system, _, value = unquote(query).rpartition("|")
        return [identifier_name(path.rpartition("/")[2], system, value)]
    relative = "/".join(reference.strip().partition("/_history/")[0].rstrip("/").split("/")[-2:])
    return list(dict.fromkeys((reference, relative.removeprefix("urn:uuid:"))))


def identifier_name(kind: str, system: str | None, value: str) -> str:
    return f"{kind}?identifier={system or ''}|{value}"


def nearest(place: Place, candidates: Sequence[T], place_of: Callable[[T], Place]) -> list[T]:
    """Those in the same Bundle, else the same file, else the same folder, and so on outwards."""
    if len(candidates) < 2:
        return list(candidates)
    shared = [
        len(list(takewhile(lambda pair: pair[0] == pair[1], zip(place, place_of(c), strict=False))))
        for c in candidates
    ]
    most = max(shared)
    return [candidate for candidate, parts in zip(candidates, shared, strict=True) if parts == most]
