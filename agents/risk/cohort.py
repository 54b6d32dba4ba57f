"""Imported stays as the models see them, read by the code that reads a live patient."""

import gzip
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from agents.core.errors import MissingData, NotApplicable, NotAssessed
from agents.evaluation.outcomes import LONG_STAY_DAYS
from agents.risk.features import Array, features
from agents.risk.grid import read_grid, require_vitals
from agents.risk.variables import VARIABLES, WINDOW_HOURS
from agents.tools.stays import icu_stay
from fhir_adapter.importers.stays import (
    ADMISSION,
    BadDataset,
    Outcome,
    bundle_path,
    read_credit,
    read_outcomes,
)
from fhir_adapter.reader import read_chart

__all__ = ["LONG_STAY_DAYS", "Cohort", "Mask", "read_cohort"]

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Cohort:
    """Every stay of a folder. One that the models abstain on has an empty grid."""

    credit: str
    outcomes: list[Outcome]
    grids: Array
    age: Array
    male: Array
    abstentions: Counter[str]
    """At hour 48, by reason."""

    def column(self, name: str) -> Array:
        """A numeric field of the outcomes; NaN where it is unknown."""
        return np.array([getattr(outcome, name) for outcome in self.outcomes], dtype=float)

    def labels(self) -> dict[str, Array]:
        """By finding id; NaN where the outcome is unknown."""
        days = self.column("hospital_days")
        long = np.where(np.isnan(days), np.nan, days > LONG_STAY_DAYS)
        return {"icu-mortality": self.column("died_in_hospital"), "long-stay": long}

    def present(self, hour: int) -> Mask:
        """Who was still in the ICU at that hour."""
        return ~(self.column("icu_hours") < hour)

    def assessed(self, hour: int) -> Mask:
        """Who was in the ICU at that hour, and would have had a probability."""
        assessed = self.present(hour)
        for stay, grid in enumerate(self.grids):
            try:
                require_vitals(grid[:, :hour])
            except MissingData:
                assessed[stay] = False
        return assessed

    def features(self, hour: int) -> tuple[list[str], Array]:
        return features(self.grids[:, :, :hour], self.age, self.male)


def read_cohort(folder: Path, progress: Callable[[str], None] = lambda _: None) -> Cohort:
    """The stays that `chartside import` wrote to a folder. Raises BadDataset."""
    outcomes = read_outcomes(folder)
    grids = np.full((len(outcomes), len(VARIABLES), WINDOW_HOURS), np.nan)
    age, male = np.full((2, len(outcomes)), np.nan)
    abstentions: Counter[str] = Counter()
    for number, outcome in enumerate(outcomes):
        if number % 1000 == 0:
            progress(f"Reading {folder}: {number} of {len(outcomes)} stays")
        path = bundle_path(folder, outcome.stay)
        try:
            chart = read_chart(gzip.decompress(path.read_bytes()), ADMISSION + timedelta(hours=WINDOW_HOURS))
        except (OSError, EOFError, zlib.error, ValueError, LookupError):
            raise BadDataset(f"{path} is missing or damaged. Import the data again.") from None
        try:
            stay = icu_stay(chart)
            if stay is None or stay.start is None:
                raise NotApplicable("Not in an ICU.")
            grid = read_grid(chart, stay.start)
        except NotAssessed as reason:
            abstentions[str(reason)] += 1
        else:
            grids[number], age[number], male[number] = grid.values, grid.age, grid.male
    return Cohort(read_credit(folder), outcomes, grids, age, male, abstentions)
