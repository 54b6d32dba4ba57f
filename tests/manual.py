"""The manual's pages, as their links, headings, blocks and commands."""

import re
import shlex
from functools import cache
from itertools import groupby
from pathlib import Path
from string import Template
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])

_MARKDOWN = MarkdownIt("commonmark").enable("table")
_SEPARATORS = {"|", "||", "&", "&&", ";", "(", ")"}


class Block(NamedTuple):
    page: str
    language: str
    title: str
    text: str


class Command(NamedTuple):
    arguments: list[str]
    """What follows `chartside`."""
    files: dict[str, str]
    """Those of `<` and `>`."""


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@cache
def links(page):
    inline = (child for token in _MARKDOWN.parse(page.read_text()) for child in token.children or ())
    return [target for child in inline if (target := child.attrGet("href") or child.attrGet("src"))]


@cache
def anchors(page):
    """As GitHub makes them from headings."""
    tokens = _MARKDOWN.parse(page.read_text())
    titles = (tokens[n + 1].content for n, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def blocks(*languages):
    pattern = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)
    found = (Block(name_of(page), *parts) for page in PAGES for parts in pattern.findall(page.read_text()))
    return [block for block in found if block.language in languages]


def commands(block):
    """Each call of `chartside`, also behind `docker compose exec`, with the block's variables filled in."""
    text = block.text.replace("\\\n", " ")
    text = Template(text).safe_substitute(dict(re.findall(r"^(\w+)=(\S+)$", text, re.MULTILINE)))
    lines = re.findall(r"^\$ (.*)", text, re.MULTILINE) if block.language == "console" else text.splitlines()
    for line in lines:
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        for _, part in groupby(lexer, _SEPARATORS.__contains__):
            words = list(part)
            start = next((n for n, word in enumerate(words) if _is_the_program(words, n)), None)
            if start is not None:
                yield _redirected(words[start + 1 :])


def _is_the_program(words, n):
    """The database and its user have the same name."""
    first = next((word for word in words if "=" not in word), "")
    if first == "docker":
        return words[n] == "chartside" and not {"postgres", "redis"} & set(words)
    return Path(words[n]).name == "chartside" and first in (words[n], "sudo", "env")


def _redirected(words):
    arguments, files, rest = [], {}, iter(words)
    for word in rest:
        if word in ("<", ">", ">>"):
            files[word[0]] = next(rest)
        else:
            arguments.append(word)
    return Command(arguments, files)
