"""Cards and results in a terminal. Nothing from a chart is taken as markup or as a control sequence."""

import html
import re
import sys
from collections import Counter
from collections.abc import Iterable

import msgspec
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from agents.core.wording import listed
from cds_service.assessment import Assessment
from cds_service.hooks.cards import EXTENSION, Card
from cds_service.hooks.markdown import one_line
from fhir_adapter.chart import Chart

_STYLES = {"critical": "bold white on red", "warning": "bold yellow", "info": "bold blue", "none": "dim"}
_ESCAPED_OR_BOLD = re.compile(r"\\(.)|\*\*")


def console() -> Console:
    width = None if sys.stdout.isatty() else 120
    return Console(width=width, markup=False, emoji=False, highlight=False)


def print_json(content: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(content) + b"\n")
    sys.stdout.flush()


def safe_lines(text: str) -> list[str]:
    """Each with its indent, and without control characters."""
    return [" " * (len(line) - len(line.lstrip())) + one_line(line) for line in text.splitlines()]


def print_rows(out: Console, rows: Iterable[tuple[str | Text, str | Text]]) -> None:
    """Labels on the left, and their text wrapping on the right."""
    table = Table.grid(padding=(0, 2))
    table.add_column(min_width=12, no_wrap=True, style="dim")
    table.add_column(overflow="fold")
    for label, text in rows:
        table.add_row(label, text if isinstance(text, Text) else Text(one_line(text)))
    for line in out.render_lines(Padding(table, (0, 0, 0, 2)), pad=False):
        row = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        row.rstrip()
        out.print(row, soft_wrap=True)


def card_rows(cards: Iterable[Card]) -> list[tuple[str | Text, str | Text]]:
    rows: list[tuple[str | Text, str | Text]] = []
    for card in cards:
        indicator = Text(card["indicator"].upper(), f"not dim {_STYLES[card['indicator']]}")
        rows.append((indicator, Text(card["summary"], "bold")))
        lines = filter(None, card.get("detail", "").splitlines())
        rows += [("", html.unescape(_ESCAPED_OR_BOLD.sub(r"\1", line))) for line in lines]
        rows += [("", Text(f"[ {one_line(s['label'])} ]", "cyan")) for s in card.get("suggestions", ())]
        rows += [("", Text(card["source"]["label"], "dim")), ("", "")]
    return rows


def print_assessment(out: Console, assessment: Assessment, recorded: bool = True, but: str = "") -> None:
    """`but` is the id of a finding whose card is left out."""
    chart, result = assessment.chart, assessment.result
    out.print(Text(f"{_who(chart)}, as of {chart.local(chart.as_of):%Y-%m-%d %H:%M %Z}", "bold underline"))
    rows = card_rows(c for c in assessment.cards if c["extension"][EXTENSION]["id"] != but) or [
        ("No cards", "")
    ]
    rows += [("No card for", finding.summary) for finding in result.findings if finding.severity == "none"]
    summaries = {(finding.id, finding.key): finding.summary for finding in result.findings}
    rows += [(f"Held: {w.why}", summaries[w.id, w.key]) for w in assessment.withheld if w.why != "beyond-cap"]
    by_reason: dict[tuple[bool, str], list[str]] = {}
    for item in result.not_assessed:
        by_reason.setdefault((item.failed, item.reason), []).append(item.id)
    rows += [
        ("Failed" if failed else "Not assessed", f"{', '.join(ids)}: {reason}")
        for (failed, reason), ids in by_reason.items()
    ]
    if reasons := Counter(item.reason for item in chart.set_aside):
        rows.append(("Set aside", listed([f"{count} {reason}" for reason, count in reasons.most_common()])))
    if recorded:
        rows.append(("Trajectory", assessment.id))
    print_rows(out, rows)
    out.print()


def _who(chart: Chart) -> str:
    patient, age = chart.patient, chart.age()
    facts = [patient.name, patient.sex, None if age is None or patient.deceased else f"age {int(age)}"]
    return one_line(", ".join(filter(None, [f"Patient {patient.id}", *facts])))
