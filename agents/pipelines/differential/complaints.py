"""Why the patient has come, as far as an open encounter says, unless that is a diagnosis or a routine."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

from msgspec import Struct

from agents.core.tool import tool
from agents.knowledge.conditions import Conditions
from agents.knowledge.text.vocabulary import Vocabulary
from agents.pipelines.differential.names import key, named_in
from agents.tools.differential import extract
from fhir_adapter.chart import Chart
from fhir_adapter.codes import ICD10, ICD10CM, LOINC, SNOMED, Coded
from fhir_adapter.timeline import Encounter

__all__ = ["OBSERVATION_CODES", "Reason", "is_complaint", "reasons"]

OBSERVATION_CODES = ("10154-3", "8661-1", "29299-5")
"""LOINC's chief complaint, as narrative and as reported, and its reason for a visit."""

_CHIEF = re.compile(r"(?:chief|presenting)[- ]?complaint|reason[- ]for[- ]visit|^cc$", re.I)
_TAG = re.compile(r"\s*\((?:finding|disorder|situation|procedure|event|regime/therapy)\)", re.I)
_CLAUSES = re.compile(r"[,;:.\n]| - | (?=(?:r/o|rule out|to exclude|history of|h/o|but|now) )|(?=\?)", re.I)
_BACKGROUND = re.compile(
    r"^\W*(?:r/o|rule out|to exclude|known|history|hx|h/o|pmh|possible|query|suspected)\b|^\s*\?", re.I
)
_ROUTINE = re.compile(
    r"\b(?:follow[- ]?up|f/u|check[- ]?up|re-?check|review|annual|routine|screening|wellness|refill"
    r"|well (?:child|visit|woman)|renewal|pre-?op\w*|vaccination|immuni[sz]ation|management|monitoring"
    r"|chronic pain)\b",
    re.I,
)
_DISEASE = re.compile(
    r"\w{2,}(?:itis|oma|a?emia)\b|\b(?:disease|disorder|syndrome|fracture|injury of|infection|neoplasm"
    r"|cancer|failure|degree burn|strep\w*)\b",
    re.I,
)
_LONGEST = 2000


class Reason(Struct, frozen=True):
    text: str
    source: str
    kind: str
    """What its codes make it: "symptom", "other", or "" if they do not say."""


def reasons(chart: Chart, in_hand: str | None) -> tuple[Encounter, list[Reason]] | None:
    """Of the open encounter in hand, or else of the newest open one that gives any. It loads nothing."""
    current = [own for own in reversed(chart.encounters) if own.current]
    for encounter in sorted(current, key=lambda own: own.source != in_hand):
        if found := [_reason(*own) for own in _given(chart, encounter) if own[0].label]:
            return encounter, list({own.text.lower(): own for own in reversed(found)}.values())[::-1]
    return None


@tool
def is_complaint(reason: Reason, conditions: Conditions, vocabulary: Vocabulary) -> bool:
    """Whether a reason for a visit is a symptom to explain, and not a diagnosis or a routine."""
    clauses = [own for own in _CLAUSES.split(reason.text) if own.strip() and not _BACKGROUND.search(own)]
    if reason.kind == "other":
        return key(reason.text) in _symptoms(conditions) and not _ROUTINE.search(reason.text)
    if reason.kind != "symptom":
        if clauses and not _ROUTINE.search(clauses[0]) and _opens_with_diagnosis(clauses[0], conditions):
            return False
        clauses = [own for own in clauses if not _ROUTINE.search(own)]
    told = extract(", ".join(clauses), conditions, vocabulary)
    return any(conditions.findings[own.finding].kind in ("symptom", "sign") for own in told.present)


def _opens_with_diagnosis(clause: str, conditions: Conditions) -> bool:
    """As "pneumonia with cough" does, and "cough in a patient with asthma" does not."""
    head = re.split(r" (?:with|in|after|since|on|despite) ", clause, maxsplit=1)[0]
    head = re.sub(r"\w+[- ]like\b", "", head)
    named = (name for name in named_in(head, conditions) if name not in _symptoms(conditions))
    return bool(_DISEASE.search(head)) or any(named)


@lru_cache(maxsize=4)
def _symptoms(conditions: Conditions) -> frozenset[tuple[str, ...]]:
    """Some, like constipation, are the names of conditions too."""
    own = [name for name, finding in conditions.findings.items() if finding.kind == "symptom"]
    names = {key(conditions.findings[name].name) for name in own}
    names |= {key(conditions.findings[name].lay.removeprefix("a ")) for name in own}
    for condition in conditions.conditions.values():
        if condition.icd10.startswith(("R", "M54.5")):
            names.update(map(key, (condition.name, *condition.other_names)))
    return frozenset(names)


def _given(chart: Chart, encounter: Encounter) -> Iterator[tuple[Coded, str]]:
    yield from ((reason, encounter.source) for reason in encounter.reasons)
    for condition in chart.conditions:
        chief = condition.encounter == encounter.source and any(
            code in OBSERVATION_CODES or _CHIEF.search(code) for code in condition.categories
        )
        if condition.active and (chief or condition.source in encounter.reason_sources):
            yield condition.code, condition.source
    is_chief = cache(_is_chief_complaint)
    for own in chart.observations:
        named = own.source in encounter.reason_sources
        during = not own.encounter and own.time and encounter.start and own.time >= encounter.start
        if not (named or during or own.encounter == encounter.source):
            continue
        if is_chief(own.code):
            yield own.answer, own.source
        elif named and own.answer.label.lower() not in ("no", "false", "absent"):
            yield Coded(text=f"{own.code.label}: {own.answer.label}".strip(": ")), own.source


def _is_chief_complaint(code: Coded) -> bool:
    return code.has(LOINC, *OBSERVATION_CODES) or bool(_CHIEF.search(code.label))


def _reason(coded: Coded, source: str) -> Reason:
    chapters = {code.code[:1].upper() for code in coded.codes if code.system in (ICD10, ICD10CM)}
    tags = " ".join(code.display for code in coded.codes if code.system == SNOMED) + coded.text
    other = "Z" in chapters or re.search(r"\((?:disorder|procedure|regime/therapy)\)", tags)
    kind = "symptom" if "R" in chapters else "other" if other else ""
    return Reason(_TAG.sub("", coded.label[:_LONGEST]).strip(), source, kind)
