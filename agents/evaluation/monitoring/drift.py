"""Changes in what a site sends: values, units, codes and what is missing, each with its likely cause."""

from collections.abc import Iterator, Mapping
from datetime import date, datetime

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from agents.core.wording import counted, listed
from agents.evaluation.monitoring.causes import amount, mislabelled, named_alike, times
from agents.evaluation.monitoring.changes import (
    FEWEST_AFTER,
    FEWEST_BEFORE,
    Change,
    Splits,
    level_change,
    rate_change,
    splits,
)
from agents.evaluation.monitoring.inputs import REASONS, Column, Inputs
from agents.evaluation.monitoring.signals import Signal, Thresholds
from agents.evaluation.monitoring.training import Usual
from fhir_adapter.codes import Code
from fhir_adapter.concepts import CONCEPTS, Concept
from fhir_adapter.sections import SECTION_LABELS

__all__ = ["Drift", "Input", "drift"]

_IMPOSSIBLE = REASONS.index("impossible")
_FAR = 3
"""Interquartile ranges beyond the quartiles, on a log scale."""
_LEAST_RATIO = 1.5
_RARE = 0.1
_NEW = 0.1
"""A code or a unit is new if it was once at most this share as common as it is now."""
_NO_CAUSE = "another unit or method, or other patients?"
_MAP_IT = "Map it: see `chartside codes`."
_WHY = {
    "no-unit": "they have no unit",
    "no-value": "they have no number",
    "future": "they are dated in the future: a wrong time zone?",
    "undated": "they have no date",
    "specimen": "they are of another specimen",
    "malformed": "they are malformed",
}


class Input(Struct, frozen=True, omit_defaults=True):
    concept: str
    patients: int
    present: float
    """The share of charts with a result."""
    unusable: float
    unit: str
    compared: bool
    """Whether enough patients had it to look for a change in its values."""
    median: float | None = None
    training_median: float | None = None


class Drift(Struct, frozen=True, omit_defaults=True):
    charts: int
    patients: int
    inputs: list[Input]
    signals: list[Signal]
    first: date | None = None
    last: date | None = None


def drift(
    inputs: Inputs, thresholds: Thresholds, training: Mapping[str, Usual], split: datetime | None = None
) -> Drift:
    """With `split`, charts from then on are compared with those before. Otherwise every time is tried."""
    search = _Search(inputs, thresholds, training, split)
    rows = [search.summary(name, column) for name, column in inputs.concepts.items()]
    signals = list(search.signals())
    patients = len(np.unique(inputs.patients))
    needed = f"{FEWEST_BEFORE} patients before a change and {FEWEST_AFTER} after it"
    if not len(search.everyone.at):
        message = f"Too few charts to look for a change: {counted(patients, 'patient')}. It needs {needed}."
        signals.append(Signal("unknown", "too-few", "inputs", message))
    elif not rows:
        signals.append(Signal("unknown", "too-few", "inputs", "No chart has a recent result that is known."))
    elif rare := [CONCEPTS[row.concept].label for row in rows if not row.compared]:
        message = f"Too few results to look for a change in: {listed(rare)}."
        signals.append(Signal("unknown", "too-few", "rare-inputs", message))
    days = (
        (inputs.day(int(inputs.times.argmin())), inputs.day(int(inputs.times.argmax()))) if patients else ()
    )
    return Drift(len(inputs.patients), patients, rows, signals, *days)


class _Search:
    def __init__(
        self, inputs: Inputs, thresholds: Thresholds, training: Mapping[str, Usual], split: datetime | None
    ) -> None:
        self.inputs, self.thresholds, self.training = inputs, thresholds, training
        self.split = None if split is None else int(np.searchsorted(inputs.times, split.timestamp()))
        self.everyone = splits(inputs.patients, self.split)

    def signals(self) -> Iterator[Signal]:
        new_codes = {
            code: change
            for code, column in self.inputs.unknown.items()
            if (change := self._arrival(self.inputs.has(column), self.everyone)) and change.lasting
        }
        blamed: set[Code] = set()
        yield from self._gaps()
        for name, column in self.inputs.concepts.items():
            concept = CONCEPTS[name]
            # One fault shows in several ways. Only the first that is an alarm and has a cause is told.
            found = (
                self._unusable(concept, column),
                self._level(concept, column),
                self._far_out(concept, column),
                self._unlike_training(concept, column),
                self._new_unit(concept, column),
            )
            if said := [signal for signal in found if signal]:
                yield min(said, key=lambda signal: (signal.level != "alarm", _NO_CAUSE in signal.message))
            yield from self._missing(concept, column, new_codes, blamed)
        for code in sorted(new_codes.keys() - blamed, key=lambda code: (code.system, code.code)):
            change = new_codes[code]
            message = f"Results under {_named(code)} have appeared, in {change.after:.0%} of charts."
            message += " If it is a test that Chartside should read, map it: see `chartside codes`."
            yield Signal("notice", "new-code", _id(code), message, *self._since(change.at))

    def summary(self, name: str, column: Column) -> Input:
        used = column.value[column.reason == 0]
        return Input(
            name,
            self._patients(column),
            round(len(column.chart) / len(self.inputs.patients), 4),
            round(float((column.reason > 0).mean()), 4),
            CONCEPTS[name].unit,
            bool(len(self._cuts(column).at)),
            float(f"{np.median(used):.4g}") if len(used) else None,
            self.training[name].median if name in self.training else None,
        )

    def _gaps(self) -> Iterator[Signal]:
        for section, column in self.inputs.gaps.items():
            if change := self._rise(self.inputs.has(column), self.everyone):
                label = next((text for name, text in SECTION_LABELS.items() if name == section), section)
                message = f"Not all {label} could be seen in {_shares(change)}. Run `chartside doctor`."
                yield self._signal("gap", section, message, change.at, change.lasting)

    def _unusable(self, concept: Concept, column: Column) -> Signal | None:
        unusable = column.reason > 0
        change = self._rise(unusable, self._cuts(column))
        later = np.arange(len(unusable)) >= (change.at if change else len(unusable) - FEWEST_BEFORE)
        lost = column.only(unusable & later)
        throughout = self._patients(lost) >= FEWEST_AFTER and unusable[later].mean() >= 0.5
        if not change and not throughout:
            return None
        reason = int(np.bincount(lost.reason).argmax())
        lost = lost.only(lost.reason == reason)
        label, why = self._label(lost), _WHY.get(REASONS[reason], REASONS[reason])
        good = column.only(~unusable & ~later if change else ~unusable)
        if REASONS[reason] == "bad-unit":
            was = f" where it was {self._label(good) or 'none'}" if len(good.chart) else ""
            why = f"their unit is {label!r}{was}, and cannot be converted. {_MAP_IT}"
        elif reason == _IMPOSSIBLE:
            why = "they are impossible"
            usual = self.training[concept.name].median if concept.name in self.training else None
            usual = _median(good) if change and len(good.chart) else usual
            if usual and len((moved := _moved(column.only(later), usual, _median(lost))).chart):
                why += f", being {self._compared(concept, usual, moved)}"
        share = _shares(change) if change else f"{unusable[later].mean():.0%} of the newest charts"
        message = f"{concept.label} results are set aside in {share}: {_sentence(why)}"
        if change is None:
            return Signal("alarm", "unusable", concept.name, message)
        return self._signal("unusable", concept.name, message, column.chart[change.at], change.lasting)

    def _level(self, concept: Concept, column: Column) -> Signal | None:
        column = _with_values(column)
        change = level_change(column.value, self._cuts(column))
        if not change or change.p > self.thresholds.significance:
            return None
        if max(change.after, 1 - change.after) < self.thresholds.shift:
            return None
        later = np.arange(len(column.chart)) >= change.at
        usual, now = _median(column.only(~later)), column.only(later)
        message = f"{concept.label} is {_sentence(self._compared(concept, usual, now))}"
        if (
            (known := self.training.get(concept.name))
            and _odd(usual, known)
            and not _odd(_median(now), known)
        ):
            message = f"{concept.label} is {times(usual, _median(now))}, and now like the training data."
            return Signal("notice", "level", concept.name, message, *self._since(now.chart[0]))
        return self._signal("level", concept.name, message, now.chart[0], change.lasting)

    def _far_out(self, concept: Concept, column: Column) -> Signal | None:
        """One analyser among several that changes its unit moves too few results to move the level."""
        column = _with_values(column)
        column = column.only(column.value > 0)
        if not len((cuts := self._cuts(column)).at):
            return None
        logs = np.log(column.value)
        low, high = np.quantile(logs[: max(cuts.at[0], len(logs) // 4)], (0.25, 0.75))
        margin = max(_FAR * (high - low), np.log(_LEAST_RATIO))
        for far in (logs > high + margin, logs < low - margin):
            if change := self._rise(far, cuts):
                later = np.arange(len(logs)) >= change.at
                how = self._compared(concept, _median(column.only(~later)), column.only(far & later))
                message = f"{concept.label} is far out in {_shares(change)}. Those are {_sentence(how)}"
                return self._signal("far-out", concept.name, message, column.chart[change.at], change.lasting)
        return None

    def _unlike_training(self, concept: Concept, column: Column) -> Signal | None:
        """What has been wrong from the first day shows no change."""
        column = _with_values(column)
        column = column.only(self.inputs.in_icu[column.chart])
        column = column.only(np.arange(len(column.chart)) >= len(column.chart) - 200)
        usual = self.training.get(concept.name)
        if not usual or self._patients(column) < FEWEST_BEFORE or not _odd(_median(column), usual):
            return None
        how = self._compared(concept, usual.median, column, " than in the model's training data")
        return Signal("alarm", "training", concept.name, f"{concept.label} in the ICU is {_sentence(how)}")

    def _new_unit(self, concept: Concept, column: Column) -> Signal | None:
        column = column.only(column.reason == 0)
        cuts = self._cuts(column)
        for unit in np.unique(column.unit):
            if (change := self._arrival(column.unit == unit, cuts)) and change.lasting:
                later = np.arange(len(column.chart)) >= change.at
                old, new = column.only(~later), column.only(later & (column.unit == unit))
                message = (
                    f"{concept.label} now comes in {self._label(new) or 'no unit'} in {change.after:.0%} of "
                    f"charts, where it was {self._label(old) or 'none'}. Converted, its median is "
                    f"{amount(_median(new))} {concept.shown_unit}, and was {amount(_median(old))}."
                )
                return Signal("notice", "unit", concept.name, message, *self._since(new.chart[0]))
        return None

    def _missing(
        self, concept: Concept, column: Column, new_codes: Mapping[Code, Change], blamed: set[Code]
    ) -> Iterator[Signal]:
        present = self.inputs.has(column)
        change = rate_change(present, self.everyone, rising=False)
        if not change or change.p > self.thresholds.significance:
            return
        heirs = [code for code in new_codes if self._replaces(code, concept, column, change)]
        if not heirs and change.after > change.before * (1 - self.thresholds.missing):
            return
        message = f"{concept.label} results are in {_shares(change)}"
        if heirs:
            heir = max(heirs, key=lambda code: named_alike(concept, code))
            blamed.add(heir)
            message += f", and {_named(heir)} has appeared: a new code for it? {_MAP_IT}"
        else:
            message += ": a new code that the searches do not ask for, or a feed that has stopped?"
        signal = self._signal(
            "code" if heirs else "missing", concept.name, message, change.at, change.lasting
        )
        # Habits of ordering are enough to move a rare test.
        yield replace(signal, level="notice") if change.before < _RARE and not heirs else signal

    def _replaces(self, code: Code, concept: Concept, column: Column, fall: Change) -> bool:
        """Whether a new code fills the charts that lack the concept, and has its name or its values."""
        other = self.inputs.unknown[code]
        other = other.only((other.chart >= fall.at) & ~self.inputs.has(column)[other.chart])
        filled = len(other.chart) / (len(self.inputs.patients) - fall.at)
        if filled < (fall.before - fall.after) / 3:
            return False
        old = _with_values(column)
        if named_alike(concept, code) or not len(old.chart):
            return named_alike(concept, code)
        low, high = np.quantile(old.value, (0.25, 0.75))
        return self._label(other) == self._label(old) and bool(low <= _median(other) <= high)

    def _rise(self, happened: NDArray[np.bool_], cuts: Splits) -> Change | None:
        change = rate_change(happened, cuts, rising=True)
        if change is None or change.p > self.thresholds.significance:
            return None
        return change if change.after - change.before >= self.thresholds.unusable else None

    def _arrival(self, happened: NDArray[np.bool_], cuts: Splits) -> Change | None:
        change = self._rise(happened, cuts) if happened.sum() >= FEWEST_AFTER / 2 else None
        return change if change and change.before <= change.after * _NEW else None

    def _compared(self, concept: Concept, usual: float, now: Column, than: str = "") -> str:
        seen = _median(now)
        cause = mislabelled(concept, usual, seen, self._label(now))
        medians = f"median {amount(seen)} against {amount(usual)} {concept.shown_unit}".strip()
        return f"{times(usual, seen)}{than} ({medians}): {cause or _NO_CAUSE}"

    def _signal(self, kind: str, subject: str, message: str, chart: int, lasting: bool) -> Signal:
        if lasting:
            return Signal("alarm", kind, subject, message, *self._since(chart))
        message += " The newest charts no longer show this."
        return Signal("notice", kind, subject, message, *self._since(chart))

    def _since(self, chart: int) -> tuple[date, int]:
        return self.inputs.day(chart), len(self.inputs.patients) - int(chart)

    def _cuts(self, column: Column) -> Splits:
        only = None if self.split is None else int(np.searchsorted(column.chart, self.split))
        return splits(self.inputs.patients[column.chart], only)

    def _patients(self, column: Column) -> int:
        return len(np.unique(self.inputs.patients[column.chart]))

    def _label(self, column: Column) -> str:
        """The commonest unit."""
        return self.inputs.units[int(np.bincount(column.unit).argmax())]


def _with_values(column: Column) -> Column:
    return column.only(np.isin(column.reason, (0, _IMPOSSIBLE)) & np.isfinite(column.value))


def _moved(column: Column, usual: float, impossible: float) -> Column:
    """Those nearer the impossible than the usual. The impossible alone are only the far end of what moved."""
    column = _with_values(column)
    between = np.sqrt(usual * impossible) if usual * impossible > 0 else (usual + impossible) / 2
    return column.only(column.value > between if impossible > usual else column.value < between)


def _median(column: Column) -> float:
    known = column.value[np.isfinite(column.value)]
    return float(np.median(known)) if len(known) else np.nan


def _odd(median: float, usual: Usual) -> bool:
    near = usual.median / _LEAST_RATIO < median < usual.median * _LEAST_RATIO
    return not (near or usual.low <= median <= usual.high)


def _shares(change: Change) -> str:
    return f"{change.after:.0%} of charts, where it was {change.before:.0%}"


def _sentence(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."


def _id(code: Code) -> str:
    return f"{code.system}|{code.code}" if code.system else code.code


def _named(code: Code) -> str:
    name = f" ({code.display})" if code.display and code.display != code.code else ""
    return f"the unknown code {_id(code)}{name}"
