"""Drugs against one another: interactions, and duplicate therapy."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta

from msgspec.structs import replace

from agents.core.finding import SEVERITY_RANK, Severity
from agents.core.wording import capital, listed
from agents.knowledge.drugs.tables import Drugs, Interaction
from agents.tools.drugs.case import Case, Hazard, value_for, worst
from agents.tools.drugs.drug import Drug
from agents.tools.state import patient_state

__all__ = ["duplicates", "interactions"]

_LONG_STANDING = timedelta(days=90)
_OFTEN_REPEATED = ("sodium chloride", "glucose", "vaccine")

Use = tuple[Drug, str]
"""A drug, and one of its ingredients."""


def interactions(case: Case) -> Iterator[Hazard]:
    everything = [(drug, name) for drug in (*case.judged, *case.others) for name in drug.names]
    present = {name for _, name in everything}
    for rule in case.formulary.tables.interactions.values():
        if rule.drugs.isdisjoint(present) or rule.others.isdisjoint(present):
            continue
        thirds = _taken_among(case, rule.also_with)[:1] if rule.also_with else []
        if rule.also_with and not thirds:
            continue
        for ours, theirs in dict.fromkeys([(rule.drugs, rule.others), (rule.others, rule.drugs)]):
            uses = case.judged_among(ours, local=True)
            for use, other in _pairs(case, uses, [other for other in everything if other[1] in theirs]):
                # What a maker has put in one product is meant to be there.
                apart = other[0] is not use[0] and other[1] != use[1]
                if apart and (hazard := _interaction(case, rule, use, other, thirds)):
                    yield hazard


def _pairs(case: Case, uses: list[Use], others: list[Use]) -> Iterator[tuple[Use, Use]]:
    """Each use with each other, but for the pairs that could only repeat earlier ones.

    A chart may hold dozens of like orders for a drug. They give like hazards, which are merged, so it is
    enough that each meets the first two of every kind: one of those may be itself.
    """
    if uses and others:
        leading = [other for other, leads in zip(others, _leading(case, others), strict=True) if leads]
        for use, leads in zip(uses, _leading(case, uses), strict=True):
            yield from ((use, other) for other in (others if leads else leading))


def _leading(case: Case, uses: list[Use]) -> Iterator[bool]:
    seen: dict[object, int] = {}
    for drug, name in uses:
        resource, end = drug.source.partition("/")[0], drug.end if drug.role == "stopped" else None
        alike = replace(drug, source=resource, name="", start=None, end=end, episode="")
        kind = name, alike, _is_long_standing(case, drug)
        seen[kind] = seen.get(kind, 0) + 1
        yield seen[kind] <= 2


def _interaction(case: Case, rule: Interaction, use: Use, other: Use, thirds: list[Use]) -> Hazard | None:
    (drug, name), (partner, partners_name) = use, other
    if partner.role == "stopped":
        days = value_for(rule.lingers, partners_name)
        if not days or not partner.end or case.chart.as_of - partner.end > timedelta(days=days):
            return None
    signs = {sign: level for factor, level in rule.raised.items() if (sign := case.sign(factor))}
    severity, notes = worst((rule.severity, *signs.values())), [rule.mechanism]
    if not (drug.systemic and partner.systemic) and rule.local != rule.severity:
        severity, signs = rule.local, {}
        notes.append("Little is absorbed by this route.")
    elif any(_within_limit(rule, *each) for each in (use, other)):
        severity = "info"
        notes.append("This dose is within the limit.")
    elif rule.in_icu and patient_state(case.run).icu:
        severity = rule.in_icu
    elif severity == "critical" and not signs and _is_no_emergency(case, drug, partner):
        severity = "warning"
    if severity == "none":
        return None
    company = [partners_name, *(third for _, third in thirds)]
    state = {"stopped": " (recently stopped)", "held": " (on hold)"}.get(partner.role, "")
    briefs = list(dict.fromkeys(sign.brief for sign in signs))[:2]
    return Hazard(
        key="+".join(sorted((name, partners_name))),
        severity=severity,
        summary=f"{capital(name)} with {listed(company)}{state}: {'; '.join((rule.effect, *briefs))}",
        drugs=(drug.source, partner.source),
        evidence=(
            *(case.cite(each) for each in (drug, partner, *(third for third, _ in thirds))),
            *(item for sign in signs for item in sign.evidence),
        ),
        advice=rule.if_raised if signs and rule.if_raised else rule.management,
        notes=tuple(notes),
        basis=case.formulary.tables.sources.get(rule.source, rule.source),
        instead=tuple(sorted(value_for(rule.instead, name) or ())),
    )


def _taken_among(case: Case, drugs: Drugs) -> list[Use]:
    return [(drug, name) for drug in case.taken if drug.systemic for name in drug.names if name in drugs]


def _within_limit(rule: Interaction, drug: Drug, name: str) -> bool:
    limit = value_for(rule.unless_mg, name)
    if not limit:
        return False
    return any(i.name == name and i.mg_per_day and i.mg_per_day <= limit for i in drug.ingredients)


def _is_long_standing(case: Case, drug: Drug) -> bool:
    return drug.start is not None and case.chart.as_of - drug.start > _LONG_STANDING


def _is_no_emergency(case: Case, drug: Drug, partner: Drug) -> bool:
    """Nobody who merely opens a chart is interrupted for what is on hold, or has been borne for months."""
    settled = _is_long_standing(case, drug) and _is_long_standing(case, partner)
    return not case.ordering and (
        partner.role == "held" or (settled and not drug.as_needed and not partner.as_needed)
    )


def duplicates(case: Case) -> Iterator[Hazard]:
    for group_name, group in case.formulary.tables.duplicates.items():
        if not (uses := case.judged_among(group.drugs)):
            continue
        for use, other in _pairs(case, uses, _taken_among(case, group.drugs)):
            if other[0] is not use[0] and other[1] != use[1] and group.severity != "none":
                summary = f"Two {group.name or group_name.replace('-', ' ')}: {use[1]} and {other[1]}"
                yield _duplicate(case, use, other, summary, group.severity)
    orders = Counter(name for drug in case.taken for name in drug.names if name not in _OFTEN_REPEATED)
    judged, taken = (
        [(d, n) for d in ds for n in d.names if orders[n] > 1] for ds in (case.judged, case.taken)
    )
    for (drug, name), (twin, twins_name) in _pairs(case, judged, taken):
        twice = name == twins_name and twin is not drug
        if twice and ((drug.systemic and twin.systemic) or drug.route == twin.route):
            summary, severity = f"{capital(name)} is in two orders", _twice(case, drug, twin, name)
            yield _duplicate(case, (drug, name), (twin, name), summary, severity)


def _twice(case: Case, drug: Drug, other: Drug, name: str) -> Severity:
    """An ingredient hidden in another product is the danger. The same drug again is often meant."""
    if name not in case.formulary.covered or not drug.systemic:
        return "info"
    if set(drug.names) != set(other.names):
        return "warning"
    top_up = drug.single or other.single or drug.as_needed != other.as_needed
    renewal = not other.source.startswith("MedicationRequest/")
    return "warning" if case.ordering and not top_up and not renewal else "info"


def _duplicate(case: Case, use: Use, other: Use, summary: str, severity: Severity) -> Hazard:
    if not case.ordering and SEVERITY_RANK[severity] > SEVERITY_RANK["warning"]:
        severity = "warning" if _is_no_emergency(case, use[0], other[0]) else severity
    return Hazard(
        key="+".join(sorted({use[1], other[1]})),
        severity=severity,
        summary=summary,
        drugs=(use[0].source, other[0].source),
        evidence=(case.cite(use[0]), case.cite(other[0])),
        advice="If one replaces the other, consider stopping the older order.",
        basis="Chartside's drug classes",
    )
