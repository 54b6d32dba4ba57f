"""Checks of what an answer holds beside its claims: the short result, tests to consider, and drugs."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from agents.core.run import Run
from agents.core.wording import capital
from agents.knowledge.text.vocabulary import Vocabulary
from agents.pipelines.grounding.claims import Claim
from agents.pipelines.grounding.quantities import concept_named, read
from agents.pipelines.grounding.wording import UNRECORDED, Unfounded, check_wording
from agents.tools.drugs.safety import check_drugs, identify_drug, unscreened
from agents.tools.text.entities import entities_in
from fhir_adapter.sections import SECTION_LABELS, Section

__all__ = ["Treatment", "check_result", "check_test", "check_treatment"]

_TEST = re.compile(
    r"\b(?:levels?|counts?|panel|profile|cultures?|tests?|testing|screen\w*|studies|assay|swab|smear|gas|"
    r"gases|x-? ?ray|radiograph|cxr|ct|ctpa|mri|pet|ultrasound|scan|ecg|ekg|eeg|echo|doppler|imaging|film|"
    r"\w+gram|\w+graphy|\w+scopy|\w+metry|\w+centesis|urinalysis|serology|antigens?|antibod\w+|pcr|biopsy|"
    r"puncture|electrolytes|troponin|cbc|fbc|bmp|cmp|crp|esr|tsh|bnp|probnp|d-dimer|b12|folate|lipase|"
    r"procalcitonin|cortisol|osmolality|kinase|mmse|moca|phq-9|gad-7|assessment|abg|vbg|lfts?|tfts?|u&e|"
    r"uacr|fena|a?ptt|coagulation|fibrinogen|haptoglobin|ldh|reticulocytes?|homocysteine|methylmalonic|"
    r"ketones|ammonia|amylase|thyroid|pth|transferrin|exam|examination|monitoring|monitor|holter|dipstick|"
    r"stain|analysis|evaluation|function|pressures?|vitals|electrophoresis|rpr|gap|excretion)\b"
)
_NO_TEST = re.compile(
    r"\b(?:infusion|bolus|supplement\w*|replacement|therapy|treat\w*|tablets?|injection|dos(?:e|es|ing)|no|not|"
    r"never|unnecessary|instead|then)\b"
)
_TIMING = re.compile(r",? ?\(?\b(?:in|within|after|every) \d[\d –-]*(?:h|hours?|days?|weeks?|months?)\b\)?")
_PLAIN = frozenset(
    "repeat serial serum plasma blood urine urinary venous arterial fasting random "  # noqa: SIM905
    "ionized and or , ( )".split()
)
_MOST_TEST_WORDS = 10
_MOST_RESULT_CHARACTERS = 100
_NEEDED: tuple[Section, ...] = ("allergies", "medications")


class Treatment(NamedTuple):
    drug: str
    """Its ingredients and route as the tables name them. A model's dose is never shown."""
    cautions: tuple[str, ...] = ()
    """Lesser hazards, and what could not be checked."""


def check_result(text: str, claims: Sequence[Claim]) -> str:
    """The short answer may only repeat what a checked claim says, or be yes or no."""
    check_wording(text)
    said, borne = read(text), [read(claim.text) for claim in claims]
    if not borne:
        raise Unfounded("No checked claim leads to it.")
    if said.text.rstrip(".") in ("yes", "no", "unknown"):
        return said.text.rstrip(".")
    # How far back a search found nothing is no answer to anything.
    numbers = [n for c in borne for n in c.quantities if not (n.is_time and UNRECORDED.search(c.text))]
    if (
        len(text) > _MOST_RESULT_CHARACTERS
        or not (said.quantities or said.dates or said.words)
        or said.words.difference(*(claim.words for claim in borne))
        or said.dates.difference(*(claim.dates for claim in borne))
        or said.labels.difference(*(claim.labels for claim in borne))
        or not all(
            any(
                q.is_rounding_of(n.value)
                and q.unit in ("", n.unit)
                and q.bound == n.bound
                and q.subject in (None, n.subject)
                for n in numbers
            )
            for q in said.quantities
        )
    ):
        raise Unfounded("It says more than the checked claims do.")
    return " ".join(text.split()).rstrip(".")


def check_test(text: str, vocabulary: Vocabulary) -> str:
    """A drug may be named only for its level. A model's timing is dropped, as its doses are."""
    check_wording(text)
    text = _TIMING.sub("", text)
    said = read(
        re.sub(
            r"(?i)12.lead|24.h(?:our)?\b|25.(?:oh|hydroxy)|cov-2|[x×] ?[23]\b|\b(?:[23]|two|three) sets",
            "",
            text,
        )
    )
    drugs = [entity for entity in entities_in(text, vocabulary) if entity.kind == "drug"]
    others = [drug for drug in drugs if not _is_measured(drug.text) and not _TEST.search(drug.text.lower())]
    if (
        not (_TEST.search(said.text) or _is_measured(text))
        or said.quantities
        or _NO_TEST.search(said.text)
        or len(said.text.split()) > _MOST_TEST_WORDS
        or (others and not re.search(r"\b(?:levels?|concentration|trough|studies|saturation)\b", said.text))
    ):
        raise Unfounded("It is not just the name of a test.")
    return " ".join(text.split()).rstrip(".")


def _is_measured(text: str) -> bool:
    """Whether it names measurements and nothing else: "potassium", but not "potassium chloride"."""
    parts = (
        " ".join(w for w in read(part).tokens if w not in _PLAIN) for part in re.split(r"[,/(]| and ", text)
    )
    return all(concept_named(part) not in (None, "insulin") for part in parts if part) and bool(
        read(text).concepts
    )


def check_treatment(run: Run, text: str, earlier: Sequence[Treatment]) -> Treatment:
    """Put a drug through every safety rule, with the chart and with the drugs proposed before it."""
    drug = run.call(identify_drug, run, text[:200])
    if drug.identified != "whole" or not drug.names:
        raise Unfounded("It is no drug that could be identified, so its safety could not be checked.")
    if unseen := [SECTION_LABELS[section] for section in _NEEDED if section in run.chart.gaps]:
        raise Unfounded(f"Its safety could not be checked: not all {unseen[0]} could be seen.")
    if left := unscreened(run):
        raise Unfounded(f"Its safety could not be checked. {left}")
    name = " ".join(filter(None, (" / ".join(drug.names), drug.route and f"({drug.route})")))
    others = tuple(treatment.drug for treatment in earlier)
    if name in others:
        raise Unfounded("It is proposed twice.")
    # As it was written, for its dose; and as it will be shown, which may be less specific.
    alone = run.call(check_drugs, run, (text[:200],))
    together = run.call(check_drugs, run, (name, *others))
    if serious := [h for h in (*alone.hazards, *together.hazards) if h.severity in ("warning", "critical")]:
        raise Unfounded(f"It failed medication safety. {capital(serious[0].summary)}")
    shown = run.call(check_drugs, run, (name,))
    return Treatment(name, (*(f"{h.summary}." for h in shown.hazards), *(u.reason for u in shown.unchecked)))
