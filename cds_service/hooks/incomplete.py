"""The card that keeps silence from looking like "all is well"."""

from collections import defaultdict
from collections.abc import Sequence

from agents.core.finding import MAX_SUMMARY, Unassessed
from agents.core.wording import counted, listed
from cds_service.hooks.cards import Card, bullets, plain_card
from cds_service.reasons import by_reader
from fhir_adapter.chart import Chart
from fhir_adapter.concepts import CONCEPTS
from fhir_adapter.sections import SECTION_LABELS, SECTIONS, Gap, Section

_OPENING = "Review incomplete: "
_CLOSING = "A missing card does not mean that all is well."
_WEIGHTIEST_FIRST: tuple[Section, ...] = ("labs", "vitals", "conditions", "encounters")
_FOR_ORDERS: tuple[Section, ...] = ("allergies", "medications")


def incomplete_card(
    chart: Chart, not_assessed: Sequence[Unassessed], trajectory: str, ordering: bool = False
) -> Card | None:
    """Says what could not be seen, read or checked; None if there is nothing of the kind."""
    if chart.patient.deceased:
        return None
    clauses, lines = [], []
    if failed := [item.reason for item in not_assessed if item.failed]:
        clauses.append(f"{counted(len(failed), 'check')} failed")
        for plain, technical in map(by_reader, failed):
            lines.append(f"{plain} For your support team: {technical}".strip() if technical else plain)
    if told := [item for item in not_assessed if item.told]:
        only = told[0].reason.rstrip(".")
        brief = len(told) == 1 and len(_OPENING + only) <= MAX_SUMMARY
        clauses.append(
            only[0].lower() + only[1:] if brief else f"{counted(len(told), 'item')} not fully checked"
        )
        lines += [item.reason for item in told]

    by_gap: dict[Gap, list[str]] = defaultdict(list)
    for section in dict.fromkeys((*(_FOR_ORDERS if ordering else ()), *_WEIGHTIEST_FIRST, *SECTIONS)):
        if gap := chart.gap(section):
            by_gap[gap].append(SECTION_LABELS[section])
    for state, clause, heading in (
        ("unavailable", "could not see {}", "Not seen"),
        ("partial", "saw only part of the {}", "Seen in part"),
    ):
        gaps = {gap.reason: labels for gap, labels in by_gap.items() if gap.state == state}
        if labels := [label for group in gaps.values() for label in group]:
            few = labels if len(labels) <= 3 else [*labels[:2], counted(len(labels) - 2, "other section")]
            clauses.append(clause.format(listed(few)))
            lines += [f"{heading}: {listed(group)} ({reason.rstrip('.')})." for reason, group in gaps.items()]

    if malformed := [item for item in chart.set_aside if item.reason == "malformed"]:
        clauses.append(
            f"{counted(len({item.source for item in malformed}), 'record')} could not be read in full"
        )
        lines += [f"{item.source[:160]}: {item.detail}" for item in malformed[:3]]
    # At a past time, later data is simply not there yet. In the present it means a wrong clock or zone.
    future = [s for s in chart.set_aside if s.reason == "future" and s.source.startswith("Observation/")]
    if chart.live and future:
        clauses.append(f"left out {counted(len(future), 'result')} dated in the future")
        names = sorted({CONCEPTS[item.concept].label for item in future if item.concept})
        examples = listed(names or [item.source[:160] for item in future[:3]])
        lines.append(f"Dated in the future, so not used: {examples}. A clock or time zone may be wrong.")

    if not clauses:
        return None
    while len(clauses) > 1 and len(_OPENING + "; ".join(clauses)) > MAX_SUMMARY:
        clauses.pop()
    detail = f"{bullets(lines)}\n\n{_CLOSING}"
    unread = any(item.source.startswith(("Allergy", "Medication")) for item in malformed)
    unchecked = ordering and (failed or unread or any(map(chart.gap, _FOR_ORDERS)))
    indicator = "warning" if unchecked or any(item.told == "warning" for item in told) else "info"
    return plain_card("incomplete", _OPENING + "; ".join(clauses), indicator, detail, trajectory)
