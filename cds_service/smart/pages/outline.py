"""Whatever a step or a resource holds, as an outline that a clinician can read.

Tools return any shape, so this goes by shape: results are worded in the EHR's units, times are put on the
site's clocks, and a reference to anything in the run's chart becomes a link. Templates escape all of it.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from typing import Any, NamedTuple

import msgspec
from flask import url_for

from agents.core import wording
from agents.core.finding import Probability
from cds_service.assessment import Assessment
from cds_service.jobs.progress import tool_title
from cds_service.smart.pages.templating import clock, source_places
from fhir_adapter.codes import ICD10CM, LOINC, RXNORM, SNOMED, Coded
from fhir_adapter.concepts import CONCEPTS
from fhir_adapter.timeline import Item, Measurement, Observation, Patient

__all__ = ["Node", "Outliner", "Span", "kind_of"]

_REFERENCE = re.compile(r"\b[A-Z][A-Za-z]+/[A-Za-z0-9._-]*[A-Za-z0-9]")
_INSTANT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)")
_SPAN = re.compile(r"P(?=\d|T\d)(?:\d+D)?(?:T[\d.]+S)?")
_EMPTY: tuple[Any, ...] = (None, "", [], (), {})
_KINDS = {
    "Observation": "Result",
    "Condition": "Problem",
    "MedicationRequest": "Medication order",
    "MedicationStatement": "Reported medication",
    "MedicationAdministration": "Medication given",
    "MedicationDispense": "Medication dispensed",
    "AllergyIntolerance": "Allergy",
    "DiagnosticReport": "Report",
    "DocumentReference": "Note",
    "ImagingStudy": "Imaging study",
    "ServiceRequest": "Order",
}
_NAMING = ("drug", "substance", "code", "kind", "description", "setting")
_SYSTEMS = {
    LOINC: "LOINC ",
    SNOMED: "SNOMED ",
    ICD10CM: "ICD-10-CM ",
    RXNORM: "RxNorm ",
}
_SHORT = 40
_NUMBERS = ("identifiers", "record_number")
"""A patient's, among which are social security and passport numbers."""


class Span(NamedTuple):
    text: str
    url: str | None = None


@dataclass(frozen=True)
class Node:
    """Words, or a list of nodes, or named nodes."""

    spans: Sequence[Span] = ()
    items: Sequence["Node"] = ()
    fields: Sequence[tuple[str, "Node"]] = ()
    left_out: int = 0
    """How many further items or fields there was no room for."""


def kind_of(source: str) -> str:
    kind = source.partition("/")[0]
    return _KINDS.get(kind, kind)


class Outliner:
    """`unspoken` are keys to leave out wherever they stand, as one tool may serve several checks."""

    def __init__(self, run: Assessment, unspoken: Collection[str] = ()) -> None:
        self._run, self._chart, self._unspoken = run, run.chart, {*unspoken, *_NUMBERS}
        self._items, self._places = list(run.chart.items()), source_places(run.chart)
        self._room = 0.0

    def url(self, source: str) -> str | None:
        place = self._places.get(source)
        if place is None:
            return None
        return url_for("smart.app.trajectory.source", run_id=self._run.id, place=place)

    def citation(self, source: str) -> Span:
        """A resource by what it says. One that the chart does not hold keeps its reference."""
        if source not in self._places:
            return Span(source)
        place = self._places[source]
        item = self._items[place]
        if isinstance(item, Measurement) and item.concept in CONCEPTS:
            return Span(self._result(item), self.url(source))
        value = _value(item) if isinstance(item, Observation) else ""
        return Span(
            f"{self.name(item)}: {wording.shortened(value, 60)}" if value else self.name(item),
            self.url(source),
        )

    def record(self, item: Item) -> Node:
        """All of it but a patient's identifiers."""
        fields = msgspec.to_builtins(item)
        hidden = {"source", "number", "comparator", "unit", "answer"}
        if isinstance(item, Patient) and item.born == item.born_by:
            hidden.add("born_by")
        value = {"value": _value(item)} if isinstance(item, Observation) else {}
        return self.outline(value | {name: own for name, own in fields.items() if name not in hidden})

    def name(self, item: Item | Measurement) -> str:
        if isinstance(item, Measurement):
            return CONCEPTS[item.concept].label if item.concept in CONCEPTS else item.concept
        given = (getattr(item, field, "") for field in _NAMING)
        names = (own.label if isinstance(own, Coded) else own for own in given)
        return wording.shortened(next(filter(None, names), kind_of(item.source)), 80)

    def text(self, text: str) -> Node:
        """As it stands, with its references linked."""
        return Node(tuple(self._linked(text)))

    def cited(self, text: str) -> Node:
        """With each reference replaced by what it says."""
        return Node([self.citation(span.text) if span.url else span for span in self._linked(text)])

    def outline(self, value: Any, room: float = float("inf")) -> Node:
        """`room` is about the most values to show."""
        self._room = room
        return self._node(value)

    def _node(self, value: Any) -> Node:
        if isinstance(value, dict):
            value = {k: v for k, v in value.items() if v not in _EMPTY and k not in self._unspoken}
        if span := self._word(value):
            self._room -= 1
            return self.text(span.text) if span.url is None else Node((span,))
        if isinstance(value, dict):
            fields = [(self._label(str(k)), self._node(v)) for k, v in value.items() if self._room > 0]
            return Node(fields=fields, left_out=len(value) - len(fields)) if value else self.text("Nothing")
        items = [self._node(item) for item in value if item not in _EMPTY and self._room > 0]
        left_out = sum(item not in _EMPTY for item in value) - len(items)
        words = [item.spans[0] for item in items if len(item.spans) == 1]
        if len(words) == len(items) and all(word.url or len(word.text) <= _SHORT for word in words):
            between = Span("; " if any("," in word.text for word in words) else ", ")
            spans = [span for word in words for span in (between, word)][1:]
            return Node(spans or [Span("Nothing" * (not left_out))], left_out=left_out)
        return items[0] if len(items) == 1 and not left_out else Node(items=items, left_out=left_out)

    def _word(self, value: Any) -> Span | None:
        """None for what has parts of its own to show."""
        match value:
            case None:
                return Span("Nothing")
            case bool():
                return Span("yes" if value else "no")
            case float() if abs(value) >= 1:
                return Span(wording.number(value, 2))
            case float():
                return Span(f"{value:z.3g}")
            case str():
                return self.citation(value) if value in self._places else Span(self._dated(value))
            case {"source": str(source), "text": str(text)} if len(value) == 2:
                return Span(text, self.url(source))
            case {"codes": [{"code": _}, *_]} if value.keys() <= {"codes", "text"}:
                with suppress(msgspec.ValidationError):
                    return Span(_coded(msgspec.convert(value, Coded)))
            case {"value": _, "low": _, "high": _, "base_rate": _} if len(value) == 4:
                with suppress(msgspec.ValidationError):
                    return Span(wording.estimate(msgspec.convert(value, Probability)))
            case {"text": str(text)} if len(value) == 1:
                return Span(text)
            case [str(source), str(concept), str(), int() | float(), *_] if concept in CONCEPTS:
                with suppress(msgspec.ValidationError):
                    return Span(self._result(msgspec.convert(value, Measurement)), self.url(source))
        return None if isinstance(value, dict | list | tuple) else Span(str(value))

    def _result(self, result: Measurement) -> str:
        return f"{self.name(result)} {wording.quantity(result)}, {clock(result.time, result.precision)}"

    def _dated(self, text: str) -> str:
        with suppress(ValueError, OverflowError, msgspec.ValidationError):
            if _INSTANT.fullmatch(text):
                instant = datetime.fromisoformat(text)
                # A date with no time is held as its first instant.
                return clock(instant, "day" if self._chart.local(instant).time() == time() else "time")
            if _SPAN.fullmatch(text):
                return wording.duration(msgspec.convert(text, timedelta))
        return text

    def _label(self, key: str) -> str:
        if key in CONCEPTS:
            return CONCEPTS[key].label
        return tool_title(key.replace("-", "_")) if re.fullmatch(r"[a-z0-9_-]+", key) else key

    def _linked(self, text: str) -> Iterator[Span]:
        end = 0
        for found in _REFERENCE.finditer(text):
            if url := self.url(found[0]):
                yield from (Span(text[end : found.start()]), Span(found[0], url))
                end = found.end()
        yield Span(text[end:])


def _value(item: Observation) -> str:
    amount = "" if item.number is None else f"{item.comparator or ''}{item.number:.10g} {item.unit}".strip()
    return ", ".join(filter(None, (amount, item.answer.label)))


def _coded(coded: Coded) -> str:
    codes = ", ".join(
        _SYSTEMS.get(own.system, "") + own.code for own in coded.codes if own.code != coded.label
    )
    return f"{coded.label} ({codes})" if codes else coded.label
