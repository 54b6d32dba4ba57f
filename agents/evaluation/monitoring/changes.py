"""Where a series of charts changed, if it did.

Every point in the series is tried as the start of the change. One patient's charts are alike, so each side
counts for only as many independent charts as Kish's formula gives it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, xlogy
from scipy.stats import hypergeom, rankdata

__all__ = ["FEWEST_AFTER", "FEWEST_BEFORE", "Change", "Splits", "level_change", "rate_change", "splits"]

FEWEST_BEFORE, FEWEST_AFTER = 30, 10
"""Patients."""

_Floats = NDArray[np.float64]
_NEWEST = 30


class Splits(NamedTuple):
    """The places at which a series may be cut, and how many independent charts lie on each side."""

    at: NDArray[np.intp]
    before: _Floats
    after: _Floats


class Change(NamedTuple):
    at: int
    """The place of the first chart after it."""
    before: float
    after: float
    """Shares or, for a level, 0.5 and the chance that a later value is above an earlier one."""
    p: float
    lasting: bool
    """Whether the newest charts still show it."""


def splits(patients: NDArray[np.intc], only: int | None = None) -> Splits:
    """All cuts with enough patients on both sides; with `only`, no other than that one."""
    before, after = _independent(patients)[:-1], _independent(patients[::-1])[::-1][1:]
    at = np.arange(1, max(len(patients), 1))
    usable = (before >= FEWEST_BEFORE) & (after >= FEWEST_AFTER)
    if only is not None:
        usable &= at == only
    return Splits(at[usable], before[usable], after[usable])


def rate_change(happened: NDArray[np.bool_], cuts: Splits, *, rising: bool) -> Change | None:
    """The likeliest rise, or fall, in how often something happens. Its p is Fisher's, one-sided."""
    if not len(cuts.at) or happened.all() or not happened.any():
        return None
    total = happened.cumsum()
    before = total[cuts.at - 1] / cuts.at
    after = (total[-1] - total[cuts.at - 1]) / (len(happened) - cuts.at)
    # The plain likelihood places a change best; the patients' weights then say how sure it is.
    fit = cuts.at * _log_likelihood(before) + (len(happened) - cuts.at) * _log_likelihood(after)
    fit[(after <= before) if rising else (after >= before)] = -np.inf
    if not np.isfinite(fit[best := int(fit.argmax())]):
        return None
    first, second = round(cuts.before[best]), round(cuts.after[best])
    earlier, later = round(before[best] * first), round(after[best] * second)
    chances = (first + second, earlier + later, second)
    p = hypergeom.sf(later - 1, *chances) if rising else hypergeom.cdf(later, *chances)
    at = int(cuts.at[best])
    return Change(at, float(before[best]), float(after[best]), float(p), _lasts(happened.astype(float), at))


def level_change(values: _Floats, cuts: Splits) -> Change | None:
    """The likeliest shift in level, by Mann and Whitney's test, which no outlier sways."""
    if not len(cuts.at) or values.min() == values.max():
        return None
    size = len(values)
    ranks = (rankdata(values) - 0.5) / size - 0.5
    lead = -ranks.cumsum()[cuts.at - 1] * size / (cuts.at * (size - cuts.at))
    best = int((np.abs(lead) * np.sqrt(cuts.at * (size - cuts.at))).argmax())
    z = lead[best] / (ranks.std() * np.sqrt(1 / cuts.before[best] + 1 / cuts.after[best]))
    at = int(cuts.at[best])
    return Change(at, 0.5, 0.5 + float(lead[best]), float(2 * ndtr(-abs(z))), _lasts(ranks, at))


def _lasts(series: _Floats, at: int) -> bool:
    before, after, newest = series[:at].mean(), series[at:].mean(), series[at:][-_NEWEST:].mean()
    return bool((newest - before) * np.sign(after - before) > abs(after - before) / 5)


def _log_likelihood(share: _Floats) -> _Floats:
    return np.asarray(xlogy(share, share) + xlogy(1 - share, 1 - share))


def _independent(patients: NDArray[np.intc]) -> _Floats:
    """For each beginning of the series: (Σm)² / Σm², where m is a patient's number of charts in it."""
    order = patients.argsort(kind="stable")
    grouped, places = patients[order], np.arange(len(patients))
    earlier = np.empty(len(patients))
    earlier[order] = places - np.searchsorted(grouped, grouped)
    return np.asarray((places + 1.0) ** 2 / (2 * earlier + 1).cumsum())
