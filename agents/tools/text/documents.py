"""What the text tools read: a given text, or the chart's notes and reports."""

import html
import re
from datetime import datetime
from typing import NamedTuple

from agents.core.errors import BadCall, MissingData, NotApplicable
from agents.core.wording import listed, unseen
from fhir_adapter.chart import Chart
from fhir_adapter.sections import Section
from fhir_adapter.timeline import Attachment, Note, Observation, Report

__all__ = [
    "GIVEN",
    "Document",
    "documents",
    "is_english",
    "is_written",
    "of_report",
    "plain_text",
    "without_question",
]

GIVEN = "text"
"""The source of a text that the caller gave."""
MOST_CHARACTERS = 200_000

_SECTIONS: tuple[Section, ...] = ("notes", "reports")
# "Indication: rule out pneumothorax" is the referrer's question, not the radiologist's answer.
_QUESTION = re.compile(
    r"\b(?:indications?|history|clinical (?:details|information|question)|reason for \w+)\s*:\s*"
    r".{0,400}?(?:(?=\b(?:findings?|impression|conclusion|comparison|technique|report)\s*:)"
    r"|\n|\.\s(?!.{0,400}?\bfindings?\s*:)|$)",
    re.IGNORECASE,
)
_ENGLISH = re.compile(r"\b(?:the|of|and|with|is|are|for|to|my|has|have|was|not|or|at|i|it)\b")
_FOREIGN = re.compile(
    r"\b(?:de|la|el|los|las|del|en|con|se|una?|que|y|tengo|les?|des|du|une|est|et|dans|avec|je|j'ai"
    r"|der|das|und|mit|keine?|ist|ich|eine?|nicht|di|il|che|uma|não|het|een|geen)\b"
)


class Document(NamedTuple):
    source: str
    text: str
    title: str = ""
    time: datetime | None = None
    whole: bool = True
    """Whether all of its text could be seen."""


def documents(chart: Chart, text: str | None, source: str | None) -> tuple[list[Document], tuple[str, ...]]:
    """What to read, newest first, and sentences on what could not be. Raises BadCall and NotAssessed."""
    if text is not None:
        if source:
            raise BadCall("Give either text or source, not both.")
        return [_given(text)], ()
    results = {o.source: o for o in chart.observations}
    found = [*map(_of_note, chart.notes), *(of_report(r, results) for r in chart.reports if is_written(r))]
    found.sort(key=lambda d: d.time.timestamp() if d.time else float("-inf"), reverse=True)
    if source and not (found := [d for d in found if d.source == source]):
        raise BadCall(
            "The chart has no note or report of that source. One looks like 'DocumentReference/n1'."
        )
    read: dict[str, Document] = {}
    unread: dict[str, list[str]] = {}
    room = MOST_CHARACTERS
    for document in found:
        why = "" if document.whole else "Not all of the text could be seen"
        if not is_english(document.text):
            why = "Not in English"
        elif document.text.strip() and document.text not in read:
            why = "Beyond the limit on length" if len(document.text) > room else why
            if room > 0:
                read[document.text] = document._replace(text=document.text[:room])
            room -= len(document.text)
        if why:
            unread.setdefault(why, []).append(document.source)
    notes = [] if source else [*unseen(chart, _SECTIONS)]
    for why, sources in unread.items():
        notes.append(f"{why}: {listed(sources[:5] + [f'{len(sources) - 5} more'] * (len(sources) > 5))}.")
    if not read:
        raise MissingData(" ".join(["No text was given, and no note or report has any to read.", *notes]))
    return list(read.values()), tuple(notes)


def is_written(report: Report) -> bool:
    return report.status not in ("registered", "cancelled")


def of_report(report: Report, observations: dict[str, Observation]) -> Document:
    """Its conclusion, its attachments, and those of its results that are in words."""
    forms = _forms(report.attachments)
    results = [observations[source] for source in report.results if source in observations]
    conclusion = report.conclusion.strip()
    own = [*forms, *(f"{o.code.label}: {o.answer.label}" for o in results if o.answer.label)]
    own += [conclusion] if conclusion and not any(conclusion in form for form in forms) else []
    # Attachments are one report in several formats, so any one of them is all of it.
    whole = bool(forms or (not report.attachments and (conclusion or report.results)))
    return Document(report.source, "\n\n".join(own), report.code.label, report.time, whole)


def without_question(text: str) -> str:
    """A report without its indication and history, which are the referrer's words."""
    return _QUESTION.sub(" .\n", text)


def is_english(text: str) -> bool:
    """False only when it is plainly in another language or script."""
    sample = text[:2000].lower()
    letters = [] if sample.isascii() else [c for c in sample if c.isalpha()]
    if sum(c > "\u024f" for c in letters) * 2 > len(letters):
        return False
    foreign = set(_FOREIGN.findall(sample))
    return len(foreign) < 2 or len(foreign) <= len(_ENGLISH.findall(sample))


def _given(text: str) -> Document:
    if not any(character.isalpha() for character in text):
        raise BadCall("The text has no words.")
    if len(text) > MOST_CHARACTERS:
        raise BadCall(f"The text has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}.")
    if not is_english(text):
        raise NotApplicable("The text does not seem to be in English, and only English is read.")
    return Document(GIVEN, text)


def _of_note(note: Note) -> Document:
    forms = _forms(note.attachments)
    return Document(
        note.source, "\n\n".join(forms), note.kind.label or note.description, note.time, bool(forms)
    )


def _forms(attachments: tuple[Attachment, ...]) -> list[str]:
    texts = (text for form in attachments if (text := plain_text(form)).strip())
    return list({" ".join(text.split()): text for text in texts}.values())


def plain_text(form: Attachment) -> str:
    text = form.text or ""
    if text.lstrip().startswith("{\\rtf"):
        text = re.sub(r"\\(?:par|line)\b ?", "\n", re.sub(r"[\r\n]", "", text))
        text = re.sub(r"\{\\(?:\*|fonttbl|colortbl)(?:[^{}]|\{[^{}]*\})*\}", "", text.replace("\n", "\0"))
        return re.sub(r"\\'[0-9a-f]{2}|\\[a-z]+-?\d* ?|[{}]", "", text).replace("\0", "\n")
    if not re.search("html|xml", form.content_type, re.IGNORECASE):
        return text
    lines = re.sub(r"(?i)</(?:p|div|li|tr|h\d)>|<br\s*/?>", "\n", text)
    return html.unescape(re.sub(r"<[^<>]*>", " ", lines))
