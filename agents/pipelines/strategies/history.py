"""The patient summary: only what the chart shows to have been known on admission to intensive care."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, time, timedelta

from agents.core.wording import shortened
from agents.tools.text.documents import plain_text
from fhir_adapter.chart import Chart
from fhir_adapter.timeline import Condition, Procedure

_MOST_LISTED = 40
_LONGEST_SECTION = 800
_UNFOUNDED = ("refuted", "differential", "entered-in-error")
_SECTION = re.compile(
    r"^[ \t#*]*(?:past |previous )?(medical|surgical|family) history[ \t*]*(?::|$)\s*?"
    r"(\S.*?)(?=\n\s*\n|\n[ \t#*]*[a-z][a-z /]{1,40}:[ \t*]*(?:\n|\Z)|\n[ \t#*]*[a-z ]{1,30} history\b|\Z)",
    re.IGNORECASE | re.MULTILINE | re.DOTALL,
)


def summary_at(chart: Chart, admitted: datetime) -> str:
    """Age, sex and histories. Whatever has no date to show that it was known by then is left out."""
    age = chart.age(admitted)
    lines = [
        f"Age: {'not recorded' if age is None else int(age)}. Sex: {chart.patient.sex or 'not recorded'}."
    ]
    conditions = (c.code.label for c in chart.conditions if _was_known(chart, c, admitted))
    procedures = (p.code.label for p in chart.procedures if _was_done(chart, p, admitted))
    for title, names in (("Conditions", conditions), ("Procedures", procedures)):
        if listed := _listed(names):
            lines.append(f"{title}: {listed}.")
    lines += (f"{kind} history: {text}" for kind, text in dict(_histories(chart, admitted)).items())
    return "\n".join(lines)


def _was_known(chart: Chart, condition: Condition, admitted: datetime) -> bool:
    """An onset is no proof: diagnoses that are coded at discharge are often dated back to admission."""
    if condition.verification in _UNFOUNDED:
        return False
    earlier_visit = _had_ended(chart, condition.encounter, admitted)
    if condition.recorded is None:
        return earlier_visit
    billed = "encounter-diagnosis" in condition.categories and not earlier_visit
    return not billed and _is_before(chart, condition.recorded, admitted)


def _was_done(chart: Chart, procedure: Procedure, admitted: datetime) -> bool:
    """An ICD code is given at discharge and dated by its start: "ventilation for 96 hours or more"."""
    coded_later = any("icd" in code.system.lower() for code in procedure.code.codes)
    if procedure.status != "completed" or (
        coded_later and not _had_ended(chart, procedure.encounter, admitted)
    ):
        return False
    return _is_before(chart, procedure.end or procedure.start, admitted)


def _had_ended(chart: Chart, visit: str | None, admitted: datetime) -> bool:
    """An emergency visit that is part of this admission is coded with it."""
    ended = {e.source: e.part_of for e in chart.encounters if _is_before(chart, e.end, admitted)}
    return visit in ended and ended[visit] in (None, *ended)


def _is_before(chart: Chart, moment: datetime | None, admitted: datetime) -> bool:
    """Midnight may stand for any time of that day."""
    if moment is None:
        return False
    return moment + timedelta(days=chart.local(moment).time() == time()) <= admitted


def _listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(shortened(name, 100) for name in names if name.strip()))
    earlier = len(distinct) - _MOST_LISTED
    return "; ".join(distinct[-_MOST_LISTED:]) + (f"; and {earlier} earlier" if earlier > 0 else "")


def _histories(chart: Chart, admitted: datetime) -> Iterator[tuple[str, str]]:
    """The history sections of the notes that were written by then, oldest first."""
    for note in chart.notes:
        if _is_before(chart, note.time, admitted):
            for text in map(plain_text, note.attachments):
                for kind, section in _SECTION.findall(text.replace("\r\n", "\n")):
                    yield kind.capitalize(), shortened(section, _LONGEST_SECTION)
