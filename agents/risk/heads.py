"""A calibrated linear head on frozen features: the text-only baseline, and each source of a fusion."""

import math
import re
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.special import expit

from agents.risk.calibration import Head
from agents.risk.curves import FOLDS, fit_curve, folds_of
from agents.risk.features import Array
from agents.risk.fitting import fit_logistic

__all__ = ["Features", "fit_head", "held_out", "word_features"]

Features = Mapping[str, float]

_PENALTIES = (0.1, 1.0, 10.0)
_LEAST_PATIENTS = 5
"""A feature that fewer have is dropped, so that no weight stands for one person's name."""
_MOST_FEATURES = 5000
_BUCKETS = 2**20
_WORD = re.compile(r"[^\W_]+")


def word_features(text: str) -> dict[str, float]:
    """A text's words and pairs of words, hashed, as a vector of length 1. A number also counts by its ten."""
    words = _WORD.findall(text.casefold())
    tens = [f"{word[0]}0s" for word in words if len(word) == 2 and word.isdecimal()]
    terms = {*words, *tens, *map(" ".join, pairwise(words))}
    names = sorted({str(zlib.crc32(term.encode()) % _BUCKETS) for term in terms})
    return dict.fromkeys(names, 1 / math.sqrt(len(names) or 1))


def fit_head(features: Sequence[Features], labels: Array, patients: ArrayLike) -> tuple[Head, Array]:
    """A ridge regression with a calibrator, and each row's log odds from weights that did not see it.

    The penalty is chosen, and the calibrator fitted, on those unseen scores.
    """
    people = np.asarray(patients)
    names = _common(features, people)
    x, fold = _matrix(features, names), folds_of(people, labels)
    tried = []
    for penalty in _PENALTIES if len(names) > 1 else _PENALTIES[:1]:
        unseen = np.zeros(len(labels))
        for number in np.unique(fold):
            w = fit_logistic(x[fold != number], labels[fold != number], penalty)
            unseen[fold == number] = x[fold == number] @ w[1:] + w[0]
        a, b = fit_curve(np.c_[np.ones(len(labels)), unseen], labels, people, rising=(1,)).weights
        calibrated = a + b * unseen
        loss = float((np.logaddexp(0, calibrated) - labels * calibrated).sum())
        tried.append((loss, penalty, a, b, calibrated))
    _, penalty, a, b, calibrated = min(tried, key=lambda trial: trial[0])
    w = fit_logistic(x, labels, penalty) * b
    weights = dict(zip(names, w[1:].round(5).tolist(), strict=True))
    return Head(round(float(a + w[0]), 5), weights, round(float(labels.mean()), 4)), calibrated


def held_out(features: Sequence[Features | None], labels: ArrayLike, patients: ArrayLike) -> Array:
    """Each row's probability from a head that was fitted without its patient; NaN for no features."""
    y, people = np.asarray(labels, dtype=float), np.asarray(patients)
    had = np.array([row is not None for row in features], dtype=bool)
    if min(len(set(people[had & (y == label)])) for label in (0, 1)) < FOLDS:
        raise ValueError(f"A head needs at least {FOLDS} patients with the outcome and {FOLDS} without.")
    fold, log_odds = folds_of(people, y), np.full(len(y), np.nan)
    for number in range(FOLDS):
        seen = np.flatnonzero(had & (fold != number)).tolist()
        head, _ = fit_head([features[row] or {} for row in seen], y[seen], people[seen])
        for row in np.flatnonzero(had & (fold == number)).tolist():
            log_odds[row] = head.log_odds(features[row] or {})
    return np.asarray(expit(log_odds))


def _common(features: Sequence[Features], patients: ArrayLike) -> list[str]:
    holders: dict[str, set[object]] = defaultdict(set)
    for row, patient in zip(features, np.asarray(patients).tolist(), strict=True):
        for name in row:
            holders[name].add(patient)
    names = sorted(holders, key=lambda name: (-len(holders[name]), name))[:_MOST_FEATURES]
    return [name for name in names if len(holders[name]) >= _LEAST_PATIENTS]


def _matrix(features: Sequence[Features], names: list[str]) -> csr_array:
    column = {name: number for number, name in enumerate(names)}
    cells = [
        (n, column[name], x) for n, row in enumerate(features) for name, x in row.items() if name in column
    ]
    rows, columns, values = np.array(cells, dtype=float).reshape(-1, 3).T
    return csr_array((values, (rows.astype(int), columns.astype(int))), shape=(len(features), len(names)))
