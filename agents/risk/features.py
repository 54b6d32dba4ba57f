"""Features of an ICU stay, computed from its hourly grid by the same code for one patient or thousands.

Nothing here counts measurements. Each hour has one value per variable, carried forward until the next,
so a summary is weighted by time and not by how often someone charted.

A feature is named `variable.summary`; the part before the dot says which driver it belongs to.
"""

from functools import cache
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from agents.risk.variables import ROW, VARIABLES

__all__ = ["FEATURES_VERSION", "Array", "direction", "features", "urine_rate"]

Array = NDArray[np.float64]

FEATURES_VERSION = 1
"""Raise this with any change of meaning here or in the variables: a model fitted on another is refused."""

_FIO2_LASTS = 8  # hours; many charts simply stop recording FiO2 when the oxygen is taken off
_FIO2_LEADS = 2  # hours by which the first blood gas may precede the first charted FiO2
_URINE_SPANS = 12  # hours; the longest time over which one charted volume is taken to have collected
_NORMAL_PF = 350.0

_VITALS = (
    *("heart-rate", "systolic", "diastolic", "mean-pressure", "shock-index", "pulse-pressure"),
    *("temperature", "gcs", "fio2"),
)
_SERIAL = (
    *("pao2", "paco2", "ph", "pf-ratio", "lactate", "bun", "creatinine", "bun-creatinine", "glucose"),
    *("bicarbonate", "sodium", "potassium", "magnesium", "haematocrit", "platelets", "leukocytes"),
)
_OCCASIONAL = (
    *("albumin", "alp", "alt", "ast", "ast-alt", "bilirubin", "cholesterol", "troponin", "osmolality"),
    *("respiratory-rate", "oxygen-saturation"),
)

_TYPICAL = np.array([np.nan if v.absent == "unknown" else v.typical for v in VARIABLES])[:, None]
_BANDED = [row for row, v in enumerate(VARIABLES) if v.absent == "unremarkable"]
_LOW = np.array([VARIABLES[row].low for row in _BANDED], dtype=float)[:, None]
_HIGH = np.array([VARIABLES[row].high for row in _BANDED], dtype=float)[:, None]

_WORSE_WHEN_HIGH = {"age", "bun", "lactate", "bilirubin", "alp", "troponin", "respiratory-rate", "sofa"}
_WORSE_WHEN_LOW = {"albumin", "oxygen-saturation", "cholesterol", "urine"}
_LEVELS = {"value", "first", "last", "min", "max", "mean", "6h", "12h", "24h", "min12h", "max12h"}


def direction(feature: str) -> int:
    """1 if the risk may only rise with this feature, -1 if it may only fall, else 0.

    The training hospital charted a respiratory rate only off the ventilator; unconstrained, a model
    would learn that a fast one protects.
    """
    variable, summary = feature.split(".")
    if summary.removesuffix("_per_kg") not in _LEVELS:
        return 0
    if variable == "gcs":  # a low early score is often anaesthesia
        return -1 if summary in {"last", "6h", "12h", "min12h", "max12h"} else 0
    return (variable in _WORSE_WHEN_HIGH) - (variable in _WORSE_WHEN_LOW)


def features(grid: Array, age: Array, male: Array) -> tuple[list[str], Array]:
    """Names, and a matrix of stays by features, from a grid of stays by variables by hours.

    `male` is 1, 0, or 0.5 where the sex is unknown. A gap is NaN, in the grid and in the result.
    """
    series = _series(grid)
    weight = series["weight"][:, 0]
    charted_height = np.isfinite(grid[:, ROW["height"]]).any(axis=1)
    height = np.where(charted_height, series["height"][:, 0], 162 + 14 * male)
    columns = {
        "hour.value": np.full(len(grid), float(grid.shape[2])),
        "age.value": np.minimum(age, 90),  # the training set records everyone older as 90
        "sex.value": male,
        "weight.value": weight,
        "weight.bmi": np.clip(weight / (height / 100) ** 2, 12, 70),
    }
    columns |= _vital_summaries(series)
    columns |= _laboratory_summaries(series)
    columns |= _urine(grid[:, ROW["urine"]], weight)
    columns |= _composites(series, columns)
    # Rounding keeps floating-point noise from deciding which way a tree splits.
    return list(columns), np.array(list(columns.values())).round(5).T.copy()


def urine_rate(volumes: Array) -> Array:
    """mL/h in each hour: a volume is spread over the hours since the one before, and the last rate lasts.

    Hours that nobody charted are therefore never read as anuria; a charted zero is.
    """
    hours = np.arange(volumes.shape[-1])
    charted = np.isfinite(volumes)
    previous = np.full(volumes.shape, -1)
    previous[..., 1:] = np.maximum.accumulate(np.where(charted, hours, -1), axis=-1)[..., :-1]
    rate = volumes / np.minimum(hours - previous, _URINE_SPANS)
    return _carry(rate[..., ::-1])[..., ::-1]


def _carry(values: Array) -> Array:
    """Fill each gap with the value before it, and the hours before the first value with that value."""
    rows = values.reshape(-1, values.shape[-1]).copy()
    known = np.isfinite(rows)
    rows[:, 0], known[:, 0] = rows[np.arange(len(rows)), known.argmax(axis=1)], True
    [places] = known.ravel().nonzero()
    hours = np.concatenate([places[1:], [rows.size]]) - places
    return rows.ravel()[places].repeat(hours).reshape(values.shape)


def _mean(values: Array | NDArray[np.bool_]) -> Array:
    """Over the hours. For one patient, most of the time that `ndarray.mean` takes is not arithmetic."""
    mean: Array = np.add.reduce(values, axis=-1, dtype=float) / values.shape[-1]
    return mean


def _series(grid: Array) -> dict[str, Array]:
    """An unbroken hourly series for every variable, measured or derived."""
    grid = grid.copy()
    # Sites differ in whether they chart a mean pressure, so it is calculated wherever it can be.
    calculated = (grid[:, ROW["systolic"]] + 2 * grid[:, ROW["diastolic"]]) / 3
    np.copyto(grid[:, ROW["mean-pressure"]], calculated, where=np.isfinite(calculated))
    full = _carry(grid)
    np.copyto(full, _TYPICAL, where=np.isnan(full))
    banded = full[:, _BANDED]
    full[:, _BANDED] = _TYPICAL[_BANDED] + (banded - np.minimum(np.maximum(banded, _LOW), _HIGH))
    s = {name: full[:, row] for name, row in ROW.items()}

    s["mean-pressure"] = _or(s["mean-pressure"], s["systolic"] * 2 / 3)
    s["systolic"] = _or(s["systolic"], s["mean-pressure"] * 1.5)
    s["diastolic"] = _or(s["diastolic"], s["mean-pressure"] * 0.75)
    s["shock-index"] = s["heart-rate"] / np.maximum(s["systolic"], 20)
    s["pulse-pressure"] = s["systolic"] - s["diastolic"]

    fio2 = _current_fio2(grid[:, ROW["fio2"]], s["fio2"])
    s["pf-ratio"] = np.fmin(_carry(100 * grid[:, ROW["pao2"]] / fio2), _NORMAL_PF)
    # The training set has no FiO2 for low-flow oxygen, so up to 30% must look like none.
    s["fio2"] = np.maximum(fio2, 30)

    s["bun-creatinine"] = s["bun"] / np.maximum(s["creatinine"], 0.1)
    s["ast-alt"] = s["ast"] / s["alt"]
    s["troponin"] = np.maximum(s["troponin-i"] / 10, s["troponin-t"])
    s["osmolality"] = 2 * s["sodium"] + s["glucose"] / 18 + s["bun"] / 2.8
    return s


def _or(values: Array, fallback: Array) -> Array:
    return np.where(np.isnan(values), fallback, values)


def _current_fio2(charted: Array, carried: Array) -> Array:
    hours = np.arange(charted.shape[1])
    known = np.isfinite(charted)
    since = hours - np.maximum.accumulate(np.where(known, hours, -1000), axis=1)
    until_first = known.argmax(axis=1)[:, None] - hours
    current = (since < _FIO2_LASTS) | ((until_first > 0) & (until_first <= _FIO2_LEADS))
    return np.where(current, np.maximum(carried, 21), 21)


def _named(variables: tuple[str, ...], summaries: dict[str, Array]) -> dict[str, Array]:
    by_variable = zip(*summaries.values(), strict=True)
    return dict(zip(_names(variables, tuple(summaries)), chain(*by_variable), strict=True))


@cache
def _names(variables: tuple[str, ...], summaries: tuple[str, ...]) -> list[str]:
    return [f"{variable}.{summary}" for variable in variables for summary in summaries]


def _vital_summaries(series: dict[str, Array]) -> dict[str, Array]:
    x = np.array([series[name] for name in _VITALS])
    hours = x.shape[2]
    centred = np.arange(hours) - (hours - 1) / 2
    mean = _mean(x)
    summaries = {
        "first": _mean(x[..., :4]),
        "last": _mean(x[..., -2:]),
        "min": x.min(axis=2),
        "max": x.max(axis=2),
        "mean": mean,
        "spread": np.sqrt(_mean((x - mean[..., None]) ** 2)),
        "6h": _mean(x[..., -6:]),
        "12h": _mean(x[..., -12:]),
        "24h": _mean(x[..., -24:]),
        "min12h": x[..., -12:].min(axis=2),
        "max12h": x[..., -12:].max(axis=2),
        "trend": (x * centred).sum(axis=2) * hours / (centred**2).sum(),
    }
    return _named(_VITALS, summaries)


def _laboratory_summaries(series: dict[str, Array]) -> dict[str, Array]:
    x = np.array([series[name] for name in _SERIAL])
    serial = {
        "first": x[..., 0],
        "last": x[..., -1],
        "min": x.min(axis=2),
        "max": x.max(axis=2),
        "mean": _mean(x),
        "change": x[..., -1] - x[..., 0],
    }
    y = np.array([series[name] for name in _OCCASIONAL])
    ratios = {
        f"{name}.ratio": series[name][:, -1] / np.maximum(series[name][:, 0], 0.1)
        for name in ("creatinine", "bun", "platelets", "leukocytes", "haematocrit")
    }
    occasional = {"12h": _mean(y[..., -12:]), "mean": _mean(y)}
    return _named(_SERIAL, serial) | _named(_OCCASIONAL, occasional) | ratios


def _urine(volumes: Array, weight: Array) -> dict[str, Array]:
    rate = urine_rate(volumes)
    windows = {"mean": rate, "24h": rate[:, -24:], "12h": rate[:, -12:], "6h": rate[:, -6:]}
    columns = {f"urine.{name}": _mean(window) for name, window in windows.items()}
    columns |= {f"{name}_per_kg": values / np.maximum(weight, 20) for name, values in columns.items()}
    columns["urine.first"] = _mean(rate[:, :12])
    columns["urine.ratio"] = columns["urine.12h"] / (columns["urine.first"] + 10)
    return columns


def _points(values: Array, limits: tuple[float, ...]) -> NDArray[np.int8]:
    """How many of the rising limits each value reaches."""
    reached: NDArray[np.int8] = (values.round(5) >= np.array(limits)[:, None, None]).sum(
        axis=0, dtype=np.int8
    )
    return reached


def _final_run(condition: NDArray[np.bool_]) -> Array:
    """The share of the stay for which the condition has held without a break until now."""
    return _mean(np.logical_and.accumulate(condition[:, ::-1], axis=1))


def _composites(s: dict[str, Array], columns: dict[str, Array]) -> dict[str, Array]:
    gcs, oxygen = s["gcs"], s["fio2"] > 30
    gcs_gap = gcs[:, 0] * 0  # NaN without a GCS
    # After the SOFA score, without the parts that need vasopressor doses or ventilation.
    sofa = (
        (3 - _points(s["pf-ratio"], (100, 200, 300)))
        + (4 - _points(s["platelets"], (20, 50, 100, 150)))
        + _points(s["bilirubin"], (0.7, 1.5, 5.5, 11.5))  # 1.2, 2, 6 and 12 before banding
        + (4 - _points(gcs, (6, 10, 13, 15)))
        + _points(s["creatinine"], (1.2, 2, 3.5, 5))
        + (s["mean-pressure"] < 70)
        + gcs_gap[:, None]
    )
    liver, kidney = np.maximum(s["bilirubin"][:, -1], 1), np.clip(s["creatinine"][:, -1], 1, 4)
    return {
        "sofa.12h": _mean(sofa[:, -12:]),
        "sofa.mean": _mean(sofa),
        "sofa.change": _mean(sofa[:, -12:]) - _mean(sofa[:, :6]),
        "gcs.share_in_coma": _mean(gcs < 9) + gcs_gap,
        "gcs.share_awake": _mean(gcs >= 14) + gcs_gap,
        "gcs.awake_since": _final_run(gcs >= 14) + gcs_gap,
        "gcs.gain": gcs[:, -1] - columns["gcs.min"],
        "gcs.loss": columns["gcs.max"] - gcs[:, -1],
        "gcs.with_age": columns["age.value"] / 6 - columns["gcs.12h"],
        "gcs.with_fio2": columns["fio2.12h"] * (16 - columns["gcs.12h"]),
        "fio2.share_on_oxygen": _mean(oxygen),
        "fio2.off_since": _final_run(~oxygen),
        "mean-pressure.deficit": _mean(np.maximum(65 - s["mean-pressure"], 0)),
        "bun.per_albumin": s["bun"][:, -1] / np.maximum(s["albumin"][:, -1], 0.5),
        "liver-kidney.value": 3.78 * np.log(liver) + 9.57 * np.log(kidney),  # two of MELD's three terms
        "paco2.compensation": s["paco2"][:, -1] - 1.5 * s["bicarbonate"][:, -1],
    }
