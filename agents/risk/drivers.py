"""What raises one patient's risk: how far it would fall if each abnormal finding had been typical.

Only a value that was measured, and lies outside its unremarkable range, can be a driver.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from agents.core.finding import Driver
from agents.core.wording import capital, quantity
from agents.risk.features import Array, urine_rate
from agents.risk.grid import Grid
from agents.risk.variables import ROW, VARIABLES
from fhir_adapter.timeline import Measurement

__all__ = ["Abnormality", "abnormalities", "main_drivers"]

_MOST = 4
_LEAST_EFFECT = 0.2
_TYPICAL_AGE = 65
_LOW_URINE = 0.5  # mL/kg/h

# Findings that belong together are one driver. A card names at most the first two that are abnormal.
_GROUPS = (
    {"gcs": "GCS"},
    {"heart-rate": "heart rate"},
    {"systolic": "systolic pressure", "mean-pressure": "mean pressure", "diastolic": "diastolic pressure"},
    {"temperature": "temperature"},
    {"respiratory-rate": "respiratory rate"},
    {"fio2": "FiO2", "pao2": "PaO2", "oxygen-saturation": "oxygen saturation"},
    {"ph": "pH", "bicarbonate": "bicarbonate", "paco2": "PaCO2"},
    {"lactate": "lactate"},
    {"bun": "urea nitrogen", "creatinine": "creatinine"},
    {"bilirubin": "bilirubin", "ast": "AST", "alt": "ALT", "alp": "alkaline phosphatase"},
    {"albumin": "albumin"},
    {"troponin-t": "troponin T", "troponin-i": "troponin I"},
    {"glucose": "glucose"},
    {"sodium": "sodium"},
    {"potassium": "potassium"},
    {"haematocrit": "haematocrit"},
    {"platelets": "platelets"},
    {"leukocytes": "white cells"},
)
_ONLY_WHEN_LOW = {"pao2"}
_LOW, _HIGH, _TYPICAL = np.array(
    [(v.low, np.inf if v.name in _ONLY_WHEN_LOW else v.high, v.typical) for v in VARIABLES]
).T[..., None]

_Wording = tuple[str, tuple[str, ...]]
"""A driver's text, and its sources."""


@dataclass(frozen=True)
class Abnormality:
    """One candidate driver, and the stay as it would be without it."""

    rows: dict[int, Array]
    """Those of the grid that would differ."""
    age: int
    wording: Callable[[], _Wording]


def abnormalities(grid: Grid, patient: str) -> list[Abnormality]:
    """`patient` is the source to cite for age."""
    excess = grid.values - np.minimum(np.maximum(grid.values, _LOW), _HIGH)
    excess[np.isnan(excess)] = 0
    typical, abnormal = np.where(excess, _TYPICAL, grid.values), np.count_nonzero(excess, axis=1).tolist()
    found = []
    for group in _GROUPS:
        if rows := {ROW[name]: typical[ROW[name]] for name in group if abnormal[ROW[name]]}:
            named = [(name, label) for name, label in group.items() if ROW[name] in rows]
            wording = partial(_wording, grid, named[: 1 if "systolic" in group else 2], excess)
            found.append(Abnormality(rows, grid.age, wording))
    if low_urine := _low_urine(grid):
        found.append(low_urine)
    if grid.age > _TYPICAL_AGE:
        found.append(Abnormality({}, _TYPICAL_AGE, lambda: (f"Age {grid.age}", (patient,))))
    return found


def main_drivers(candidates: list[Abnormality], log_odds: Array) -> tuple[Driver, ...]:
    """`log_odds` holds the stay as it is, and then as it would be without each candidate."""
    effects = zip((log_odds[0] - log_odds[1:]).tolist(), candidates, strict=True)
    large = [(round(effect, 2), candidate) for effect, candidate in effects if effect >= _LEAST_EFFECT]
    drivers = []
    for effect, candidate in sorted(large, key=lambda pair: -pair[0])[:_MOST]:
        text, sources = candidate.wording()
        drivers.append(Driver(text, effect, sources))
    return tuple(drivers)


def _wording(grid: Grid, named: list[tuple[str, str]], excess: Array) -> _Wording:
    described = [_describe(grid, name, label, excess[ROW[name]]) for name, label in named]
    cited = (source for _, results in described for m in results for source in _sources(m))
    return capital("; ".join(words for words, _ in described)), tuple(dict.fromkeys(cited))


def _describe(grid: Grid, name: str, label: str, excess: Array) -> tuple[str, list[Measurement]]:
    """The last value if it is still abnormal, with the worst; otherwise the worst, with the last."""

    def result(column: int) -> Measurement:
        """The hour's median result; of two, the more abnormal."""
        ordered = sorted(grid.results[name][column], key=lambda m: m.value)
        return ordered[(len(ordered) - (side < 0)) // 2]

    last = max(grid.results[name])
    side = 1 if (excess[last] or excess.sum() or excess.max()) > 0 else -1
    worst = len(excess) - 1 - int((side * excess[::-1]).argmax())
    final, extreme = result(last), result(worst)
    words = f"{'high' if side > 0 else 'low'} {label}"
    if worst == last:
        return f"{words} {quantity(final)} at hour {last + 1}", [final]
    if excess[last]:
        remark = f"{'highest' if side > 0 else 'lowest'} {quantity(extreme)}"
        return f"{words} {quantity(final)} at hour {last + 1} ({remark})", [final, extreme]
    return f"{words} {quantity(extreme)} at hour {worst + 1} (later {quantity(final)})", [extreme, final]


def _sources(result: Measurement) -> tuple[str, ...]:
    return result.based_on if "summed" in result.tags else (result.source,)


def _low_urine(grid: Grid) -> Abnormality | None:
    charted = grid.results["urine"]
    if not charted:
        return None
    weights = grid.values[ROW["weight"]]
    weight = (
        weights[min(grid.results["weight"])] if grid.results["weight"] else VARIABLES[ROW["weight"]].typical
    )
    # Only hours that a charted volume covers are quoted.
    end = max(charted) + 1
    start = max(end - 12, 0)
    rate = float(urine_rate(grid.values[ROW["urine"]])[start:end].mean())
    if rate >= _LOW_URINE * min(weight, 100):
        return None
    sources = tuple(m.source for column, results in charted.items() if column >= start for m in results)
    rows = {ROW["urine"]: _TYPICAL[ROW["urine"]]}
    text = f"Low urine output {rate:.0f} mL/h in hours {start}–{end}"
    return Abnormality(rows, grid.age, lambda: (text, sources))
