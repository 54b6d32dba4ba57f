"""Refitting the calibration of the ICU, dementia and chest models on a site's own outcomes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy.special import expit

from agents.risk.calibration import Calibration, Comparison, Curve, Verdict, terms_of
from agents.risk.curves import FOLDS, Refused, compare, count, fit_curve, folds_of, require_events
from agents.risk.dementia import YEARS, DementiaModel
from agents.risk.dementia_cohort import FollowUp
from agents.risk.features import Array

__all__ = ["HOURS", "Sample", "calibrate_chest", "calibrate_dementia", "calibrate_icu"]

HOURS = (12, 24, 36, 48)
"""When an ICU stay is scored, if the patient is still there."""

_LEAST_AT_AN_HOUR = 30
"""Ten for each of the curve's terms, so that no part of the stay is calibrated by extrapolation alone."""
_STRATA = 5
_JUDGED = f"judged by {FOLDS}-fold cross-validation split by patient"


@dataclass(frozen=True)
class Sample:
    """A model's outputs, with what then happened. A patient may have several rows."""

    patients: NDArray[np.str_]
    labels: Array
    scores: Array
    hours: Array | None = None
    weights: Array | None = None


def calibrate_icu(model: str, base: str, cases: Sample, notes: Sequence[str] = ()) -> Calibration:
    """`cases` holds each stay at each of HOURS for which it had an estimate. Raises Refused."""
    require_events(cases.labels, cases.patients)
    at = {hour: np.asarray(cases.hours == hour) for hour in HOURS}
    for hour, rows in at.items():
        require_events(cases.labels[rows], cases.patients[rows], _LEAST_AT_AN_HOUR, f"at ICU hour {hour}")
    curve, after = _fit(cases)
    rates = tuple((float(hour), round(float(cases.labels[rows].mean()), 4)) for hour, rows in at.items())
    comparisons = [_compare("All hours", cases, after)]
    comparisons += [_compare(f"Hour {hour}", cases, after, rows) for hour, rows in at.items()]
    # A gain early in the stay does not make up for a clear loss later.
    verdict = "worse" if any(c.gain.high < 0 for c in comparisons) else comparisons[0].verdict
    method = f"Logistic recalibration in the model's log odds and the ICU hour, {_JUDGED}."
    curves = {model: replace(curve, base_rates=rates)}
    return _sealed(model, base, cases, method, verdict, comparisons, notes, curves)


def calibrate_dementia(model: DementiaModel, cohort: Sequence[FollowUp]) -> Calibration:
    """Raises Refused."""
    visits = [
        f
        for f in cohort
        if model.ages[0] <= int(f.visit.age) <= model.ages[1] and f.visit.mmse >= model.lowest_mmse
    ]
    years, scores = (
        np.array([f.years for f in visits]),
        np.array([model.dementia.risk(f.visit) for f in visits]),
    )
    ill = np.array([f.outcome == "dementia" and f.years <= YEARS for f in visits], dtype=bool)
    known, patients = ill | (years >= YEARS), np.array([f.person for f in visits], dtype=str)
    require_events(ill[known].astype(float), patients[known])
    weights = _censoring_weights(years, known, scores)
    cases = Sample(patients[known], ill[known].astype(float), scores[known], weights=weights[known])
    curve, after = _fit(cases)
    comparison = _compare("All visits", cases, after)
    notes = [
        f"{len(cohort) - len(visits):,} visits are outside the model's ages or MMSE range.",
        f"{int((~known).sum()):,} visits have under {YEARS:g} years of follow-up, and count by weight.",
    ]
    if (len({f.person for f in cohort}), len(cohort)) == (model.people, model.visits):
        notes.append(
            "This looks like the cohort that the model was fitted on, so there is little to correct."
        )
    method = f"Logistic recalibration, weighted for loss to follow-up, {_JUDGED}."
    name = "dementia-risk"
    return _sealed(name, model.version, cases, method, comparison.verdict, [comparison], notes, {name: curve})


def calibrate_chest(base: str, by_label: Mapping[str, Sample], notes: Sequence[str] = ()) -> Calibration:
    """A label that cannot be calibrated keeps its plain score. Raises Refused if that is all of them."""
    curves, comparisons, left = {}, [], []
    for label, whole in by_label.items():
        known = ~np.isnan(whole.labels)
        cases = Sample(whole.patients[known], whole.labels[known], whole.scores[known])
        try:
            require_events(cases.labels, cases.patients)
            curve, after = _fit(cases)
        except Refused as reason:
            left.append(f"{label} stays a score. {reason}")
            continue
        comparisons.append(_compare(label, cases, after))
        if comparisons[-1].verdict == "worse":
            left.append(f"{label} stays a score: calibration made it worse.")
        else:
            curves[label] = curve
    if not curves:
        raise Refused(" ".join(["No label could be calibrated.", *notes, *left]))
    verdict: Verdict = "better" if any(c.verdict == "better" for c in comparisons) else "unclear"
    any_label = np.any([by_label[label].labels == 1 for label in curves], axis=0).astype(float)
    everyone = Sample(next(iter(by_label.values())).patients, any_label, any_label)
    method = f"A logistic curve for each label's score, {_JUDGED}."
    return _sealed("chest-xray", base, everyone, method, verdict, comparisons, [*notes, *left], curves)


def _fit(cases: Sample) -> tuple[Curve, Array]:
    """The curve on all the patients, and each row's probability from one that had not seen its patient."""
    hours = [None] * len(cases.scores) if cases.hours is None else cases.hours.tolist()
    terms = np.array(
        [terms_of(score, hour) for score, hour in zip(cases.scores.tolist(), hours, strict=True)]
    )
    weights = np.ones(len(terms)) if cases.weights is None else cases.weights
    curve = fit_curve(terms, cases.labels, cases.patients, weights)
    if np.ptp(cases.scores) == 0 or curve.slope <= 1.96 * math.sqrt(curve.covariance[1][1]):
        raise Refused(
            "A higher score does not go with more of the outcome here, which no calibration can mend. "
            "Check that 1 marks the outcome, and that the ids match."
        )
    fold, after = folds_of(cases.patients, cases.labels), np.zeros(len(terms))
    for number in range(FOLDS):
        seen = fold != number
        fitted = fit_curve(terms[seen], cases.labels[seen], cases.patients[seen], weights[seen])
        after[~seen] = expit(terms[~seen] @ fitted.weights)
    return curve, after


def _compare(
    group: str, cases: Sample, after: Array, rows: NDArray[np.bool_] | slice = slice(None)
) -> Comparison:
    weights = None if cases.weights is None else cases.weights[rows]
    return compare(group, cases.labels[rows], cases.scores[rows], after[rows], cases.patients[rows], weights)


def _censoring_weights(years: Array, known: NDArray[np.bool_], scores: Array) -> Array:
    """One over the chance of having been followed so far, by Kaplan-Meier.

    The frail leave sooner, so it is reckoned within each fifth of the model's risk.
    """
    stratum = np.searchsorted(np.quantile(scores, np.linspace(0, 1, _STRATA + 1)[1:-1]), scores)
    weights = np.ones(len(years))
    for number in np.unique(stratum):
        among = stratum == number
        times, lost = np.unique(years[among & ~known], return_counts=True)
        at_risk = among.sum() - np.searchsorted(np.sort(years[among]), times)
        followed = np.r_[1.0, np.cumprod(1 - lost / at_risk)]
        weights[among & known] = 1 / followed[np.searchsorted(times, np.minimum(years[among & known], YEARS))]
    return weights


def _sealed(
    model: str,
    base: str,
    cases: Sample,
    method: str,
    verdict: Verdict,
    comparisons: Sequence[Comparison],
    notes: Sequence[str],
    curves: dict[str, Curve],
) -> Calibration:
    return Calibration(
        model=model,
        base=base,
        patients=len(np.unique(cases.patients)),
        events=count(cases.patients, cases.labels == 1),
        method=method,
        verdict=verdict,
        comparisons=tuple(comparisons),
        notes=tuple(notes),
        curves=curves,
    ).sealed()
