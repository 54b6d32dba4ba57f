"""How each version of a model did, month by month, on the stays whose outcomes have arrived."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np
from msgspec import Struct
from scipy.special import logit, ndtr

from agents.core.wording import counted
from agents.evaluation.monitoring.joining import Joined
from agents.evaluation.monitoring.signals import Signal, Thresholds
from agents.evaluation.performance import Performance, measure

__all__ = ["CalibrationLog", "Course", "Period"]

FEWEST_EVENTS, ENOUGH_EVENTS = 20, 100
"""Of each outcome: the fewest that are judged, and the number at which no older month is added."""
_SIGNIFICANCE = 0.001
_RESAMPLES = 300
_COUNTED = ("stays", "silent", "known", "waiting", "too_late", "ambiguous", "untimed")


class Period(Struct, frozen=True, omit_defaults=True):
    month: str
    stays: int
    predicted: float
    """The mean over all of its stays. It needs no outcome."""
    known: int
    complete: bool
    """If not, `performance` is of the outcomes that came first, which are no fair sample."""
    performance: Performance | None = None


class Course(Struct, frozen=True):
    """One version of one model."""

    model: str
    version: str
    in_use: bool
    stays: int
    silent: int
    known: int
    waiting: int
    too_late: int
    ambiguous: int
    untimed: int
    """Of the known, those whose outcome has no time, and so cannot be shown to follow the prediction."""
    periods: list[Period]
    judged_months: list[str]
    judged: Performance | None


@dataclass
class _Month:
    stays: int = 0
    total: float = 0.0
    rows: "array[float]" = field(default_factory=lambda: array("d"))
    """Label, probability and patient, for each stay with an outcome."""


class CalibrationLog:
    def __init__(self) -> None:
        self._months: dict[tuple[str, str], dict[str, _Month]] = defaultdict(lambda: defaultdict(_Month))
        self._counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)

    def add(self, joined: Joined, patient: int) -> None:
        prediction = joined.prediction
        key = prediction.model, prediction.version
        untimed = joined.state == "known" and not joined.timed
        self._counts[key].update(
            ["stays", joined.state] + ["silent"] * prediction.silent + ["untimed"] * untimed
        )
        if joined.state != "too-late":
            month = self._months[key][f"{prediction.at:%Y-%m}"]
            month.stays += 1
            month.total += prediction.probability
            if joined.label is not None:
                month.rows.extend((joined.label, prediction.probability, patient))

    def report(
        self, in_use: Collection[tuple[str, str]], thresholds: Thresholds
    ) -> tuple[list[Course], list[Signal]]:
        """Only the (model, version) pairs among `in_use` raise signals: an older one has been dealt with."""
        keys = sorted(self._counts, key=lambda key: (key[0], key in in_use, key[1]))
        courses = [self._course(key, key in in_use, thresholds) for key in keys]
        return courses, [s for course in courses if course.in_use for s in _signals(course, thresholds)]

    def _course(self, key: tuple[str, str], in_use: bool, thresholds: Thresholds) -> Course:
        periods, pooled, judged = [], np.empty((0, 3)), []
        for name, month in sorted(self._months[key].items(), reverse=True):
            rows = np.array(month.rows).reshape(-1, 3)
            complete = len(rows) >= max(thresholds.complete * month.stays, 1)
            mean = round(month.total / month.stays, 4)
            periods.append(Period(name, month.stays, mean, len(rows), complete, _measured(rows, 0)))
            if complete and _events(pooled) < ENOUGH_EVENTS:
                pooled = np.vstack([pooled, rows])
                judged.append(name)
        counts, enough = self._counts[key], _events(pooled) >= FEWEST_EVENTS
        return Course(
            model=key[0],
            version=key[1],
            in_use=in_use,
            **{name: counts[name.replace("_", "-")] for name in _COUNTED},
            periods=periods[::-1],
            judged_months=judged[::-1] if enough else [],
            judged=_measured(pooled, _RESAMPLES) if enough else None,
        )


def _events(rows: np.ndarray) -> float:
    """Of the rarer outcome, seen or expected: deaths that were foretold and did not come are evidence too."""
    return float(max(min(column.sum(), len(rows) - column.sum()) for column in rows.T[:2]))


def _measured(rows: np.ndarray, resamples: int) -> Performance | None:
    return measure(rows[:, 0], rows[:, 1], rows[:, 2].tolist(), resamples=resamples) if len(rows) else None


def _signals(course: Course, thresholds: Thresholds) -> Iterator[Signal]:
    def signal(kind: str, text: str) -> Signal:
        return Signal("alarm", kind, course.model, f"{course.model} {text}")

    found, limit = course.judged, thresholds.miscalibration
    if found is None:
        yield Signal("unknown", "too-few", course.model, f"{course.model} is not judged: {_lack(course)}")
        return
    months = " to ".join(dict.fromkeys((course.judged_months[0], course.judged_months[-1])))
    where = f"in {counted(found.n, 'stay')} of {months}"
    predicted, observed = found.predicted.value, found.observed.value
    gap = abs(logit(np.clip(observed, 1e-6, 1 - 1e-6)) - logit(predicted))
    # This variance is the most that the predictions allow, so the test errs towards silence.
    z = abs(observed - predicted) / np.sqrt(predicted * (1 - predicted) / found.people)
    if gap > np.log(limit) and 2 * ndtr(-z) < _SIGNIFICANCE:
        way = "high" if predicted > observed else "low"
        text = f"is too {way}: it predicted {predicted:.1%} and {observed:.1%} happened, {where}."
        yield signal("calibration", f"{text} See `chartside calibrate`.")
    elif (slope := found.slope) and ((slope.high or limit) < 1 / limit or (slope.low or 0) > limit):
        way = "extreme" if slope.value < 1 else "timid"
        text = f"is too {way}: its calibration slope is {slope.value:.2f}, {where}."
        yield signal("slope", f"{text} See `chartside calibrate`.")
    if (auroc := found.auroc) and auroc.high is not None and auroc.high < thresholds.auroc:
        text = (
            f"ranks patients poorly: AUROC {auroc.value:.2f} ({auroc.low:.2f} to {auroc.high:.2f}), {where}."
        )
        yield signal("discrimination", f"{text} Calibration cannot mend that.")
    if len(later := [p for p in course.periods if p.month > course.judged_months[-1]]) > 2:
        text = f"is judged only up to {course.judged_months[-1]}: {len(later)} later months lack outcomes."
        yield Signal("unknown", "stale", course.model, f"{course.model} {text}")


def _lack(course: Course) -> str:
    if not course.known:
        return f"none of {counted(course.stays, 'stay')} has an outcome. See `chartside monitor outcomes`."
    if not any(period.complete for period in course.periods):
        return (
            f"{course.known:,} of {counted(course.stays, 'stay')} have an outcome, and no month is complete. "
            "Those that end first are no fair sample."
        )
    return f"its complete months hold fewer than {FEWEST_EVENTS} stays of each outcome."
