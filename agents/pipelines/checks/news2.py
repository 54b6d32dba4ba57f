"""Deterioration on the ward, by NEWS2."""

from collections.abc import Iterator
from datetime import timedelta
from functools import cache
from itertools import pairwise
from typing import Annotated

from msgspec import Meta, Struct

from agents.core.check import check
from agents.core.errors import MissingData, NotApplicable
from agents.core.finding import Evidence, Finding, Guideline, Limit, Severity
from agents.core.run import Run
from agents.core.wording import duration, listed, when
from agents.knowledge.code_sets import code_sets
from agents.tools.bedside import GCS, SCALE_LOOK_BACK, Bedside, bedside_observations
from agents.tools.news2 import VITALS, Band, Scale, Score, news2_score, points
from agents.tools.state import patient_state
from fhir_adapter.codes import SNOMED, Code
from fhir_adapter.concepts import CONCEPTS

__all__ = ["news2"]

CODES = code_sets("news2.toml")
LOOK_BACK = timedelta(hours=24)
GUIDELINE = Guideline(
    "NEWS2, Royal College of Physicians, 2017",
    "https://www.rcp.ac.uk/resources/national-early-warning-score-news-2/",
)

_TOTAL = Code(SNOMED, "1104051000000101", "NEWS2 total score")
_SHOWN = 4
_NAMES = {name: CONCEPTS[name].label.lower() for name in VITALS}
_NAMES |= {"oxygen": "oxygen use", "consciousness": "consciousness"}
_RESPONSES: dict[Band, tuple[Severity, tuple[str, ...]]] = {
    "low": ("none", ()),
    "low-medium": ("warning", ("Consider urgent review on the ward, and observations at least hourly.",)),
    "medium": (
        "warning",
        ("Consider urgent review, including for sepsis, and observations at least hourly.",),
    ),
    "high": ("critical", ("Consider emergency review by a critical care team, and continuous monitoring.",)),
}


class Thresholds(Struct, frozen=True):
    """In hours."""

    look_back_hours: Annotated[float, Meta(gt=0, le=24)] = 24
    stale_hours: Annotated[float, Meta(gt=0, le=24)] = 4
    """A reading this much older than the newest still counts, and is pointed out."""


def _observation_needs(look_back: timedelta, *names: str) -> dict[str, timedelta]:
    """Concepts' own codes are left out: they come with the concept."""
    known = {code for name in ("oxygen-flow", "fio2") for code in CONCEPTS[name].all_loinc}
    codes = (code for name in names for code in CODES.load()[name].observation_codes)
    return {code: look_back for code in codes if code.partition("|")[2] not in known}


@check(
    "news2",
    "NEWS2",
    needs={
        **dict.fromkeys((*VITALS, "oxygen-flow", "fio2", *GCS), LOOK_BACK),
        **_observation_needs(LOOK_BACK, "consciousness", "oxygen-delivery", "air", "oxygen"),
        **_observation_needs(SCALE_LOOK_BACK, "scale-1", "scale-2"),
        f"{SNOMED}|{_TOTAL.code}": SCALE_LOOK_BACK,  # a charted total has the scale among its components
        "orders": SCALE_LOOK_BACK,
    },
    assets=(CODES,),
    rank=20,
)
def news2(run: Run, thresholds: Thresholds) -> Iterator[Finding]:
    """The early warning score of the latest vital signs, for an adult outside intensive care."""
    chart, state, age = run.chart, patient_state(run), run.chart.age()
    if age is not None and age < 16:
        raise NotApplicable("NEWS2 is not for children under 16.")
    if state.pregnancy:
        raise NotApplicable("NEWS2 is not for use in pregnancy.")
    bedside = run.call(bedside_observations, chart, run.use(CODES), thresholds.look_back_hours)
    signs = bedside.signs
    value = {name: sign.value for name, sign in signs.items()}
    score = run.call(
        news2_score,
        respiratory_rate=value.get("respiratory-rate"),
        oxygen_saturation=value.get("oxygen-saturation"),
        systolic=value.get("systolic"),
        heart_rate=value.get("heart-rate"),
        temperature=value.get("temperature"),
        on_oxygen=value["oxygen"] == 1 if "oxygen" in value else None,
        alert=value["consciousness"] == 0 if "consciousness" in value else None,
        scale=2 if bedside.scale_2 else 1,
    )
    missing = [name for name in VITALS if name not in signs]
    if missing and score.band == "low":
        named = ["usable " * (name in bedside.unusable) + _NAMES[name] for name in missing]
        raise MissingData(f"No {listed(named, 'or')} in the last {thresholds.look_back_hours:g} h.")

    worst_first = sorted(score.points, key=lambda name: -score.points[name])
    scoring = [name for name in worst_first if score.points[name]]
    # The time on the card is that of what is wrong, which a fresh normal reading must not make look recent.
    observed = max(signs[name].time for name in scoring or worst_first)
    total = f"at least {score.low}" if missing else _range(score)
    risk = f"{score.band} risk" + (" or higher" if score.high > score.low and score.band != "high" else "")
    if score.band == "low-medium":
        risk = f"{_NAMES[worst_first[0]]} alone scores 3"
    severity, options = _RESPONSES[score.band]
    if state.icu:  # the care that it would call for is already there
        severity, options, risk = "none", (), "in intensive care, so no alert"
    summary = f"NEWS2 {total}: {risk} (observed {when(chart, observed)})"
    if severity == "none" and any(name in signs for name in bedside.unusable):  # no card will show its notes
        summary += "; a later reading could not be used"
    yield Finding(
        id="news2",
        key="news2",
        summary=summary,
        severity=severity,
        evidence=tuple(_evidence(bedside, score, worst_first)),
        guideline=GUIDELINE,
        notes=tuple(_notes(run, bedside, score, thresholds)),
        options=options,
        codes=(_TOTAL,),
        value=score.low,
        unit="{score}",
        limits=tuple(
            limit
            for name in worst_first
            if name in VITALS
            for limit in _limits(name, 2 if bedside.scale_2 else 1, value.get("oxygen") == 1)
        ),
        grade=score.low,
        episode=chart.local(observed).date().isoformat(),
    )


@cache
def _limits(vital: str, scale: Scale, on_oxygen: bool) -> tuple[Limit, ...]:
    """Each value at which the points go up, read off the scoring itself."""
    values = [step / 10 for step in range(300, 450)] if vital == "temperature" else list(range(300))
    scored = [(value, points(vital, value, scale, on_oxygen)) for value in values]
    return tuple(
        Limit(vital, "<=", lower, f"Scores {below}")
        if below > above
        else Limit(vital, ">=", upper, f"Scores {above}")
        for (lower, below), (upper, above) in pairwise(scored)
        if below != above
    )


def _range(score: Score) -> str:
    return str(score.low) if score.low == score.high else f"{score.low} to {score.high}"


def _evidence(bedside: Bedside, score: Score, worst_first: list[str]) -> Iterator[Evidence]:
    for place, name in enumerate(worst_first):
        cited, points = bedside.signs[name].evidence, score.points[name]
        yield Evidence(cited.source, f"{cited.text}: scores {points}" if points and place < _SHOWN else "")
    if bedside.scale_2:
        yield Evidence(bedside.scale_2)


def _notes(run: Run, bedside: Bedside, score: Score, thresholds: Thresholds) -> Iterator[str]:
    signs = bedside.signs
    if unrecorded := [text for name, text in _NAMES.items() if name not in signs]:
        window = f"{thresholds.look_back_hours:g} h"
        yield f"Not recorded in the last {window}: {listed(unrecorded)}. The score is {_range(score)}."
    if rest := sorted((item for item in score.points.items() if item[1]), key=lambda item: -item[1])[_SHOWN:]:
        yield f"Also scoring: {listed([f'{_NAMES[name]} {points}' for name, points in rest])}."
    fresh = max(sign.time for sign in signs.values()) - timedelta(hours=thresholds.stale_hours)
    ages = {name: run.chart.as_of - sign.time for name, sign in signs.items() if sign.time < fresh}
    if ages:
        stale = [f"{_NAMES[name]} ({duration(age)} old)" for name, age in ages.items()]
        yield f"Not measured with the rest: {listed(stale)}."
    if passed_over := [_NAMES[name] for name in bedside.unusable if name in signs]:
        yield f"A later {listed(passed_over)} could not be used."
    if bedside.scale_2:
        yield "SpO2 scale 2 was used, as recorded."
    if run.chart.age() is None:
        yield "No birth date is recorded; NEWS2 is for ages 16 and over."
