"""Charts from files as people save them: Bundles, bulk exports, saved hook requests, and folders of these."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from fhir_adapter.files.folders import find_files
from fhir_adapter.files.intake import Intake
from fhir_adapter.files.results import FileProblem, PatientFile, SavedRequest
from fhir_adapter.files.scratch import Scratch, scratch_root
from fhir_adapter.files.sorting import Sorting
from fhir_adapter.files.spool import SpoolWriter

__all__ = ["FileProblem", "PatientFile", "SavedRequest", "read_files"]


def read_files(paths: Sequence[Path]) -> Iterator[PatientFile | SavedRequest | FileProblem]:
    """Saved requests and problems as they are met, and then each patient once, in order of appearance.

    The files are read once. Their resources wait in an encrypted temporary file, so that memory holds
    only an index of patients and Bundles. There is always at least one result.
    """
    nothing = True
    for result in _read(paths):
        nothing = False
        yield result
    if nothing:
        yield FileProblem(", ".join(map(str, paths)), "There is no Patient resource and no hook request.")


def _read(paths: Sequence[Path]) -> Iterator[PatientFile | SavedRequest | FileProblem]:
    try:
        scratch = Scratch()
    except OSError as error:
        yield _no_room(error.strerror)
        return
    try:
        with closing(SpoolWriter(scratch)) as writer:
            intake = Intake(writer)
            for found in find_files(paths):
                yield from [found] if isinstance(found, FileProblem) else intake.read(found)
            sorting = Sorting(intake, writer)
            writer.commit()
    except sqlite3.OperationalError as error:
        yield _no_room(error)
        return
    yield from sorting.problems()
    yield from sorting.patients(scratch)


def _no_room(cause: object) -> FileProblem:
    advice = "Set TMPDIR to a folder that you can write to, with room for the files once compressed."
    return FileProblem(scratch_root(), f"A temporary file cannot be written: {cause}. {advice}")
