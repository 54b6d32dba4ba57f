"""The ICU models' inputs as they were in the training data, read from the quantiles in the model's file."""

from typing import NamedTuple

import numpy as np

from agents.risk.model import IcuModel
from agents.risk.variables import VARIABLES

__all__ = ["Usual", "training_inputs"]

_DECILE = 1.28
_ALTERED = ("fio2", "gcs")


class Usual(NamedTuple):
    low: float
    median: float
    high: float
    """About the 10th, 50th and 90th centiles."""


def training_inputs(model: IcuModel) -> dict[str, Usual]:
    """By concept. Those that the model clips or rescales are left out."""
    basis = model.predictor.basis
    places = {name: place for place, name in enumerate(model.features)}
    usual = {}
    for variable in VARIABLES:
        place = places.get(f"{variable.name}.last", places.get(f"{variable.name}.value"))
        if place is not None and variable.absent != "unremarkable" and variable.name not in _ALTERED:
            centiles = np.interp((-_DECILE, 0, _DECILE), basis.scores[place], basis.knots[place])
            usual[variable.name] = Usual(*map(float, centiles))
    return usual
