"""What a finding rests on, as lines that each lead to their source."""

from typing import NamedTuple

from agents.core.finding import Finding
from agents.core.wording import cite, day, shortened
from fhir_adapter import timeline
from fhir_adapter.chart import Chart
from fhir_adapter.timeline import Item, Measurement

__all__ = ["Citation", "citations"]

_LONGEST = 120


class Citation(NamedTuple):
    text: str
    source: str
    told: bool
    """Whether the finding has its own words for it. The rest it only cites."""


def citations(chart: Chart, finding: Finding) -> list[Citation]:
    told = [Citation(item.text, item.source, True) for item in finding.evidence if item.text]
    names: dict[str, list[str]] = {s: [] for s in finding.sources if all(s != line.source for line in told)}
    for item in (*chart.items(), *chart.set_aside):
        if item.source in names:
            names[item.source].append(_name(chart, item))
    rest = (Citation("; ".join(own[:3]) or source, source, False) for source, own in names.items())
    return [*told, *rest]


def _name(chart: Chart, item: Item | Measurement) -> str:
    match item:
        case Measurement():
            return cite(chart, item).text
        case timeline.Patient():
            return "The patient's age and sex"
        case timeline.SetAside():
            return f"Not used: {item.detail}"
        case timeline.Observation():
            value = (
                item.answer.label
                if item.number is None
                else f"{item.comparator or ''}{item.number:g} {item.unit}"
            )
            kind, name, time = "Result", f"{item.code.label} {value}", item.time
        case timeline.Encounter():
            kind, name, time = "Encounter", item.kind.label or item.setting.label, item.start
        case timeline.Condition():
            kind, name, time = "Condition", item.code.label, item.onset or item.recorded
        case timeline.Medication():
            kind, name, time = "Medication", item.drug.label, item.start
        case timeline.Allergy():
            kind, name, time = "Allergy", item.substance.label, item.recorded
        case timeline.Procedure() | timeline.Order():
            kind, name, time = type(item).__name__, item.code.label, item.start
        case timeline.Report():
            kind, name, time = "Report", item.code.label, item.time
        case timeline.Note():
            kind, name, time = "Note", item.description or item.kind.label, item.time
        case timeline.Study():
            kind, name, time = "Imaging study", item.description, item.time
        case _:
            return item.source
    named = f"{kind}: {shortened(name, _LONGEST)}" if name.strip() else kind
    return f"{named}, {day(chart, time)}" if time else named
