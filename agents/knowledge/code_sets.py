"""Named sets of codes, read from the tables in this package.

A table is a TOML file with a `version` and one section for each set, whose keys are CodeSet's fields:

    version = "1"

    [on-dialysis]
    snomed = ["105502003"]
    icd10 = ["Z99.2"]
"""

import hashlib
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib.resources import files

import msgspec
from msgspec import Struct

from agents.core.context import Asset
from agents.core.errors import BadDeclaration
from fhir_adapter.codes import CPT, LOINC, SNOMED, Coded

__all__ = ["CodeSet", "CodeSets", "code_sets"]

_ICD = re.compile(r"icd-?(9|10)", re.IGNORECASE)
_ICD_PROCEDURES = re.compile(r"pcs|procedure|cms\.gov", re.IGNORECASE)
_WORD = re.compile(r"\w+")
_SEMANTIC_TAG = re.compile(r"\((?:finding|disorder|procedure|situation|regime/therapy)\)\s*$")


class CodeSet(Struct, frozen=True, dict=True, forbid_unknown_fields=True):
    """The codes that name one thing."""

    snomed: tuple[str, ...] = ()
    loinc: tuple[str, ...] = ()
    cpt: tuple[str, ...] = ()
    """Codes, or inclusive ranges such as "90935-90947"."""
    icd10: tuple[str, ...] = ()
    icd9: tuple[str, ...] = ()
    """Families of diagnoses, in any national edition: "N18" holds N18.31 and N1831."""
    icd10_pcs: tuple[str, ...] = ()
    """Families of procedures."""
    excluding: tuple[str, ...] = ()
    """ICD families that lie within those above and do not belong."""
    names: tuple[str, ...] = ()
    """For EHRs that send local codes. The whole text or display must match, but for case and punctuation."""

    def matches(self, coded: Coded) -> bool:
        """Whether any of its codes, or its whole name, is in the set."""
        for code in coded.codes:
            if (code.system, code.code) in self._exact:
                return True
            if code.system in (LOINC, SNOMED):
                continue
            if families := self._families.get(_classification(code.system)):
                bare = _undotted(code.code)
                if bare.startswith(families) and not bare.startswith(self._families["excluding"]):
                    return True
            is_cpt = code.system == CPT and len(code.code) == 5 and code.code.isdecimal()
            if is_cpt and any(first <= code.code <= last for first, last in self._cpt_ranges):
                return True
        names = self._names
        if names and coded.text and _plain(coded.text) in names:
            return True
        for code in coded.codes if names else ():
            if code.display and code.display != coded.text and _plain(code.display) in names:
                return True
        return False

    def matcher(self) -> Callable[[Coded], bool]:
        """`matches`, for one pass over many items that have few distinct codes."""
        return cache(self.matches)

    @staticmethod
    def covering(sets: Collection["CodeSet"]) -> "CodeSet":
        """What it does not match, none of them does."""
        fields = (field for field in CodeSet.__struct_fields__ if field != "excluding")
        return CodeSet(
            **{field: tuple(code for own in sets for code in getattr(own, field)) for field in fields}
        )

    @property
    def observation_codes(self) -> tuple[str, ...]:
        """Its LOINC and SNOMED codes as a check declares them in `needs`."""
        return (*(f"{LOINC}|{code}" for code in self.loinc), *(f"{SNOMED}|{code}" for code in self.snomed))

    @cached_property
    def _exact(self) -> frozenset[tuple[str, str]]:
        listed = ((SNOMED, self.snomed), (LOINC, self.loinc), (CPT, self.cpt))
        return frozenset((system, code) for system, codes in listed for code in codes)

    @cached_property
    def _cpt_ranges(self) -> tuple[tuple[str, str], ...]:
        return tuple(code.partition("-")[::2] for code in self.cpt if "-" in code)

    @cached_property
    def _families(self) -> dict[str, tuple[str, ...]]:
        fields = ("icd10", "icd9", "icd10_pcs", "excluding")
        return {field: tuple(map(_undotted, getattr(self, field))) for field in fields}

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(map(_plain, self.names)) - {""}


@dataclass(frozen=True, eq=False)
class CodeSets:
    """One table. Its version is the file's own, followed by a digest that changes with any edit."""

    version: str
    sets: Mapping[str, CodeSet]

    def __getitem__(self, name: str) -> CodeSet:
        return self.sets[name]

    @classmethod
    def parse(cls, toml: bytes, file_name: str) -> "CodeSets":
        """Raises BadDeclaration."""
        try:
            table = msgspec.toml.decode(toml)
            if "version" not in table:
                raise BadDeclaration(f'{file_name} has no version. Begin it with version = "1".')
            version = f"{table.pop('version')}+{hashlib.sha256(toml).hexdigest()[:12]}"
            return cls(version, msgspec.convert(table, dict[str, CodeSet]))
        except msgspec.DecodeError as error:
            raise BadDeclaration(f"{file_name} is not a table of code sets: {error}.") from None


@cache
def code_sets(file_name: str) -> Asset[CodeSets]:
    """A table in this package, such as "states.toml". A check reads it as `run.use(TABLE)["name"]`."""

    @cache
    def load() -> CodeSets:
        return CodeSets.parse(files("agents.knowledge").joinpath(file_name).read_bytes(), file_name)

    return Asset(file_name.removesuffix(".toml"), load)


@lru_cache(maxsize=256)
def _classification(system: str) -> str:
    """The CodeSet field for an edition of the ICD; empty for any other system."""
    if not (edition := _ICD.search(system)):
        return ""
    return f"icd{edition[1]}" + ("_pcs" if _ICD_PROCEDURES.search(system) else "")


def _undotted(code: str) -> str:
    return code.replace(".", "").upper()


def _plain(name: str) -> str:
    untagged = _SEMANTIC_TAG.sub("", name.lower()) if ")" in name else name.lower()
    return " ".join(_WORD.findall(untagged))
