"""Fitting a fusion, and finding on held-out patients which sources deserve a part in it.

Three layers are fitted: each source's head, its calibrator, and a combiner for each set of sources. A layer
learns only from scores that the layer below gave to patients it had not seen, and the whole is repeated
inside each fold of an outer cross-validation, from which come all the figures.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy.special import expit

from agents.risk.calibration import Calibration, Combiner, Comparison, Curve, Head, logit, terms_of
from agents.risk.curves import FOLDS, Refused, compare, count, fit_curve, folds_of, gain, require_events
from agents.risk.features import Array
from agents.risk.fusion import best_combiner, fusion_of, source_terms
from agents.risk.heads import Features, fit_head
from agents.risk.recalibration import Sample

__all__ = ["fit_fusion"]

_Mask = NDArray[np.bool_]
_Sources = tuple[str, ...]
_Given = Mapping[str, Sequence[Features | None]]

_METHOD = (
    "Late fusion of the ICU model at hour 48 with calibrated, confidence-weighted sources, judged against "
    f"the recalibrated ICU model by nested {FOLDS}-fold cross-validation split by patient."
)


def fit_fusion(
    outcome: str,
    base: str,
    cases: Sample,
    given: _Given,
    versions: Mapping[str, str],
    notes: Sequence[str] = (),
) -> Calibration:
    """`given` has each source's features for each of the cases, or None where it had none. Raises Refused."""
    require_events(cases.labels, cases.patients)
    having, left = _possible(cases, given)
    if not having:
        raise Refused(" ".join(left))
    given = {source: rows for source, rows in given.items() if (source,) in having}
    alone, fused, plain = _cross_validate(cases, given, having)

    heads, terms = _fit_heads(cases, given, np.ones(len(cases.labels), dtype=bool))
    combiners, comparisons = [], []
    for sources, rows in having.items():
        y, people, after = cases.labels[rows], cases.patients[rows], fused[sources, sources][rows]
        without = {s: fused[sources, _less(sources, s)][rows] for s in sources}
        comparisons.append(compare(" + ".join(("ICU", *sources)), y, fused[sources, ()][rows], after, people))
        gains = {source: gain(y, before, after, people) for source, before in without.items()}
        combiners.append(
            Combiner(sources, _combine(cases, terms, sources, rows)[0], comparisons[-1].gain, gains)
        )

    served = plain.copy()
    for row in range(len(served)):
        if chosen := best_combiner(combiners, [s for s in given if given[s][row] is not None]):
            served[row] = fused[chosen.sources, chosen.sources][row]
    overall = compare("As served", cases.labels, plain, served, cases.patients)
    earned = any(combiner.earned for combiner in combiners)
    return Calibration(
        model=fusion_of(outcome),
        base=base,
        patients=overall.patients,
        events=count(cases.patients, cases.labels == 1),
        method=_METHOD,
        verdict=overall.verdict if earned else "unclear",
        comparisons=(overall, *comparisons, *(_alone(cases, s, given[s], alone[s]) for s in given)),
        notes=(*notes, *left),
        heads={source: replace(head, source_version=versions[source]) for source, head in heads.items()},
        combiners=tuple(combiners),
    ).sealed()


def _possible(cases: Sample, given: _Given) -> tuple[dict[_Sources, _Mask], list[str]]:
    """Who has each set of sources, for the sets with outcomes enough; and why the others are left out."""
    had = {source: np.array([row is not None for row in rows]) for source, rows in given.items()}
    having, left = {}, []
    for size in range(1, len(given) + 1):
        for sources in combinations(sorted(given), size):
            rows = np.all([had[source] for source in sources], axis=0)
            try:
                require_events(cases.labels[rows], cases.patients[rows], who=f"with {' and '.join(sources)}")
                having[sources] = rows
            except Refused as reason:
                if size == 1 or all(_less(sources, source) in having for source in sources):
                    left.append(str(reason))
    return having, left


def _cross_validate(
    cases: Sample, given: _Given, having: Mapping[_Sources, _Mask]
) -> tuple[dict[str, Array], dict[tuple[_Sources, _Sources], Array], Array]:
    """Held-out probabilities: of each source alone; of each combiner, by whom it was fitted on and what it
    used; and of the recalibrated ICU model.

    A combiner's rivals are fitted on the same patients, so that having had a test earns a source nothing.
    """
    size, fold = len(cases.labels), folds_of(cases.patients, cases.labels)
    alone, plain = {source: np.full(size, np.nan) for source in given}, np.zeros(size)
    fused = {
        (sources, used): np.full(size, np.nan)
        for sources in having
        for used in (sources, (), *(_less(sources, source) for source in sources))
    }
    for number in range(FOLDS):
        seen = fold != number
        heads, terms = _fit_heads(cases, given, seen)
        for source, head in heads.items():
            alone[source][~seen] = expit(terms[source][~seen, 0] + logit(head.base_rate))
        for (sources, used), probabilities in fused.items():
            probabilities[~seen] = _combine(cases, terms, used, seen & having[sources])[1][~seen]
        plain[~seen] = _combine(cases, terms, (), seen)[1][~seen]
    return alone, fused, plain


def _fit_heads(cases: Sample, given: _Given, seen: _Mask) -> tuple[dict[str, Head], dict[str, Array]]:
    """Heads fitted on `seen`, and every row's terms, none from weights that were fitted on that row."""
    heads, terms = {}, {}
    for source, features in given.items():
        had = np.array([row is not None for row in features])
        rows, log_odds = np.flatnonzero(had & seen).tolist(), np.full(len(had), np.nan)
        head, log_odds[rows] = fit_head(
            [features[n] or {} for n in rows], cases.labels[rows], cases.patients[rows]
        )
        log_odds[had & ~seen] = [
            head.log_odds(features[n] or {}) for n in np.flatnonzero(had & ~seen).tolist()
        ]
        heads[source] = head
        terms[source] = np.array([source_terms(x, head.base_rate) for x in log_odds.tolist()])
    return heads, terms


def _combine(
    cases: Sample, terms: Mapping[str, Array], sources: _Sources, rows: _Mask
) -> tuple[Curve, Array]:
    """A combiner fitted on `rows`, and its probability for every row. No source may count backwards."""
    x = np.hstack([[terms_of(score) for score in cases.scores.tolist()], *(terms[s] for s in sources)])
    curve = fit_curve(x[rows], cases.labels[rows], cases.patients[rows], rising=range(1, x.shape[1]))
    return curve, expit(x @ curve.weights)


def _alone(cases: Sample, source: str, features: Sequence[Features | None], after: Array) -> Comparison:
    """An agent is compared with its own raw score; a source that has none, with the base rate."""
    rows = [n for n, row in enumerate(features) if row is not None]
    raw = [(features[row] or {}).get("score", logit(float(cases.labels[rows].mean()))) for row in rows]
    return compare(f"{source} alone", cases.labels[rows], expit(raw), after[rows], cases.patients[rows])


def _less(sources: _Sources, source: str) -> _Sources:
    return tuple(other for other in sources if other != source)
