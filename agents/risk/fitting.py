"""Fitting one ensemble, with a score for every stay from the members that never saw it."""

from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, ndtr, ndtri

from agents.risk.ensemble import Basis, Ensemble, Trees
from agents.risk.features import Array

__all__ = ["Settings", "fit_basis", "fit_ensemble", "fit_logistic"]


@dataclass(frozen=True, slots=True)
class Settings:
    """How an ensemble is fitted."""

    members: int = 10
    """An even number: each pair of members splits the stays between them."""
    trees: int = 300
    leaves: int = 15
    depth: int = 7
    learning_rate: float = 0.06
    feature_fraction: float = 0.15
    min_rows_in_leaf: int = 30
    tree_penalty: float = 20.0
    additive_penalty: float = 200.0
    additive_share: float = 0.5
    """The trees start from this share of the additive model."""
    seed: int = 0


def fit_basis(x: Array) -> Basis:
    """Knots at quantiles of each feature. No outcome is involved."""
    levels = ndtri(np.r_[0.003, 0.01, np.linspace(0, 1, 17)[1:-1], 0.99, 0.997])
    all_knots, all_scores = [], []
    for column in x.T:
        known = column[np.isfinite(column)]
        quantiles = np.quantile(known if len(known) else np.zeros(1), ndtr(levels)).round(5)
        knots, tie = np.unique(quantiles, return_inverse=True)
        scores = np.bincount(tie, levels) / np.bincount(tie)
        all_knots.append(knots.tolist())
        all_scores.append((scores - scores[tie[len(levels) // 2]]).round(4).tolist())
    return Basis(all_knots, all_scores)


def fit_logistic(x: Any, target: Array, penalty: float, signs: list[int] | None = None) -> Array:
    """Intercept and weights of a ridge logistic regression; `signs` confines weights to one side of zero."""

    def loss(w: Array) -> tuple[float, Array]:
        score = x @ w[1:].astype(x.dtype) + w[0]
        error = expit(score) - target
        value = (np.logaddexp(0, score) - target * score).sum() + penalty / 2 * w[1:] @ w[1:]
        return float(value), np.r_[error.sum(), error.astype(x.dtype) @ x + penalty * w[1:]]

    sides = [0, *(signs or [0] * x.shape[1])]
    bounds = [(0 if side > 0 else None, 0 if side < 0 else None) for side in sides]
    result = minimize(loss, np.zeros(len(sides)), jac=True, bounds=bounds, options={"maxiter": 80})
    return np.asarray(result.x, dtype=float)


def fit_ensemble(
    x: Array, expanded: Any, target: Array, directions: list[int], settings: Settings
) -> tuple[Ensemble, Array]:
    """Fit on features shaped cut-off hours by stays by features, the last cut-off being hour 48.

    A target lies between 0 and 1; a stay whose target is NaN is scored but not learnt from. Also returns,
    for each cut-off and stay, the mean score of the members whose half did not hold that stay.
    """
    cutoffs, stays, width = x.shape
    random = np.random.default_rng(settings.seed)
    unseen_scores = np.zeros((cutoffs, stays))
    intercepts, weights, trees = [], [], Trees()
    half = np.zeros(stays, dtype=bool)
    for member in range(settings.members):
        half = ~half if member % 2 else random.permutation(stays) % 2 == 0
        seen = np.flatnonzero(half & np.isfinite(target))
        # Each stay is learnt twice: whole, and cut at a random earlier hour.
        earlier = random.integers(cutoffs - 1, size=len(seen))
        rows = (np.r_[np.full(len(seen), cutoffs - 1), earlier], np.r_[seen, seen])
        labels = np.tile(target[seen], 2)
        additive = fit_logistic(expanded[rows], labels, settings.additive_penalty, directions * 2)
        additive = (additive * settings.additive_share).round(6)
        start = expanded @ additive[1:].astype(expanded.dtype) + additive[0]
        booster = lightgbm.train(
            _parameters(settings, directions, member),
            lightgbm.Dataset(x[rows], labels, init_score=start[rows]),
            settings.trees,
        )
        unseen = booster.predict(x[:, ~half].reshape(-1, width), raw_score=True, num_threads=1)
        unseen_scores[:, ~half] += start[:, ~half] + np.reshape(unseen, (cutoffs, -1))
        intercepts.append(float(additive[0]))
        weights.append(additive[1:].tolist())
        _append_trees(trees, booster, settings.trees, width)
    return Ensemble(intercepts, weights, trees, settings.depth), unseen_scores / (settings.members // 2)


def _parameters(settings: Settings, directions: list[int], member: int) -> dict[str, Any]:
    return {
        "objective": "cross_entropy",
        "learning_rate": settings.learning_rate,
        "num_leaves": settings.leaves,
        "max_depth": settings.depth,
        "min_data_in_leaf": settings.min_rows_in_leaf,
        "feature_fraction": settings.feature_fraction,
        "lambda_l2": settings.tree_penalty,
        "monotone_constraints": directions,
        "extra_trees": True,
        "max_bin": 63,
        "feature_pre_filter": False,
        "seed": settings.seed * 1000 + member,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": 1,
        "verbose": -1,
    }


def _append_trees(trees: Trees, booster: lightgbm.Booster, count: int, width: int) -> None:
    roots = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    # LightGBM stops early when nothing is left to split.
    for root in roots + [{"leaf_value": 0.0}] * (count - len(roots)):
        trees.roots.append(len(trees.left))
        queue = [root]
        for position, node in enumerate(queue):
            if "leaf_value" in node:
                feature, threshold, left, value = 0, 0.0, 0, node["leaf_value"]
            else:
                # Features have five decimals, so this threshold sorts them exactly as LightGBM's does.
                threshold = round(float(np.floor(min(node["threshold"], 1e9) * 1e5 + 1e-4)) / 1e5 + 5e-6, 6)
                if -1e-30 < node["threshold"] < 0:
                    threshold = -5e-6
                # For a feature that had no gaps in training, LightGBM reads a gap as zero.
                gap_left = node["default_left"] if node["missing_type"] == "NaN" else threshold > 0
                feature = node["split_feature"] + (0 if gap_left else width)
                left, value = len(queue) - position, 0.0
                queue += [node["left_child"], node["right_child"]]
            trees.feature.append(feature)
            trees.threshold.append(threshold)
            trees.left.append(left)
            trees.value.append(round(value * 1e6))
