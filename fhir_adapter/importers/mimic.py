"""The MIMIC-IV demo as a site with local codes: its FHIR files, and its vitals and labs rebuilt from tables.

What is rebuilt keeps MIMIC's item ids and units, so that it can be read only through a code map.
"""

import gzip
import json
import math
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec

from fhir_adapter.files.documents import Document, Scanner
from fhir_adapter.files.text import text_of
from fhir_adapter.importers.stays import BadDataset
from fhir_adapter.tables import BadTable, Row, read_table

__all__ = ["CODE_MAP", "CREDIT", "SETTINGS", "SYSTEMS", "ZONE", "Imported", "icu_locations", "import_demo"]

CREDIT = (
    "Derived from the MIMIC-IV Clinical Database Demo 2.2 (Johnson, Bulgarelli, Pollard, Horng, Celi and"
    " Mark), its FHIR release 2.1.0 (Bennett, Ulrich, Wiedekopf, Szul, Grimes and Johnson) and its MEDS"
    " release (van de Water and colleagues), all on PhysioNet. Open Database License 1.0: share it under the"
    " same licence. The files in reconstructed/ were rebuilt by Chartside and are not the published ones."
)
CODE_MAP, SETTINGS = "code-map.csv", "chartside.toml"
SYSTEMS = "http://mimic.mit.edu/fhir/mimic/CodeSystem/mimic-"
ZONE = ZoneInfo("America/New_York")
"""Of the tables' times, as the published FHIR gives them."""

_Json = dict[str, Any]
_TERMS = "http://terminology.hl7.org/CodeSystem/"
_META = {"tag": [{"system": "urn:chartside:import", "code": "reconstructed-1", "display": "Reconstruction"}]}
_REPLACED = ("MimicCondition", "MimicObservationChartevents", "MimicObservationLabevents")
_ICU_NAME = re.compile(r"Intensive Care|Coronary Care|ICU")
_BOUND = re.compile(r"([<>])(\d*\.?\d+)\*?(?:\.\s|\.?$)")
_GAS_SPECIMEN_ITEM = "52033"
_GAS_SPECIMENS = {
    "ART.": "Arterial blood",
    "VEN.": "Venous blood",
    "MIX.": "Mixed venous blood",
    "CENTRAL VENOUS.": "Central venous blood",
}
_LAB_COLUMNS = (
    *("labevent_id", "subject_id", "hadm_id", "specimen_id", "itemid", "charttime", "storetime", "value"),
    *("valuenum", "valueuom", "ref_range_lower", "ref_range_upper", "flag", "comments"),
)


class Imported(NamedTuple):
    patients: int
    lab_events: int
    chart_events: int
    conditions: int


def import_demo(source: Path, out: Path) -> Imported:
    """Write published/, reconstructed/, the code map, settings that use it, and the credit.

    `source` holds the three releases as fhir/, csv/ and meds/. Raises BadDataset.
    """
    published = source / "fhir"
    patients = _by_identifier(_resources(_file(published, "MimicPatient.ndjson")))
    admissions = _by_identifier(_resources(_file(published, "MimicEncounter.ndjson")))
    labs = _lab_events(_file(source / "csv" / "hosp", "labevents.csv"), patients, admissions)
    charted = _chart_events(_file(source / "meds", "*.parquet"), source / "csv" / "icu", patients)
    credit = out / "CREDIT.txt"
    ours = credit.is_file() and "MIMIC-IV" in credit.read_text(encoding="utf-8", errors="replace")
    if out.exists() and any(out.iterdir()) and not ours:
        raise BadDataset(f"{out} holds other files. Import into a folder of its own.")
    for folder in ("published", "reconstructed"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    credit.write_text(CREDIT + "\n", encoding="utf-8")
    rebuilt = out / "reconstructed"
    try:
        counts = Imported(
            len(patients),
            _write(rebuilt / "ObservationLabevents.ndjson.gz", labs),
            _write(rebuilt / "ObservationChartevents.ndjson.gz", charted),
            _write(rebuilt / "Condition.ndjson.gz", _dated_conditions(published)),
        )
    except BadTable as error:
        raise BadDataset(str(error)) from None
    for path in sorted(published.glob("*.ndjson*")):
        if not path.name.startswith(_REPLACED):
            shutil.copyfile(path, out / "published" / path.name)
    (out / CODE_MAP).write_bytes(files("fhir_adapter.importers").joinpath("mimic_code_map.csv").read_bytes())
    (out / SETTINGS).write_text(_settings(out), encoding="utf-8")
    return counts


def icu_locations(out: Path) -> tuple[str, ...]:
    """The intensive care units of an imported demo. Its Locations have names, and no type to translate."""
    locations = _resources(_file(out / "published", "MimicLocation.ndjson"))
    return tuple(f"Location/{place['id']}" for place in locations if _ICU_NAME.search(place.get("name", "")))


def _settings(out: Path) -> str:
    units = "".join(f"    {json.dumps(reference)},\n" for reference in icu_locations(out))
    return f'timezone = "{ZONE.key}"\ncode_maps = ["{CODE_MAP}"]\nicu_codes = [\n{units}]\n'


def _lab_events(path: Path, patients: dict[str, _Json], admissions: dict[str, _Json]) -> Iterator[_Json]:
    items = _items(_file(path.parent, "d_labitems.csv"), "fluid")
    # Whether a blood gas was arterial is a result of its own, on the same specimen.
    gases = {
        row.cells["specimen_id"]: _GAS_SPECIMENS.get(row.cells["value"])
        for row in read_table(path, ("specimen_id", "itemid", "value"))
        if row.cells["itemid"] == _GAS_SPECIMEN_ITEM
    }
    category = _coded(_TERMS + "observation-category", "laboratory")
    for row in read_table(path, _LAB_COLUMNS):
        cells = row.cells
        label, fluid = items.get(cells["itemid"], ("", ""))
        code = _coded(SYSTEMS + "d-labitems", cells["itemid"], label)
        patient = _patient(patients, cells["subject_id"], row.where)
        result = _observation(f"lab-{cells['labevent_id']}", category, code, patient, _time(row, "charttime"))
        result |= _lab_value(row)
        if specimen := gases.get(cells["specimen_id"]) or fluid:
            result["specimen"] = {"display": specimen}
        if cells["storetime"]:
            result["issued"] = _time(row, "storetime")
        if admission := admissions.get(cells["hadm_id"]):
            result["encounter"] = {"reference": f"Encounter/{admission['id']}"}
        if cells["flag"] == "abnormal":
            result["interpretation"] = [_coded(_TERMS + "v3-ObservationInterpretation", "A")]
        if cells["comments"].strip("_"):
            result["note"] = [{"text": cells["comments"]}]
        limits = (("low", "ref_range_lower"), ("high", "ref_range_upper"))
        if normal := {end: _quantity(row.number(c), cells["valueuom"]) for end, c in limits if cells[c]}:
            result["referenceRange"] = [normal]
        yield result


def _lab_value(row: Row) -> _Json:
    cells = row.cells
    if cells["valuenum"]:
        return {"valueQuantity": _quantity(row.number("valuenum"), cells["valueuom"])}
    words = cells["value"].strip("_")  # underscores stand for text that was removed
    if bound := _BOUND.match(words or cells["comments"]):
        return {"valueQuantity": _quantity(float(bound[2]), cells["valueuom"]) | {"comparator": bound[1]}}
    if words:
        return {"valueString": words}
    return {"dataAbsentReason": _coded(_TERMS + "data-absent-reason", "unknown")}


def _chart_events(path: Path, tables: Path, patients: dict[str, _Json]) -> Iterator[_Json]:
    """Those with a number; the MEDS table has lost the others' values, and when any was entered."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise BadDataset("Reading Parquet needs pyarrow. Run: pip install '.[datasets]'") from None
    items = _items(_file(tables, "d_items.csv"), "category")
    try:
        table = pyarrow.parquet.read_table(path, columns=["subject_id", "time", "code", "value"]).drop_null()
    except pyarrow.ArrowException:
        raise BadDataset(f"{path} is not a Parquet table of subject_id, time, code and value.") from None
    rows = (row for batch in table.to_batches(50_000) for row in batch.to_pylist())
    for number, row in enumerate(rows):
        kind, item, unit = [*row["code"].split("//", 2), "", ""][:3]
        if kind == "LAB" and item in items and math.isfinite(row["value"]):
            label, category = items[item]
            yield _observation(
                f"chart-{number}",
                _coded(SYSTEMS + "observation-category", category),
                _coded(SYSTEMS + "chartevents-d-items", item, label),
                _patient(patients, str(row["subject_id"]), str(path)),
                row["time"].replace(tzinfo=ZONE).isoformat(),
            ) | {"valueQuantity": _quantity(float(f"{row['value']:.7g}"), "" if unit == "UNK" else unit)}


def _dated_conditions(published: Path) -> Iterator[_Json]:
    """Billing codes are assigned after discharge. Undated, they would be known from admission, and before."""
    ends = {
        f"Encounter/{encounter['id']}": encounter.get("period", {}).get("end")
        for path in published.glob("MimicEncounter*.ndjson*")
        for encounter in _resources(path)
    }
    for path in sorted(published.glob("MimicCondition*.ndjson*")):
        for condition in _resources(path):
            if end := ends.get(condition.get("encounter", {}).get("reference")):
                yield condition | {"recordedDate": end, "meta": _META}


def _observation(id: str, category: _Json, code: _Json, patient: _Json, time: str) -> _Json:
    return {
        "resourceType": "Observation",
        "id": id,
        "meta": _META,
        "status": "final",
        "category": [category],
        "code": code,
        "subject": {"reference": f"Patient/{patient['id']}"},
        "effectiveDateTime": time,
    }


def _coded(system: str, code: str, display: str = "") -> _Json:
    return {"coding": [{"system": system, "code": code} | ({"display": display} if display else {})]}


def _quantity(value: float, unit: str) -> _Json:
    return {"value": value} | ({"unit": unit, "system": SYSTEMS + "units", "code": unit} if unit else {})


def _time(row: Row, column: str) -> str:
    try:
        return datetime.fromisoformat(row.cells[column]).replace(tzinfo=ZONE).isoformat()
    except ValueError:
        raise BadDataset(f"{row.where}: {column} is not a time such as 2150-01-31 08:00:00.") from None


def _patient(patients: dict[str, _Json], subject_id: str, where: str) -> _Json:
    if subject_id not in patients:
        raise BadDataset(f"{where}: a subject is not among the FHIR patients. Use the releases of one demo.")
    return patients[subject_id]


def _items(path: Path, column: str) -> dict[str, tuple[str, str]]:
    rows = (row.cells for row in read_table(path, ("itemid", "label", column)))
    return {cells["itemid"]: (cells["label"], cells[column]) for cells in rows}


def _by_identifier(resources: Iterable[_Json]) -> dict[str, _Json]:
    return {i["value"]: resource for resource in resources for i in resource.get("identifier", ())}


def _resources(path: Path) -> Iterator[_Json]:
    with closing(text_of(path)) as text:
        for item in Scanner(text):
            if not isinstance(item, Document):
                raise BadDataset(f"{path} is damaged. Download it again.")
            yield msgspec.json.decode(item.json)


def _file(folder: Path, name: str) -> Path:
    found = sorted(folder.glob(name + "*"))
    if len(found) != 1:
        raise BadDataset(f"{folder} must hold one file {name}, gzipped or not, and holds {len(found)}.")
    return found[0]


def _write(path: Path, resources: Iterable[_Json]) -> int:
    count, partial = 0, path.with_name(f".{path.name}")
    with gzip.GzipFile(partial, "wb", compresslevel=3, mtime=0) as file:
        for resource in resources:
            file.write(msgspec.json.encode(resource) + b"\n")
            count += 1
    partial.replace(path)
    return count
