"""All that a pipeline needs of one patient: from prefetch first, then from the FHIR server."""

import time
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime

from fhir_adapter.codes import NO_CODE_MAP, CodeMap
from fhir_adapter.decoding import Json
from fhir_adapter.ehr import reasons
from fhir_adapter.ehr.calls import Calls
from fhir_adapter.ehr.client import FhirServer
from fhir_adapter.ehr.fetching import Errand, Fetch
from fhir_adapter.ehr.prefetch import Prefetch, read_prefetch
from fhir_adapter.ehr.queries import is_id
from fhir_adapter.ehr.searching import Query
from fhir_adapter.needs import OBSERVATION_SECTIONS, Needs
from fhir_adapter.records import Records, TooManyResources
from fhir_adapter.sections import SECTIONS, Gap, Section

DEFAULT_SECONDS = 2.0
PROBE_SECONDS = 20.0


def gather(
    prefetch: Prefetch,
    *,
    patient_id: str,
    needs: Needs,
    now: datetime,
    server: FhirServer | None = None,
    deadline: float | None = None,
    encounter_id: str | None = None,
    unsupported: Collection[Section] = (),
    code_map: CodeMap = NO_CODE_MAP,
    limit: int | None = None,
    drafts: Json | None = None,
    prefetched_for: Needs | None = None,
) -> Records:
    """The patient's resources, with a Gap for each needed section that is not whole.

    It returns by `deadline`, a `time.monotonic()` instant (default: two seconds from now). `drafts` is an
    order hook's `draftOrders`: the Medications that they refer to are fetched too, but they are not added.
    `prefetched_for` is what the EHR's templates were written for, if that is not `needs`.

    Raises TooManyResources if the prefetch holds more than `limit`, and nothing else.
    """
    deadline = time.monotonic() + DEFAULT_SECONDS if deadline is None else deadline
    errand = _errand(patient_id, needs, now, unsupported, code_map)
    records = Records(limit)
    prefetched = read_prefetch(prefetch, records, patient_id, needs, code_map)
    records.gaps = prefetched.gaps
    for section in needs.all_sections:
        if section not in errand.sections:
            records.gaps[section] = Gap("unsupported", reasons.UNSUPPORTED)
    if server and server.base and is_id(patient_id):
        # A key that an analyst typed may hold only HbA1c, which must not hide a potassium that can be had.
        for section in (*prefetched.presumed, *_asked_for_in_part(errand, prefetched_for or needs)):
            records.gaps.setdefault(section, Gap("partial", reasons.INCIDENTAL))
        held = [copies[-1] for copies in records.versions.values()]
        fetch = Fetch(errand, server.base, Calls(server, deadline), records)
        fetch.fill(prefetched.first_pages, encounter_id)
        if drafts is not None:
            orders = Records(limit)
            with suppress(TooManyResources):
                orders.read(drafts)
            fetch.follow_drafts(orders)
        fetch.follow(held)
        fetch.finish()
    return records


def probe(
    server: FhirServer,
    *,
    patient_id: str,
    needs: Needs,
    now: datetime,
    deadline: float | None = None,
    unsupported: Collection[Section] = (),
    code_map: CodeMap = NO_CODE_MAP,
) -> list[Query]:
    """Fetch as a hook with no prefetch would (default: for up to 20 s), and say how each query went.

    Raises ValueError if the server's URL or the patient's id is not one.
    """
    if server.base is None:
        raise ValueError("A FHIR server's base is an http or https URL with no user name and no query.")
    if not is_id(patient_id):
        raise ValueError("A patient's id cannot be blank, or only dots.")
    deadline = time.monotonic() + PROBE_SECONDS if deadline is None else deadline
    errand = _errand(patient_id, needs, now, unsupported, code_map)
    records = Records(gaps=dict.fromkeys(errand.sections, Gap("unavailable", reasons.NOT_SENT)))
    fetch = Fetch(errand, server.base, Calls(server, deadline), records)
    fetch.fill({}, None)
    fetch.finish()
    return sorted(fetch.queries, key=lambda query: SECTIONS.index(query.section))


def _asked_for_in_part(errand: Errand, asked: Needs) -> list[Section]:
    """The sections that are needed whole, and whose templates select only some tests."""
    whole = errand.needs.sections.keys() - asked.sections.keys()
    return [section for section in errand.sections if section in whole and section in OBSERVATION_SECTIONS]


def _errand(
    patient_id: str, needs: Needs, now: datetime, unsupported: Collection[Section], code_map: CodeMap
) -> Errand:
    sections = [
        section for section in needs.all_sections if section == "patient" or section not in unsupported
    ]
    return Errand(patient_id, needs, sections, now if now.tzinfo else now.replace(tzinfo=UTC), code_map)
