"""What the conversion of each resource needs: the instant, the site's conventions, the other resources."""

from dataclasses import dataclass, field
from datetime import datetime
from zoneinfo import ZoneInfo

from fhir_adapter import resources as fhir
from fhir_adapter.codes import Code, Coded, CodeMap, canonical_system
from fhir_adapter.records import Records
from fhir_adapter.statuses import RETRACTED, status_code
from fhir_adapter.timeline import SetAsideReason
from fhir_adapter.times import BadDate, Span, parse_time

__all__ = ["Reading", "Unusable", "status_of"]


class Unusable(Exception):
    """The resource in hand is to be set aside."""

    def __init__(self, reason: SetAsideReason, detail: str, time: datetime | None = None) -> None:
        super().__init__(detail)
        self.reason: SetAsideReason = reason
        self.detail = detail
        self.time = time


@dataclass
class Reading:
    records: Records
    as_of: datetime
    horizon: datetime
    """The last instant that is visible: the as-of time, plus the allowed skew when it is the present."""
    issued_by: datetime
    zone: ZoneInfo
    code_map: CodeMap
    warnings: list[str] = field(default_factory=list)
    _coded: dict[object, Coded] = field(default_factory=dict)
    _spans: dict[str, Span] = field(default_factory=dict)
    _sources: dict[str, str] = field(default_factory=dict)

    @property
    def live(self) -> bool:
        return self.horizon > self.as_of

    def span(self, text: str) -> Span:
        if (span := self._spans.get(text)) is None:
            span = self._spans[text] = parse_time(text, self.zone)
        return span

    def first(self, text: str | None) -> datetime | None:
        return self.span(text).first if text else None

    def last(self, text: str | None) -> datetime | None:
        return self.span(text).last if text else None

    def optional_date(self, source: str, name: str, text: str | None) -> str | None:
        """A date that the resource can do without. An unreadable one is noted and costs only itself."""
        try:
            return text if text and self.span(text) else None
        except BadDate:
            self.note_unread(source, name)
            return None

    def note_unread(self, source: str, name: str) -> None:
        self.warnings.append(f"In {source}, {name} could not be read and was ignored.")

    def begun(self, text: str | None) -> datetime | None:
        """When something began, or was recorded. If that is yet to come, the resource is not visible."""
        time = self.first(text)
        if time and time > self.horizon:
            raise Unusable("future", "It is dated after the as-of time.", time)
        return time

    def ended(self, text: str | None) -> datetime | None:
        """When something ended; None if that is not recorded or has not happened yet."""
        time = self.first(text)
        return time if time and time <= self.horizon else None

    def period_end(self, period: fhir.Period, open_ended: bool, closed: bool) -> tuple[datetime | None, bool]:
        """A period's end, if it has come, and whether the period covers the as-of time."""
        if not period.end:
            return None, open_ended
        span = self.span(period.end)
        if self.live and closed and span.first <= self.horizon:  # ended "today", and says so itself
            return (span.last if span.last <= self.as_of else span.first), False
        return (span.last if span.last <= self.as_of else None), span.last >= self.as_of

    def require_issued(self, text: str | None) -> None:
        if text and self.span(text).first > self.issued_by:
            raise Unusable("future", "It was issued after the as-of time.", self.span(text).first)

    def reference(self, reference: fhir.Reference | None) -> str | None:
        """What it points to, as "Type/id"."""
        if reference is None or not (text := reference.reference):
            return None
        return self._sources.get(text) or self._sources.setdefault(text, self.records.source_of(text))

    def references(self, references: tuple[fhir.Reference, ...]) -> tuple[str, ...]:
        return tuple(source for r in references if (source := self.reference(r)))

    def coded(self, *concepts: fhir.CodeableConcept | fhir.LooseCoding | None) -> Coded:
        """One or more concepts as one Coded, with the site's translations added to the codes that came."""
        if (coded := self._coded.get(concepts)) is None:
            coded = self._coded[concepts] = self._merge(concepts)
        return coded

    def _merge(self, concepts: tuple[fhir.CodeableConcept | fhir.LooseCoding | None, ...]) -> Coded:
        codes: list[Code] = []
        texts = []
        for concept in filter(None, concepts):
            codings = concept.coding
            if isinstance(concept, fhir.LooseCoding):
                codings = (concept, *codings)
            elif concept.text and concept.text.strip():
                texts.append(concept.text.strip())
            for coding in codings:
                if coding.code or coding.display:
                    system, code = canonical_system(coding.system), (coding.code or "").strip()
                    codes.append(Code(system, code, (coding.display or "").strip()))
                    if translated := self.code_map.translate(system, code):
                        codes.append(translated)
        return Coded(tuple(codes), "; ".join(texts))


def status_of(value: str | fhir.CodeableConcept | None) -> str:
    """A status code, however it is spelt. Raises Unusable if it retracts the resource."""
    if (status := status_code(value)) in RETRACTED:
        raise Unusable("retracted", f"Its status is {status}.")
    return status
