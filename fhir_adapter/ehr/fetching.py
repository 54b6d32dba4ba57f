"""One hook's fetching: the sections that prefetch lacks, linked patients, and what resources point to."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote

from fhir_adapter import resources as fhir
from fhir_adapter.codes import CodeMap
from fhir_adapter.ehr import reasons
from fhir_adapter.ehr.addresses import Address, within
from fhir_adapter.ehr.answers import binary_in, resource_in
from fhir_adapter.ehr.calls import FHIR_JSON, Call, Calls, Job, Reply
from fhir_adapter.ehr.pages import Page, all_of_others, failure_of, has_patient, warn
from fhir_adapter.ehr.queries import is_id, searches
from fhir_adapter.ehr.references import REFERRING, Lookup, date_of, drugs, unresolved
from fhir_adapter.ehr.searching import Query, Searcher, Tally
from fhir_adapter.needs import OBSERVATION_SECTIONS, Needs
from fhir_adapter.records import Records, TooManyResources
from fhir_adapter.sections import SECTION_OF_TYPE, Gap, Section

MAX_LINKED_PATIENTS = 4
MAX_LOOKUPS = 100
"""For each section. Those that the section is whole without have a quarter as many, besides."""

_TELLING = (*REFERRING, fhir.Patient)
_FINAL = (reasons.WITHHELD, reasons.MAY_BE_PARTIAL)
"""What the EHR would only say again."""


@dataclass(frozen=True)
class Errand:
    """Whose data is wanted, and which."""

    patient_id: str
    needs: Needs
    sections: Sequence[Section]
    now: datetime
    code_map: CodeMap


class Fetch:
    """Start what is wanted, then `finish`, which leaves the outcome in the records."""

    def __init__(self, errand: Errand, base: Address, calls: Calls, records: Records) -> None:
        self._errand = errand
        self._base = base
        self._calls = calls
        self._records = records
        self._searcher = Searcher(base, calls, records, self.follow)
        self._own: dict[Section, Tally] = {}
        self._resumed: dict[Section, Tally] = {}
        self._linked: list[Tally] = []
        self._patients = {errand.patient_id}
        self._too_many_links = False
        self._patient_read: Query | None = None
        self._referring: dict[tuple[Section, str | None], fhir.Resource] = {}
        self._asked: set[str] = set()
        self._awaiting: dict[str, list[fhir.Resource]] = defaultdict(list)
        self._lookups: Counter[tuple[Section, bool]] = Counter()

    @property
    def queries(self) -> list[Query]:
        return self._searcher.queries

    def fill(self, first_pages: dict[Section, Page], encounter_id: str | None) -> None:
        """Ask for each section that has a gap."""
        errand = self._errand
        for section in errand.sections:
            gap = self._records.gaps.get(section)
            if gap is None or gap.reason in _FINAL:
                continue
            if section == "patient":
                self._patient_read = self._read(section, fhir.Patient, errand.patient_id)
                continue
            self._own[section] = tally = Tally(section)
            for search in searches(section, errand.patient_id, errand.needs, errand.now, errand.code_map):
                known_to_be_long = section in first_pages and section not in OBSERVATION_SECTIONS
                for part in (search.parts if known_to_be_long else ()) or (search,):
                    self._searcher.start(part, tally)
            if section in first_pages:
                self._resumed[section] = Tally(section)
                self._searcher.resume(first_pages[section], self._resumed[section])
            if (
                section == "encounters" and encounter_id and is_id(encounter_id)
            ):  # whatever the searches miss, this one is wanted
                self._read(section, fhir.Encounter, encounter_id)

    def follow(self, resources: Iterable[fhir.Resource]) -> None:
        """Ask for what these resources point to, the newest first."""
        telling = [r for r in resources if type(r) is not fhir.Observation and isinstance(r, _TELLING)]
        for resource in sorted(telling, key=date_of, reverse=True):
            if isinstance(resource, fhir.Patient):
                self._follow_links(resource)
            else:
                self._follow_references(resource)

    def follow_drafts(self, drafts: Records) -> None:
        """Ask for the Medications that draft orders name and their Bundle lacks."""
        for _, order in drafts.of_type(fhir.MedicationUse):
            for lookup in drugs(order, drafts, reasons.NO_DRUG):
                if self._records.resolve(lookup.places[0][0], lookup.view) is None:
                    self._start_lookup("medications", lookup)

    def finish(self) -> None:
        self._calls.finish()
        errand, records = self._errand, self._records
        if has_patient(records, errand.patient_id):
            records.gaps.pop("patient", None)
        elif self._patient_read:
            records.gaps["patient"] = Gap("unavailable", self._patient_read.problem or reasons.NO_PATIENT)
        for section, tally in self._own.items():
            if gap := self._verdict(tally, records.gaps[section]):
                records.gaps[section] = gap
            else:
                del records.gaps[section]
        for tally in self._linked:
            if tally.problems or self._too_many_links:
                records.gaps.setdefault(tally.section, Gap("partial", reasons.NO_LINKED_RECORD))
        for (section, _), resource in self._referring.items():
            if section not in records.gaps and not self._of_others([resource]):
                for lookup in unresolved(resource, records, errand.needs, errand.now):
                    if lookup.problem:
                        records.gaps[section] = Gap("partial", lookup.problem)

    def _verdict(self, tally: Tally, prefetched: Gap) -> Gap | None:
        resumed = self._resumed.get(tally.section)
        if resumed and resumed.answered and not resumed.problems and prefetched.state == "partial":
            return None
        if self._of_others(tally.found):
            return Gap(prefetched.state, reasons.OTHER_PATIENT)
        if not tally.problems:
            return None
        return Gap("partial" if tally.answered else prefetched.state, tally.problems[0])

    def _of_others(self, resources: Iterable[fhir.Resource]) -> bool:
        return all_of_others(resources, self._records, self._errand.patient_id)

    def _follow_links(self, patient: fhir.Patient) -> None:
        """A link in either direction makes the other record this patient's too."""
        joined = [patient.id or ""]
        for link in patient.link:
            reference = (link.other.reference if link.other else None) or ""
            kind, _, other = self._records.source_of(reference).partition("/")
            if kind != "Patient" or not is_id(other):
                continue
            if within(self._base, reference):
                joined.append(other)
            else:  # the same id on this server is somebody else
                warn(self._records, "patient: a linked record on another server was not read.")
        if not self._patients.isdisjoint(joined):
            for other in joined:
                if other not in self._patients and is_id(other):
                    self._add_patient(other)

    def _add_patient(self, other: str) -> None:
        errand = self._errand
        if len(self._patients) > MAX_LINKED_PATIENTS:
            self._too_many_links = True
            return
        self._patients.add(other)
        for section in (section for section in errand.sections if section != "patient"):
            self._linked.append(tally := Tally(section))
            for search in searches(section, other, errand.needs, errand.now, errand.code_map):
                self._searcher.start(search, tally)
        if known := self._records.resolve(f"Patient/{other}", fhir.Patient):
            self._follow_links(known)
        else:
            self._read("patient", fhir.Patient, other)

    def _follow_references(self, resource: fhir.Resource) -> None:
        errand = self._errand
        section = SECTION_OF_TYPE.get(type(resource).__name__)
        if section is None or section not in errand.sections:
            return
        lookups = unresolved(resource, self._records, errand.needs, errand.now)
        if lookups:
            self._referring[section, resource.id] = resource
            for lookup in () if self._of_others([resource]) else lookups:
                self._awaiting[lookup.places[0][0]].append(resource)
                self._start_lookup(section, lookup)

    def _start_lookup(self, section: Section, lookup: Lookup) -> None:
        reference, matters = lookup.places[0][0], lookup.problem is not None
        if reference not in self._asked and self._lookups[section, matters] < MAX_LOOKUPS // (
            1 if matters else 4
        ):
            self._asked.add(reference)
            self._lookups[section, matters] += 1
            self._calls.start(self._look_up(section, lookup))

    def _look_up(self, section: Section, lookup: Lookup) -> Job:
        for reference, content_type in lookup.places:
            self.queries.append(query := Query(section, reference))
            if (yield from self._get(query, lookup.view, content_type)):
                waiting = self._awaiting.pop(lookup.places[0][0], ())
                for resource in {id(resource): resource for resource in waiting}.values():
                    self._follow_references(resource)
                return

    def _read(self, section: Section, view: type[fhir.Resource], id: str) -> Query:
        def job() -> Job:
            if resource := (yield from self._get(query, view)):
                self.follow([resource])

        self.queries.append(
            query := Query(section, f"{view.__name__}/{quote(id, safe='', errors='replace')}")
        )
        self._calls.start(job())
        return query

    def _get(
        self, query: Query, view: type[fhir.Resource], content_type: str = ""
    ) -> Generator[Call, Reply, fhir.Resource | None]:
        """Read one resource into the records, where the reference in `query.url` will then resolve."""
        address = within(self._base, query.url)
        # An attachment may be anywhere on the server; any other reference has to name its type.
        if address is None or (view is not fhir.Binary and f"/{view.__name__}/" not in address.path):
            query.problem = reasons.ELSEWHERE
            return None
        accept = content_type if content_type.isascii() and content_type.isprintable() else ""
        reply = yield from query.ask(Call(address, accept or FHIR_JSON))
        if accept and reply.problem == reasons.REFUSED:
            reply = yield from query.ask(Call(address))
        if reply.problem:
            return None
        resource = binary_in(reply, query.url, content_type) if view is fhir.Binary else resource_in(reply)
        if isinstance(resource, fhir.OperationOutcome):
            query.problem = failure_of(resource, query.section, self._records) or reasons.NOT_FOUND
            return None
        if not isinstance(resource, view):
            query.problem = reasons.UNREADABLE
            return None
        try:
            # A Patient must bear the id that was asked for; it gets no alias.
            self._records.add(resource, None if view is fhir.Patient else query.url)
        except TooManyResources:
            query.problem = reasons.TOO_MUCH
            return None
        query.count = query.pages = 1
        return resource
