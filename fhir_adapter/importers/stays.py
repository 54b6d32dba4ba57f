"""A folder of imported ICU stays: one Bundle each, and their outcomes in a table that no chart can see."""

import csv
import gzip
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from fhir_adapter.codes import LOINC
from fhir_adapter.concepts import CONCEPTS
from fhir_adapter.tables import BadTable, read_table

__all__ = [
    *("ADMISSION", "BadDataset", "Outcome", "Row", "Stay"),
    *("bundle_of", "bundle_path", "is_imported", "read_credit", "read_outcomes", "write_stays"),
]

ADMISSION = datetime(2012, 1, 1, tzinfo=UTC)
"""The data sets give no dates, so every stay starts at this one."""

_FORMAT = "1"
_OUTCOMES, _CREDIT = "outcomes.csv", "CREDIT.txt"
_ID = re.compile(r"[A-Za-z0-9-]{1,50}")
_BASE = "https://example.org/fhir/"
_TERMS = "http://terminology.hl7.org/CodeSystem/"
_CATEGORIES = {"vitals": "vital-signs", "labs": "laboratory", "assessments": "survey"}

_Json = dict[str, Any]


class BadDataset(ValueError):
    """A data set's files are missing, or are not what they should be."""


class Row(NamedTuple):
    """One charted value, in its concept's canonical unit."""

    minute: int
    concept: str
    value: float
    device: str = ""
    """Tells which systolic and diastolic pressures of one minute belong together."""


class Outcome(msgspec.Struct, frozen=True):
    """What became of one stay. None is unknown."""

    stay: str
    person: str
    """The same for all stays of one person, which must not be split between training and testing."""
    subset: str = ""
    died_in_hospital: bool | None = None
    hospital_days: float | None = None
    """From ICU admission to hospital discharge or death."""
    days_to_death: float | None = None
    """From ICU admission, in or out of hospital, where a death is recorded."""
    icu_hours: float | None = None
    race: str = ""
    """As the data set words it. No model sees it: it is for checking that they serve every group."""


@dataclass(frozen=True)
class Stay:
    outcome: Outcome
    age: int | None
    sex: Literal["female", "male"] | None
    rows: list[Row]


def bundle_of(stay: Stay) -> _Json:
    """The stay as its EHR would have shown it at the time: still in progress, with no outcome."""
    name = stay.outcome.stay
    patient: _Json = {"resourceType": "Patient", "id": name, "gender": stay.sex or "unknown"}
    encounter = {
        "resourceType": "Encounter",
        "id": name,
        "status": "in-progress",
        "class": {"system": _TERMS + "v3-ActCode", "code": "IMP"},
        "type": [{"coding": [{"system": "http://snomed.info/sct", "code": "305351004"}], "text": "ICU stay"}],
        "subject": {"reference": f"Patient/{name}"},
        "period": {"start": ADMISSION.isoformat()},
    }
    contents = list(_contents(stay.rows))
    if stay.age is not None:
        patient["birthDate"] = f"{ADMISSION.year - stay.age - 1}-07-01"
        # This also gives a stay with no measurements a newest Observation to be assessed at.
        age = {"code": _code("30525-0", "Age"), "valueQuantity": _quantity(stay.age, "a")}
        contents.insert(0, (0, "survey", age))
    observations = [
        {
            "resourceType": "Observation",
            "id": f"{name}-{number}",
            "status": "final",
            "category": [{"coding": [{"system": _TERMS + "observation-category", "code": category}]}],
            "subject": {"reference": f"Patient/{name}"},
            "effectiveDateTime": (ADMISSION + timedelta(minutes=minute)).isoformat(),
            **content,
        }
        for number, (minute, category, content) in enumerate(contents)
    ]
    entries = [
        {"fullUrl": f"{_BASE}{resource['resourceType']}/{resource['id']}", "resource": resource}
        for resource in (patient, encounter, *observations)
    ]
    return {"resourceType": "Bundle", "type": "collection", "entry": entries}


def _contents(rows: list[Row]) -> Iterable[tuple[int, str, _Json]]:
    pressures: dict[tuple[int, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for minute, concept, value, device in rows:
        if concept in ("systolic", "diastolic"):
            pressures[minute, device][concept].append(value)
        else:
            yield minute, _CATEGORIES[CONCEPTS[concept].section], _result(concept, value)
    for (minute, _), values in pressures.items():
        for repeat in range(max(map(len, values.values()))):
            parts = [
                _result(concept, values[concept][repeat] if repeat < len(values[concept]) else None)
                for concept in ("systolic", "diastolic")
            ]
            yield minute, "vital-signs", {"code": _code("85354-9", "Blood pressure"), "component": parts}


def _result(name: str, value: float | None) -> _Json:
    concept = CONCEPTS[name]
    code = _code(concept.loinc[0], concept.label)
    if value is None:
        reason = {"coding": [{"system": _TERMS + "data-absent-reason", "code": "unknown"}]}
        return {"code": code, "dataAbsentReason": reason}
    return {"code": code, "valueQuantity": _quantity(value, concept.unit)}


def _code(loinc: str, text: str) -> _Json:
    return {"coding": [{"system": LOINC, "code": loinc}], "text": text}


def _quantity(value: float, unit: str) -> _Json:
    return {"value": value, "unit": unit, "system": "http://unitsofmeasure.org", "code": unit}


def bundle_path(folder: Path, stay: str) -> Path:
    return folder / f"{stay}.json.gz"


def write_stays(stays: Iterable[Stay], folder: Path, credit: str) -> int:
    """Write the Bundles, the outcomes and the data's credit; return the number of stays."""
    if (folder / _CREDIT).exists() and read_credit(folder) != credit:
        raise BadDataset(f"{folder} holds another data set. Import each into a folder of its own.")
    outcomes: dict[str, Outcome] = {}
    for stay in stays:
        name = stay.outcome.stay
        if not _ID.fullmatch(name):
            raise BadDataset("A stay's id must be at most 50 letters, digits or hyphens.")
        if name in outcomes:
            raise BadDataset(f"Stay {name} occurs twice.")
        if not outcomes:
            folder.mkdir(parents=True, exist_ok=True)
        packed = gzip.compress(msgspec.json.encode(bundle_of(stay)), compresslevel=3, mtime=0)
        bundle_path(folder, name).write_bytes(packed)
        outcomes[name] = stay.outcome
    if not outcomes:
        raise BadDataset("No stays were found.")
    (folder / _CREDIT).write_text(credit + "\n", encoding="utf-8")
    with (folder / _OUTCOMES).open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow([*Outcome.__struct_fields__, "format"])
        for name in sorted(outcomes):
            cells = msgspec.structs.astuple(outcomes[name])
            table.writerow([*(int(cell) if isinstance(cell, bool) else cell for cell in cells), _FORMAT])
    return len(outcomes)


def is_imported(folder: Path) -> bool:
    """Whether `write_stays` wrote it."""
    return (folder / _CREDIT).is_file() and (folder / _OUTCOMES).is_file()


def read_credit(folder: Path) -> str:
    """Who made the data, and under which licence."""
    return _file(folder, _CREDIT).read_text(encoding="utf-8-sig", errors="replace").strip()


def read_outcomes(folder: Path) -> list[Outcome]:
    """Raises BadDataset."""
    outcomes, columns = [], Outcome.__struct_fields__[:7]
    try:
        for row in read_table(_file(folder, _OUTCOMES), (*columns, "format"), optional=("race",)):
            if row.cells["format"] != _FORMAT:
                raise BadDataset(f"{row.where} is not in format {_FORMAT}. Import the data again.")
            died, days, death, hours = (row.number(c) if row.cells[c] else None for c in columns[3:])
            if died not in (0, 1, None):
                raise BadDataset(f"{row.where}: died_in_hospital must be 0, 1 or empty.")
            stay, person, subset = (row.cells[column] for column in columns[:3])
            dead = None if died is None else bool(died)
            outcomes.append(
                Outcome(stay, person or stay, subset, dead, days, death, hours, row.cells["race"])
            )
    except BadTable as error:
        raise BadDataset(str(error)) from None
    return outcomes


def _file(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        raise BadDataset(f"{folder} has no {name}. Give a folder that `chartside import` wrote.")
    return folder / name
