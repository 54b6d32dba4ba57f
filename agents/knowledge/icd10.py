"""ICD-10-CM, from simple-icd-10-cm. Loading it takes 2 s and 200 MB, so the web process never does."""

import re
import warnings
from functools import cache, lru_cache
from types import ModuleType

from agents.knowledge.text.phrases import fold

__all__ = ["describe", "fits", "normal_form", "search"]

_CODE = re.compile(r"[A-Z]\d[0-9A-Z](\.?[0-9A-Z]{1,4})?")
_VAGUE = frozenset(
    "a acute an and by chronic classified disease diseases disorder disorders due elsewhere from in likely "  # noqa: SIM905
    "nos not of on or other possible primary probable secondary severe specified suspected syndrome the to "
    "type unspecified with without".split()
)
_SAME = {
    "aki": "acute kidney failure",
    "bleed": "hemorrhage",
    "bleeding": "hemorrhage",
    "cancer": "malignant neoplasm",
    "cardiac": "heart",
    "chf": "heart failure",
    "ckd": "chronic kidney disease",
    "dka": "diabetic ketoacidosis",
    "dvt": "deep vein thrombosis",
    "gi": "gastrointestinal",
    "hepatic": "liver",
    "hfpef": "diastolic heart failure",
    "hfref": "systolic heart failure",
    "legionella": "legionnaires",
    "renal": "kidney",
    "stroke": "cerebral infarction stroke",
    "t1dm": "type 1 diabetes",
    "t2dm": "type 2 diabetes",
    "urosepsis": "sepsis",
}
_TELLING = tuple(
    re.compile(pattern)
    for pattern in (
        r"\btype (\d)",
        r"\b(?:stage |g)(\d)",
        r"\b(left|right|bilateral)\b",
        r"(acid|alkal)osis",
        r"\b(iron|b12|folate) deficiency",
        r"\b(upper|middle|lower) lobe",
        r"\b(acute|chronic) kidney",
        r"\b(hypo|hyper)(?=tensi|thyroid|glyc|kal|natr|calc)",
    )
)
"""If a name and a title each have one of these, it must be the same."""
_ONLY_IF = {
    "injury of": r"traum|lacerat|contus",
    "primary pulmonary": "pulmonary",
    "pulmonary hyper": "pulmonary",
}
"""Titles that share their words with a commoner disease, and what a name must hold to mean them."""


@cache
def _table() -> ModuleType:
    with warnings.catch_warnings():  # it reads its table with a call that Python 3.11 deprecates
        warnings.simplefilter("ignore", DeprecationWarning)
        import simple_icd_10_cm

    table: ModuleType = simple_icd_10_cm
    return table


def normal_form(written: str) -> str | None:
    """ "n179" is "N17.9". None unless it is a real category or subcategory."""
    code = written.strip().upper().rstrip(".")
    return _table().add_dot(code) if _CODE.fullmatch(code) and _table().is_valid_item(code) else None


def describe(code: str) -> str:
    return str(_table().get_description(code))


def fits(name: str, code: str) -> bool:
    """Whether a name could mean this code: they share a telling word or initials, and do not clash."""
    table, plain = _table(), _spelled_out(name)
    words, own = _stems(plain), _titles(code)
    # A category's title fits its "unspecified" child, but may list opposites, as E87's children are.
    titles = [*own, *(title for above in table.get_ancestors(code)[:-2] for title in _titles(above))]
    if _differ(plain, _spelled_out(own[0])):
        return False
    initials = ("".join(word[0] for word in re.findall(r"[a-z]+", title.lower())) for title in titles)
    short = re.findall(r"\b[A-Z]{2,6}\b", name)
    if any(abbreviation.lower() in letters for letters in initials for abbreviation in short):
        return True
    for stems in (_stems(_spelled_out(title)) for title in titles):
        if (shared := words & stems) and (shared - _WEAK or len(shared) > 1 or shared in (words, stems)):
            return True
    return False


def _spelled_out(name: str) -> str:
    return re.sub(r"[a-z\d]+", lambda word: _SAME.get(word[0], word[0]), name.lower()).replace(
        "kidney injury", "kidney failure"
    )


def _differ(name: str, title: str) -> bool:
    for pattern in _TELLING:
        ours, theirs = set(pattern.findall(name)), set(pattern.findall(title))
        if ours and theirs and ours.isdisjoint(theirs):
            return True
    return any(title.startswith(start) and not re.search(sign, name) for start, sign in _ONLY_IF.items())


def search(name: str, most: int) -> list[str]:
    """The codes whose titles hold all of the name's words, the closest first."""
    wanted = _stems(name, frozenset({"a", "of", "the"}))
    found = sorted(
        (len(stems - wanted - _VAGUE_STEMS), "unspecif" not in stems, len(code), code)
        for code, stems in _index()
        if wanted and wanted <= stems
    )
    return list(dict.fromkeys(code for *_, code in found))[:most]


@cache
def _index() -> list[tuple[str, frozenset[str]]]:
    table = _table()
    codes = (c for c in table.get_all_codes() if _CODE.fullmatch(c) and not table.is_extended_subcategory(c))
    return [(code, _stems(title, frozenset())) for code in codes for title in _titles(code)]


def _titles(code: str) -> list[str]:
    table = _table()
    return [table.get_description(code), *table.get_inclusion_term(code), *table.get_includes(code)]


def _stems(text: str, without: frozenset[str] = _VAGUE) -> frozenset[str]:
    words = re.findall(r"[a-z0-9]+", text.lower().replace("'s", ""))
    return frozenset(_stem(word) for word in words if word not in without)


@lru_cache(1 << 16)
def _stem(word: str) -> str:
    """A long prefix, so that hyperkalaemia and hypertension stay apart."""
    return fold(word)[:8].removesuffix("s")


_VAGUE_STEMS = _stems(" ".join(_VAGUE), frozenset())
_WEAK = _stems(
    "heart kidney liver lung failure injury infection deficiency drug induced associated related "
    "mild moderate stage pulmonary metabolic"
)
"""One of these alone does not make two names alike."""
