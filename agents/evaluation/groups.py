"""The groups by which results are broken down: age, sex and race, where they are recorded."""

from unicodedata import normalize

import msgspec
from msgspec import Struct

from fhir_adapter.tables import BadTable, Row

__all__ = ["AGE_BANDS", "ALIASES", "ATTRIBUTES", "age_band", "groups_in", "race_in"]

ATTRIBUTES = ("age", "sex", "race")
ALIASES = {
    "gender": "sex",
    "age years": "age",
    "age group": "age",
    "age band": "age",
    "race ethnicity": "race",
}
AGE_BANDS = {"Under 18": 18, "18–44": 45, "45–64": 65, "65–79": 80, "80 and over": 150}
"""Each band, and the age at which it ends."""

_SEXES = {"f": "female", "woman": "female", "w": "female", "m": "male", "man": "male"}
_US_CORE_RACE = "http://hl7.org/fhir/us/core/StructureDefinition/us-core-race"
_NO_ANSWER = ("UNK", "ASKU")


class _Coding(Struct):
    code: str = ""
    display: str = ""


class _Extension(Struct, rename="camel"):
    url: str = ""
    extension: "list[_Extension]" = []
    value_coding: _Coding | None = None
    value_string: str = ""


def age_band(years: float) -> str:
    return next((band for band, end in AGE_BANDS.items() if years < end), list(AGE_BANDS)[-1])


def groups_in(row: Row) -> dict[str, str]:
    """From a table's optional columns. An age that is no number is taken to be the site's own band."""
    given = (name for name in ATTRIBUTES if not row.blank(name))
    groups = {name: " ".join(normalize("NFKC", row.cells[name]).split()) for name in given}
    if "sex" in groups:
        sex = groups["sex"].casefold().removesuffix(".")
        groups["sex"] = _SEXES.get(sex, sex)
    if "age" in groups:
        try:
            years = 90 if groups["age"].replace(" ", "") in (">89", "90+") else row.number("age")
        except BadTable:
            return groups
        if years < 0:  # a common mark for "not known"
            del groups["age"]
        else:
            groups["age"] = age_band(years)
    return groups


def race_in(extensions: bytes) -> str | None:
    """From a Patient's extensions, as JSON: the US Core race, by its OMB category or else its text."""
    try:
        found = msgspec.json.decode(extensions, type=list[_Extension])
    except (msgspec.DecodeError, RecursionError):
        return None
    parts = [part for extension in found if extension.url == _US_CORE_RACE for part in extension.extension]
    codings = [part.value_coding for part in parts if part.url == "ombCategory" and part.value_coding]
    if codings:
        names = {coding.display or coding.code for coding in codings if coding.code not in _NO_ANSWER}
        return "More than one" if len(names) > 1 else next(iter(names), None)
    return next((part.value_string for part in parts if part.url == "text" and part.value_string), None)
