"""A strict check of what a CDS Hooks 2.0.1 service may answer. Clients seldom complain, so this does."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from agents.core.finding import MAX_SUMMARY

Url = Annotated[str, Meta(pattern=r"^https?://\S+$")]


class _Object(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    extension: dict[str, Any] | None = None


class _Coding(_Object):
    system: str
    code: str
    display: str | None = None


class _Source(_Object):
    label: str
    url: Url | None = None
    icon: Url | None = None
    topic: _Coding | None = None


class _Action(_Object):
    type: Literal["create", "update", "delete"]
    description: str
    resource: dict[str, Any] | None = None
    resource_id: Annotated[str, Meta(pattern=r"^[A-Z]\w+/\S+$")] | None = None

    def __post_init__(self) -> None:
        if self.type == "delete" and not self.resource_id:
            raise ValueError("A delete action needs a resourceId")
        if self.type != "delete" and "resourceType" not in (self.resource or {}):
            raise ValueError("A create or update action needs a resource")


class _Suggestion(_Object):
    label: str
    uuid: str | None = None
    is_recommended: bool | None = None
    actions: list[_Action] = []


class _Link(_Object):
    label: str
    url: Url
    type: Literal["absolute", "smart"]
    app_context: str | None = None
    autolaunchable: bool | None = None

    def __post_init__(self) -> None:
        if self.app_context and self.type != "smart":
            raise ValueError("Only a smart link has an appContext")


class _Card(_Object):
    summary: Annotated[str, Meta(max_length=MAX_SUMMARY)]
    indicator: Literal["info", "warning", "critical"]
    source: _Source
    uuid: str | None = None
    detail: str | None = None
    suggestions: list[_Suggestion] = []
    selection_behavior: Literal["at-most-one", "any"] | None = None
    override_reasons: list[_Coding] = []
    links: list[_Link] = []

    def __post_init__(self) -> None:
        if self.suggestions and not self.selection_behavior:
            raise ValueError("A card with suggestions needs a selectionBehavior")
        if self.selection_behavior != "any" and sum(bool(s.is_recommended) for s in self.suggestions) > 1:
            raise ValueError("At most one suggestion is recommended, unless any may be selected")
        if not all(reason.display for reason in self.override_reasons):
            raise ValueError("An override reason needs a display")


class _Response(_Object):
    cards: list[_Card]
    system_actions: list[_Action] = []


def response_problems(response: object) -> list[str]:
    problems = [f"{path} is empty, and must be left out" for path in _empty_fields(response, "$")]
    try:
        msgspec.convert(response, _Response)
    except msgspec.ValidationError as error:
        problems.append(str(error))
    return problems


def _empty_fields(value: object, path: str) -> Iterator[str]:
    if value is None or value in ("", [], {}):
        if path != "$.cards":
            yield path
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _empty_fields(item, f"{path}.{key}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _empty_fields(item, f"{path}[{index}]")
