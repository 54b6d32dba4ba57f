"""Text as tokens, and finding the phrases of a table among them."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Generic, NamedTuple, TypeVar

__all__ = ["END", "Match", "Phrases", "Token", "expand", "fold", "folded", "keys", "phrases_of", "tokens"]

V = TypeVar("V")

END = "$"

_TOKEN = re.compile(r"\d+(?:\.\d+)+|[^\W_]+(?:['’][^\W_]+)?|[,;:/()?&%+]")
_PHRASE_TOKEN = re.compile(rf"{_TOKEN.pattern}|[#@$]")
_CHOICE = re.compile(r"\(([^()]*)\)")
_YEAR = re.compile(r"(?:19|20)\d\d")
_THEN = "\n"
"""Ends each word in the key of a phrase."""


class Token(NamedTuple):
    text: str
    start: int
    end: int
    key: str
    """Its folded spelling."""
    also: tuple[str, ...] = ()
    """What else matches it in a phrase: its capitals, or the sign for a number or a year."""


class Match(NamedTuple, Generic[V]):
    first: int
    stop: int
    """Indexes of tokens, as in a slice."""
    value: V


@lru_cache(maxsize=1 << 16)
def fold(word: str) -> str:
    """One spelling for a word's cases, its plural, and its British and American forms."""
    if word == ",":
        return ";"
    if len(word) > 3 and word[-1] == "s" and word[:-1].isupper():
        word = word[:-1]
    word = word.casefold().replace("’", "'")
    if not word.isascii():
        word = "".join(c for c in unicodedata.normalize("NFKD", word) if not unicodedata.combining(c))
    if not word.endswith("'ll"):
        word = word.replace("'", "")
    if len(word) > 4 and word.endswith("ies"):
        word = word[:-3] + "y"
    elif word.endswith(("shes", "sses", "xes", "tches")):
        word = word[:-2]
    elif len(word) > 3 and word[-1] == "s" and word[-2] not in "sui":
        word = word[:-1]
    if len(word) > 5:
        word = re.sub(r"(?<=..o)u(?=r(?:ed)?$)", "", word.replace("ae", "e").replace("oe", "e"))
    return word


def tokens(text: str, start: int = 0, end: int | None = None) -> list[Token]:
    """The words, numbers and telling punctuation of `text[start:end]`, and then END. Hyphens are spaces."""
    end = len(text) if end is None else end
    found = []
    for match in _TOKEN.finditer(text, start, end):
        word = match[0]
        also: tuple[str, ...] = ()
        if word[0].isdigit():
            also = ("@",) if _YEAR.fullmatch(word) else ("#",) if word.replace(".", "").isdigit() else ()
        elif len(word) > 1 and (capitals := word.removesuffix("s")).isupper():
            also = (capitals,)
        found.append(Token(word, match.start(), match.end(), fold(word), also))
    return [*found, Token("", end, end, END)]


def folded(phrase: str) -> str:
    """For comparing names: each word folded, with a space before and after it."""
    return f" {' '.join(word.key for word in tokens(phrase)[:-1])} "


def expand(listed: str) -> Iterator[str]:
    """Each phrase of a table's entry: "(sore|bad) throat, angina" has three. Raises ValueError."""
    for entry in listed.split(","):
        parts = _CHOICE.split(entry)
        if re.search(r"[()|]", "".join(parts[::2])):
            raise ValueError(f"the brackets of {entry.strip()!r} do not pair, or are nested")
        for choice in product(*(part.split("|") if n % 2 else [part] for n, part in enumerate(parts))):
            if phrase := " ".join("".join(choice).split()):
                yield phrase


def keys(listed: str) -> frozenset[str]:
    """An entry of single words, folded."""
    return frozenset(map(fold, expand(listed)))


class Phrases(Generic[V]):
    """Phrases, each with a value. One that is added twice keeps its first."""

    def __init__(self, entries: Iterable[tuple[str, V]] = ()) -> None:
        self._values: dict[str, V] = {}
        self._beginnings: set[str] = set()
        for listed, value in entries:
            for phrase in expand(listed):
                self.add(phrase, value)

    def add(self, phrase: str, value: V, join: Callable[[V, V], V] | None = None) -> V:
        """Returns the value that the phrase has. `join` makes one of its earlier value and this one."""
        key = "".join(map(_key, phrase.split()))
        if key not in self._values:
            self._values[key], beginning = value, key
            while beginning := beginning[: beginning.rfind(_THEN, 0, -1) + 1]:
                if beginning in self._beginnings:
                    break
                self._beginnings.add(beginning)
        elif join:
            self._values[key] = join(self._values[key], value)
        return self._values[key]

    def at(self, words: Sequence[Token], first: int) -> Match[V] | None:
        """The longest phrase that starts at this token."""
        best, begun = None, [""]
        for index in range(first, len(words)):
            word = words[index]
            read = [f"{beginning}{key}{_THEN}" for beginning in begun for key in (word.key, *word.also)]
            for key in read:
                if key in self._values:
                    best = Match(first, index + 1, self._values[key])
                    break
            if not (begun := [key for key in read if key in self._beginnings]):
                break
        return best

    def find(self, words: Sequence[Token]) -> list[Match[V]]:
        """From the left, the longest phrases that do not overlap."""
        found, index = [], 0
        while index < len(words):
            word = words[index]
            key = word.key + _THEN
            may_begin = key in self._values or key in self._beginnings or word.also
            if may_begin and (match := self.at(words, index)):
                found.append(match)
                index = match.stop
            else:
                index += 1
        return found

    def get(self, phrase: str) -> V | None:
        """The value of exactly this phrase."""
        words = tokens(phrase)[:-1]
        match = self.at(words, 0)
        return match.value if match and match.stop == len(words) else None

    def within(self, text: str) -> list[V]:
        return [match.value for match in self.find(tokens(text))]


@lru_cache(maxsize=1 << 12)
def _key(written: str) -> str:
    """Of what a table has between two spaces. A word in capitals matches only capitals."""
    words = _PHRASE_TOKEN.findall(written)
    return "".join((word if len(word) > 1 and word.isupper() else fold(word)) + _THEN for word in words)


def phrases_of(table: dict[str, str], *, named: bool = True) -> Phrases[str]:
    """Each entry's phrases, with its name as their value and, if `named`, as one of them."""
    return Phrases((f"{name}, {listed}" if named else listed, name) for name, listed in table.items())
