"""What reading files gives: patients, saved hook requests and problems."""

import re
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field

import msgspec

from fhir_adapter.decoding import UNREADABLE, Malformed, decode_part
from fhir_adapter.files.references import Place, names_in, nearest
from fhir_adapter.files.scratch import Scratch
from fhir_adapter.files.spool import SharedResource, SpoolReader
from fhir_adapter.records import Records
from fhir_adapter.resources import View
from fhir_adapter.sections import Gap, Section

__all__ = ["FileProblem", "Loss", "PatientFile", "SavedRequest"]

_REFERENCE = re.compile(rb'"(?:reference|url)"\s*:\s*("[^"#][^"]{0,500}")')


class _Context(View):
    patient_id: str | None = None


class _Request(View):
    context: _Context = msgspec.field(default_factory=_Context)
    prefetch: dict[str, msgspec.Raw] | None = None


@dataclass(frozen=True)
class FileProblem:
    origin: str
    message: str
    """The cause, with its line where there is one. It quotes nothing from the file."""


@dataclass(frozen=True)
class SavedRequest:
    origin: str
    body: bytes = field(repr=False)
    """A CDS Hooks request, as UTF-8 JSON."""

    def prefetched(self) -> tuple[Records, str | None]:
        """What it carries, with nothing fetched, and the id of the patient whom it is about."""
        request, records = decode_part(self.body, _Request) or _Request(), Records()
        for json in (request.prefetch or {}).values():
            if bytes(json) != b"null":
                records.read(json)
        patient_id = request.context.patient_id
        return records, patient_id and patient_id.removeprefix("Patient/")


@dataclass(frozen=True)
class Loss:
    """Something that may have been part of a patient's chart and is not in it."""

    malformed: Malformed
    sections: tuple[Section, ...]
    reason: str


@dataclass(frozen=True)
class PatientFile:
    """One person's share of the files. It can be pickled, and read by another process while this one runs."""

    patient_id: str
    origin: str
    _scratch: Scratch = field(repr=False)
    _person: int = field(repr=False)
    _losses: tuple[Loss, ...] = field(repr=False)

    def records(self) -> Records:
        """Their resources, and the shared ones that those refer to. Each call reads them afresh."""
        records = Records()
        with closing(SpoolReader(self._scratch)) as spool:
            wanted: dict[tuple[int, Place], set[bytes]] = {}
            for scope, place, items in spool.batches_of(self._person):
                for json, full_url in items:
                    records.read(json, full_url)
                if spool.has_shared:
                    found = _REFERENCE.findall(b"".join([json for json, _ in items]))
                    wanted.setdefault((scope, place), set()).update(found)
            added: set[int] = set()
            for (scope, place), quoted in wanted.items():
                self._add_shared(records, spool, scope, place, quoted, added)
        for loss in self._losses:
            records.malformed.append(loss.malformed)
            records.gaps.update(dict.fromkeys(loss.sections, Gap("partial", loss.reason)))
        return records

    def _add_shared(
        self,
        records: Records,
        spool: SpoolReader,
        scope: int,
        place: Place,
        quoted: Iterable[bytes],
        added: set[int],
    ) -> None:
        waiting, seen = sorted(quoted), set(quoted)
        while waiting:
            try:
                reference = msgspec.json.decode(waiting.pop(), type=str)
            except UNREADABLE:
                continue
            for shared in self._find(spool, reference, scope, place):
                if shared.id not in added:
                    added.add(shared.id)
                    records.read(shared.json, shared.full_url)
                    further = set(_REFERENCE.findall(shared.json)) - seen
                    seen |= further
                    waiting += sorted(further)
                if records.source_of(reference) not in records.versions:
                    records.read(shared.json, reference)  # so that a conditional reference finds it too

    def _find(self, spool: SpoolReader, reference: str, scope: int, place: Place) -> list[SharedResource]:
        for name in names_in(reference):
            if found := nearest(place, spool.shared(name, scope, self._person), lambda shared: shared.place):
                if len({shared.place for shared in found}) == 1:
                    return found
                # Rivals from different files: an unidentified drug is reported, and a wrong one is not.
                return found[:1] if len({_canonical(shared.json) for shared in found}) == 1 else []
        return []


def _canonical(json: bytes) -> bytes:
    try:
        return msgspec.json.encode(msgspec.json.decode(json), order="sorted")
    except UNREADABLE:
        return json
