"""Whether the patient is on dialysis, has just had surgery, or is having comfort care only."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from msgspec import Struct

from agents.core.tool import tool
from agents.knowledge.code_sets import CodeSet, CodeSets
from agents.tools.pregnancy import condition_date
from agents.tools.stays import Stay, is_in_hospital
from fhir_adapter.chart import CLOCK_SKEW, Chart
from fhir_adapter.timeline import Order, Procedure
from fhir_adapter.times import EARLIEST, LATEST

__all__ = [
    "ORDER_LOOK_BACK",
    "Treatment",
    "comfort_care",
    "current_dialysis",
    "orders_in_force",
    "recent_surgery",
]

ORDER_LOOK_BACK = timedelta(days=365)
_DIALYSIS_SESSION = timedelta(days=14)
_DIALYSIS_ORDER = timedelta(days=30)
_SURGERY = timedelta(days=30)
_COMFORT_VISIT = timedelta(days=7)
_VISIT_DIAGNOSIS = timedelta(days=90)
"""EHRs leave the diagnoses of a visit active for ever, so these count only for a while."""
_DONE = ("completed", "in-progress", "unknown", "")
"""A Procedure that is dated in the past, and does not say otherwise, was done."""
_NOT_YET_ORDERED = ("proposal", "plan", "option")


class Treatment(Struct, frozen=True, omit_defaults=True):
    source: str
    since: datetime | None
    """None if it was not recorded."""


@tool
def current_dialysis(chart: Chart, codes: CodeSets) -> Treatment | None:
    """Dialysis by a listed dependence, a recent session or an order, unless a kidney transplant followed."""
    sessions = _procedures(chart, codes["dialysis"])
    signs = [
        *_listed(chart, codes["on-dialysis"]),
        *(
            Treatment(o.source, _ordered(o))
            for o in orders_in_force(chart, codes["dialysis"], _DIALYSIS_ORDER)
        ),
    ]
    recent = [p for p in sessions if _is_within(chart, p, _DIALYSIS_SESSION)]
    if not signs and not recent:
        return None
    operations = [p.start for p in _procedures(chart, codes["kidney-transplant"])]
    history = [
        condition_date(chart, c)
        for c in chart.conditions
        if c.active and codes["kidney-transplant"].matches(c.code)
    ]
    if operations or history:
        # A history of transplant is noted again at every visit, so its first date is the truest.
        dates = [*filter(None, operations), *sorted(filter(None, history))[:1]]
        transplant = max(dates, default=LATEST)
        signs = [sign for sign in signs if sign.since and sign.since > transplant]
        recent = [p for p in recent if not dates or (p.start and p.start > transplant)]
    if recent:
        first = recent[0]
        for earlier in reversed(sessions[: sessions.index(first)]):
            if not (first.start and earlier.start) or first.start - earlier.start > _DIALYSIS_SESSION:
                break
            first = earlier
        signs.append(Treatment(first.source, first.start))
    return _earliest(signs)


@tool
def recent_surgery(chart: Chart, codes: CodeSets) -> Treatment | None:
    """The latest operation in the last 30 days."""
    for procedure in reversed(chart.procedures):
        time = procedure.end or procedure.start
        if (
            time
            and chart.as_of - time <= _SURGERY
            and procedure.status in _DONE
            and (codes["surgery"].matches(procedure.category) or codes["surgery"].matches(procedure.code))
        ):
            return Treatment(procedure.source, procedure.start)
    return None


@tool
def comfort_care(chart: Chart, codes: CodeSets, admission: Stay | None = None) -> Treatment | None:
    """Care aimed at comfort alone, or hospice care, unless a decision for full treatment followed.

    It silences every rule, so it is found only where it is plainly still in force.
    """
    comfort, full = codes["comfort-care"], codes["full-treatment"]
    admitted = admission.start if admission else None
    earlier = [e for e in chart.encounters if admitted and e.end and e.end < admitted - timedelta(1)]

    def lapsed(time: datetime | None, encounter: str | None = None) -> bool:
        """Whether it was decided in an earlier encounter, and so was not renewed on this admission."""
        if encounter:
            return any(e.source == encounter for e in earlier)
        return time is not None and any(
            e.start and e.end and e.start <= time <= e.end and is_in_hospital(e) for e in earlier
        )

    orders = [
        o for o in orders_in_force(chart, comfort, ORDER_LOOK_BACK) if not lapsed(_ordered(o), o.encounter)
    ]
    signs = [
        *(Treatment(o.source, _ordered(o)) for o in orders),
        # Nobody tidies a problem list, so a new admission puts an old entry in doubt.
        *(
            sign
            for sign in _listed(chart, comfort)
            if not (admitted and sign.since and admitted - sign.since > ORDER_LOOK_BACK)
        ),
        *(Treatment(e.source, e.start) for e in chart.encounters if e.current and comfort.matches(e.kind)),
    ]
    given = [p for p in _procedures(chart, comfort) if _is_within(chart, p, _COMFORT_VISIT)]
    if given and not any(o.status == "revoked" and comfort.matches(o.code) for o in chart.orders):
        # A record of more than a day is the whole course of care, not one visit, and its end is the end.
        visits = (p for p in given if not (p.start and p.end and p.end - p.start > timedelta(days=1)))
        signs += [Treatment(p.source, p.start) for p in visits]
    reversals = [_ordered(o) for o in orders_in_force(chart, full, ORDER_LOOK_BACK)]
    is_status, since = codes["code-status"].matcher(), chart.as_of - ORDER_LOOK_BACK
    statuses = [o for o in chart.observations if o.time and o.time >= since and is_status(o.code)]
    reversals += [o.time for o in statuses if full.matches(o.answer)]
    signs += [
        Treatment(o.source, o.time)
        for o in statuses[-1:]
        if comfort.matches(o.answer) and not lapsed(o.time, o.encounter)
    ]
    if reversals:
        last = max(time or LATEST for time in reversals)
        signs = [sign for sign in signs if (sign.since or EARLIEST) > last]
    return _earliest(signs)


def _earliest(signs: Iterable[Treatment]) -> Treatment | None:
    return min(signs, key=lambda sign: sign.since or LATEST, default=None)


def _listed(chart: Chart, codes: CodeSet) -> Iterator[Treatment]:
    for condition in chart.conditions:
        doubted = condition.verification in ("unconfirmed", "provisional", "differential")
        if condition.active and not doubted and codes.matches(condition.code):
            since = condition_date(chart, condition)
            noted, kinds = condition.recorded or since, condition.categories
            of_a_visit = "encounter-diagnosis" in kinds and "problem-list-item" not in kinds
            if not (of_a_visit and noted and chart.as_of - noted > _VISIT_DIAGNOSIS):
                yield Treatment(condition.source, since)


def _procedures(chart: Chart, codes: CodeSet) -> list[Procedure]:
    return [p for p in chart.procedures if p.status in _DONE and codes.matches(p.code)]


def _is_within(chart: Chart, procedure: Procedure, span: timedelta) -> bool:
    if procedure.status == "in-progress":
        return procedure.end is None or chart.as_of - procedure.end <= span
    time = procedure.end or procedure.start
    return time is not None and chart.as_of - time <= span


def orders_in_force(chart: Chart, codes: CodeSet, lasts: timedelta) -> Iterator[Order]:
    """The orders in force. One with no end of its own lasts for `lasts`."""
    now = chart.as_of + CLOCK_SKEW if chart.live else chart.as_of
    for order in chart.orders:
        if order.status != "active" or order.do_not_perform or order.intent in _NOT_YET_ORDERED:
            continue
        start = _ordered(order) or now
        if start <= now and chart.as_of <= (order.end or start + lasts) and codes.matches(order.code):
            yield order


def _ordered(order: Order) -> datetime | None:
    return order.start or order.authored
