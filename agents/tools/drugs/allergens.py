"""What an allergy entry means, as people record them: "PCN - hives, tolerates Keflex; sulfa"."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from agents.knowledge.drugs.formulary import Formulary
from agents.knowledge.drugs.tables import plain
from agents.tools.drugs.identify import named
from fhir_adapter.chart import Chart
from fhir_adapter.codes import SNOMED, Coded
from fhir_adapter.timeline import Allergy

__all__ = ["Allergen", "on_the_problem_list", "read_allergen", "says_none_known"]

_NONE_KNOWN_CODES = ("716186003", "409137002", "160244002")
_NONE_KNOWN = re.compile(
    r"n ?k ?[dmf]? ?a|none( known)?|nil( known)?|denies( allergies)?|"
    r"no (known )?(\w+ )?allerg\w*( (nk\w+|finding|reported|recorded|noted|intolerances?))?"
)
_SEVERE_CODES = ("39579001", "41291007", "73442001", "4386001")
_AIRWAY = r"(?:tongue|lips?|face|facial)"
_SEVERE = re.compile(
    r"anaphyla|angio ?o?edema|stevens|toxic epidermal|\b(sjs|dress|hit)\b|thrombocytopenia|bronchospasm|"
    rf"shock|collapse|wheez|throat|breath|dyspn|{_AIRWAY} sw[eo]ll|sw[eo]ll\w+ (of )?(the )?{_AIRWAY}"
)
_SIDE_EFFECT = re.compile(r"nause|vomit|diarrh|upset|dyspepsia|constipat|cough|headache|drows|myalgia|aches")
_OTHER_REACTION = re.compile(
    r"rash|hives|urticaria|itch|prurit|sw[eo]ll|edema|bleed|ulcer|faint|hypotens|confus|hallucin|dizz"
)
_REMARK = re.compile(
    r"child|infan|years?\b|\d{4}|mild|moderate|severe|unknown reaction|per patient|"
    r"^ ?([\d.]+ ?mg|regular|human|conjugated|iodinated)$"
)
_SET_ASIDE = re.compile(
    r"(?<=[-(,;.:]) ?(?:but |has )?(?:tolerate[sd]|can take|ok with|no (?=anaphyla|angio|sw|rash))[^,;.)]*",
    re.IGNORECASE,
)
"""A drug that is tolerated, or a reaction that did not happen."""
_WORDING = re.compile(
    r"\b(allerg\w*|hypersensitivity|intolerance|adverse|reaction|status|to|of|history)\b", re.IGNORECASE
)
_DRUG_CAUSED = re.compile(r"\b(due to|caused by|induced|secondary to|from|after)\b")


class Allergen(NamedTuple):
    allergy: Allergy
    label: str
    ingredients: frozenset[str]
    groups: tuple[str, ...]
    """Those that it names as a whole."""
    severe: bool
    mild: bool
    """An intolerance, or nothing but a side effect."""
    unknown: str
    """A part of it that could not be matched."""


def says_none_known(allergy: Allergy) -> bool:
    name = plain(allergy.substance.label.removesuffix(" (situation)"))
    return allergy.substance.has(SNOMED, *_NONE_KNOWN_CODES) or bool(_NONE_KNOWN.fullmatch(name))


def on_the_problem_list(formulary: Formulary, chart: Chart) -> Iterator[Allergy]:
    """Allergies that are recorded as conditions. A severe reaction to a drug counts after it has resolved."""
    for condition in chart.conditions:
        name = plain(condition.code.label)
        if condition.verification == "refuted" or re.search(r"\b(family|no|not|test\w*|screening)\b", name):
            continue
        allergy = Allergy(condition.source, condition.code, True)
        coded = formulary.allergy_codes.matches(condition.code) and any(
            group.matches(condition.code) for group in formulary.tables.allergies.values()
        )
        worded = re.search(r"allergy|allergic (reaction )?to", name)
        caused = re.search(r"anaphyla|stevens|toxic epidermal|angio ?o?edema", name) and _DRUG_CAUSED.search(
            name
        )
        if caused or (condition.active and (coded or worded or condition.code.first_code.startswith("Z88"))):
            allergen = read_allergen(formulary, allergy)
            if allergen.groups or allergen.ingredients & formulary.covered:
                yield allergy


def read_allergen(formulary: Formulary, allergy: Allergy) -> Allergen:
    substances = (allergy.substance, *allergy.culprits)
    ingredients: set[str] = set()
    groups: list[str] = []
    unknown = []
    for substance in substances:
        # Each part is read alone, since an entry may list several drugs.
        texts = re.split(r"[,;]| and ", _SET_ASIDE.sub("", substance.label))
        coded = _meant(formulary, Coded(substance.codes))
        for text in (None, *texts):
            meant = coded if text is None else _meant(formulary, Coded(text=_WORDING.sub(" ", text)))
            ingredients.update(meant.ingredients)
            groups += meant.groups
            if text and not (meant.sure or coded.sure or _is_no_drug(formulary, text, len(texts) > 1)):
                unknown.append(text)
    label = next(filter(None, (s.label for s in substances)), "an unnamed substance")
    if label == allergy.substance.first_code and (ingredients or groups):
        label = " + ".join(sorted(ingredients) or groups)
    if not (ingredients or groups or any(s.label for s in substances)):
        unknown.append(label)
    if allergy.categories and {*allergy.categories} <= {"food", "environment"}:
        unknown = []
    severe, mild = _gravity(allergy)
    doubt = _tidy(unknown[0]) if unknown else ""
    return Allergen(
        allergy, _tidy(label), frozenset(ingredients), tuple(dict.fromkeys(groups)), severe, mild, doubt
    )


class _Meant(NamedTuple):
    ingredients: tuple[str, ...]
    groups: list[str]
    sure: bool


def _meant(formulary: Formulary, part: Coded) -> _Meant:
    found = named(formulary.names, part)
    groups = [key for key, group in formulary.tables.allergies.items() if group.is_meant_by(part)]
    return _Meant(found.ingredients, groups, bool(groups or (found.ingredients and not found.doubt)))


def _is_no_drug(formulary: Formulary, text: str, among_others: bool) -> bool:
    """A food or the like or, beside other parts, a remark on the reaction."""
    remarks = (_SEVERE, _SIDE_EFFECT, _OTHER_REACTION, _REMARK)
    remark = not plain(text) or any(pattern.search(text.lower()) for pattern in remarks)
    return formulary.names.is_no_drug(text) or (among_others and remark)


def _gravity(allergy: Allergy) -> tuple[bool, bool]:
    """Whether it is severe, and whether it is mild."""
    reactions = [_SET_ASIDE.sub("", f",{reaction.label.lower()}") for reaction in allergy.reactions]
    name = _SET_ASIDE.sub("", allergy.substance.label.lower())
    told = " ".join((name, *reactions))
    coded = any(reaction.has(SNOMED, *_SEVERE_CODES) for reaction in allergy.reactions)
    if allergy.severe or allergy.criticality == "high" or coded or _SEVERE.search(told):
        return True, False
    # In a list of several drugs, a side effect may be that of just one.
    slight = all(map(_SIDE_EFFECT.search, reactions or re.split(r"[,;]| and ", name)))
    return False, allergy.intolerance or (slight and not _OTHER_REACTION.search(told))


def _tidy(label: str) -> str:
    wording = r"^allerg(y|ic) to |(?<!drug) allergy$| \((finding|substance|disorder|product)\)$"
    return " ".join(re.sub(wording, "", label, flags=re.IGNORECASE).split())[:60]
