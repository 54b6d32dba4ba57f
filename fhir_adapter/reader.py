"""Records to a Chart: whose each resource is, which version counts, and what is set aside."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from operator import attrgetter
from typing import Any, Literal
from zoneinfo import ZoneInfo

from fhir_adapter import resources as fhir
from fhir_adapter.chart import CLOCK_SKEW, Chart
from fhir_adapter.codes import NO_CODE_MAP, CodeMap
from fhir_adapter.conversions import CONVERSIONS
from fhir_adapter.decoding import Malformed, decode_part, decode_resource
from fhir_adapter.identity import Identity
from fhir_adapter.observations import ObservationReader, collection_time
from fhir_adapter.reading import Reading, Unusable, status_of
from fhir_adapter.records import Records
from fhir_adapter.repeats import Copies
from fhir_adapter.statuses import RETRACTED, status_code
from fhir_adapter.timeline import Item, SetAside
from fhir_adapter.times import EARLIEST, LATEST, BadDate, parse_time
from fhir_adapter.versions import current_version

__all__ = ["Conventions", "NoObservations", "build_chart", "count_items", "read_chart"]

# Fields whose loss changes no finding. The loss of any other is reported as malformed.
_INCIDENTAL = frozenset(
    {"meta", "issued", "recordedDate", "encounter", "context", "basedOn", "identifier", "name"}
    | {"hasMember", "derivedFrom", "intent", "form"}
)
_TIME_FIELDS = ("time", "start", "onset", "authored", "recorded")


@dataclass(frozen=True)
class Conventions:
    """How one site's data is to be read."""

    timezone: str = "UTC"
    """The zone of times that carry none."""
    code_map: CodeMap = NO_CODE_MAP


class NoObservations(LookupError):
    """The chart was to be read as of its newest Observation, and has none."""


def read_chart(
    json: bytes,
    at: datetime | Literal["latest"],
    *,
    patient_id: str | None = None,
    live: bool = False,
    conventions: Conventions | None = None,
) -> Chart:
    """The Chart in a Bundle, which is taken to be complete. See `build_chart`."""
    records = Records()
    records.read(json)
    return build_chart(records, at, patient_id=patient_id, live=live, conventions=conventions)


def build_chart(
    records: Records,
    at: datetime | Literal["latest"],
    *,
    patient_id: str | None = None,
    live: bool = False,
    conventions: Conventions | None = None,
) -> Chart:
    """One patient's Chart as of `at`.

    `live` says that `at` is the present, and allows for clock skew. Otherwise the chart shows only what
    had been issued by `at`. "latest" is the collection time of the newest Observation, and shows
    the results collected by then, whenever they were issued. `patient_id` may be left out if there is
    only one patient.

    Raises NoPatient, or NoObservations for "latest".
    """
    conventions = conventions or Conventions()
    zone = ZoneInfo(conventions.timezone)
    identity = Identity(records, patient_id)
    if at != "latest" and at.tzinfo is None:
        at = at.replace(tzinfo=zone)
    as_of = _newest_observation(records, identity, zone) if at == "latest" else at.astimezone(UTC)
    live = live and at != "latest"
    horizon = as_of + CLOCK_SKEW if live else as_of
    reading = Reading(
        records, as_of, horizon, LATEST if at == "latest" else horizon, zone, conventions.code_map
    )

    observations = ObservationReader(reading)
    items: dict[str, list[Item]] = defaultdict(list)
    set_aside, named = _malformed(records, identity), identity.source
    unfamiliar = observations.repeats.others(records.versions.items())
    for source, resource in _current(unfamiliar, zone, reading.issued_by, set_aside):
        if type(resource) is not fhir.Observation and not isinstance(resource, fhir.Clinical):
            if resource.unread and (source == identity.source or not isinstance(resource, fhir.Patient)):
                set_aside += _unread(reading, source, resource)
            continue
        try:
            subject = resource.subject or resource.patient
            if not (subject and subject.reference == named) and not identity.owns(subject):
                raise Unusable("other-patient", "It is about another patient.")
            if type(resource) is fhir.Observation:
                observations.read(source, resource)
            else:
                field, convert = CONVERSIONS[type(resource)]
                items[field].append(convert(reading, source, resource))
            if resource.unread:
                set_aside += _unread(reading, source, resource)
        except Unusable as unusable:
            set_aside.append(SetAside(source, unusable.reason, unusable.detail, time=unusable.time))
        except BadDate as error:
            set_aside.append(SetAside(source, "malformed", f"It could not be read: {error}."))

    demographics = current_version(records.versions[identity.source], zone)
    assert isinstance(demographics, fhir.Patient)
    patient, problems = identity.patient(reading, demographics)
    set_aside += [SetAside(identity.source, "malformed", problem) for problem in problems]
    items["observations"] += observations.others
    listed: dict[str, Any] = {
        field: tuple(sorted(found, key=_oldest_first)) for field, found in items.items()
    }
    return Chart(
        patient=patient,
        as_of=as_of,
        live=live,
        timezone=conventions.timezone,
        measurements=observations.measurements(),
        gaps=dict(sorted(records.gaps.items())),
        set_aside=tuple(sorted((*set_aside, *observations.set_aside), key=attrgetter("source", "detail"))),
        warnings=tuple(sorted({*records.warnings, *reading.warnings})),
        **listed,
    )


def count_items(chart: Chart) -> dict[str, int]:
    """How many of each kind of item a chart holds."""
    counts = Counter({field: len(getattr(chart, field)) for field, _ in CONVERSIONS.values()})
    counts.update(
        measurements=sum(map(len, chart.measurements.values())), observations=len(chart.observations)
    )
    return dict(+counts)


def _current(
    versions: Iterable[Copies], zone: ZoneInfo, issued_by: datetime, set_aside: list[SetAside]
) -> Iterator[tuple[str, fhir.Resource]]:
    """The version of each resource that counts, and the results that a report holds within itself."""
    for source, copies in versions:
        resource = copies[0] if len(copies) == 1 else current_version(copies, zone, issued_by)
        yield source, resource
        if resource.contained and isinstance(resource, fhir.DiagnosticReport):
            yield from _contained_results(source, resource, set_aside)


def _contained_results(
    source: str, report: fhir.DiagnosticReport, set_aside: list[SetAside]
) -> Iterator[tuple[str, fhir.Observation]]:
    """Each takes from its report what it does not say itself, and is retracted with it."""
    for place, result in enumerate(map(decode_resource, report.contained)):
        if isinstance(result, Malformed) and result.type == "Observation":
            detail = f"A result in it could not be read: {result.problem}."
            set_aside.append(SetAside(source, "malformed", detail))
        elif isinstance(result, fhir.Observation):
            if not collection_time(result):
                result.effective_date_time = report.effective_date_time
                result.effective_period = report.effective_period
            if status_code(report.status) in RETRACTED:
                result.status = report.status
            result.subject = report.subject or result.subject
            result.issued = result.issued or report.issued
            result.contained = report.contained  # where its Specimen is
            yield f"{source}#{result.id or place}", result


def _malformed(records: Records, identity: Identity) -> list[SetAside]:
    return [
        SetAside(item.source, "malformed", f"It could not be read: {item.problem}.")
        for item in dict.fromkeys(records.malformed)
        if identity.owns(fhir.Reference(item.subject))
    ]


def _unread(reading: Reading, source: str, resource: fhir.Resource) -> list[SetAside]:
    for name in _INCIDENTAL.intersection(resource.unread):
        reading.note_unread(source, name)
    return [
        SetAside(source, "malformed", f"Some or all of its {name} could not be read; the rest is used.")
        for name in resource.unread
        if name not in _INCIDENTAL
    ]


def _newest_observation(records: Records, identity: Identity, zone: ZoneInfo) -> datetime:
    texts, is_code = set(), cache(lambda json: decode_part(json, fhir.CodeableConcept) is not None)
    for _, resource in _current(records.versions.items(), zone, LATEST, []):
        if not isinstance(resource, fhir.Observation) or not is_code(bytes(resource.code_json)):
            continue
        with suppress(Unusable):
            if identity.owns(resource.subject or resource.patient) and (
                resource.status == "final" or status_of(resource.status) != "registered"
            ):
                period = resource.effective_period
                texts.add((period and period.end) or collection_time(resource))
    times = []
    for text in filter(None, texts):
        with suppress(BadDate):
            span = parse_time(text, zone)
            times.append(span.last.replace(microsecond=0) if span.precision == "day" else span.first)
    newest = max((time for time in times if EARLIEST < time < LATEST), default=None)
    if newest is None:
        raise NoObservations("There is no dated Observation to take the time from.")
    return newest


def _oldest_first(item: Item) -> tuple[datetime, str]:
    return next(filter(None, (getattr(item, f, None) for f in _TIME_FIELDS)), EARLIEST), item.source
