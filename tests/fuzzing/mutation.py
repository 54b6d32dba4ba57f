"""Damage to valid input that keeps most of its structure, so that it gets past the first check."""

import base64
import gzip
import json
import re
from random import Random

NUMBERS = [0, -1, 1, 0.5, 1e-320, 1e-9, 1e9, 1e308, -1e308, 2**31, 2**63, 2**64, 10**30, 10**400]
TIMES = [
    "0001-01-01", "0001-01-01T00:00:00+14:00", "1000", "1969-12-31T23:59:60Z", "2026", "2026-02",
    "2026-02-30", "2026-03-01", "2026-03-01T08:00:00Z", "2026-03-08T02:30:00", "2027-01-01",
    "8999-12-31T23:59:59-14:00", "9999", "9999-12-31", "9999-12-31T23:59:59-14:00",
]  # fmt: skip
PIECES = [
    *" \t\n\r\x00\x1f\x7f\x85\xa0\u200b\u2028\u202e\ufeff\ud800\udfff😀İßǅſK\u0301٣²½①１",
    *".,:;-–/\\*^%#&?!|'\"`<>=()[]{}_+~@$",
    "0", "1", "00", "0.0", "1e999", "1e-999", "9" * 400, "9" * 5000, "1/0", "0/0", "NaN", "inf",
    "10*", "10^400", "\r\n", "\n\n", "{{7*7}}", "%s", "%00", "</p>", "<!--", "&#0;", "&#x110000;",
    "' OR '", " and ", " no ", " to ",
]  # fmt: skip
SHAPES = [None, True, "", " ", "#", [], [None], [[]], ["x"], {}, {"x": {}}, [{}, {}]]
JUNK = [*SHAPES, *NUMBERS, *TIMES, "NaN", "inf", "\ud800", "\x00", "9" * 5000]

_TIME = re.compile(r"\d{4}-\d\d-\d\d")
_TOKENS = re.compile(r"\d+(?:\.\d+)?|[^\W\d]+|.", re.DOTALL)
_OWN_SERVER = re.compile(r"http://127\.0\.0\.1:\d+/")


def paths(value, path=()):
    """Of everything inside some JSON."""
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from paths(child, (*path, key))


def at(value, path):
    for key in path:
        value = value[key]
    return value


def replaced(original, path, value):
    """A copy with that value at that path, or with nothing there if it is `...`. The rest is shared."""
    if not path:
        return value
    copy = original.copy()
    if value is ... and len(path) == 1:
        del copy[path[0]]
    else:
        copy[path[0]] = replaced(original[path[0]], path[1:], value)
    return copy


class Mutator(Random):
    """A seed gives the same changes every time. `longest` is about how many characters one change may add."""

    def __init__(self, seed, longest):
        super().__init__(seed)
        self.longest, self.changes = longest, []

    def text(self, text):
        """Words dropped, swapped or replaced, and short runs repeated, as blows up a regular expression."""
        kept = server[0] if (server := _OWN_SERVER.match(text)) else ""  # never another host or port
        tokens = _TOKENS.findall(text[len(kept) :]) or [""]
        for _ in range(self.choice((1, 1, 2, 4))):
            start = self.randrange(len(tokens))
            end, kind = start + self.randint(1, 4), self.randrange(7)
            if kind == 0:
                tokens[start:end] = [""]
            elif kind == 1:
                tokens[start] = self.choice(tokens)
            elif kind == 2:
                tokens[start] += self.choice(PIECES)
            elif kind == 3:
                start = self.choice([n for n, token in enumerate(tokens) if token[:1].isdigit()] or [start])
                tokens[start] = self.choice([*map(str, NUMBERS), *"٣²½", "9" * 5000])
            elif kind == 4:
                tokens[start:] = [self.choice(PIECES)]
            else:
                run = "".join(tokens[start:end]) if kind == 5 else self.choice((" ", "\n", *PIECES[:50]))
                tokens[start] = run * (self._length() // max(len(run), 1)) + tokens[start]
        return self._noted("text", kept + "".join(tokens))

    def binary(self, data):
        return self.text(data.decode("latin-1")).encode("latin-1", "ignore")

    def json(self, document):
        for _ in range(self.choice((1, 1, 2, 3))):
            if not (everywhere := list(paths(document))):
                break
            path = self._place(everywhere)
            value = self._changed(document, path, everywhere)
            document = replaced(document, path, self._noted("/".join(map(str, path)), value))
        return document

    def body(self, document):
        """Mostly well-formed JSON with odd values; now and then, broken as JSON or as UTF-8."""
        kind = self.randrange(20)
        if kind > 2:
            return json.dumps(self.json(document), ensure_ascii=kind > 5).encode(errors="surrogatepass")
        marked = json.dumps(replaced(document, self.choice(list(paths(document))), "@@"))
        depth = self.choice((90, 101, 2000, self.longest))
        broken = ["[" * depth + "]" * depth, '{"a":' * depth + "1" + "}" * depth, "9" * 5000, "1e999", "NaN"]
        whole = marked.replace('"@@"', self._noted("raw", self.choice([*broken, '"\\ud83d"', '"\\', ""])))
        return whole.encode(self.choice(("utf-8", "utf-8", "utf-8-sig", "utf-16")))

    def _place(self, everywhere):
        """Each field's name is as likely as another, however many Observations there are."""
        by_name = {}
        for path in everywhere:
            by_name.setdefault(tuple(key for key in path[-3:] if isinstance(key, str)), []).append(path)
        return self.choice(self.choice(list(by_name.values())))

    def _changed(self, document, path, everywhere):
        value, kind = at(document, path), self.randrange(10)
        if kind == 0:
            return ...
        if kind == 1:
            return self.choice(JUNK)
        if kind == 2:  # what belongs elsewhere, such as another resource's id, which may make a cycle
            other = at(document, self.choice([own for own in everywhere if own[-1] == path[-1]]))
            return value if isinstance(other, str) and "://" in other else other
        if isinstance(value, int | float):
            return self.choice([*NUMBERS, value * 10, -value, str(value)])
        if isinstance(value, list) and value:
            return value * max(self._length() // len(json.dumps(value)), 2)
        if not isinstance(value, str):
            return self.choice(SHAPES)
        if path[-1] == "data":
            return self._attachment(value)
        return self.choice(TIMES) if _TIME.match(value) and kind > 4 else self.text(value)

    def _attachment(self, data):
        plain = base64.b64decode(data + "==") if re.fullmatch(r"([\w+/]{4})*", data.rstrip("=") * 4) else b""
        kind = self.randrange(8)
        if kind == 0:
            content = gzip.compress(b"0" * 100 * self.longest, 1, mtime=0)
        else:
            text = self.text(plain.decode(errors="replace"))
            content = text.encode("utf-16" if kind == 1 else "utf-8", "surrogatepass")
        return base64.b64encode(content).decode()

    def _length(self):
        return self.choice((30, 300, 1500, self.longest // 10, self.longest))

    def _noted(self, where, value):
        shown = re.sub(r"(.{1,30}?)\1{9,}", r"«\1»…", ascii(value)[:3000])
        self.changes.append(f"{where} = {shown[:300]} ({len(str(value)):,} characters)")
        return value


class Undamaged(Mutator):
    """It changes nothing, and so shows that what a target starts from is valid."""

    def text(self, text):
        return text

    def json(self, document):
        return document

    def body(self, document):
        return json.dumps(document).encode()
