"""The second pass: each batch of resources, and each loss, goes to the person whom it concerns."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from fhir_adapter import resources as fhir
from fhir_adapter.decoding import VIEWS, Malformed, decode_part
from fhir_adapter.files.intake import CLINICAL, Intake, Scope
from fhir_adapter.files.people import People
from fhir_adapter.files.results import FileProblem, Loss, PatientFile
from fhir_adapter.files.scratch import Scratch
from fhir_adapter.files.spool import Batch, SpoolWriter
from fhir_adapter.sections import SECTION_OF_TYPE, SECTIONS, Section

__all__ = ["Sorting"]

_ORIGINS_SHOWN = 3
_ALL_DATA = tuple(section for section in SECTIONS if section != "patient")
_CHART_KINDS = VIEWS.keys() - {"Patient", "OperationOutcome"}
_UNREAD = "part of a file could not be read"
_LEFT_OUT = {
    "absent": "the Patient named is in none of the files",
    "unnamed": "no patient is named, or it is not a resource",
    "ambiguous": "different people go by the id named. Read each source's files on their own",
}


class Sorting:
    def __init__(self, intake: Intake, writer: SpoolWriter) -> None:
        self._scopes, self._writer = intake.scopes, writer
        self._people = People(intake.patients)
        self._residents: dict[int, set[int]] = defaultdict(set)
        """By scope, the people whose Patient is in it."""
        self._origins: dict[int, dict[str, None]] = defaultdict(dict)
        self._fed: dict[int, set[int]] = defaultdict(set)
        """By damaged scope, the people who have data in it."""
        self._self_contained: set[int] = set()
        """The people who have data beside their Patient, rather than only in other files."""
        self._bundled: set[int] = set()
        """Those of them who have it in a Bundle."""
        self._losses: dict[int, dict[Loss, None]] = defaultdict(dict)
        self._left_out: dict[str, Counter[str]] = defaultdict(Counter)
        self._ids: dict[int, str] = {}

        for number, record in sorted(enumerate(intake.patients), key=lambda pair: pair[1].replaced):
            person = self._people.person(number)
            self._ids.setdefault(person, record.id)
            self._residents[record.scope].add(person)
            self._origins[person][self._scopes[record.scope].origin] = None
            writer.give(record.batch, person)
        for batch in writer.batches():
            self._sort(batch)
        for scope in self._scopes:
            writer.describe(scope.number, scope.place, self._owner(scope))
            for kind, subject in sorted(scope.damaged):
                self._share_loss(scope, kind, subject)

    def problems(self) -> Iterator[FileProblem]:
        for cause, counts in self._left_out.items():
            were = "1 resource was" if counts.total() == 1 else f"{counts.total():,} resources were"
            yield FileProblem(_listed(counts), f"{were} left out: {_LEFT_OUT[cause]}.")

    def patients(self, scratch: Scratch) -> Iterator[PatientFile]:
        for person, patient_id in sorted(self._ids.items()):
            losses = tuple(self._losses.get(person, ()))
            yield PatientFile(patient_id, _listed(self._origins[person]), scratch, person, losses)

    def _sole_resident(self, scope: Scope) -> int | None:
        residents = self._residents.get(scope.number, ())
        return next(iter(residents)) if len(residents) == 1 else None

    def _owner(self, scope: Scope) -> int | None:
        """Whose alone a scope is. A page of search results is nobody's, though it hold just one Patient."""
        return self._sole_resident(scope) if scope.is_bundle and not scope.is_search else None

    def _sort(self, batch: Batch) -> None:
        scope, subject = self._scopes[batch.scope], _subject(batch.subject)
        sole = self._sole_resident(scope)
        if subject is None or self._owner(scope) is not None:
            meant = set() if sole is None else {sole}
        else:
            meant = self._people.meant_by(subject, scope.number, scope.place)
            if not meant and scope.is_bundle and sole is not None:
                meant = {sole}  # a stray, which the Chart sets aside
        if len(meant) == 1:
            self._give(batch, scope, meant.pop())
            return
        cause = "unnamed" if subject is None else "ambiguous" if meant else "absent"
        self._left_out[cause][scope.origin] += batch.size
        if cause == "ambiguous":
            reason = "some records could not be told from another patient's"
            self._lose(meant, Loss(Malformed("it may be another patient's"), _sections(scope.kinds), reason))
        elif cause == "unnamed":
            scope.damaged.add(("", ""))

    def _give(self, batch: Batch, scope: Scope, person: int) -> None:
        self._writer.give(batch.id, person)
        self._origins[person][scope.origin] = None
        if scope.damaged:
            self._fed[scope.number].add(person)
        if person in self._residents.get(scope.number, ()):
            self._self_contained.add(person)
            if scope.is_bundle:
                self._bundled.add(person)

    def _share_loss(self, scope: Scope, kind: str, subject: str) -> None:
        kinds = {kind} if kind else scope.kinds
        residents = self._residents.get(scope.number, set())
        is_chart = len(residents) == 1 or bool(residents and scope.is_bundle)
        if kinds and not kinds & _CHART_KINDS and (kind or not is_chart):
            return  # such as Practitioners; a lost Patient shows in the resources that are left out
        if subject:
            concerned = self._people.meant_by(fhir.Reference(subject), scope.number, scope.place)
        elif residents:
            concerned = residents | self._fed[scope.number]
        else:
            untouched = self._bundled if kinds & CLINICAL else self._self_contained
            concerned = self._fed[scope.number] | (self._ids.keys() - untouched)
        # A file of one type lost more of that type; a chart in one piece may have lost anything.
        sections = _sections(kinds) if kind or (kinds and not residents) else _ALL_DATA
        known = kind if kind in VIEWS else ""
        self._lose(concerned, Loss(Malformed("its text in the file is damaged", known), sections, _UNREAD))

    def _lose(self, people: Iterable[int], loss: Loss) -> None:
        for person in people:
            self._losses[person][loss] = None


def _subject(json: bytes) -> fhir.Reference | None:
    """Whom a resource names, if anybody."""
    subject = decode_part(json, fhir.Reference) or fhir.Reference(decode_part(json, str))
    return subject if subject.reference or (subject.identifier and subject.identifier.value) else None


def _sections(kinds: set[str]) -> tuple[Section, ...]:
    sections = {SECTION_OF_TYPE[kind] for kind in kinds & CLINICAL & SECTION_OF_TYPE.keys()}
    if "Observation" in kinds:
        sections |= {"vitals", "labs", "assessments"}
    return tuple(sorted(sections))


def _listed(origins: Iterable[str]) -> str:
    names = list(origins)
    more = len(names) - _ORIGINS_SHOWN
    return ", ".join(names) if more <= 0 else f"{names[0]} and {len(names) - 1:,} other files"
