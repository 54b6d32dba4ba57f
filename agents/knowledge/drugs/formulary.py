"""Loading the medication tables: the shipped ones, with a site's changes laid over them."""

import hashlib
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

import msgspec

from agents.core.context import Asset
from agents.core.errors import BadSetting, nearest
from agents.knowledge.code_sets import CodeSet
from agents.knowledge.drugs.lexicon import Lexicon
from agents.knowledge.drugs.tables import Drugs, Factor, Tables, Words, items
from agents.knowledge.rxnorm import SHIPPED, read_rxnorm, shipped_rxnorm
from fhir_adapter.concepts import CONCEPTS
from fhir_adapter.files.text import UnreadableFile, text_of

__all__ = ["FORMULARY", "Formulary", "load_formulary"]

FORMAT = 1

T = TypeVar("T")
_KINDS = {name: get_args(kind)[1] for name, kind in get_type_hints(Tables).items()}
_SECTIONS = (*_KINDS, "classes", "synonyms", "rxcuis", "words")


@dataclass(frozen=True, eq=False)
class Formulary:
    version: str
    names: Lexicon
    tables: Tables
    covered: frozenset[str]
    """The ingredients that some table mentions."""
    classes: Mapping[str, Drugs]

    @cached_property
    def allergy_codes(self) -> CodeSet:
        """Those of every allergy group."""
        return CodeSet.covering(self.tables.allergies.values())


def load_formulary(site_files: Sequence[Path] = (), rxnorm: Path = SHIPPED) -> Formulary:
    """Raises BadSetting, which names the entry at fault."""
    merged: dict[str, dict[str, Any]] = {section: {} for section in _SECTIONS}
    for path in (*sorted(Path(__file__).parent.glob("*.toml")), *site_files):
        _lay_over(merged, path)
    digest = hashlib.sha256(repr(merged).encode()).hexdigest()[:12]
    synonyms = _converted(merged["synonyms"], dict[str, str], "synonyms")
    table = shipped_rxnorm() if rxnorm == SHIPPED else read_rxnorm(rxnorm)
    more = _converted(merged["rxcuis"], dict[str, str], "rxcuis")
    table = msgspec.structs.replace(table, ingredients=more | table.ingredients)
    names = Lexicon(table, synonyms, _converted(merged["words"], Words, "words"))
    reader = _DrugLists(_converted(merged["classes"], dict[str, str], "classes"), names)
    for section in ("maximum", "renal"):
        for key, entry in merged[section].items():
            if isinstance(entry, dict):
                entry.setdefault("drugs", key)
    read = {
        section: {
            key: _converted(e, kind, f"{section}.{key}", reader.hook) for key, e in merged[section].items()
        }
        for section, kind in _KINDS.items()
    }
    tables = Tables(**read)
    _check_references(tables, names)
    covered = frozenset(reader.mentioned)
    classes = {n: _converted(f"@{n}", Drugs, f"classes.{n}", reader.hook) for n in merged["classes"]}
    return Formulary(f"{digest} rxnorm {names.rxnorm.release}", names, tables, covered, classes)


FORMULARY = Asset("formulary", cache(load_formulary))


def _lay_over(merged: dict[str, dict[str, Any]], path: Path) -> None:
    """An entry's fields replace those of the same name, and `false` removes the entry."""
    try:
        table = tomllib.loads("".join(text_of(path)))
    except (UnreadableFile, ValueError) as error:
        raise BadSetting(f"The drug table {path} cannot be read: {error}") from None
    if (found := table.pop("format", FORMAT)) != FORMAT:
        raise BadSetting(f"The drug table {path} has format {found}, and this version reads {FORMAT}.")
    for section, entries in table.items():
        if section not in merged or not isinstance(entries, dict):
            raise BadSetting(f"In {path}, {section!r} is no section. {nearest(section, merged)}")
        known = merged[section]
        for key, entry in entries.items():
            old = known.get(key)
            if entry is False:
                if known.pop(key, None) is None:
                    raise BadSetting(
                        f"In {path}, there is no {section}.{key} to remove. {nearest(key, known)}"
                    )
            elif isinstance(old, dict) and isinstance(entry, dict):
                known[key] = old | {field: _extended(old.get(field), new) for field, new in entry.items()}
            else:
                known[key] = _extended(old, entry)


def _extended(old: Any, new: Any) -> Any:
    """A list that begins with "..." goes on from the one that it replaces."""
    if isinstance(old, str) and isinstance(new, str) and new.lstrip().startswith("..."):
        return f"{old},{new.lstrip()[3:]}"
    return new


def _converted(value: Any, kind: type[T], where: str, hook: Any = None) -> T:
    try:
        return msgspec.convert(value, kind, dec_hook=hook)
    except msgspec.ValidationError as error:
        raise BadSetting(f"In the drug tables, {where}: {error}.") from None


class _DrugLists:
    def __init__(self, classes: Mapping[str, str], names: Lexicon) -> None:
        self._classes, self._names = classes, names
        self._read: dict[str, Drugs] = {}
        self.mentioned: set[str] = set()

    def hook(self, kind: type, value: Any) -> Drugs:
        if not isinstance(value, str):
            raise TypeError('Give the drugs as one string, such as "warfarin, @nsaid"')
        drugs = self._expand(value, ())
        self.mentioned |= drugs
        return drugs

    def _expand(self, listed: str, within: tuple[str, ...]) -> Drugs:
        if listed not in self._read:
            drugs: set[str] = set()
            for item in items(listed):
                members = self._members(item.removeprefix("-"), within)
                drugs = drugs - members if item.startswith("-") else drugs | members
            self._read[listed] = Drugs(drugs)
        return self._read[listed]

    def _members(self, item: str, within: tuple[str, ...]) -> frozenset[str]:
        if not item.startswith("@"):
            if found := self._names.ingredient(item):
                return frozenset(found)
            hint = nearest(item, self._names.ingredients)
            raise ValueError(f"{item!r} is no known ingredient. {hint} A new one goes in words.ingredients")
        if item[1:] not in self._classes:
            raise ValueError(f"There is no class {item!r}. {nearest(item[1:], self._classes)}")
        if item in within:
            raise ValueError(f'The class {item!r} holds itself. To add to it, begin its list with "..."')
        return self._expand(self._classes[item[1:]], (*within, item))


def _check_references(tables: Tables, names: Lexicon) -> None:
    conditions = {*tables.conditions, *get_args(Factor), "pregnancy"}
    references = [
        *((f"cautions.{key}", c.condition, conditions) for key, c in tables.cautions.items()),
        *((f"reactions.{key}", r.result, CONCEPTS) for key, r in tables.reactions.items() if r.result),
        *(
            (f"options.{key}", part.strip(), names.ingredients)
            for key, options in tables.options.items()
            for product in items(options.drugs)
            for part in product.split("+")
            if not names.ingredient(part)
        ),
    ]
    for where, name, known in references:
        if name not in known:
            raise BadSetting(f"In the drug tables, {where}: {name!r} is not known. {nearest(name, known)}")
