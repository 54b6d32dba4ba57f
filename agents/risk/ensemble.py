"""A fitted ensemble as plain arrays, and its evaluation.

Each member is an additive model plus boosted trees. LightGBM fits the trees, but numpy walks them: serving
then needs neither LightGBM's import time nor its OpenMP threads, which do not survive a fork.
"""

from array import array
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from agents.risk.features import Array

__all__ = ["Basis", "Ensemble", "Trees"]

_Indices = NDArray[np.intp]

if TYPE_CHECKING:
    _Integers = array[int]
    _Floats = array[float]
else:  # `array` takes no subscript before Python 3.12
    _Integers = _Floats = array


class Basis(msgspec.Struct, frozen=True, dict=True):
    """Maps each feature to its normal score, split into the parts above and below the median."""

    knots: list[list[float]]
    scores: list[list[float]]

    @cached_property
    def _pieces(self) -> tuple[Array, Array, Array]:
        """Start, slope and first score of each linear piece, as arrays of pieces by features."""
        start, end, slope, score = np.zeros((4, max(map(len, self.knots)), len(self.knots)))
        for column, (knots, scores) in enumerate(zip(self.knots, self.scores, strict=True)):
            last = len(knots) - 1  # the flat piece, from the last knot on
            start[last:, column], end[last:, column] = knots[-1], knots[-1]
            start[:last, column], end[:last, column] = knots[:-1], knots[1:]
            slope[:last, column] = np.diff(scores) / np.diff(knots)
            score[0, column] = scores[0]
        score[1:] = ((end - start) * slope)[:-1]
        return start, slope, score.cumsum(axis=0)

    def expand(self, x: Array) -> Array:
        """Twice as many columns as `x`; a gap scores as the median."""
        starts, slopes, scores = self._pieces
        passed = (x >= starts[1:, None]).sum(axis=0, dtype=np.int16)
        piece = passed * np.intp(x.shape[1]) + np.arange(x.shape[1])
        z = scores.take(piece) + np.maximum(x - starts.take(piece), 0) * slopes.take(piece)
        z[np.isnan(z)] = 0
        return np.concatenate([np.maximum(z, 0), np.minimum(z, 0)], axis=1)


class Trees(msgspec.Struct, frozen=True):
    """The nodes of many trees. A node's right child follows its left one."""

    roots: _Integers = msgspec.field(default_factory=lambda: array("i"))
    feature: _Integers = msgspec.field(default_factory=lambda: array("i"))
    """The feature split on; plus the number of features where a gap goes right."""
    threshold: _Floats = msgspec.field(default_factory=lambda: array("d"))
    left: _Integers = msgspec.field(default_factory=lambda: array("i"))
    """The distance to the left child; 0 in a leaf."""
    value: _Integers = msgspec.field(default_factory=lambda: array("i"))
    """A leaf's output, in millionths of a log odds."""


class _Walk(NamedTuple):
    """Where each of some trees led, and the splits on the way, as depths by trees."""

    leaves: _Indices
    features: NDArray[np.int16]
    thresholds: Array


class _Nodes(NamedTuple):
    """All the roots, then all their children, and so on: each step of a walk reads one stretch of memory.

    Waiting for memory is most of a walk's time, so the numbers are as narrow as they can be.
    """

    feature: NDArray[np.int16]
    threshold: Array
    left: NDArray[np.int32]
    """A leaf leads to itself."""
    value: NDArray[np.int32]
    depth: int

    def walk(self, trees: _Indices, inputs: Array, offset: _Indices | None = None) -> _Walk:
        """`offset` says, for each of the trees, where its stay begins in `inputs`."""
        node, shape = trees, (self.depth, len(trees))
        features, thresholds = np.empty(shape, np.int16), np.empty(shape)
        for feature, threshold in zip(features, thresholds, strict=True):
            self.feature.take(node, out=feature, mode="clip")  # which spares a check, and a copy
            self.threshold.take(node, out=threshold, mode="clip")
            right = inputs.take(feature if offset is None else feature + offset) > threshold
            node = np.add(self.left.take(node, mode="clip"), right, dtype=np.intp)
        return _Walk(node, features, thresholds)


class Ensemble(msgspec.Struct, frozen=True, dict=True):
    """Members fitted on different halves of the stays. All have the same number of trees."""

    intercepts: list[float]
    weights: list[list[float]]
    trees: Trees
    depth: int

    @cached_property
    def _additive(self) -> tuple[Array, Array]:
        return np.array(self.intercepts), np.array(self.weights)

    @cached_property
    def _nodes(self) -> _Nodes:
        trees = self.trees
        step = np.array(trees.left, dtype=np.intp)
        left = step + np.arange(len(step))
        levels = [np.array(trees.roots, dtype=np.intp)]
        for _ in range(self.depth):
            splits = levels[-1][step[levels[-1]] > 0]
            levels.append((left[splits, None] + (0, 1)).ravel())
        order = np.concatenate(levels)
        place = np.zeros_like(left)
        place[order] = np.arange(len(order))
        return _Nodes(
            np.array(trees.feature, dtype=np.int16)[order],
            np.where(step == 0, np.inf, trees.threshold)[order],
            place[left[order]].astype(np.int32),
            np.array(trees.value, dtype=np.int32)[order],
            self.depth,
        )

    def scores(self, x: Array, expanded: Array) -> Array:
        """Uncalibrated log odds, stays by members."""
        members, nodes, roots = len(self.intercepts), self._nodes, np.arange(len(self.trees.roots))
        total = self._additive_scores(expanded, members)
        for stay, inputs in enumerate(_inputs(x)):
            total[stay] += (
                nodes.value.take(nodes.walk(roots, inputs).leaves).reshape(members, -1).sum(axis=1) / 1e6
            )
        return total

    def scores_and_variants(self, x: Array, expanded: Array, few: int) -> tuple[Array, Array]:
        """The first stay's `scores`, and those of the first few members for all the stays.

        It is for stays that differ from the first in few features: a tree is walked again only for one that
        would leave the first one's path through it.
        """
        nodes, inputs, members = self._nodes, _inputs(x), len(self.intercepts)
        few, each = min(few, members), len(self.trees.roots) // members
        first = nodes.walk(np.arange(members * each), inputs[0])
        values = nodes.value.take(first.leaves)
        sums = values.reshape(members, each).sum(axis=1)
        stay, tree = _strays(inputs, first, few * each)
        strayed = nodes.value.take(nodes.walk(tree, inputs.ravel(), stay * inputs.shape[1]).leaves)
        changes = np.bincount(stay * few + tree // each, strayed - values.take(tree), len(x) * few)
        return (
            self._additive_scores(expanded[:1], members) + sums / 1e6,
            self._additive_scores(expanded, few) + (sums[:few] + changes.reshape(len(x), few)) / 1e6,
        )

    def _additive_scores(self, expanded: Array, members: int) -> Array:
        intercepts, weights = self._additive
        # Not a matrix product: BLAS may start threads, and its sums depend on how many rows there are.
        total: Array = intercepts[:members] + np.einsum("sf,mf->sm", expanded, weights[:members])
        return total


def _strays(inputs: Array, first: _Walk, trees: int) -> tuple[_Indices, _Indices]:
    """Each stay, and each of the first trees in which it leaves the first stay's path."""
    feature, threshold = (
        first.features[:, :trees].astype(np.intp).ravel(),
        first.thresholds[:, :trees].ravel(),
    )
    least, most = inputs.min(axis=0).take(feature), inputs.max(axis=0).take(feature)
    forks = np.flatnonzero((least <= threshold) & (threshold < most))
    right = inputs.take(feature.take(forks), axis=1) > threshold.take(forks)
    stay, fork = _nonzero(right != right[0])
    strayed = np.zeros((len(inputs), trees), dtype=bool)
    strayed.put(stay * trees + (forks % trees).take(fork), True)
    return _nonzero(strayed)


def _nonzero(table: NDArray[np.bool_]) -> tuple[_Indices, _Indices]:
    """As `np.nonzero`, which is several times slower in two dimensions than in one."""
    places = table.ravel().nonzero()[0]
    rows = places // table.shape[1]
    return rows, places - rows * table.shape[1]


def _inputs(x: Array) -> Array:
    """Each feature twice: for the splits at which a gap goes left, then for those at which it goes right."""
    return np.concatenate([np.fmax(x, -np.inf), np.fmin(x, np.inf)], axis=1)
