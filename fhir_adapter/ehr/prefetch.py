"""A hook's prefetch into Records, and how much of each section it gave."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Raw, Struct

from fhir_adapter import resources as fhir
from fhir_adapter.codes import CodeMap
from fhir_adapter.decoding import UNREADABLE, Malformed, Whole, decode_whole
from fhir_adapter.ehr import reasons
from fhir_adapter.ehr.observation_codes import SECTION_OF_CATEGORY, section_of
from fhir_adapter.ehr.pages import Page, all_of_others, failure_of, has_patient, link_of, page_of
from fhir_adapter.needs import Needs
from fhir_adapter.records import Records
from fhir_adapter.sections import SECTION_OF_TYPE, SECTIONS, Gap, Section

Prefetch = Mapping[str, Raw | Whole | None]
"""Each key's JSON, or what it has been decoded to already."""

_KEYS = {section.replace("_", ""): section for section in SECTIONS}
_SEARCHED = re.compile(r"(?:^|/)([A-Za-z]+)(?:/_search)?\?(?:.*?\bcategory=([^&]*))?")
_CATEGORY = re.compile("|".join(SECTION_OF_CATEGORY))
_MAX_BATCH = 1_000


class _Response(Struct):
    status: Any = None


class _Wrapper(Struct):
    """How drafts before CDS Hooks 1.0 wrapped a value. An entry of a batch response looks the same."""

    response: _Response | None = None
    resource: Raw = Raw()


@dataclass
class _Value:
    """What stood under one key."""

    found: list[fhir.Resource] = field(default_factory=list)
    gap: Gap | None = None
    page: Page | None = None
    searched: str | None = None
    """The search that a Bundle says it answers."""
    is_resource: bool = True
    """False for a lone resource of a type that is not read, such as the user's Practitioner."""


@dataclass
class Prefetched:
    gaps: dict[Section, Gap] = field(default_factory=dict)
    """For each needed section that prefetch did not give whole."""
    first_pages: dict[Section, Page] = field(default_factory=dict)
    """Those that came under their own key with a link to a next page."""
    presumed: list[Section] = field(default_factory=list)
    """Those that count as whole only because an unpublished key held some of their kind."""


def read_prefetch(
    prefetch: Prefetch, records: Records, patient_id: str, needs: Needs, code_map: CodeMap
) -> Prefetched:
    """Add every key's resources to the records. Raises TooManyResources."""
    own: dict[Section, _Value] = {}
    foreign: list[_Value] = []
    for key, raw in prefetch.items():
        section = _KEYS.get(re.sub(r"[-_ ]", "", key[:40].lower()))
        values = list(_read(raw, section or "prefetch", records))
        if section and section not in own:
            own[section] = _as_own(section, values)
        else:
            foreign += values

    result = Prefetched()
    doubtful: list[Section] = []
    for section in needs.all_sections:
        if section == "patient":
            if not has_patient(records, patient_id):
                gap = own[section].gap if section in own else Gap("unavailable", reasons.NOT_SENT)
                result.gaps[section] = Gap("unavailable", gap.reason if gap else reasons.NO_PATIENT)
            continue
        value = own.get(section, _Value(gap=Gap("unavailable", reasons.NOT_SENT)))
        if all_of_others(value.found, records, patient_id):
            result.gaps[section] = Gap("unavailable", reasons.OTHER_PATIENT)
        elif value.gap:
            result.gaps[section] = value.gap
            if value.page and value.page.next:
                result.first_pages[section] = value.page
        if not value.found or section in result.gaps:
            doubtful.append(section)
    if doubtful and (foreign or result.gaps):
        _credit_other_keys(result.gaps, doubtful, own, foreign, records, patient_id, needs, code_map)
        result.presumed = [
            section for section in doubtful if section not in own and section not in result.gaps
        ]
    return result


def _credit_other_keys(
    gaps: dict[Section, Gap],
    doubtful: list[Section],
    own: dict[Section, _Value],
    foreign: list[_Value],
    records: Records,
    patient_id: str,
    needs: Needs,
    code_map: CodeMap,
) -> None:
    """Settle the sections that their own keys left empty or in doubt by what the other keys held."""
    given: dict[str, list[Gap | None]] = defaultdict(list)
    unplaced: list[Gap] = []  # a key that failed may have been meant for any section
    for value in foreign:
        held = _by_section(value, needs, code_map)
        for section, resources in held.items():
            wrong = all_of_others(resources, records, patient_id)
            given[section].append(Gap("unavailable", reasons.OTHER_PATIENT) if wrong else value.gap)
        if value.gap and not held:
            unplaced.append(Gap("partial", reasons.FAILED))

    for section in doubtful:
        verdicts = given.get(section, [])
        had = any(gap is None or gap.state == "partial" for gap in verdicts)
        if section in own and section in gaps:
            doubts = [gaps[section]]
        else:
            doubts = [*filter(None, verdicts), *(unplaced if had and section not in own else ())]
        if had and doubts:
            gaps[section] = Gap("partial", doubts[0].reason)
        elif had:
            gaps.pop(section, None)
        elif doubts and section not in own:
            gaps[section] = doubts[0]

    # A glucose among the vital signs does not mean that the laboratory results were sent.
    absent = [s for s in doubtful if s not in own and s in gaps and gaps[s].state == "unavailable"]
    for value in own.values() if absent else ():
        held = _by_section(_Value(value.found), needs, code_map)
        for section in absent:
            if section in held and not all_of_others(held[section], records, patient_id):
                gaps[section] = Gap("partial", reasons.INCIDENTAL)


def _by_section(value: _Value, needs: Needs, code_map: CodeMap) -> dict[str, list[fhir.Resource]]:
    held: dict[str, list[fhir.Resource]] = defaultdict(list)
    for resource in value.found:
        if isinstance(resource, fhir.Observation):
            section = section_of(resource, needs, code_map)
        else:
            section = SECTION_OF_TYPE.get(type(resource).__name__)
        if section:
            held[section].append(resource)
    if search := _SEARCHED.search((value.searched or "")[:4096]):  # an empty Bundle has only this to go by
        if search[1] in SECTION_OF_TYPE:
            held.setdefault(SECTION_OF_TYPE[search[1]], [])
        elif search[1] == "Observation":
            for category in _CATEGORY.findall(search[2] or ""):
                held.setdefault(SECTION_OF_CATEGORY[category], [])
    return held


def _as_own(section: Section, values: list[_Value]) -> _Value:
    if len(values) != 1:
        gap = next((value.gap for value in values if value.gap), None)
        found = [resource for value in values for resource in value.found]
        return _Value(found, Gap("partial", gap.reason) if gap and found else gap)
    value = values[0]
    lone = value.found[0] if value.found and value.page is None else None
    if not value.is_resource or (lone and section != "patient" and not isinstance(lone, fhir.Clinical)):
        return _Value(value.found, Gap("unavailable", reasons.UNREADABLE))
    return value


def _read(raw: Raw | Whole | None, label: str, records: Records, depth: int = 0) -> Iterator[_Value]:
    if raw is None or (isinstance(raw, Raw) and len(raw) < 16 and bytes(raw).strip() == b"null"):
        yield _Value()
        return
    resource = decode_whole(raw) if isinstance(raw, Raw) else raw
    if resource is None:
        yield _Value(is_resource=False)
    elif isinstance(resource, Malformed):
        assert isinstance(raw, Raw)
        yield from _unwrap(raw, label, records, depth)
    elif isinstance(resource, fhir.OperationOutcome):
        reason = failure_of(resource, label, records)
        yield _Value(gap=Gap("unavailable", reason) if reason else None)
    elif not isinstance(resource, fhir.Bundle):
        yield _Value(records.add(resource))
    elif resource.type == "batch-response" and depth == 0 and len(resource.entry) <= _MAX_BATCH:
        for entry in resource.entry:
            yield from _unwrap(entry, label, records, depth)
    else:
        found = records.add(resource)
        page = page_of(resource, found, label, records)
        paged = reasons.FIRST_PAGE if page.next is not None else None
        reason = paged or page.problem or (reasons.SHORT if page.total > page.matches else None)
        yield _Value(found, Gap("partial", reason) if reason else None, page, link_of(resource, "self"))


def _unwrap(raw: Raw, label: str, records: Records, depth: int) -> Iterator[_Value]:
    try:
        wrapper = msgspec.json.decode(raw, type=_Wrapper) if depth < 2 else _Wrapper()
    except UNREADABLE:
        wrapper = _Wrapper()
    status = str(wrapper.response.status or "").strip()[:3] if wrapper.response else ""
    if status and not status.startswith("2"):
        yield _Value(gap=Gap("unavailable", reasons.WITHHELD if status == "403" else reasons.FAILED))
    elif len(wrapper.resource):
        yield from _read(wrapper.resource, label, records, depth + 1)
    else:
        yield _Value(gap=Gap("unavailable", reasons.UNREADABLE))
