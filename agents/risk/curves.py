"""Fitting a calibration curve, and judging it on patients that it has not seen."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from agents.evaluation.metrics import Cases
from agents.evaluation.performance import RESAMPLES, percentiles, resampled
from agents.risk.calibration import Comparison, Curve, Figure
from agents.risk.features import Array

__all__ = [
    *("FOLDS", "LEAST_EVENTS", "Refused", "compare", "count", "fit_curve", "folds_of", "gain"),
    "require_events",
]

FOLDS = 5
LEAST_EVENTS = 100
"""Patients with the outcome, and as many without. Collins, Ogundimu and Altman (Stat Med 2016) find it the
least on which a model's calibration can be judged. Cross-validation holds every one of them out once."""

_RIDGE = 0.01


class Refused(ValueError):
    """The outcomes cannot support a calibration. The message says why."""


def count(patients: ArrayLike, among: ArrayLike) -> int:
    """Of patients, however many rows each has."""
    return len(np.unique(np.asarray(patients)[np.asarray(among, dtype=bool)]))


def require_events(labels: Array, patients: ArrayLike, least: int = LEAST_EVENTS, who: str = "") -> None:
    """Raises Refused."""
    events, others = count(patients, labels == 1), count(patients, labels == 0)
    if min(events, others) < least:
        raise Refused(
            f"Too few outcomes{who and f' {who}'}: {events:,} patients had it and {others:,} did not. "
            f"At least {least} of each are needed to tell a correction from chance."
        )


def folds_of(patients: ArrayLike, labels: Array) -> NDArray[np.intp]:
    """Each row's fold. A patient's rows share one, and the patients with the outcome are spread evenly."""
    person = np.unique(patients, return_inverse=True)[1]
    had = np.bincount(person, labels) > 0
    order = np.lexsort((np.random.default_rng(0).random(len(had)), had))
    return np.asarray(np.argsort(order) % FOLDS, np.intp)[person]


def fit_curve(
    terms: Array, labels: Array, patients: ArrayLike, weights: Array | None = None, rising: Sequence[int] = ()
) -> Curve:
    """By Newton's method, with the sandwich covariance over patients. `rising` terms stay at 0 or above."""
    weights = np.ones(len(labels)) if weights is None else weights
    free = np.ones(terms.shape[1], dtype=bool)
    while True:
        x = terms * free
        beta, information = _newton(x, labels, weights)
        if not (falling := [term for term in rising if beta[term] < 0]):
            break
        free[min(falling, key=beta.__getitem__)] = False
    person = np.unique(patients, return_inverse=True)[1]
    scores = np.zeros((person.max() + 1, len(beta)))
    np.add.at(scores, person, x * (weights * (labels - expit(x @ beta)))[:, None])
    influence = scores @ np.linalg.inv(information)
    covariance = tuple(map(tuple, (influence.T @ influence).round(8).tolist()))
    base_rate = round(float(np.average(labels, weights=weights)), 4)
    return Curve(tuple(beta.round(6).tolist()), covariance, ((0.0, base_rate),))


def _newton(x: Array, labels: Array, weights: Array) -> tuple[Array, Array]:
    beta = np.zeros(x.shape[1])
    for _ in range(200):
        p = expit(x @ beta)
        information = x.T @ (x * (weights * p * (1 - p))[:, None]) + _RIDGE * np.eye(len(beta))
        step = np.linalg.solve(information, x.T @ (weights * (labels - p)) - _RIDGE * beta)
        beta = beta + step / max(np.abs(step).max() / 2, 1)
        if np.abs(step).max() < 1e-8:
            return beta, information
    raise Refused("The fit does not converge on these outcomes.")


def gain(
    labels: Array, before: Array, after: Array, patients: ArrayLike, weights: Array | None = None
) -> Figure:
    """The fall in Brier score, with an interval from resampling patients, each with both predictions."""
    weights = np.ones(len(labels)) if weights is None else weights
    person = np.unique(patients, return_inverse=True)[1]
    fall = (before - labels) ** 2 - (after - labels) ** 2
    return _figures(lambda w: {"gain": w @ fall / w.sum(axis=1)}, person, weights, 6)["gain"]


def compare(
    group: str, labels: Array, before: Array, after: Array, patients: ArrayLike, weights: Array | None = None
) -> Comparison:
    weights = np.ones(len(labels)) if weights is None else weights
    return Comparison(
        group,
        count(patients, weights > 0),
        count(patients, labels == 1),
        round(float(np.average(labels, weights=weights)), 4),
        _measured(labels, before, patients, weights),
        _measured(labels, after, patients, weights),
        gain(labels, before, after, patients, weights),
    )


def _measured(labels: Array, probabilities: Array, patients: ArrayLike, weights: Array) -> dict[str, Figure]:
    cases = Cases(labels, probabilities)

    def measures(w: Array) -> dict[str, Array]:
        return {
            "auroc": cases.auroc(w),
            "ece": cases.ece(w),
            "brier": cases.brier(w),
            "mean": cases.mean(w, cases.p),
        }

    return _figures(measures, np.unique(patients, return_inverse=True)[1][cases.order], weights[cases.order])


def _figures(
    measures: Callable[[Array], dict[str, Array]], person: NDArray[np.intp], weights: Array, digits: int = 4
) -> dict[str, Figure]:
    drawn = resampled(measures, person, weights[None], RESAMPLES)
    return {
        name: Figure(*(round(x, digits) for x in (float(value), *percentiles(float(value), drawn[name]))))
        for name, [value] in measures(weights[None]).items()
    }
