"""The eICU Collaborative Research Database demo, with the hourly table of the YAIB benchmark."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from fhir_adapter.importers.stays import BadDataset, Outcome, Row, Stay
from fhir_adapter.tables import read_table

__all__ = ["CREDIT", "read_stays"]

CREDIT = (
    "eICU Collaborative Research Database demo, by Tom Pollard, Alistair Johnson, Jesse Raffa, Leo Celi, "
    "Roger Mark and Omar Badawi (Scientific Data 5:180178, 2018). "
    "https://physionet.org/content/eicu-crd-demo/. Open Database License 1.0. "
    "Hourly table by Robin van de Water and colleagues (Yet Another ICU Benchmark)."
)

_LAST_MINUTE = 48 * 60
_CONCEPTS = {name: name for name in ("alp", "alt", "ast", "bun", "fio2", "ph", "urine")} | {
    "hr": "heart-rate",
    "resp": "respiratory-rate",
    "temp": "temperature",
    "sbp": "systolic",
    "dbp": "diastolic",
    "map": "mean-pressure",
    "o2sat": "oxygen-saturation",
    "po2": "pao2",
    "pco2": "paco2",
    "alb": "albumin",
    "bicar": "bicarbonate",
    "bili": "bilirubin",
    "crea": "creatinine",
    "glu": "glucose",
    "hgb": "haemoglobin",
    "k": "potassium",
    "lact": "lactate",
    "mg": "magnesium",
    "na": "sodium",
    "plt": "platelets",
    "tnt": "troponin-t",
    "wbc": "leukocytes",
}
_GCS = re.compile(r".*/GCS/(?:(Eyes|Verbal|Motor) Score/)?(\d+)")
_GCS_PARTS = {None: "gcs", "Eyes": "gcs-eye", "Verbal": "gcs-verbal", "Motor": "gcs-motor"}
_WORDS = ("patientunitstayid", "uniquepid", "gender", "age", "hospitaldischargestatus")
_NUMBERS = ("admissionheight", "admissionweight", "hospitaldischargeoffset", "unitdischargeoffset")


def read_stays(folder: Path) -> Iterator[Stay]:
    """The first 48 hours of each stay in `hourly.parquet`, with its `patient` and `physicalexam` rows.

    Raises BadDataset or BadTable.
    """
    hourly, coma_scores = _hourly(folder / "hourly.parquet"), _coma_scores(folder)
    for row in read_table(_table(folder, "patient"), _WORDS + _NUMBERS, optional=("ethnicity",)):
        stay, person, gender, age, status = (row.cells[column] for column in _WORDS)
        if stay not in hourly:
            continue
        height, weight, hospital_minutes, icu_minutes = (
            row.number(column) if row.cells[column] else None for column in _NUMBERS
        )
        size = [Row(0, name, value) for name, value in (("height", height), ("weight", weight)) if value]
        died = {"expired": True, "alive": False}.get(status.lower())
        days = None if hospital_minutes is None else round(hospital_minutes / 1440, 4)
        hours = None if icu_minutes is None else round(icu_minutes / 60, 3)
        yield Stay(
            Outcome(
                stay, person or stay, "", died, days, days if died else None, hours, row.cells["ethnicity"]
            ),
            90 if age.startswith(">") else int(row.number("age")) if age else None,
            "female" if gender.lower() == "female" else "male" if gender.lower() == "male" else None,
            size + hourly[stay] + coma_scores[stay],
        )


def _hourly(path: Path) -> dict[str, list[Row]]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise BadDataset("Reading eICU needs pyarrow. Run: pip install '.[datasets]'") from None
    if not path.is_file():
        raise BadDataset(f"{path.parent} has no {path.name}.")
    try:
        columns = parquet.read_table(path).to_pydict()
    except ArrowException:
        raise BadDataset(f"{path} is not a Parquet file.") from None
    if not {"stay_id", "time"} <= columns.keys():
        raise BadDataset(f"{path} lacks the columns stay_id and time.")
    # A row sums up the hour that starts at its time, and so is known only when that hour ends.
    minutes = [int(time.total_seconds()) // 60 + 60 for time in columns["time"]]
    rows: dict[str, list[Row]] = {str(stay): [] for stay in columns["stay_id"]}
    for column, concept in _CONCEPTS.items():
        for stay, minute, value in zip(columns["stay_id"], minutes, columns.get(column, ()), strict=False):
            if value is not None and minute <= _LAST_MINUTE and math.isfinite(value):
                rows[str(stay)].append(Row(minute, concept, round(value, 4)))
    return rows


def _coma_scores(folder: Path) -> dict[str, list[Row]]:
    scores = defaultdict(list)
    columns = ("patientunitstayid", "physicalexamoffset", "physicalexampath")
    for row in read_table(_table(folder, "physicalexam"), columns):
        if match := _GCS.fullmatch(row.cells["physicalexampath"]):
            score = Row(int(row.number("physicalexamoffset")), _GCS_PARTS[match[1]], int(match[2]))
            if score.minute <= _LAST_MINUTE:
                scores[row.cells["patientunitstayid"]].append(score)
    return scores


def _table(folder: Path, name: str) -> Path:
    for path in sorted(folder.iterdir()):
        if path.name.lower() in (f"{name}.csv", f"{name}.csv.gz"):
            return path
    raise BadDataset(f"{folder} has no {name}.csv or {name}.csv.gz.")
