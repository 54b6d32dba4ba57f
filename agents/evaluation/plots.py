"""The report's plots, as coordinates for its template to draw in SVG."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agents.evaluation.metrics import Cases
from agents.evaluation.performance import Bin, Estimate, net_benefit, weights_of
from agents.evaluation.predictions import Predictions
from agents.evaluation.report import ModelReport

__all__ = ["Plot", "Whisker", "plots_of", "whisker"]

_Array = NDArray[np.float64]
_SIDE = 200
"""Of the area within the axes, in the SVG's units."""
_STRIP = 22
"""The height of the tallest bar of predictions."""
_MOST_POINTS = 400
_STEPS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.25)


class Line(NamedTuple):
    style: str
    """"own", "other" or "guide"."""
    label: str
    points: str


class Dot(NamedTuple):
    style: str
    x: float
    y: float
    low: float
    high: float
    tip: str


class Plot(NamedTuple):
    title: str
    caption: str
    x_label: str
    y_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[Line]
    dots: Sequence[Dot] = ()
    bars: Sequence[tuple[float, float, float]] = ()
    """Left edge, width and height."""


class Whisker(NamedTuple):
    """Places on a scale from 0 to 100."""

    low: float
    value: float
    high: float


class _Axes(NamedTuple):
    right: float = 1.0
    top: float = 1.0
    bottom: float = 0.0

    def x(self, value: float) -> float:
        return round(_SIDE * value / self.right, 1)

    def y(self, value: float) -> float:
        return round(
            _SIDE * (self.top - min(max(value, self.bottom), self.top)) / (self.top - self.bottom), 1
        )

    def line(self, style: str, label: str, xs: ArrayLike, ys: ArrayLike) -> Line:
        """It is not drawn along the bottom edge once it has left by it."""
        points = np.column_stack([xs, ys])
        if len(inside := np.flatnonzero(points[:, 1] >= self.bottom)):
            points = points[: inside[-1] + 2]
        kept = np.unique(np.linspace(0, len(points) - 1, _MOST_POINTS).round().astype(int))
        return Line(style, label, " ".join(f"{self.x(x):g},{self.y(y):g}" for x, y in points[kept].tolist()))

    def ticks(self, y_form: str = "%") -> tuple[list[tuple[float, str]], list[tuple[float, str]]]:
        across, up = _marks(self.right), _marks(self.top)
        return (
            [(self.x(mark), f"{mark * 100:g}%") for mark in across],
            [(self.y(mark), f"{mark * 100:g}%" if y_form == "%" else f"{mark:g}") for mark in up],
        )


def plots_of(model: ModelReport, reference: ModelReport | None) -> list[Plot]:
    """With the reference model's curves behind its own. None with one class."""
    if not (model.performance and model.performance.auroc):
        return []
    shown = [("own", model)]
    if reference and reference.performance and reference.performance.auroc:
        shown.insert(0, ("other", reference))
    curves = [_Curve.of(style, one.title if len(shown) > 1 else "", one.predictions) for style, one in shown]
    before = model.uncalibrated.bins if model.uncalibrated else ()
    rate = model.performance.observed.value
    return [
        _calibration(model.performance.bins, before, curves[-1]),
        _decision(curves, rate),
        _roc(curves),
        _precision(curves, rate),
    ]


def whisker(estimate: Estimate, lowest: float, highest: float) -> Whisker:
    bounds = (estimate.low, estimate.value, estimate.high)
    places = (((estimate.value if at is None else at) - lowest) / (highest - lowest) for at in bounds)
    return Whisker(*(round(100 * min(max(place, 0), 1), 1) for place in places))


class _Curve(NamedTuple):
    """The shares of all cases that are true and false alerts from each prediction, highest first."""

    style: str
    label: str
    thresholds: _Array
    true: _Array
    false: _Array

    @classmethod
    def of(cls, style: str, label: str, predictions: Predictions) -> "_Curve":
        rows = predictions.scored
        cases = Cases([row.label for row in rows], [row.probability or 0.0 for row in rows])
        weights = weights_of(cases, [row.weight for row in rows])
        true, false = (np.append(0, counts[0].cumsum()) / weights.sum() for counts in cases.counts(weights))
        return cls(style, label, cases.p[cases.ties], true, false)


def _roc(curves: Sequence[_Curve]) -> Plot:
    axes = _Axes()
    lines = [axes.line(c.style, c.label, c.false / c.false[-1], c.true / c.true[-1]) for c in curves]
    caption = "The nearer to the top left, the better it ranks patients."
    chance = axes.line("guide", "Chance", (0, 1), (0, 1))
    return Plot("ROC", caption, "False positive rate", "Sensitivity", *axes.ticks(), [chance, *lines])


def _precision(curves: Sequence[_Curve], rate: float) -> Plot:
    axes, lines = _Axes(), []
    for c in curves:  # in steps, as average precision counts it
        recall, precision = c.true / c.true[-1], c.true[1:] / (c.true + c.false)[1:]
        lines.append(axes.line(c.style, c.label, np.repeat(recall, 2)[1:-1], np.repeat(precision, 2)))
    caption = "How many alerts are right, as more of the outcomes are caught."
    chance = axes.line("guide", "Chance", (0, 1), (rate, rate))
    return Plot(
        "Precision and recall", caption, "Sensitivity", "Predictive value", *axes.ticks(), [chance, *lines]
    )


def _decision(curves: Sequence[_Curve], rate: float) -> Plot:
    top = _marks(rate, beyond=True)[-1]
    axes = _Axes(min(_marks(min(rate * 5, 1), beyond=True)[-1], 1), top, -top / 4)
    limits = np.linspace(0, min(axes.right, 0.99), 120)
    everyone = net_benefit(np.full_like(limits, rate), np.full_like(limits, 1 - rate), limits)
    lines = [axes.line("guide", "Alert on all", limits, everyone)]
    for c in curves:
        alerted = np.searchsorted(-c.thresholds, -limits, side="right")
        lines.append(
            axes.line(c.style, c.label, limits, net_benefit(c.true[alerted], c.false[alerted], limits))
        )
    caption = "It helps where it is above both zero and alerting on all."
    return Plot("Decision curve", caption, "Alert threshold", "Net benefit", *axes.ticks("g"), lines)


def _calibration(bins: Sequence[Bin], before: Sequence[Bin], curve: _Curve) -> Plot:
    edge = min(_marks(max(max(b.predicted, b.high) for b in (*bins, *before)), beyond=True)[-1], 1)
    axes = _Axes(edge, edge)
    lines, dots = [axes.line("guide", "Perfect", (0, edge), (0, edge))], []
    for style, label, found in (
        ("other", "Before", before),
        ("own", "After" * bool(before), bins),
    ):
        if found:
            lines.append(axes.line(style, label, [b.predicted for b in found], [b.observed for b in found]))
        for b in found:
            tip = f"{b.n:,} cases: {b.predicted:.1%} predicted, {b.observed:.1%} observed"
            dots.append(
                Dot(style, axes.x(b.predicted), axes.y(b.observed), axes.y(b.low), axes.y(b.high), tip)
            )
    shares = np.diff(curve.true + curve.false)
    counts = np.histogram(np.minimum(curve.thresholds, edge), 40, (0, edge), weights=shares)[0]
    width = _SIDE / len(counts)
    bars = [
        (n * width, width - 1, round(_STRIP * count / counts.max(), 1))
        for n, count in enumerate(counts.tolist())
    ]
    caption = "Below the diagonal, it predicts too much. The bars show where its predictions fall."
    return Plot("Calibration", caption, "Predicted", "Observed", *axes.ticks(), lines, dots, bars)


def _marks(top: float, beyond: bool = False) -> list[float]:
    """Round numbers from 0 up to `top` or, with `beyond`, to the first that is no less."""
    step = next((step for step in _STEPS if top / step <= 5 + 1e-9), _STEPS[-1])
    count = np.ceil(top / step - 1e-9) if beyond else np.floor(top / step + 1e-9)
    return [round(step * n, 3) for n in range(max(int(count), 1) + 1)]
