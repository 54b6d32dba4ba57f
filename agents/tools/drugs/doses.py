"""The few maximum doses that are checked."""

from collections.abc import Iterator
from datetime import timedelta
from math import inf

from agents.core.finding import Evidence, Severity
from agents.core.wording import capital, cite, listed
from agents.knowledge.drugs.tables import Maximum
from agents.tools.drugs.case import Case, Hazard, Unchecked, in_mg
from agents.tools.drugs.drug import Drug
from agents.tools.kidney import ADULT

__all__ = ["maximum_doses"]

_WEIGHT_COUNTS_FOR, _FULL_DOSE_WEIGHT = timedelta(days=180), 50
_SPLIT_WEEKLY_DOSE = 3 / 7 + 1e-3
"""A weekly dose may be given in three parts."""


def maximum_doses(case: Case) -> Iterator[Hazard | Unchecked]:
    checked = []
    for rule in case.formulary.tables.maximum.values():
        for drug, name in case.judged_among(rule.drugs):
            checked.append(drug)
            if hazard := _too_often(case, rule, drug, name) or _too_much(case, rule, drug, name):
                yield hazard
            elif rule.weekly and drug.is_draft and not drug.doses_per_day:
                yield Unchecked(
                    f"The draft does not say how often {name} is taken: usually once a week.", "info"
                )
            elif not drug.is_given_by(rule.routes):
                yield Unchecked(f"No maximum dose is held for {name} by this route.")
            elif any(d.part(name).mg_per_day is None for d in case.sources_of(name)):
                yield Unchecked(f"The daily dose of {name} could not be told, so it was not checked.")
            elif (age := case.chart.age()) is not None and age < ADULT and not _by_weight(case, rule):
                reason = f"The dose of {name} was checked only against an adult's maximum."
                yield Unchecked(reason, "info" if drug.is_draft else None)
    if others := [drug.name for drug in case.judged if drug.is_draft and drug.names and drug not in checked]:
        yield Unchecked(f"No maximum dose is held for {listed(others)}.")


def _too_often(case: Case, rule: Maximum, drug: Drug, name: str) -> Hazard | None:
    if rule.weekly and not drug.single and (drug.doses_per_day or 0) > _SPLIT_WEEKLY_DOSE:
        often = "daily" if (drug.doses_per_day or 0) >= 1 else "several days a week"
        summary = f"{capital(name)} is ordered {often}, and is usually given once a week"
        return _excess(rule, name, "critical", summary, drug, (case.cite(drug),))
    return None


def _too_much(case: Case, rule: Maximum, drug: Drug, name: str) -> Hazard | None:
    days, limit = (7, rule.per_week) if rule.per_week else (1, rule.per_day)
    if not limit or not drug.is_given_by(rule.routes):
        return None
    critical_above = rule.critical_above
    if lighter := _by_weight(case, rule):
        limit, critical_above = min(limit, lighter[0]), min(critical_above or inf, 2 * lighter[0])
    # A current order that repeats another is most likely its refill.
    distinct = {(d.source if d.is_draft else d.ingredients, d.as_needed): d for d in case.sources_of(name)}
    amounts = {d: _amount(d, name, days) for d in distinct.values()}
    total = sum(amounts.values())
    if total <= limit * 1.001:
        return None
    span, counted = "week" if days == 7 else "day", [d for d in amounts if amounts[d]]
    summary = f"{capital(name)} {'up to ' * any(d.as_needed for d in counted)}{in_mg(total)} a {span}"
    summary += f"{f' from {len(counted)} orders' * (len(counted) > 1)}: above the maximum of {in_mg(limit)}"
    evidence = tuple(
        Evidence(d.source, f"{case.cite(d).text}, {in_mg(amounts[d])} a {span}") for d in counted
    )
    if lighter:
        summary, evidence = f"{summary} for this weight", (*evidence, lighter[1])
    # A draft of the very same product is most likely meant to replace the current order.
    replaced = sum(amounts[d] for d in counted if drug.is_draft and not d.is_draft and d.names == drug.names)
    critical = critical_above and total - replaced > critical_above * 1.001
    return _excess(rule, name, "critical" if critical else "warning", summary, drug, evidence)


def _by_weight(case: Case, rule: Maximum) -> tuple[float, Evidence] | None:
    """The daily limit for a child's or a light adult's weight, and that weight."""
    weight = case.chart.latest("weight", _WEIGHT_COUNTS_FOR)
    if not rule.per_kg or not weight or weight.value >= _FULL_DOSE_WEIGHT:
        return None
    return rule.per_kg * weight.value, cite(case.chart, weight)


def _amount(drug: Drug, name: str, days: int) -> float:
    """With no frequency, at least one dose."""
    part = drug.part(name)
    return (
        (part.mg_per_dose or 0)
        if drug.single or part.mg_per_day is None
        else max(part.mg_per_day * days, part.mg_per_dose or 0)
    )


def _excess(
    rule: Maximum, name: str, severity: Severity, summary: str, drug: Drug, evidence: tuple[Evidence, ...]
) -> Hazard:
    return Hazard(
        key=name,
        severity=severity,
        summary=summary,
        drugs=tuple(
            dict.fromkeys(
                (drug.source, *(e.source for e in evidence if not e.source.startswith("Observation/")))
            )
        ),
        evidence=evidence,
        advice="Consider correcting the dose or its frequency.",
        notes=(rule.advice,),
    )
