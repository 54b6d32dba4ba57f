"""How good a set of probabilities is, with 95% intervals from resampling people and not rows."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import pairwise
from math import ceil

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from agents.evaluation.metrics import Cases, ratio

__all__ = [
    *("RESAMPLES", "Alerts", "Bin", "Difference", "Estimate", "Performance"),
    *("difference", "measure", "net_benefit", "percentiles", "resampled", "weights_of"),
]

RESAMPLES = 1000

_Array = NDArray[np.float64]
_Figures = dict[str, _Array]
_CELLS = 200_000
"""Samples by cases, at a time: this many stay in the processor's cache."""
_DEFINED = 0.8
"""The share of samples in which a figure must exist for it to have an interval."""
_Z_95 = 1.96


class Estimate(Struct, frozen=True, omit_defaults=True):
    value: float
    low: float | None = None
    high: float | None = None
    """None, like `low`, where the data are too few for an interval."""

    def excludes(self, value: float) -> bool:
        return self.low is not None and self.high is not None and not self.low <= value <= self.high


class Alerts(Struct, frozen=True, omit_defaults=True):
    """What an alert at or above one probability would do."""

    threshold: float
    per_100: Estimate
    net_benefit: Estimate
    """True alerts for each case, less false ones weighted by the threshold's odds. Alerting on none is 0."""
    net_benefit_of_all: float
    """That of alerting on every case."""
    ppv: Estimate | None = None
    sensitivity: Estimate | None = None


class Bin(Struct, frozen=True):
    """Cases with similar predictions, and Wilson's interval for the share that had the outcome."""

    n: int
    predicted: float
    observed: float
    low: float
    high: float


class Performance(Struct, frozen=True, omit_defaults=True):
    """A figure is None where it is undefined, as AUROC is with one class."""

    n: int
    people: int
    events: int
    observed: Estimate
    predicted: Estimate
    """The mean probability."""
    ece: Estimate
    brier: Estimate
    auroc: Estimate | None = None
    auprc: Estimate | None = None
    slope: Estimate | None = None
    alerts: tuple[Alerts, ...] = ()
    bins: tuple[Bin, ...] = ()


class Difference(Struct, frozen=True, omit_defaults=True):
    """One model's figures less another's, on the same cases and the same resamples."""

    n: int
    events: int
    ece: Estimate
    brier: Estimate
    auroc: Estimate | None = None
    auprc: Estimate | None = None


def measure(
    labels: ArrayLike,
    probabilities: ArrayLike,
    people: Sequence[Hashable] | None = None,
    thresholds: Sequence[float] = (),
    resamples: int = RESAMPLES,
    seed: int = 0,
    stands_for: ArrayLike | None = None,
) -> Performance:
    """`people` says whose each case is; by default each is another's. Raises ValueError.

    `stands_for` weights each case of an uneven sample by how many of the whole cohort it represents.
    """
    cases = Cases(labels, probabilities).require_probabilities()
    if not all(0 < threshold < 1 for threshold in thresholds):
        raise ValueError("A threshold must lie above 0 and below 1.")
    person, own = _numbered(people, cases), weights_of(cases, stands_for)
    intercept, slope = (float(part[0]) for part in cases.line(own))

    def figures(weights: _Array) -> _Figures:
        found = _headline(cases, weights)
        found |= {"observed": cases.mean(weights, cases.y), "predicted": cases.mean(weights, cases.p)}
        if np.isfinite(slope):
            found["slope"] = cases.line(weights, (intercept, slope))[1]
        for threshold in thresholds:
            alerted = (cases.p >= threshold).astype(float)
            share, true = cases.mean(weights, alerted), cases.mean(weights, alerted * cases.y)
            found[f"per_100 {threshold}"] = 100 * share
            found[f"net_benefit {threshold}"] = net_benefit(true, share - true, threshold)
            found[f"ppv {threshold}"] = ratio(true, share)
            found[f"sensitivity {threshold}"] = ratio(true, found["observed"])
        return found

    found, rate = _estimates(figures, person, own, resamples, seed), cases.mean(own, cases.y)
    alerts = (
        Alerts(
            threshold,
            found[f"per_100 {threshold}"],
            found[f"net_benefit {threshold}"],
            float(net_benefit(rate, 1 - rate, threshold)[0]),
            found.get(f"ppv {threshold}"),
            found.get(f"sensitivity {threshold}"),
        )
        for threshold in thresholds
    )
    return Performance(
        len(person),
        int(person.max()) + 1,
        int(cases.y.sum()),
        **{name: estimate for name, estimate in found.items() if " " not in name},
        alerts=tuple(alerts),
        bins=tuple(_bins(cases, own[0])),
    )


def difference(
    labels: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    people: Sequence[Hashable] | None = None,
    resamples: int = RESAMPLES,
    seed: int = 0,
    stands_for: ArrayLike | None = None,
) -> Difference:
    """The figures of probabilities `a` less those of `b`. Raises ValueError."""
    first, second = (Cases(labels, p).require_probabilities() for p in (a, b))
    places = np.argsort(first.order)[second.order]

    def figures(weights: _Array) -> _Figures:
        others = _headline(second, weights[:, places])
        return {name: values - others[name] for name, values in _headline(first, weights).items()}

    found = _estimates(figures, _numbered(people, first), weights_of(first, stands_for), resamples, seed)
    return Difference(len(places), int(first.y.sum()), **found)


def net_benefit(true: _Array, false: _Array, threshold: float | _Array) -> _Array:
    """From the shares of all cases that are true and false alerts."""
    return true - false * threshold / (1 - threshold)


def resampled(
    figures: Callable[[_Array], _Figures],
    person: NDArray[np.intp],
    own: _Array,
    resamples: int,
    seed: int = 0,
) -> _Figures:
    """Each figure in each bootstrap sample of people, who are numbered from 0 in `person`.

    `figures` is given weights, samples by cases: a case's `own`, times how often its person was drawn.
    """
    random, people = np.random.default_rng(seed), int(person.max()) + 1
    at_once, drawn = ceil(_CELLS / len(person)), []
    for done in range(0, resamples, at_once):
        draws = random.integers(people, size=(min(at_once, resamples - done), people))
        counts = np.array([np.bincount(draw, minlength=people) for draw in draws], dtype=float)
        drawn.append(figures(np.take(counts, person, axis=1) * own))
    return {name: np.concatenate([part[name] for part in drawn]) for name in (drawn[0] if drawn else ())}


def percentiles(value: float, samples: _Array) -> tuple[float, float]:
    """A 95% interval. Resampling inflates a small ECE, so it is widened if it would leave the value out."""
    low, high = np.nanquantile(samples, [0.025, 0.975]).tolist()
    return min(low, value), max(high, value)


def weights_of(cases: Cases, stands_for: ArrayLike | None) -> _Array:
    """One row, in the cases' order."""
    return cases.ones if stands_for is None else np.asarray(stands_for, dtype=float)[None, cases.order]


def _headline(cases: Cases, weights: _Array) -> _Figures:
    return {
        "auroc": cases.auroc(weights),
        "auprc": cases.auprc(weights),
        "ece": cases.ece(weights),
        "brier": cases.brier(weights),
    }


def _numbered(people: Sequence[Hashable] | None, cases: Cases) -> NDArray[np.intp]:
    """Numbered in the cases' own order, so that intervals do not depend on how people are named."""
    if people is None:
        return np.arange(len(cases.y))
    if len(people) != len(cases.y):
        raise ValueError("There must be one person for each label.")
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(people[place], len(numbers)) for place in cases.order])


def _estimates(
    figures: Callable[[_Array], _Figures], person: NDArray[np.intp], own: _Array, resamples: int, seed: int
) -> dict[str, Estimate]:
    """Percentile intervals. A figure that is undefined on the data itself is left out."""
    drawn, estimates = resampled(figures, person, own, resamples if person.any() else 0, seed), {}
    for name, [value] in figures(own).items():
        if np.isfinite(value):
            values = drawn.get(name, np.empty(0))
            enough = np.isfinite(values).sum() >= max(_DEFINED * resamples, 1)
            low, high = percentiles(float(value), values) if enough else (0, 0)
            # Nine alerts that were all right are right in every resample, which is no certainty.
            estimates[name] = Estimate(float(value), *((low, high) if high - low > 1e-12 else ()))
    return estimates


def _bins(cases: Cases, own: _Array) -> Iterator[Bin]:
    """Up to ten, of about equal size, lowest first. Equal predictions are never parted."""
    wanted = min(max(len(cases.p) // 50, 2), 10)
    edges = np.append(cases.ties, len(cases.p))
    cuts = np.unique(edges[np.searchsorted(edges, np.linspace(0, len(cases.p), wanted + 1))])
    for start, end in reversed(list(pairwise(cuts))):
        weights = own[start:end]
        mean, share = (float(np.average(values[start:end], weights=weights)) for values in (cases.p, cases.y))
        pull = float(_Z_95**2 * (weights @ weights) / weights.sum() ** 2)
        middle = (share + pull / 2) / (1 + pull)
        margin = float(np.sqrt(pull * share * (1 - share) + pull**2 / 4)) / (1 + pull)
        yield Bin(len(weights), mean, share, max(middle - margin, 0), min(middle + margin, 1))
