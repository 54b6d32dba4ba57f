"""Conditions in order of how well they explain a presentation: naive Bayes, with retrieval."""

from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np
from msgspec import Struct

from agents.knowledge.conditions import Conditions, Urgency
from agents.tools.differential.presentation import Presentation, implied, specific, told_alone
from agents.tools.differential.retrieval import retrieved
from agents.tools.differential.weights import Weights, weights

__all__ = ["Candidate", "Ranking", "rank"]

_EVIDENCE = {"symptom": 1.0, "sign": 1.0, "test": 1.0, "course": 0.7, "risk": 0.8}
"""Course and history are more often misread, or beside the point."""
_TOLD = {"symptom": 0.5, "sign": 0.25, "test": 0.1, "course": 0.25, "risk": 0.25}
"""How often a full account mentions a finding that is there."""
_FULL_ACCOUNT = 8
"""Findings. A shorter account leaves out more."""
_DENIAL = 0.85
"""How often a finding that is there escapes being denied."""
_UNMET = -4.0
"""For a condition with none of the findings that it requires. They may have been worded unusually."""
_UNEXPLAINED = -2.0
_RETRIEVAL, _PRIOR = 0.6, 0.8
"""Beside the findings' weight of 1."""
_SHORT_PRIOR = 0.2
"""Added to the prior's weight in the shortest account, so that one odd word picks no rare condition."""
_SHORT_RETRIEVAL = 0.2
"""Likewise: where few findings were recognised, more of what was said is in the other words."""
_CHILDREN = frozenset(
    ("son", "daughter", "child", "kid", "baby", "toddler", "infant", "newborn", "little one")
)
_TEMPERATURE = 2.5
"""Findings are not independent, so their sum overstates the evidence."""
_SOMETHING_ELSE = 0.0
"""The log weight of all that the knowledge base lacks."""
_FITS, _WORTH_EXCLUDING, _MOST_TO_EXCLUDE = 0.03, 0.01, 5


class Candidate(Struct, frozen=True):
    condition: str
    """Its id in the knowledge base."""
    name: str
    icd10: str
    urgency: Urgency
    must_not_miss: bool
    score: float
    """Not a probability. Over all conditions, scores sum to at most 1."""
    supporting: tuple[str, ...] = ()
    """Ids of findings that are present, the most telling first."""
    against: tuple[str, ...] = ()
    """Ids of findings that are present and speak against it."""
    lacking: tuple[str, ...] = ()
    """Ids of findings that it often has, and that are known to be absent."""
    red_flags: tuple[str, ...] = ()
    """Those of its red flags that are present."""


class Ranking(Struct, frozen=True):
    candidates: tuple[Candidate, ...] = ()
    must_not_miss: tuple[Candidate, ...] = ()
    """Dangerous conditions that could present like this, leaders or not. With a chart, those of the
    complaint alone are always among them."""
    confidence: float = 0.0
    """From 0 to 1: the leader's score, scaled down by the complaints that it leaves unexplained."""
    nothing_fits: bool = False
    """The candidates are then only the nearest, and no answer."""
    reason: str = ""
    """Why nothing was ranked, or nothing fits."""
    unexplained: tuple[str, ...] = ()
    """Ids of symptoms, signs and results that the leader does not account for."""


def rank(presentation: Presentation, conditions: Conditions, most: int = 10) -> Ranking:
    if presentation.refusal:
        return Ranking(reason=presentation.refusal)
    table = weights(conditions)
    present, absent = implied(presentation, conditions)
    complaints = [name for name in specific(presentation, conditions) if name in table.complaints]
    logs = _log_weights(presentation, conditions, present, absent) + _unexplained(table, complaints)
    logs /= _TEMPERATURE
    top = max(logs.max(initial=_SOMETHING_ELSE), _SOMETHING_ELSE)
    scores = np.exp(logs - top)
    scores /= scores.sum() + np.exp(_SOMETHING_ELSE - top)
    order = [int(row) for row in np.argsort(-scores, kind="stable") if scores[row] > 0]

    def candidate(row: int) -> Candidate:
        return _candidate(conditions, row, float(scores[row]), present, absent)

    explaining = {name: table.explaining(name) for name in complaints}
    best = table.ids[int(retrieved(presentation.words, conditions).argmax())] if presentation.words else ""
    leaders = [
        c for c in map(candidate, order[:most]) if c.supporting or c.condition == best or not complaints
    ]
    if not leaders:
        return Ranking(nothing_fits=True, reason="No condition in the knowledge base has these findings.")

    def is_dangerous(row: int) -> bool:
        """However low its score, if it can cause the first complaint."""
        own = conditions.conditions[table.ids[row]]
        if not own.must_not_miss or (own.requires and not any(name in present for name in own.requires)):
            return False
        return any(explaining[name][row] for name in complaints[:1]) or scores[row] >= _WORTH_EXCLUDING

    dangerous = list(islice(filter(is_dangerous, order), _MOST_TO_EXCLUDE))
    if presentation.told:  # a chart's abnormal results must not crowd out the dangers of the complaint
        alone = rank(told_alone(presentation), conditions, most).must_not_miss
        rows = {*dangerous, *(table.row[own.condition] for own in alone)}
        dangerous = [row for row in order if row in rows]
    unexplained = tuple(name for name in complaints if not explaining[name][table.row[leaders[0].condition]])
    fits = leaders[0].score >= _FITS and bool(presentation.present)
    return Ranking(
        tuple(leaders),
        tuple(map(candidate, dangerous)),
        round(leaders[0].score * (1 - len(unexplained) / (2 * len(complaints) or 1)), 4),
        not fits,
        "" if fits else "No condition in the knowledge base stands out for these findings.",
        unexplained,
    )


def _log_weights(
    presentation: Presentation, conditions: Conditions, present: Mapping[str, str], absent: Mapping[str, str]
) -> np.ndarray:
    table = weights(conditions)
    there = [table.column[name] for name in present]
    told = len(specific(presentation, conditions))
    if presentation.age is None:
        child = not _CHILDREN.isdisjoint((presentation.about, *presentation.words))
        prior = table.unaged(presentation.sex, child=child)
    else:
        prior = table.prior(presentation.age, presentation.sex)
    brevity = max(0, 1 - told / _FULL_ACCOUNT)
    weight = _SHORT_PRIOR * brevity
    logs = (_PRIOR + weight) * prior - weight * np.log(conditions.bands.prevalence["common"])
    logs = logs + table.present[:, there] @ np.array([_EVIDENCE[table.kinds[n]] for n in there])
    # Only the highest of a denied branch counts: no cough is also no dry cough.
    denied = [table.column[name] for name in absent if conditions.ancestors[name].isdisjoint(absent)]
    logs += np.log((1 - _DENIAL * table.share[:, denied]) / (1 - _DENIAL * table.background[denied])).sum(1)
    logs += _unmentioned(table, there + [table.column[name] for name in absent], told)
    logs[[row for row, required in table.requiring if required.isdisjoint(present)]] += _UNMET
    matches = retrieved(presentation.words, conditions)
    return np.asarray(logs + (_RETRIEVAL + _SHORT_RETRIEVAL * brevity) * (matches - matches.mean()))


def _unexplained(table: Weights, complaints: Sequence[str]) -> np.ndarray:
    """What is told first is what brought the person, and is seldom a coincidence."""
    logs = np.zeros(len(table.ids))
    for n, name in enumerate(complaints):
        logs += ~table.explaining(name) * _UNEXPLAINED / (n + 1)
    return logs


def _unmentioned(table: Weights, known: list[int], told: int) -> np.ndarray:
    """Silence is weak evidence against a condition whose usual findings would have been mentioned."""
    rates = np.zeros(len(table.column))
    for kind, rate in _TOLD.items():
        rates[table.kinds == kind] = rate * min(1, told / _FULL_ACCOUNT)
    rates[known] = 0
    rows, columns, shares = table.expectations
    return np.bincount(rows, np.log1p(-shares * rates[columns]), len(table.ids))


def _candidate(
    conditions: Conditions, row: int, score: float, present: Mapping[str, str], absent: Mapping[str, str]
) -> Candidate:
    table = weights(conditions)
    own = conditions.conditions[table.ids[row]]
    support: dict[str, float] = {}
    for name in (name for name, by in present.items() if name == by):
        if listed := [column for column in table.family[name] if table.listed[row, column]]:
            support[name] = sum(table.present[row, column] for column in listed)
    against = dict.fromkeys(by for name, by in present.items() if own.findings.get(name) == "against")
    often = conditions.bands.frequency["often"]
    lacking = (
        name
        for name, by in absent.items()
        if name == by
        and table.listed[row, table.column[name]]
        and table.share[row, table.column[name]] >= often
    )
    return Candidate(
        own.id,
        own.name,
        own.icd10,
        own.urgency,
        own.must_not_miss,
        int(score * 1e6) / 1e6,
        tuple(name for name in sorted(support, key=lambda name: -support[name]) if name not in against),
        tuple(against),
        tuple(lacking),
        tuple(dict.fromkeys(present[name] for name in own.red_flags if name in present)),
    )
