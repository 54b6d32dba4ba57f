"""The danger signs that a message reports as real and present."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agents.knowledge.messages.patterns import Found, Line
from agents.knowledge.messages.rules import Sign, signs, wording
from agents.knowledge.text.vocabulary import Vocabulary
from agents.tools.messages.reading import Read, read
from agents.tools.text.assertions import assertions

__all__ = ["Marked", "Seen", "marked", "signs_in"]

_WINDOW = 30
"""How many words before and after a sign can change its meaning."""
_SUPPOSING, _DENYING, _JUST_BEFORE = 12, 4, 3
_DENIALS = ("no", "not", "never", "without", "dont", "doesnt", "didnt", "isnt", "hasnt", "havent", "wouldnt")
_LISTING = (";", "or", "nor", "/")
_RESUMING = (";", "and", "but", "just", "only")
_UNITS = ("mg", "mcg", "day", "week", "month", "year", "hour", "minute", "time", "am", "pm", "lb", "kg")


class Seen(NamedTuple):
    sentence: Read
    first: int
    stop: int
    new: bool
    """Nothing says that it has gone on for weeks."""


class Marked(NamedTuple):
    sentence: Read
    moods: list[str]
    """For each word: "denied", "past", "supposed", "figure", or "" if it is meant of the present."""
    signs: list[tuple[int, str]]
    """Each with the place of its first word."""
    new: bool


def signs_in(text: str, vocabulary: Vocabulary) -> dict[str, Seen]:
    """The first mention of each that counts, and that is new if any is."""
    seen: dict[str, Seen] = {}
    for sentence, frame in _framed(text, vocabulary):
        readings = list(_readings(sentence.line))
        for sign in _possible(sentence.line):
            if sign.name not in seen or (frame.new and not seen[sign.name].new):
                for found in _candidates(sign, readings):
                    if frame.counts(sign, found) and not _is_denied(sentence, found, vocabulary):
                        seen[sign.name] = Seen(sentence, found.first, found.stop, frame.new)
                        break
    return seen


def marked(text: str, vocabulary: Vocabulary) -> Iterator[Marked]:
    """Each sentence, with every mention of a sign that counts."""
    for sentence, frame in _framed(text, vocabulary):
        readings = list(_readings(sentence.line))
        mentions = [
            (found.first, sign.name)
            for sign in _possible(sentence.line)
            for found in _candidates(sign, readings)
            if frame.counts(sign, found) and not _is_denied(sentence, found, vocabulary)
        ]
        yield Marked(sentence, list(_moods(sentence.line.keys[:-1], frame)), mentions, frame.new)


def _framed(text: str, vocabulary: Vocabulary) -> Iterator[tuple[Read, "_Frame"]]:
    story = False
    for sentence in read(text, vocabulary):
        frame = _Frame(sentence, story)
        story = frame.ends_in_the_past
        yield sentence, frame


def _moods(keys: Sequence[str], frame: "_Frame") -> Iterator[str]:
    reach = 0
    for n, key in enumerate(keys):
        reach = 0 if key in _RESUMING else reach
        yield frame.mood(n) or ("denied" if reach > 0 else "")
        reach = _DENYING + 1 if key in (*_DENIALS, "nor", "deny", "denied") else reach - 1


def _readings(line: Line) -> Iterator[tuple[Line, Sequence[int]]]:
    """As written, and without words such as "really". Each comes with the places of its words."""
    yield line, range(len(line.keys))
    if fillers := {n for found in wording().fillers.find(line) for n in range(found.first, found.stop)}:
        kept = [n for n in range(len(line.keys)) if n not in fillers]
        yield Line([line.keys[n] for n in kept]), kept


def _possible(line: Line) -> list[Sign]:
    return [sign for sign in signs() if sign.pattern.may_be_in(line)]


def _candidates(sign: Sign, readings: Sequence[tuple[Line, Sequence[int]]]) -> Iterator[Found]:
    for line, places in readings:
        for first, stop, number in sign.pattern.find(line):
            if not sign.ranges or (
                number is not None
                and any(low <= number <= high for low, high in sign.ranges)
                and not any(key in _UNITS for key in line.keys[stop : stop + 1])
            ):
                yield Found(places[first], places[stop - 1] + 1)


class _Frame:
    """Which parts of a sentence are past, supposed or not meant."""

    def __init__(self, sentence: Read, story: bool) -> None:
        """`story`: the sentence before it told of something long past."""
        self._keys = sentence.line.keys
        words = wording()
        self._cues = {
            name: list(pattern.find(sentence.line))
            for name, pattern in (*words.time.items(), *words.supposed.items())
        }
        cues = self._cues
        longest = max((cue.stop - cue.first for own in cues.values() for cue in own), default=0)
        self._reach = _WINDOW + 2 * longest
        self._general = bool(cues["invented"] or (cues["question"] and not cues["personal"]))
        self._story = story and bool(cues["bygone"]) and not cues["now"] and not cues["present"]
        self.new = not cues["lasting"] or bool(cues["now"] or cues["worse"])
        end = len(self._keys)
        self.ends_in_the_past = self._is_past(Found(end, end))

    def counts(self, sign: Sign, found: Found) -> bool:
        if any(m.first < found.stop and found.first < m.stop for m in self._near("figures", found)):
            return False
        if sign.lasting:
            return not any(0 <= found.first - cue.stop < _JUST_BEFORE for cue in self._near("over", found))
        return not (self._general or self._is_supposed(found) or self._is_past(found))

    def mood(self, word: int) -> str:
        """Why the word at this place is not meant of the present, or "" if it is."""
        found = Found(word, word + 1)
        if any(m.first <= word < m.stop for m in self._near("figures", found)):
            return "figure"
        if self._general or self._is_supposed(found):
            return "supposed"
        return "past" if self._is_past(found) else ""

    def _between(self, name: str, first: int, stop: int) -> bool:
        cues = self._cues[name]
        return bisect_left(cues, (first,)) < bisect_left(cues, (stop,))

    def _near(self, name: str, found: Found) -> list[Found]:
        """All that can bear on those words. Asking every cue would be cubic in a sentence's length."""
        cues = self._cues[name]
        first, stop = found.first - self._reach, found.stop + self._reach
        return cues[bisect_left(cues, (first,)) : bisect_left(cues, (stop,))]

    def _is_supposed(self, found: Found) -> bool:
        real = self._near("real", found)
        return any(
            cue.first < found.first <= cue.stop + _SUPPOSING
            and not any(m.first <= cue.first < m.stop or cue.stop <= m.first <= found.first for m in real)
            and not self._between("now", found.first, found.stop + _JUST_BEFORE)
            for cue in self._near("before", found)
        )

    def _is_past(self, found: Found) -> bool:
        if self._story or self._between("settled", found.stop, len(self._keys)):
            return True
        for cue in self._near("behind", found):
            if 0 <= found.first - cue.stop < 2 and not self._is_span_of_time(cue):
                return True
        for cue in self._near("past", found):
            if cue.first < found.first:
                first, stop = cue.stop, found.stop + _JUST_BEFORE
                since = self._between("present", first, found.stop)
            else:
                first, stop = max(0, found.first - _JUST_BEFORE), cue.first
                since = self._between("present", first, stop) or self._between("real", found.stop, stop)
            began = self._between("began", cue.first - _JUST_BEFORE - 1, cue.first)
            if stop - first < _WINDOW and not (since or began or self._between("now", first, stop)):
                return True
        return False

    def _is_span_of_time(self, cue: Found) -> bool:
        """As in "a 2-hour history of", "a 60-year-old" and "the past hour"."""
        near = self._keys[max(0, cue.first - 1) : cue.stop + 2]
        return any(key in _UNITS for key in near)


def _is_denied(sentence: Read, found: Found, vocabulary: Vocabulary) -> bool:
    """A denial must be close by or lead a list: in a hurried message, "no" is often about something else."""
    start = max(0, found.first - _WINDOW)
    words = [*sentence.words[start : min(found.stop + _WINDOW, len(sentence.words) - 1)], sentence.words[-1]]
    span = (found.first - start, min(found.stop - start, len(words) - 1))
    before = sentence.line.keys[start : found.first]
    if span[0] >= span[1]:
        return False
    cue = assertions(words, [span], vocabulary.cues).aspects[0].get("negated")
    if not cue:
        return any(key in _DENIALS for key in before[-1:])
    last = cue.replace("'", "").replace("’", "").split()[-1]
    places = [
        n
        for n, word in enumerate(words[: span[0]])
        if word.text.lower().endswith(last[-1:]) and word.key[:3] == last[:3]
    ]
    if not places:
        return True
    between = before[places[-1] + 1 :]
    return len(between) <= _DENYING or any(key in _LISTING for key in between)
