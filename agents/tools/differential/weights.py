"""The knowledge base as arrays, with a row for each condition and a column for each finding."""

from functools import lru_cache
from math import log
from typing import Any, NamedTuple

import numpy as np

from agents.knowledge.conditions import Conditions
from agents.knowledge.text.presentations import wording

__all__ = ["Weights", "weights"]

_AGAINST = log(0.1)
"""The least that a finding under `against` costs, however rare it is elsewhere."""
_LEAST_STEP = log(0.5)
"""The most that a listed detail can take from its parent's weight."""
_ANYONE = {"newborn": 0.005, "infant": 0.01, "toddler": 0.015, "child": 0.03, "teen": 0.07}
_ANYONE |= {"young": 0.37, "middle": 0.32, "old": 0.18}
_CHILDREN = {"newborn": 0.05, "infant": 0.15, "toddler": 0.28, "child": 0.3, "teen": 0.14, "young": 0.08}
"""Guesses at the ages of those whose age is not given."""


class _Table:
    """An array of few distinct numbers, kept as their places in a list: a quarter of the size."""

    def __init__(self, row: list[float], rows: int, cells: dict[tuple[int, int], float]) -> None:
        """Every row is `row`, but for `cells`."""
        self._values, places = np.unique([*row, *cells.values()], return_inverse=True)
        places = places.astype(np.min_scalar_type(len(self._values)))
        self._places = np.tile(places[: len(row)], (rows, 1))
        self._places[_indices(cells)] = places[len(row) :]

    def __getitem__(self, index: Any) -> Any:
        return self._values[self._places[index]]


def _indices(cells: dict[tuple[int, int], float]) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.array(list(cells), dtype=np.intp).reshape(-1, 2).T
    return rows.copy(), columns.copy()


class _Cells(NamedTuple):
    share: dict[tuple[int, int], float]
    present: dict[tuple[int, int], float]
    expected: dict[tuple[int, int], float]


class Weights:
    def __init__(self, conditions: Conditions) -> None:
        self.ids = tuple(conditions.conditions)
        self.row = {name: n for n, name in enumerate(self.ids)}
        self.column = {name: n for n, name in enumerate(conditions.findings)}
        self.family = {
            name: [self.column[own] for own in (name, *sorted(above))]
            for name, above in conditions.ancestors.items()
        }
        """The columns of a finding and of all that it implies."""
        self.requiring = [
            (n, frozenset(c.requires)) for n, c in enumerate(conditions.conditions.values()) if c.requires
        ]
        self.kinds = np.array([own.kind for own in conditions.findings.values()])
        self.complaints = {
            f.id for f in conditions.findings.values() if f.kind in ("symptom", "sign", "test")
        }.difference(wording().words["reassuring"].split())
        self.background = np.array(
            [conditions.bands.background[own.background] for own in conditions.findings.values()]
        )
        self.listed, cells = np.zeros((len(self.row), len(self.column)), bool), _Cells({}, {}, {})
        for name in self.ids:
            self._fill(conditions, name, cells)
        self.share = _Table(self.background.tolist(), len(self.row), cells.share)
        """How many with the condition have the finding."""
        self.present = _Table([0.0] * len(self.column), len(self.row), cells.present)
        """The log likelihood ratio that a finding adds to those of its ancestors."""
        expected = dict(sorted(cells.expected.items()))
        self.expectations = *_indices(expected), np.array(list(expected.values()))
        """Row, column and share, for findings that are listed and are not just implied by a child."""
        self._conditions = conditions
        self._priors: dict[tuple[str | None, str | None], np.ndarray] = {}

    def unaged(self, sex: str | None, *, child: bool) -> np.ndarray:
        """The prior over the ages that someone is likely to be, so that an adult gets no baby's illness."""
        ages = self._conditions.bands.ages
        shares = _CHILDREN if child else _ANYONE
        mixed = sum(share * np.exp(self.prior(ages[name], sex)) for name, share in shares.items())
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(mixed))

    def prior(self, years: float | None, sex: str | None) -> np.ndarray:
        """Log weights. What cannot occur at this age or in this sex has minus infinity."""
        key = None if years is None else self._conditions.bands.age_group(years), sex
        if key not in self._priors:
            with np.errstate(divide="ignore"):
                self._priors[key] = np.log([self._conditions.prior(name, years, sex) for name in self.ids])
        return self._priors[key]

    def explaining(self, finding: str) -> np.ndarray:
        """Whether each condition lists the finding, or one that it implies."""
        return np.asarray(self.listed[:, self.family[finding]].any(axis=1))

    def _fill(self, conditions: Conditions, condition: str, cells: _Cells) -> None:
        row, written = self.row[condition], conditions.conditions[condition].findings
        shares = conditions.frequencies(condition)
        steps: dict[str, float] = {}
        for name in sorted(shares, key=lambda name: len(conditions.ancestors[name])):
            column, share = self.column[name], shares[name]
            ratio = log(share / self.background[column])
            if written.get(name) == "against":
                steps[name] = min(ratio, _AGAINST)
                cells.share[row, column] = share
            else:
                above = sum(steps.get(other, 0) for other in sorted(conditions.ancestors[name]))
                steps[name] = max(max(ratio, 0) - above, _LEAST_STEP)
                self.listed[row, column] = True
                cells.share[row, column] = max(share, self.background[column])
                if all(shares.get(below, 0) < share for below in conditions.descendants[name]):
                    cells.expected[row, column] = share
            cells.present[row, column] = steps[name]


@lru_cache(maxsize=4)
def weights(conditions: Conditions) -> Weights:
    return Weights(conditions)
