"""Every phrase that bears on a presentation, indexed so that one pass over a sentence finds them all."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from agents.knowledge.conditions import Conditions, Finding
from agents.knowledge.messages.patterns import Speller
from agents.knowledge.text.phrases import Phrases, Token, expand, fold, keys
from agents.knowledge.text.presentations import ordinary, wording

__all__ = ["Hit", "Lexicon", "Wording", "lexicon"]

Role = Literal["finding", "part", "measure", "denial", "mask", "complaint", "rival", "kin", "spreads"]
_Meanings = tuple[tuple[Role, str], ...]

_WORD = re.compile(r"[^\W\d_]+(?:['’][^\W\d_]+)?")
_ENDING = re.compile(r"(?<=...)(?:iness|ness|ingly|ing|edly|ied|ed|ily|ly|ish|y|e)$")
_LONGEST_PHRASE = 12
_LONG = 7
"""From this length on, a word with one letter wrong or too many is seldom another word."""


class Hit(NamedTuple):
    first: int
    stop: int
    """Indexes of tokens, as in a slice."""
    role: Role
    name: str


class Wording(NamedTuple):
    finding: str
    parts: tuple[str, ...]


class Lexicon:
    def __init__(self, conditions: Conditions) -> None:
        table, plain = wording(), conditions.groups.plain
        self._phrases: Phrases[_Meanings] = Phrases()
        self._used: set[str] = set()
        self.wordings: dict[str, list[Wording]] = {}
        """Those of several parts, by the first."""
        parts: dict[tuple[str, ...], str] = {}
        for name in conditions.findings:
            self._add(conditions.plain(name), "finding", name)
            for own in conditions.parts(name):
                named = tuple(parts.setdefault(part, str(len(parts))) for part in own)
                self.wordings.setdefault(named[0], []).append(Wording(name, named))
        for finding in conditions.findings.values():
            self._add(
                (name for name in _names(finding) if not self._names_a_finding(name)), "finding", finding.id
            )
        for part, name in parts.items():
            self._add(part, "part", name)
        for name in conditions.measures:
            if name in conditions.groups.written:
                self._add(conditions.groups.words(name), "measure", name)
        self._add(plain("<spreads>"), "spreads", "")
        self._add(plain(table.words["complaints"]), "complaint", "")
        for name, listed in table.rivals.items():
            self._add(plain(listed), "rival", name)
        telling = set(self._used)
        for listed, denied in table.denials.items():
            self._add(plain(listed), "denial", denied)
        for sex, listed in table.kin.items():
            self._add(plain(listed), "kin", sex)
        self._add(plain(table.words["masks"]), "mask", "")
        self.fillers, self.breaks = keys(table.words["fillers"]), keys(table.words["breaks"])
        self.subjects, self.things = keys(table.words["subjects"]), keys(table.words["things"])
        self.denying, self.found = keys(table.words["denying"]), keys(table.words["found"])
        self.vague = keys(table.words["vague"])
        self.normal, self.empty = keys(table.words["normal"]), keys(table.words["empty"])
        self.linking = keys(table.words["linking"])
        self.owning, self.witnessing = keys(table.words["owning"]), keys(table.words["witnessing"])
        self._spellings = {s: word for word, listed in table.spellings.items() for s in expand(listed)}
        prose = (
            " ".join(
                (c.name, c.typical, c.mechanism, c.criteria, c.diet, c.exercise, c.recovery, *c.precautions)
            )
            for c in conditions.conditions.values()
        )
        self._described = self._used | _words([*prose, *table.words.values()])
        self._known = self._described | ordinary()
        self._forms: dict[str, tuple[str, ...]] = {}
        self._fixed = keys(table.words["fixed"])
        for word in sorted(telling - self._fixed, key=lambda word: (len(word), word)):
            if len(stem := _stem(word)) > 2:
                self._forms[stem] = (*self._forms.get(stem, ()), word)
        irregular = (tuple(map(fold, listed.split())) for listed in table.words["irregular"].split(","))
        self._irregular = {word: own for own in irregular for word in own}
        self._speller = Speller((word for word in telling if len(word) > 4), self._described, {})
        long = sorted(word for word in telling if len(word) >= _LONG)
        self._shortened = {short: word for word in long for short in (word, *_shortened(word))}
        self._forms_of = lru_cache(maxsize=1 << 14)(self._other_forms)
        self._mended = lru_cache(maxsize=1 << 14)(self._mend)

    def mended(self, words: Sequence[Token]) -> list[Token]:
        """With short forms, other endings and typing errors read as the word that the wordings use."""
        found = []
        for word in words:
            text = word.text
            if full := self._spellings.get(text) or self._spellings.get(text.lower() if text != "HR" else ""):
                found.append(word._replace(key=fold(full)))
            elif word.key in self._used or not word.key.isalpha():
                found.append(word)
            elif word.key.startswith("non") and word.key[3:] in self._used:
                found += word._replace(text="non", key="non"), word._replace(key=word.key[3:])
            else:
                found.append(word._replace(key=self._mended(word.key)))
        return found

    def hits(self, words: Sequence[Token]) -> list[Hit]:
        """In order, overlapping ones included."""
        loose = [w._replace(also=w.also + forms) if (forms := self._forms_of(w.key)) else w for w in words]
        found: list[Hit] = []
        for first, word in enumerate(loose):
            stop = first + _LONGEST_PHRASE
            while (match := self._phrases.at(loose[first:stop], 0)) and match.stop > 1:
                found += (Hit(first, first + match.stop, *meaning) for meaning in match.value)
                stop = first + match.stop - 1
            if match:
                # Alone, another form is only a part of a wording: "stuff" is not "stuffy".
                own = self._alone(words[first])
                others = (self._alone(word._replace(key=form, also=())) for form in self._forms_of(word.key))
                own += [meaning for other in others for meaning in other if meaning[0] == "part"]
                found += (Hit(first, first + 1, *meaning) for meaning in dict.fromkeys(own))
        return found

    def is_medical(self, key: str) -> bool:
        """Whether the knowledge base uses the word, in some form."""
        return key in self._described or bool(self._forms_of(key))

    def _names_a_finding(self, phrase: str) -> bool:
        return any(role == "finding" for role, _ in self._phrases.get(phrase) or ())

    def _alone(self, word: Token) -> list[tuple[Role, str]]:
        return list(match.value) if (match := self._phrases.at([word], 0)) else []

    def _other_forms(self, key: str) -> tuple[str, ...]:
        forms = () if key in self._fixed else self._irregular.get(key) or self._forms.get(_stem(key), ())
        return tuple(form for form in forms if form != key)

    def _add(self, phrases: Iterable[str], role: Role, name: str) -> None:
        meanings, pieces = ((role, name),), set()
        for phrase in phrases:
            self._phrases.add(phrase, meanings, _both)
            pieces.update(phrase.split())
        self._used |= _words(pieces)

    def _mend(self, key: str) -> str:
        if forms := self._forms_of(key):
            return forms[0] if key.endswith(("ed", "ing", "ness")) and len(_stem(key)) > 3 else key
        return key if key in self._known else self.respelt(key)

    def respelt(self, key: str) -> str:
        """The word of a wording that it is one slip from, if it is not that of any wording or description."""
        if (mended := self._speller.mended(key)) != key or key in self._described:
            return mended
        near = map(self._shortened.get, _shortened(key) if _LONG <= len(key) <= 3 * _LONG else ())
        return next(filter(None, near), key)


lexicon = lru_cache(maxsize=4)(Lexicon)


def _names(finding: Finding) -> Iterator[str]:
    """Its lay name and its id, which are wordings where no other finding has them."""
    if finding.kind in ("symptom", "sign"):
        yield re.sub("^an? ", "", finding.lay)
    if "-" in finding.id:
        yield finding.id.replace("-", " ")


def _words(texts: Iterable[str]) -> set[str]:
    pieces = {piece for text in texts for piece in text.split()}
    return set(map(fold, _WORD.findall(" ".join(pieces))))


def _both(had: _Meanings, new: _Meanings) -> _Meanings:
    return had if new[0] in had else had + new


def _stem(word: str) -> str:
    stem = _ENDING.sub("", word)
    return stem[:-1] if stem[-2:-1] == stem[-1:] else stem


def _shortened(word: str) -> Iterator[str]:
    """The first two letters are seldom wrong."""
    return (word[:n] + word[n + 1 :] for n in range(2, len(word)))
