"""Finding phrases with choices and gaps in loosely written text. wording.toml gives the notation."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from agents.knowledge.text.phrases import Token, fold

__all__ = ["Found", "Line", "Pattern", "Speller"]

_PART = re.compile(r"<[\w-]+>|\.{2,3}|[^\W_]+(?:'\w+)?\*?|\S")
_EITHER_ORDER = re.compile(r"(?:^|(?<=,))([^,&]+)&([^,&]+)")
_SYNTAX = {
    "(": "(?:",
    ")": ")",
    "|": "|",
    ",": "|",
    "..": r"(?:(?!(?:no|not|never|without|but|isnt|arent|dont|doesnt|;) )\S+ ){0,4}?",
    "...": r"(?:(?!(?:no|not|never|without) )\S+ ){0,10}?",
    "_": r"[^\s;]+ ",
    "#": r"(\d+(?:\.\d+)?)[a-z]* ",
    "^": r"(?<=\^ )",
}
_SHORTEST_MENDED, _LONGEST_MENDED = 5, 20


class Found(NamedTuple):
    first: int
    stop: int
    """Indexes of tokens, as in a slice."""
    number: float | None = None


class Line:
    """A sentence's words, joined so that a pattern can search them."""

    def __init__(self, keys: Sequence[str]) -> None:
        self.keys = keys
        self.text = f"^ {' '.join(keys)} "
        self.starts = list(accumulate((len(key) + 1 for key in keys), initial=2))
        self.heads = {f"{key} "[:n] for key in set(keys) for n in range(1, len(key) + 2)}
        """Every start of a word, and each whole word with its space."""


class Pattern:
    """Raises ValueError, which for a wrongly written phrase is when `regex` is first used."""

    def __init__(self, listed: str, lists: Mapping[str, str]) -> None:
        self.words: set[str] = set()
        self._listed, self._source = listed, self._translated(listed, lists)
        self._needed = _needed(iter(_parts(listed)), lists)

    @cached_property
    def regex(self) -> re.Pattern[str]:
        """To compile them all takes most of a second, and one text needs few of them."""
        try:
            regex = re.compile(f" (?=({self._source}))")
        except re.error:
            raise ValueError(f"the brackets of {self._listed[:40]!r} do not pair") from None
        if regex.match(" "):
            raise ValueError(f"{self._listed[:40]!r} has an empty phrase")
        return regex

    def find(self, line: Line) -> Iterator[Found]:
        """A match for each word at which one starts."""
        return self._search(line) if self.may_be_in(line) else iter(())

    def may_be_in(self, line: Line) -> bool:
        return not self._needed or not self._needed.isdisjoint(line.heads)

    def _search(self, line: Line) -> Iterator[Found]:
        for match in self.regex.finditer(line.text):
            number = next((float(group) for group in match.groups()[1:] if group), None)
            first, stop = (bisect_left(line.starts, offset) for offset in match.span(1))
            yield Found(first, stop, number)

    def is_in(self, line: Line) -> bool:
        return bool(self.regex.search(line.text))

    def _translated(self, listed: str, lists: Mapping[str, str]) -> str:
        parts = []
        for part in _parts(listed):
            if part in _SYNTAX:
                parts.append(_SYNTAX[part])
            elif part.startswith("<"):
                if (name := part[1:-1]) not in lists:
                    raise ValueError(f"there is no list {part}")
                parts.append(f"(?:{self._translated(lists[name], lists)})")
            elif part.endswith("*"):
                self.words.add(part[:-1])
                parts.append(rf"{part[:-1]}\S* ")
            else:
                self.words.add(fold(part))
                parts.append(f"{re.escape(fold(part))} ")
        return "".join(parts)


def _parts(listed: str) -> list[str]:
    return _PART.findall(_EITHER_ORDER.sub(r"\1 ... \2 , \2 ... \1", listed))


def _needed(parts: Iterator[str], lists: Mapping[str, str]) -> set[str]:
    """Words of which every match has one, up to the closing bracket; none if there are no such words.

    Most sentences have none of them, and need no search. A phrase gives its part with the longest words.
    """
    choices: list[list[set[str]]] = [[]]
    for part in parts:
        if part == ")":
            break
        if part in ("|", ","):
            choices.append([])
        elif part == "(":
            choices[-1].append(_needed(parts, lists))
        elif part.startswith("<"):
            choices[-1].append(_needed(iter(_parts(lists[part[1:-1]])), lists))
        elif part not in _SYNTAX:
            choices[-1].append({part[:-1] if part.endswith("*") else f"{fold(part)} "})
    best = [max(own, key=lambda words: min(map(len, words), default=0), default=set()) for own in choices]
    return set().union(*best) if all(best) else set()


class Speller:
    """Mends a word that is one slip from a telling word, or that sounds like it."""

    def __init__(self, telling: Iterable[str], known: Iterable[str], slips: Mapping[str, str]) -> None:
        self._telling = sorted(set(telling))
        self._known = {*known, *self._telling}
        self._slips = dict(slips)
        self._near = {near: word for word in self._telling for near in _slipped(word)}
        self._sounds = {_sound(word): word for word in self._telling}

    def line(self, words: Sequence[Token]) -> Line:
        return Line([self.mended(word.key) for word in words])

    def mended(self, key: str) -> str:
        if key in self._slips:
            return self._slips[key]
        if key in self._known or not _SHORTEST_MENDED <= len(key) <= _LONGEST_MENDED:
            return key
        return self._near.get(key) or self._sounds.get(_sound(key)) or key


def _slipped(word: str) -> Iterator[str]:
    """With a letter dropped, or two swapped. The first is seldom wrong."""
    for n in range(1, len(word)):
        yield word[:n] + word[n + 1 :]
        yield word[:n] + word[n + 1 : n + 2] + word[n] + word[n + 2 :]


def _sound(word: str) -> str:
    word = re.sub(r"z|sc|c(?=[ei])", "s", word.replace("ph", "f")).replace("k", "c")
    vowels = "[aeiouy]+" if len(word) > 6 else "[ei][aei]*"
    return re.sub(r"(.)\1+", r"\1", re.sub(vowels, "e", word))
