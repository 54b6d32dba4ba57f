"""What an Observation says of its specimen: which fluid it was, and whether it was haemolysed."""

import re
from functools import cached_property
from typing import NamedTuple

from fhir_adapter import resources as fhir
from fhir_adapter.records import Records

__all__ = ["Specimen", "Specimens"]

_HAEMOLYSED = re.compile(r"ha?emoly[sz]")
_NOT_HAEMOLYSED = re.compile(
    r"\b(?:(?:no|not|without)\s++(?:(?:significant|visible|gross|obvious|apparent|evidence|signs?|of|any"
    r"|visibly|grossly)\s++){0,3}|(?:non|un)[ -]?)ha?emoly[sz]"
    r"|ha?emolysis(?:\s++index)?\W{0,3}(?:is\s++)?(?:none|no\b|not\b|absent|negative|normal|0(?![\d.]*[1-9]))"
)
_NOT_BLOOD = re.compile(
    r"\b(?:urine|csf|cerebrospinal|pleural|peritoneal|pericardial|ascit(?:es|ic)|dialysate|drain|stool"
    r"|synovial|amniotic|gastric|sweat|marrow|body fluid|cord blood)\b"
)
_VENOUS = re.compile(r"\bvenous\b")
# SNOMED CT and HL7 v2 table 0487, for a specimen that has a code and no words.
_FLUIDS = {"122575003": "urine", "258450006": "csf", "UR": "urine", "CSF": "csf", "BLDV": "venous"}
_NO_LINK, _UNDESCRIBED = fhir.Reference(), fhir.Specimen()


class Specimen(NamedTuple):
    not_blood: str | None
    """What it was instead, such as "urine"."""
    venous: bool
    haemolysed: bool


class Specimens:
    """Reads specimens, each wording once."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._known: dict[object, Specimen] = {}

    def of(self, resource: fhir.Observation, interpretation: tuple[fhir.CodeableConcept, ...]) -> Specimen:
        link, found = resource.specimen or _NO_LINK, _UNDESCRIBED
        if link.reference and (resource.contained or self._any_given):
            found = self._records.resolve(link.reference, fhir.Specimen, resource) or found
        wording = link.display, found.type, resource.note + found.note, interpretation + found.condition
        if (specimen := self._known.get(wording)) is None:
            specimen = self._known[wording] = _read(*wording)
        return specimen

    @cached_property
    def _any_given(self) -> bool:
        return any(self._records.of_type(fhir.Specimen))


def _read(
    name: str | None,
    fluid: fhir.CodeableConcept | None,
    notes: tuple[fhir.Annotation, ...],
    verdicts: tuple[fhir.CodeableConcept, ...],
) -> Specimen:
    kind = [name, *_words(fluid, _FLUIDS)]
    remarks = [note.text for note in notes]
    for concept in verdicts:
        remarks += _words(concept, {"HEM": "haemolysed"})
    kind_text, all_text = (". ".join(filter(None, texts)).lower() for texts in (kind, kind + remarks))
    not_blood = _NOT_BLOOD.search(kind_text)
    return Specimen(
        not_blood[0] if not_blood else None,
        bool(_VENOUS.search(kind_text)),
        bool(_HAEMOLYSED.search(_NOT_HAEMOLYSED.sub("", all_text))),
    )


def _words(concept: fhir.CodeableConcept | None, by_code: dict[str, str]) -> list[str | None]:
    if concept is None:
        return []
    return [concept.text, *(by_code.get(coding.code or "", coding.display) for coding in concept.coding)]
