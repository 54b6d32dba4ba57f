"""Shares with their 95% intervals, and how two models differ on the same questions."""

from collections.abc import Sequence
from math import sqrt

import numpy as np
from msgspec import Struct

from agents.evaluation.hops.marking import tool_choice
from agents.training.attempts import Tried

__all__ = ["Estimate", "Row", "gain", "rows", "share"]

_Z = 1.96


class Estimate(Struct, frozen=True):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.low * 100:.0f} to {self.high * 100:.0f})"


class Row(Struct, frozen=True):
    hops: int | None
    """None for all together."""
    questions: int
    accuracy: Estimate
    tool_choice: Estimate
    before_reflection: float
    wrong: float
    """A wrong result passed the checks."""


def share(hits: Sequence[bool]) -> Estimate:
    """With Wilson's interval."""
    n, p = len(hits), sum(hits) / len(hits)
    middle, half = p + _Z**2 / (2 * n), _Z * sqrt(p * (1 - p) / n + _Z**2 / (4 * n**2))
    return Estimate(round(p, 4), *(round(abs(middle + way) / (1 + _Z**2 / n), 4) for way in (-half, half)))


def gain(ours: Sequence[bool], theirs: Sequence[bool], groups: Sequence[object]) -> Estimate:
    """The paired difference."""
    return _mean([a - b for a, b in zip(ours, theirs, strict=True)], groups)


def rows(attempts: Sequence[Tried]) -> list[Row]:
    lengths = sorted({tried.question.hops for tried in attempts})
    groups = [(hops, [t for t in attempts if t.question.hops == hops]) for hops in lengths]
    return [
        Row(
            hops,
            len(group),
            share([t.right for t in group]),
            _mean([tool_choice(t.question, t.tools) for t in group], [t.question.patient for t in group]),
            share([t.right_at_first for t in group]).value,
            share([t.result is not None and not t.right for t in group]).value,
        )
        for hops, group in [*groups, (None, list(attempts))]
    ]


def _mean(values: Sequence[float], groups: Sequence[object]) -> Estimate:
    """With a bootstrap interval that resamples whole groups, such as patients. The seed is fixed."""
    member = np.unique(np.array(groups), return_inverse=True)[1]
    sums, sizes = np.bincount(member, np.array(values, dtype=float)), np.bincount(member)
    draws = np.random.default_rng(0).integers(len(sums), size=(2000, len(sums)))
    low, high = np.quantile(sums[draws].sum(1) / sizes[draws].sum(1), [0.025, 0.975])
    return Estimate(*(round(float(x), 4) for x in (sums.sum() / sizes.sum(), low, high)))
