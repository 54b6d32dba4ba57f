"""A differential in a terminal."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from rich.text import Text

from agents.core.model import NO_MODEL
from agents.core.wording import capital, number
from agents.pipelines.differential.report import Danger, Diagnosis, Report
from cds_service.cli.printing import console, print_rows
from cds_service.hooks.markdown import one_line

Row = tuple[str | Text, str | Text]

_STYLES = {"emergency": "bold white on red", "urgent": "bold yellow"}
_LISTED = 5
_PARTS = {
    "mechanism": "What it is",
    "criteria": "How it is told",
    "match": "How it fits",
    "alternatives": "The others",
    "evidence": "Sources",
    "confidence": "How sure",
}


def print_report(answered: dict[str, Any], plain: bool, brief: bool = False) -> None:
    """`brief` gives one line, for a batch."""
    report = msgspec.convert(answered, Report)
    if brief:
        names = "; ".join(own.name for own in (report.diagnoses or ())[:3])
        said = " ".join(filter(None, [report.reason, report.nothing_fits, names]))
        return print(f"{answered['line']:>4}  {report.triage or '-':<9}  {one_line(said)}")
    out = console()
    print_rows(out, _overview(report, plain))
    leaders = [own for own in report.diagnoses or () if own.explanation]
    for own in leaders:
        out.print(Text(f"\n{_title(own, plain)}", "bold underline"))
        print_rows(out, _explained(own, plain))
    rows = [*_each("Note", _notes(report)), *_each("Limits", filter(None, [report.limits]))]
    if report.diagnoses is not None:
        out.print()
    print_rows(out, [*rows, *_each("Trajectory", filter(None, [answered.get("trajectory")]))])
    return None


def _overview(report: Report, plain: bool) -> Iterator[Row]:
    if report.advice:
        level = Text(
            (report.triage or "not known").upper(), f"not dim {_STYLES.get(report.triage or '', 'bold')}"
        )
        yield level, Text(report.advice, "bold")
        yield from _each("", report.triage_reasons)
    if report.reason:
        yield "No answer", report.reason
        return
    if report.must_not_miss is None:
        return
    if (who := report.patient) and (who.about or who.sex or who.age is not None):
        age = None if who.age is None else f"age {number(who.age, 2) if who.age < 2 else int(who.age)}"
        yield "Patient", ", ".join(filter(None, [who.about, who.sex, age]))
    told = [own for own in report.findings if own.present or "/" not in own.source]
    for label, there in (("Present", True), ("Absent", False)):
        if names := [own.name for own in told if own.present == there]:
            yield label, "; ".join(names)
    if report.nothing_fits:
        yield "No clear fit", report.nothing_fits
    ranked = (
        f"{place}. {_title(own, plain)}{'' if plain else f', score {own.score:.2f}'}. {own.note}"
        for place, own in enumerate((report.diagnoses or ())[:_LISTED], 1)
    )
    yield from _each("Nearest" if report.nothing_fits else "Could be", ranked)
    dangers = [_danger(d, plain) for d in report.must_not_miss or ()]
    yield from _each("Must not miss", dangers or ["Nothing in the knowledge base, which rules nothing out."])
    if report.unexplained and not report.nothing_fits:
        yield "Unexplained", "; ".join(report.unexplained)
    yield from _each("Ask next", report.questions or ())


def _explained(own: Diagnosis, plain: bool) -> Iterator[Row]:
    for part, label in _PARTS.items():
        yield label if plain else capital(part), getattr(own.explanation, part)
        if part == "evidence":
            yield from _each(
                "", (f'"{p.text}" ({", ".join(filter(None, [p.citation, p.url]))})' for p in own.passages)
            )
    for label, items in (
        ("Tests", own.tests),
        ("Treatments", own.treatments),
        ("Precautions", own.precautions),
    ):
        yield label, "; ".join(items)


def _notes(report: Report) -> Iterator[str]:
    yield from report.notes
    if (model := report.model) and model.used:
        yield f"A language model's ranking counts for {model.weight:.0%} of each score."
    elif model and model.reason != NO_MODEL:
        yield model.reason


def _danger(own: Danger, plain: bool) -> str:
    if plain and _repeats(own):
        return own.name
    return f"{own.name}: {own.lay if plain else '; '.join(own.tests[:2])}"


def _repeats(own: Danger | Diagnosis) -> bool:
    return own.lay.lower().removeprefix("a ").removeprefix("an ") == own.name.lower()


def _title(own: Diagnosis, plain: bool) -> str:
    if plain and _repeats(own):
        return own.name
    return f"{own.name} ({own.lay if plain and own.lay else own.icd10})"


def _each(label: str, lines: Iterable[str]) -> list[Row]:
    return [("" if place else label, line) for place, line in enumerate(lines)]
