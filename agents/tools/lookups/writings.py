"""Radiology reports and notes."""

import re

from agents.core.tool import tool
from agents.tools.lookups.extract import (
    About,
    Days,
    Extract,
    Line,
    brief,
    dated,
    extract,
    is_about,
    is_recent,
)
from agents.tools.text.documents import of_report, plain_text
from fhir_adapter.chart import Chart
from fhir_adapter.timeline import Report

__all__ = ["is_radiology", "notes", "radiology"]

_RADIOLOGY = re.compile(
    r"radiolog|radiograph|imaging|x-? ?ray|ultraso|sonogra|tomogra|mammogra|angiogra|magnetic resonance|"
    r"\b(rad|ct|cta|mri?|xr|cxr|us|pet|views?|nmr|nms|rus|lp29684-5)\b",
    re.IGNORECASE,
)
_CONCLUSION = re.compile(r"\b(?:impression|conclusions?|assessment(?: and plan)?)\s*:", re.IGNORECASE)
_UNREAD = "its text could not be read"
_LONGEST, _MOST = 600, 8


@tool(group="chart")
def radiology(chart: Chart, about: About = (), days: Days = 730) -> Extract:
    """Radiology reports, newest first, each with its conclusion in its own words."""
    lines, results = [], {item.source: item for item in chart.observations}
    for report in reversed(chart.reports):
        if is_radiology(report) and is_recent(chart, report.time, days):
            read = of_report(report, results)
            if is_about(about, report.code.label, read.text) or not read.text.strip():
                state = "" if report.status == "final" else f" ({report.status or 'status unknown'})"
                said = _quoted(report.conclusion or read.text, ())
                if not is_about(about, report.code.label, said) and read.text.strip():
                    said += f" On what was asked: {_quoted(read.text, about)}"
                said += " Not all of it could be read." * (bool(read.text.strip()) and not read.whole)
                title = brief(report.code.label or "Report", 80)
                lines.append(Line(f"{title}, {dated(chart, report.time)}{state}: {said}", (report.source,)))
    return extract(chart, lines, f"such radiology report in {days} days", ("reports",), most=_MOST)


@tool(group="chart")
def notes(chart: Chart, about: About = (), days: Days = 365) -> Extract:
    """Clinical notes, newest first, each with its sentences on what is asked, or else its assessment."""
    lines = []
    for note in reversed(chart.notes):
        title = note.kind.label or note.description or "Note"
        text = next(filter(str.strip, map(plain_text, note.attachments)), "")
        if is_recent(chart, note.time, days) and (is_about(about, title, note.description, text) or not text):
            lines.append(
                Line(f"{brief(title, 80)}, {dated(chart, note.time)}: {_quoted(text, about)}", (note.source,))
            )
    return extract(chart, lines, f"such note in {days} days", ("notes",), most=_MOST)


def is_radiology(report: Report) -> bool:
    words = (report.code.label, report.category.label, *(code.code for code in report.category.codes))
    return bool(report.studies or _RADIOLOGY.search(" ".join(words)))


def _quoted(text: str, about: About) -> str:
    if not text.strip():
        return _UNREAD
    sentences = [s for s in re.split(r"(?<=[.!?])\s+|\n\s*\n", text) if about and is_about(about, s)]
    conclusion = _CONCLUSION.search(text)
    return f'"{brief(" … ".join(sentences) or text[conclusion.start() if conclusion else 0 :], _LONGEST)}"'
