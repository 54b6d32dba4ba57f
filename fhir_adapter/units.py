"""Units, as UCUM or as people type them, converted to each concept's canonical one."""

import math
import re
import threading
import unicodedata
from functools import cache, lru_cache
from typing import Any, NamedTuple

from fhir_adapter.concepts import Concept

__all__ = ["Conversion", "conversion", "load_unit_registry", "to_ucum"]

_WHOLE = {
    "mm[Hg]": "mmhg mm[hg] torr",
    "Cel": "cel c °c degc degreesc celsius degreescelsius",
    "[degF]": "[degf] f °f degf degreesf fahrenheit degreesfahrenheit",
    "/min": "bpm 1/min min-1 perminute beatsperminute breathsperminute",
    "L/min": "lpm",
    "%": "percent pct vol% %oftotalhgb",
    "1": "fraction ratio score (score) points pts l/l",
    "g/dL": "g% gm%",
    "mg/dL": "mg%",
    "[lb_av]": "lb lbs pound pounds [lb_av]",
    "[oz_av]": "oz ounces",
    "[in_i]": "in inch inches [in_i]",
    "m": "meter meters metre metres",
    "cm": "cms centimeters centimetres",
    "kPa": "kpa",
}
_PARTS = {
    "": "beats beat breaths breath br resp insp cells",
    "ug": "mcg",
    "g": "gm gram grams",
    "kg": "kgs kilos kilogram kilograms",
    "L": "liter liters litre litres",
    "mL": "cc",
    "uL": "mcl cumm mm3 mm^3",
    "min": "minute",
    "[IU]": "iu intunit intunits",
    "U": "unit units",
    "10*3": "k thou thous thousand 1000 x1000",
    "10*9": "gpt",
    "dL": "100ml",
    "umol": "micromol mcmol",
    "meq": "mval",
} | dict.fromkeys("mg ng pg mol mmol nmol fL nL cm ukat nkat".split(), "")  # noqa: SIM905


def _spellings(table: dict[str, str]) -> dict[str, str]:
    return {typed: ucum for ucum, others in table.items() for typed in (ucum.lower(), *others.split())}


_WHOLE_SPELLINGS = _spellings(_WHOLE)
_PART_SPELLINGS = _spellings(_PARTS)
_MOLAR = {"mM": "mmol/L", "uM": "umol/L", "nM": "nmol/L"}  # in this letter case only
_ANNOTATION = re.compile(r"\{[^{}]*\}")
_POWER_OF_TEN = re.compile(r"[x×*]?10(?:\*\*|[*^e])?\(?(3|6|9|12)\)?")
_TOO_LARGE_TO_EVALUATE = re.compile(r"\d{4}|.{41}")
_MASS_RATIO = re.compile(r"[mun]?g/[mun]?g")
_LONGEST = 100
_REGISTRY_LOCK = threading.Lock()


class Conversion(NamedTuple):
    """canonical = reported × factor + offset"""

    factor: float = 1.0
    offset: float = 0.0
    molar: bool = False


def to_ucum(typed: str) -> str:
    """The UCUM spelling of a unit, without annotations. What is not recognised is returned as it came."""
    text = _ANNOTATION.sub("", unicodedata.normalize("NFKC", typed.replace("º", "°")))
    text = "".join(text.split()).replace("μ", "u")
    if whole := _MOLAR.get(text) or _WHOLE_SPELLINGS.get(text.lower()):
        return whole
    if "/" not in text and text.lower() == "k":
        return "K"
    parts = []
    for part in text.split("/"):
        power = _POWER_OF_TEN.fullmatch(part.lower())
        parts.append(f"10*{power[1]}" if power else _PART_SPELLINGS.get(part.lower(), part))
    return "/".join(parts).rstrip("/")


def conversion(concept: Concept, unit: str) -> Conversion | None:
    """How to bring a result in `unit` to the concept's canonical unit; None if that cannot be done."""
    return _conversion(concept, unit) if len(unit) <= _LONGEST else None


@lru_cache(maxsize=4096)
def _conversion(concept: Concept, unit: str) -> Conversion | None:
    ucum = to_ucum(unit)
    if concept.unitless and ucum in ("", "1"):
        return Conversion()
    if not ucum:
        return None
    if ucum.lower() in (to_ucum(same).lower() for same in (concept.unit, *concept.same_as)):
        return Conversion(molar="mol/" in concept.unit)
    for other, formula in concept.formula.items():
        if ucum.lower() == to_ucum(other).lower():
            return Conversion(*formula)
    if concept.unitless or _TOO_LARGE_TO_EVALUATE.search(ucum):
        return None
    if concept.unit == "%":  # any ratio would convert by its dimensions, and mostly be wrong
        return Conversion(100.0) if ucum == "1" else None
    if _MASS_RATIO.fullmatch(concept.unit) and not _MASS_RATIO.fullmatch(ucum):  # likewise
        return None
    with _REGISTRY_LOCK:
        return _by_dimensions(concept, ucum.replace("[IU]", "U"))


def load_unit_registry() -> None:
    """Load UCUM's definitions now (a second or two), so that no request has to."""
    with _REGISTRY_LOCK:
        _registry()


@cache
def _registry() -> Any:
    from ucumvert import PintUcumRegistry

    return PintUcumRegistry()


def _by_dimensions(concept: Concept, ucum: str) -> Conversion | None:
    registry = _registry()
    try:
        source = registry.from_ucum(ucum)
    except Exception:  # the parser raises lark's, Pint's and arithmetic errors alike
        return None
    if not hasattr(source, "dimensionality"):  # a bare number
        return None
    if source.check("[temperature]"):
        return Conversion(1.0, -273.15) if (ucum, concept.unit) == ("K", "Cel") else None
    target = registry.from_ucum(concept.unit)
    if "eq" in ucum:
        if not concept.valence:
            return None
        source = source / concept.valence
    candidates = [source]
    if concept.molar_mass:
        molar_mass = concept.molar_mass * registry.from_ucum("g/mol")
        candidates += [source * molar_mass, source / molar_mass]
    for candidate in candidates:
        if candidate.dimensionality == target.dimensionality:
            try:
                factor = float((candidate / target).to("dimensionless").magnitude)
            except ArithmeticError:
                return None
            molar = "[substance]" in source.dimensionality
            return Conversion(factor, molar=molar) if 0 < factor < math.inf else None
    return None
