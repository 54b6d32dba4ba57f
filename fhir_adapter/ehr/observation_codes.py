"""The codes under which an EHR files the Observations that are needed, and the section that each is in."""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from fhir_adapter import resources as fhir
from fhir_adapter.codes import LOINC, SNOMED, CodeMap, canonical_system
from fhir_adapter.concepts import CONCEPTS, MEANINGS
from fhir_adapter.needs import LookBack, Needs
from fhir_adapter.observations import categories_of
from fhir_adapter.sections import Section
from fhir_adapter.values import code_of

SystemCode = tuple[str, str]

CATEGORIES: dict[Section, tuple[str, ...]] = {
    "vitals": ("vital-signs",),
    "labs": ("laboratory",),
    "assessments": ("survey", "exam"),
}
SECTION_OF_CATEGORY = {name: section for section, names in CATEGORIES.items() for name in names}

# A search by `code` does not match components, so a component is asked for by the codes that carry it.
_PRESSURE = ((LOINC, "85354-9"), (LOINC, "55284-4"), (LOINC, "35094-2"), (SNOMED, "75367002"))
_OXIMETRY = ((LOINC, "59408-5"), (LOINC, "2708-6"))
_GCS = tuple((LOINC, code) for code in ("9269-2", "35088-4", "9267-6", "9270-0", "9268-4"))
_CARRIERS: dict[str, tuple[SystemCode, ...]] = {
    **dict.fromkeys(("systolic", "diastolic", "mean-pressure"), _PRESSURE),
    **dict.fromkeys(("oxygen-flow", "fio2"), _OXIMETRY),
    **dict.fromkeys(("gcs", "gcs-eye", "gcs-verbal", "gcs-motor"), _GCS),
}
_SECTION_OF_CODE = {code: CONCEPTS[name].section for name, codes in _CARRIERS.items() for code in codes} | {
    code: meaning.concept.section for code, meaning in MEANINGS.items()
}


class Wanted(NamedTuple):
    """One kind of Observation that is needed."""

    look_back: LookBack
    standard: tuple[SystemCode, ...]
    local: tuple[SystemCode, ...]


def wanted(section: Section, needs: Needs, code_map: CodeMap) -> list[Wanted]:
    """What is needed of a section by code. A code that serves several concepts goes with the longest."""
    kinds = [
        (span, _codes(name)) for name, span in needs.concepts.items() if CONCEPTS[name].section == section
    ]
    if section == "assessments":
        kinds += [(span, (code,)) for code, span in needs.codes.items()]
    kinds.sort(key=lambda kind: (-kind[0].total_seconds() if kind[0] is not None else -1e18, kind[1]))
    translations = _local_codes(code_map)
    found: list[Wanted] = []
    taken: set[SystemCode] = set()
    for span, codes in kinds:
        codes = tuple(code for code in codes if code not in taken)
        taken.update(codes)
        every = dict.fromkeys((*codes, *(local for code in codes for local in translations.get(code, ()))))
        standard = tuple(code for code in every if code[0] in (LOINC, SNOMED))
        if every:
            found.append(Wanted(span, standard, tuple(code for code in every if code not in standard)))
    return found


def section_of(observation: fhir.Observation, needs: Needs, code_map: CodeMap) -> str | None:
    """By what it measures; failing that, by its category."""
    for concept in (code_of(observation), *map(code_of, observation.component)):
        for coding in concept.coding if concept else ():
            code = canonical_system(coding.system), (coding.code or "").strip()
            if translated := code_map.translate(*code):
                code = translated.system, translated.code
            if section := _SECTION_OF_CODE.get(code):
                return section
            if code in needs.codes:
                return "assessments"
    return next(filter(None, map(SECTION_OF_CATEGORY.get, categories_of(observation))), None)


def _codes(name: str) -> tuple[SystemCode, ...]:
    concept = CONCEPTS[name]
    own = [(LOINC, code) for code in concept.all_loinc] + [(SNOMED, code) for code in concept.snomed]
    return tuple(dict.fromkeys((*own, *_CARRIERS.get(name, ()))))


@lru_cache(maxsize=64)
def _local_codes(code_map: CodeMap) -> dict[SystemCode, list[SystemCode]]:
    """By the standard code that they become. A renamed system keeps its codes, which are sought bare."""
    local = defaultdict(list)
    for code, standard in sorted(code_map.codes.items(), key=lambda item: item[0]):
        if code[1] != "*":
            local[standard.system, standard.code].append(code)
    return dict(local)
