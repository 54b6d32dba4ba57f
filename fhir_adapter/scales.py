"""What a test's code, unit and specimen together say about its numbers."""

from msgspec import Struct

from fhir_adapter.codes import Code, CodeMap
from fhir_adapter.concepts import CONCEPTS, Concept, Meaning
from fhir_adapter.reading import Unusable
from fhir_adapter.specimens import Specimen
from fhir_adapter.units import conversion

__all__ = ["Scale", "given_specimen", "scale_of"]


class Scale(Struct, frozen=True, gc=False):
    """How the results of one test, in one unit, become values of a concept."""

    concept: Concept
    tags: tuple[str, ...]
    unit: str
    """The one that it converts from."""
    factor: float
    offset: float
    mass_scale: float
    converts: bool
    """False if every value stays as it was reported."""

    def canonical(self, reported: float) -> float:
        value = (reported * self.factor + self.offset) * self.mass_scale
        if self.concept.fraction_up_to and value <= self.concept.fraction_up_to:
            value *= 100
        return value if value == reported else round(value, 9)  # so that 96.8 °F is 36 °C, not a hair under


def scale_of(meaning: Meaning, tests: tuple[Code, ...], code: str, text: str, code_map: CodeMap) -> Scale:
    """By the site's translation of the unit, else the unit's code, else its text. Raises Unusable."""
    concept, tags, mass_scale = meaning
    given = [unit for unit in (code, text) if unit] or [""]
    local = [ucum for t in tests for unit in given if (ucum := code_map.unit(t.system, t.code, unit))]
    for unit in (*local, *given):
        if found := conversion(concept, unit):
            steps = found.factor, found.offset, 1.0 if found.molar else mass_scale
            return Scale(concept, tags, unit, *steps, steps != (1, 0, 1) or bool(concept.fraction_up_to))
    if code or text:
        raise Unusable("bad-unit", f"{concept.label} has a unit that cannot become {concept.unit}.")
    raise Unusable("no-unit", f"{concept.label} has no unit.")


def given_specimen(meaning: Meaning, specimen: Specimen) -> Meaning:
    """What a code means once its specimen is known. Raises Unusable if the two disagree."""
    concept = meaning.concept
    if concept.section == "labs" and concept.specimen != "urine":
        wrong = specimen.not_blood
        if not wrong and specimen.venous and concept.specimen == "arterial":
            if concept.if_venous:
                meaning = Meaning(CONCEPTS[concept.if_venous])
            else:
                wrong = "venous"
        if wrong:
            raise Unusable("specimen", f"{concept.label} is coded for {concept.specimen}, not {wrong}.")
    return meaning._replace(tags=(*meaning.tags, "haemolysed")) if specimen.haemolysed else meaning
