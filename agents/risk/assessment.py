"""Both ICU risks of one patient, with what drives them."""

from collections.abc import Iterator
from datetime import datetime

import numpy as np
from msgspec import Struct

from agents.core.finding import Driver, Probability
from agents.core.tool import tool
from agents.risk.drivers import abnormalities, main_drivers
from agents.risk.features import features
from agents.risk.grid import Grid, read_grid
from agents.risk.model import IcuModel, load_model
from fhir_adapter.chart import Chart

__all__ = ["IcuRisks", "Risk", "icu_risks", "load_model"]

_DRIVER_MEMBERS = 4  # enough to rank drivers, in less than half the time
_RECENT_HOURS = 12
_MAJOR_INPUTS = {
    "gcs": "GCS",
    "urine": "urine output",
    "temperature": "temperature",
    "bun": "urea nitrogen",
    "creatinine": "creatinine",
    "sodium": "sodium",
    "bicarbonate": "bicarbonate",
    "platelets": "platelets",
    "leukocytes": "white cells",
}


class Risk(Struct, frozen=True):
    probability: Probability
    drivers: tuple[Driver, ...]


class IcuRisks(Struct, frozen=True):
    risks: dict[str, Risk]
    """By finding id."""
    hours: int
    """How many hours of the stay were used, the last of them perhaps incomplete."""
    missing: tuple[str, ...]
    """Major inputs that were not charted in those hours, or not lately."""
    last_vitals_hour: int
    vitals: tuple[str, ...]
    """The sources of the last heart rate and blood pressure used."""


@tool
def icu_risks(chart: Chart, model: IcuModel, admitted: datetime) -> IcuRisks:
    """The probabilities of death in hospital and of a hospital stay over 7 days, for an adult in an ICU."""
    grid = read_grid(chart, admitted)
    candidates = abnormalities(grid, chart.patient.source)
    grids = np.repeat(grid.values[None], 1 + len(candidates), axis=0)
    for values, candidate in zip(grids[1:], candidates, strict=True):
        for row, typical in candidate.rows.items():
            values[row] = typical
    ages = np.array([grid.age, *(candidate.age for candidate in candidates)], dtype=float)
    _, x = features(grids, ages, np.full(len(ages), grid.male))
    risks = {}
    for finding, (estimates, log_odds) in model.predictor.explain(x, _DRIVER_MEMBERS).items():
        value, low, high = (min(max(round(float(e[0]), 4), 0.0001), 0.9999) for e in estimates)
        probability = Probability(value, low, high, model.records[finding].base_rate)
        risks[finding] = Risk(probability, main_drivers(candidates, log_odds))
    vitals = (grid.results["heart-rate"], grid.results["systolic"] or grid.results["mean-pressure"])
    return IcuRisks(
        risks,
        grid.values.shape[1],
        tuple(_missing(grid)),
        max(max(by_hour) for by_hour in vitals) + 1,
        tuple(by_hour[max(by_hour)][-1].source for by_hour in vitals),
    )


def _missing(grid: Grid) -> Iterator[str]:
    for name, label in _MAJOR_INPUTS.items():
        if not grid.results[name]:
            yield label
        elif name in ("gcs", "urine") and grid.values.shape[1] - 1 - max(grid.results[name]) > _RECENT_HOURS:
            yield f"recent {label}"
