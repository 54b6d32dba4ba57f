"""What a model said of each patient, beside what happened: in Chartside's own file, or in any table."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from agents.evaluation.groups import ALIASES, ATTRIBUTES, groups_in
from agents.evaluation.outcomes import ID_ALIASES, id_in
from fhir_adapter.files.text import UnreadableFile, text_of
from fhir_adapter.tables import BadTable, Row, read_table

__all__ = [
    *("Details", "Prediction", "Predictions", "Status"),
    *("load_predictions", "require_both_classes", "save_predictions", "write_private"),
]

Status = Literal["scored", "abstained", "failed"]
Details = dict[str, float | str | bool | list[float]]

_FORMAT = 1
_LABELS = ("label", "outcome", "y_true")
_PROBABILITIES = ("probability", "prob", "risk", "prediction", "y_prob")
_ALIASES = ALIASES | ID_ALIASES | {"labels": "label"}
_ALIASES |= dict.fromkeys(("probabilities", "predicted probability", "probability percent"), "probability")
_PERCENT = re.compile(r"\s*[%％]$")


class Prediction(Struct, frozen=True, omit_defaults=True):
    id: str
    person: str
    label: bool
    score: float | None = None
    """The model's own output, before any calibration by the site. None if it gave none."""
    probability: float | None = None
    """After the site's calibration, if one is active; otherwise the score."""
    status: Status = "scored"
    reason: str = ""
    """Why there is no score."""
    time: datetime | None = None
    groups: dict[str, str] = {}
    tokens_in: int = 0
    tokens_out: int = 0
    calls: int = 0
    details: Details = {}
    """The model's own, such as an ICU model's "hour", or a team's "rounds", "agreed" and "scores"."""
    weight: float = 1.0
    """How many of the cohort it stands for, where a sample took more of one class than chance would."""
    retry: bool = False
    """Whether something outside failed, so that another attempt may do better."""

    def __post_init__(self) -> None:
        if self.status == "scored" and (self.score is None or not 0 <= (self.probability or 0) <= 1):
            raise ValueError("A prediction that was scored has a score, and a probability from 0 to 1")
        if not self.weight >= 1:
            raise ValueError("A prediction's weight is at least 1")
        if (self.status == "scored") != (self.probability is not None):
            raise ValueError("A prediction has a probability if, and only if, it was scored")


class Predictions(Struct, frozen=True, omit_defaults=True):
    """One model's, for one outcome."""

    model: str
    outcome: str
    version: str = ""
    calibration: str | None = None
    """The version of the site's calibration that gave the probabilities."""
    modalities: tuple[str, ...] = ()
    """In an ablation, all that the model was allowed to see."""
    rows: tuple[Prediction, ...] = ()
    warnings: tuple[str, ...] = ()
    """What must be said wherever its figures are."""
    kind: str = "table"
    """"supervised", "single" or "multi" (agents), or "table"."""
    thresholds: tuple[float, ...] = ()
    """Those at which the site's cards appear."""
    title: str = ""

    @property
    def scored(self) -> list[Prediction]:
        return [row for row in self.rows if row.status == "scored"]


class _File(Struct):
    format: int
    predictions: list[Predictions]


class _Version(Struct):
    format: int


def save_predictions(sets: Sequence[Predictions], path: Path) -> None:
    write_private(path, msgspec.json.encode(_File(_FORMAT, list(sets))) + b"\n")


def write_private(path: Path, content: bytes) -> None:
    """Whole or not at all, and for its owner's eyes only."""
    partial = path.with_name(path.name + ".partial")
    partial.touch(0o600)
    partial.write_bytes(content)
    partial.replace(path)


def load_predictions(path: Path, percent: bool = False) -> list[Predictions]:
    """From a file that `save_predictions` wrote, or a table of labels and probabilities. Raises BadTable.

    `percent` says that the table's bare numbers are percentages.
    """
    try:
        with closing(text_of(path)) as blocks:
            start = next(blocks, "").lstrip()
            text = start + "".join(blocks) if start.startswith("{") else None
        if text is None:
            return _from_table(path, percent)
        if (found := msgspec.json.decode(text, type=_Version).format) != _FORMAT:
            raise BadTable(f"{path} is in format {found}, and this Chartside reads {_FORMAT}. Upgrade it.")
        return msgspec.json.decode(text, type=_File).predictions
    except UnreadableFile as error:
        raise BadTable(f"{path}: {error}") from None
    except msgspec.DecodeError as error:
        raise BadTable(f"{path} is not the predictions.json of `chartside evaluate`: {error}.") from None


def require_both_classes(predictions: Predictions) -> None:
    """Raises BadTable."""
    rows = predictions.scored
    if not rows:
        raise BadTable(f"No row of {predictions.model} has both a label and a probability.")
    if len({row.label for row in rows}) == 1:
        raise BadTable(
            f"There is only one class: all {len(rows):,} labels of {predictions.model} with a probability "
            f"are {rows[0].label:d}. Patients with the outcome and patients without it are both needed."
        )


def _from_table(path: Path, percent: bool) -> list[Predictions]:
    optional = ("id", "stay", "patient", "person", "model", *ATTRIBUTES)
    rows = list(read_table(path, (_LABELS, _PROBABILITIES), optional, _ALIASES))
    if not rows:
        raise BadTable(f"{path} has a header and no rows.")
    by_model: dict[str, list[tuple[Row, float | None]]] = {}
    for row, probability in zip(rows, _probabilities(rows, percent), strict=True):
        by_model.setdefault(row.cells["model"] or path.name, []).append((row, probability))
    return [_of_model(model, found) for model, found in by_model.items()]


def _of_model(model: str, rows: list[tuple[Row, float | None]]) -> Predictions:
    present = rows[0][0].headings
    label_column = next(column for column in _LABELS if column in present)
    id_column = next((column for column in ("stay", "id", "patient", "person") if column in present), None)
    person_column = next((column for column in ("person", "patient") if column in present), id_column)
    seen: dict[str, int] = {}
    found, unknown = [], 0
    for row, p in rows:
        name = id_in(row, id_column) if id_column else ""
        if id_column in ("stay", "id") and seen.setdefault(name, row.line) != row.line:
            raise BadTable(
                f"{row.where} repeats the {id_column} of line {seen[name]}. Remove one, or head the column "
                "`patient` if a patient may have several rows."
            )
        if (label := row.truth(label_column)) is None:
            unknown += 1
            continue
        person = id_in(row, person_column) if person_column else str(row.line)
        status: Status = "abstained" if p is None else "scored"
        reason = "The probability is empty." if p is None else ""
        found.append(Prediction(name, person, label, p, p, status, reason, groups=groups_in(row)))
    warnings = [f"Rows left out because the label is empty: {unknown:,}."] if unknown else []
    if repeats := len(found) - len({row.person for row in found}):
        warnings.append(
            f"Rows that repeat a patient's id: {repeats:,}. All count, and intervals resample whole patients."
        )
    return Predictions(model, "label", rows=tuple(found), warnings=tuple(warnings))


def _probabilities(rows: Sequence[Row], percent: bool) -> Iterator[float | None]:
    column = next(column for column in _PROBABILITIES if column in rows[0].headings)
    headed = not percent and bool(re.search("%|percent", rows[0].headings[column], re.IGNORECASE))
    signed = next((row for row in rows if _PERCENT.search(row.cells[column])), None)
    values = [None if row.blank(column) else _number(row, column) for row in rows]
    if headed and not signed and 0 < max(value or 0 for value in values) <= 1:
        raise BadTable(
            f"{rows[0].file}: {column} is headed as a percentage, but no value is above 1, so they may be "
            "fractions. Change the heading, or give --percent if all are really under 1%."
        )
    for row, value in zip(rows, values, strict=True):
        in_percent = percent or headed or _PERCENT.search(row.cells[column])
        if signed and value and not in_percent:
            raise BadTable(
                f"{row.where}: {column} has no % sign and that on line {signed.line} has, so it may be a "
                "percentage or a fraction. Write them all one way."
            )
        if value and in_percent:
            value = float(f"{value / 100:.15g}")  # 30% is exactly 0.3, on the same side of every threshold
        elif value and value > 1 and _like_percentages([v for v in values if v is not None]):
            raise BadTable(
                f"{row.where}: {column} is above 1. If these are percentages, give --percent or head the "
                f"column `{column} (%)`."
            )
        if not 0 <= (value or 0) <= 1:
            raise BadTable(f"{row.where}: {column} must lie between 0 and 1, or 0% and 100%.")
        yield value


def _number(row: Row, column: str) -> float:
    """No probability is in the thousands, so a comma marks decimals."""
    return row._replace(cells={column: _PERCENT.sub("", row.cells[column]).replace(",", ".")}).number(column)


def _like_percentages(values: Sequence[float]) -> bool:
    """A single value above 1 among several is more likely a slip."""
    return min(values) >= 0 and max(values) <= 100 and (len(values) < 4 or sum(v > 1 for v in values) > 1)
