"""Calibrations and fusions that are written by hand, and invented outcomes to fit real ones on."""

import numpy as np
from scipy.special import expit

from agents.core.context import Context
from agents.pipelines.checks.icu_risk import MODEL
from agents.risk.calibration import Calibration, Combiner, Curve, Figure
from agents.risk.recalibration import HOURS, Sample

ICU_VERSION = Context().get(MODEL).version
CLEAR, DOUBTFUL = Figure(0.01, 0.005, 0.015), Figure(0.01, -0.001, 0.02)


def curve(*weights, variance=0.0, base_rates=((0, 0.3),)):
    """`variance` is the intercept's."""
    covariance = np.diag([variance] + [0.0] * (len(weights) - 1))
    return Curve(weights, tuple(map(tuple, covariance.tolist())), base_rates)


def calibration(model, shift=-1.0, *, base=ICU_VERSION, curves=None, verdict="better", **fields):
    """By default, for an ICU model: it moves the log odds by `shift`."""
    if curves is None:
        curves = {model: curve(shift, 1, 0, variance=0.04, base_rates=((12, 0.2), (48, 0.38)))}
    facts = {"patients": 1200, "events": 150, "method": "By hand.", "comparisons": ()}
    return Calibration(model=model, base=base, verdict=verdict, curves=curves, **facts | fields).sealed()


def fusion(heads, *earned, doubtful=()):
    """Each of `earned` and `doubtful` is a tuple of sources, whose evidence is added to the log odds."""
    combiners = tuple(
        Combiner(sources, curve(0, 1, *(1, 0) * len(sources)), gain, dict.fromkeys(sources, gain))
        for group, gain in ((earned, CLEAR), (doubtful, DOUBTFUL))
        for sources in group
    )
    return calibration("fusion:icu-mortality", curves={}, heads=heads, combiners=combiners)


def invented(patients=600, intercept=0.0, slope=1.0, drift=0.0, seed=0, hours=HOURS):
    """Stays at each hour, whose true log odds are a line in the model's. `drift` is per 18 hours."""
    random = np.random.default_rng(seed)
    model, luck = (
        np.repeat(x, len(hours)) for x in (random.normal(0, 1.3, patients), random.random(patients))
    )
    hour = np.tile(np.array(hours, dtype=float), patients)
    labels = luck < expit(intercept + slope * model + drift * (hour - 30) / 18)
    names = np.repeat([f"p{n}" for n in range(patients)], len(hours))
    return Sample(names, labels.astype(float), expit(model), hour)
