"""Discrimination and calibration of predicted probabilities.

Each measure is written once, for a matrix of case weights: a row of ones gives the figure itself, and rows of
counts give it for bootstrap samples, with nothing sorted again.
"""

from typing import Self

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

__all__ = ["Cases", "Scores", "auroc", "auroc_interval", "ratio", "score"]

_Array = NDArray[np.float64]
_BINS = 10
_NEAREST = 1e-6
"""How near to 0 or 1 a probability is taken to be, where its log odds are needed."""
_NEWTON_STEPS = 60


class Scores(Struct, frozen=True):
    n: int
    events: int
    auroc: float
    auprc: float
    """Average precision."""
    ece: float
    """Expected calibration error, over ten bins of equal width."""
    brier: float
    mean_probability: float


class Cases:
    """Labels and predictions, highest prediction first. `order` gives their places as they were passed.

    Each method takes weights, samples by cases in this order, and gives one figure for each sample: NaN where
    it is undefined. Raises ValueError unless the labels are 0 or 1 and the predictions finite.
    """

    def __init__(self, labels: ArrayLike, predictions: ArrayLike) -> None:
        y, p = np.asarray(labels, dtype=float), np.asarray(predictions, dtype=float)
        if y.ndim != 1 or y.shape != p.shape:
            raise ValueError("There must be one prediction for each label.")
        if not np.isin(y, (0, 1)).all():
            raise ValueError("Labels must be 0 or 1.")
        if not np.isfinite(p).all():
            raise ValueError("Every prediction must be a finite number.")
        self.order = np.lexsort((y, -p))
        self.y, self.p = y[self.order], p[self.order]
        self.ones = np.ones((1, len(y)))
        self.ties = _starts(self.p)
        """Where each run of equal predictions starts."""

    def require_both_labels(self) -> Self:
        if not 0 < self.y.sum() < len(self.y):
            raise ValueError("Both labels, 0 and 1, must occur.")
        return self

    def require_probabilities(self) -> Self:
        if not len(self.p):
            raise ValueError("There must be at least one prediction.")
        if self.p[-1] < 0 or self.p[0] > 1:
            raise ValueError("Probabilities must lie between 0 and 1.")
        return self

    def mean(self, weights: _Array, values: _Array) -> _Array:
        return ratio(weights @ values, weights.sum(axis=1))

    def counts(self, weights: _Array) -> tuple[_Array, _Array]:
        """The positive and the negative cases at each distinct prediction."""
        positives = np.add.reduceat(weights * self.y, self.ties, axis=1)
        return positives, np.add.reduceat(weights, self.ties, axis=1) - positives

    def auroc(self, weights: _Array) -> _Array:
        positives, negatives = self.counts(weights)
        pairs = (negatives * (positives.cumsum(axis=1) - positives / 2)).sum(axis=1)
        return ratio(pairs, positives.sum(axis=1) * negatives.sum(axis=1))

    def auprc(self, weights: _Array) -> _Array:
        positives, negatives = self.counts(weights)
        precision = positives.cumsum(axis=1) / np.maximum((positives + negatives).cumsum(axis=1), 1)
        events = np.where(negatives.any(axis=1), positives.sum(axis=1), 0)
        return ratio((positives * precision).sum(axis=1), events)

    def ece(self, weights: _Array) -> _Array:
        bins = _starts(np.minimum(np.floor(self.p * _BINS), _BINS - 1))
        gaps = np.add.reduceat(weights * (self.y - self.p), bins, axis=1)
        return ratio(np.abs(gaps).sum(axis=1), weights.sum(axis=1))

    def brier(self, weights: _Array) -> _Array:
        return self.mean(weights, (self.p - self.y) ** 2)

    def line(self, weights: _Array, start: tuple[float, float] = (0, 0)) -> tuple[_Array, _Array]:
        """The intercept and slope of a logistic regression of the label on the prediction's log odds."""
        p = np.clip(self.p, _NEAREST, 1 - _NEAREST)
        x = np.log(p / (1 - p))
        fits = np.full((len(weights), 2), np.nan)
        going = np.flatnonzero(_overlapping(x, self.y, weights))
        fits[going] = start
        powers = np.stack([np.ones_like(x), x, x * x], axis=1)
        for _ in range(_NEWTON_STEPS):
            if not len(going):
                break
            fitted = (1 + np.tanh(fits[going] @ powers[:, :2].T / 2)) / 2
            g0, g1 = ((weights[going] * (self.y - fitted)) @ powers[:, :2]).T
            h0, h1, h2 = ((weights[going] * fitted * (1 - fitted)) @ powers).T
            determinant = h0 * h2 - h1 * h1
            step = np.stack([ratio(h2 * g0 - h1 * g1, determinant), ratio(h0 * g1 - h1 * g0, determinant)], 1)
            # A full step overshoots when it starts far off, so the typical case's log odds move by 2 at most.
            moved = np.sqrt(np.abs(ratio(step[:, 0] * g0 + step[:, 1] * g1, h0)))
            fits[going] += step / np.maximum(moved / 2, 1)[:, None]
            going = going[moved > 1e-5]
        fits[going] = np.nan
        return fits[:, 0], fits[:, 1]


def score(labels: ArrayLike, probabilities: ArrayLike) -> Scores:
    """Raises ValueError unless the labels are 0 and 1, with some of each, and the rest are probabilities."""
    cases = Cases(labels, probabilities).require_both_labels().require_probabilities()
    return Scores(
        n=len(cases.y),
        events=int(cases.y.sum()),
        auroc=float(cases.auroc(cases.ones)[0]),
        auprc=float(cases.auprc(cases.ones)[0]),
        ece=float(cases.ece(cases.ones)[0]),
        brier=float(cases.brier(cases.ones)[0]),
        mean_probability=float(cases.p.mean()),
    )


def auroc(labels: ArrayLike, scores: ArrayLike) -> float:
    """The chance that a positive case scores above a negative one; a tie counts half."""
    cases = Cases(labels, scores).require_both_labels()
    return float(cases.auroc(cases.ones)[0])


def auroc_interval(labels: ArrayLike, scores: ArrayLike, resamples: int = 500) -> tuple[float, float]:
    """A 95% bootstrap interval, resampling the positive and negative cases apart. The seed is fixed."""
    cases = Cases(labels, scores).require_both_labels()
    random, places = np.random.default_rng(0), np.argsort(cases.order)
    groups = [places[cases.y[places] == label] for label in (0, 1)]
    draws = (np.concatenate([random.choice(g, len(g)) for g in groups]) for _ in range(resamples))
    found = [cases.auroc(cases.ones * np.bincount(draw, minlength=len(places)))[0] for draw in draws]
    low, high = np.quantile(found, [0.025, 0.975])
    return float(low), float(high)


def ratio(above: _Array, below: _Array) -> _Array:
    """NaN where there is nothing to divide by."""
    result: _Array = above / np.where(below > 0, below, np.nan)
    return result


def _starts(values: _Array) -> NDArray[np.intp]:
    return np.flatnonzero(np.diff(values, prepend=np.inf))


def _overlapping(x: _Array, y: _Array, weights: _Array) -> NDArray[np.bool_]:
    """Whether each class has a case above one of the other. `x` is falling."""
    positive, negative = (weights > 0) & (y == 1), (weights > 0) & (y == 0)
    highest = [x[drawn.argmax(axis=1)] for drawn in (positive, negative)]
    lowest = [x[::-1][drawn[:, ::-1].argmax(axis=1)] for drawn in (positive, negative)]
    both = positive.any(axis=1) & negative.any(axis=1)
    return np.asarray(both & (highest[0] > lowest[1]) & (highest[1] > lowest[0]))
