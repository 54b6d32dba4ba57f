"""The follow-up that a chart's reports advise, and what has become of it."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from msgspec import Struct

from agents.core.tool import tool
from agents.knowledge.text.follow_up import FollowUpWords
from agents.tools.text.advice import Advice, advice_in
from agents.tools.text.documents import MOST_CHARACTERS, is_english, is_written, of_report
from fhir_adapter.chart import Chart
from fhir_adapter.codes import Coded
from fhir_adapter.timeline import Report

__all__ = ["LOOK_BACK", "Event", "FollowUp", "FollowUps", "advised_follow_ups"]

LOOK_BACK = timedelta(days=915)
"""Thirty months, so that advice to wait for two years is still seen when it falls due."""

_SAME_VISIT = timedelta(hours=12)
_EARLY_SHARE = 0.5
"""An examination counts once this share of the shortest advised wait has passed."""
_TEXT_CATEGORIES = ("RAD", "CT", "NMR", "RUS", "RX", "SP", "CP", "PAT", "LP29684-5", "LP7839-6", "18748-4")
_OPEN, _HAPPENED = ("active",), ("completed", "in-progress")
_NOT_ORDERS = ("proposal", "option")


class Event(Struct, frozen=True, omit_defaults=True):
    source: str
    name: str
    time: datetime | None
    planned_for: datetime | None = None


class FollowUp(Struct, frozen=True, omit_defaults=True):
    report: Event
    advice: Advice
    state: Literal["done", "ordered", "perhaps", "open"]
    """`perhaps`: something like it came later, but does not name its part of the body or its date."""
    answer: Event | None = None
    """What did it or ordered it. If it is open, an examination that came too early to count."""
    encounter: str | None = None


class FollowUps(Struct, frozen=True, omit_defaults=True):
    reports: int
    follow_ups: tuple[FollowUp, ...]
    unread: tuple[Event, ...] = ()
    """Reports with text that could not be seen, or is not in English."""


class _Thing(NamedTuple):
    """A report, study, procedure, order or visit, as what it could follow up."""

    event: Event
    kind: Literal["report", "done", "order", "visit"]
    codes: frozenset[str]
    methods: frozenset[str]
    regions: frozenset[str]
    specialties: frozenset[str]


@tool
def advised_follow_ups(chart: Chart, table: FollowUpWords) -> FollowUps:
    """Each piece of follow-up advice in the last 30 months' reports, and whether it was done or ordered."""
    reports = [
        r for r in chart.reports if is_written(r) and (not r.time or chart.as_of - r.time <= LOOK_BACK)
    ]
    observations = {o.source: o for o in chart.observations} if reports else {}
    advised: dict[str, list[Advice]] = {}
    unread = []
    for report in reports:
        document = of_report(report, observations)
        english = is_english(document.text)
        if not (document.whole and english) or len(document.text) > MOST_CHARACTERS:
            prose = any(code.code in _TEXT_CATEGORIES for code in report.category.codes)
            prose = prose or bool(report.studies or table.methods.within(report.code.label))
            if prose or not report.results:  # a laboratory's PDF says what its Observations say
                unread.append(_event(report))
        if english and document.text:
            advised[report.source] = advice_in(document.text[:MOST_CHARACTERS], table)
    follow_ups: list[FollowUp] = []
    things = list(_things(chart, table)) if any(advised.values()) else []
    for report in reports:
        if wanted := _distinct(advised.get(report.source, [])):
            own = next(thing for thing in things if thing.event.source == report.source)
            follow_ups += (_follow(chart, report, own, a, things, advised, table) for a in wanted)
    return FollowUps(len(reports), tuple(follow_ups), tuple(unread))


def _distinct(found: Sequence[Advice]) -> list[Advice]:
    """The impression repeats the findings. The firmest and most exact wording of each is kept."""
    kept: list[Advice] = []
    wanted = (advice for advice in found if advice.strength != "none")
    for advice in sorted(wanted, key=lambda a: (a.strength != "firm", not a.methods, a.latest is None)):
        if not any(_repeats(advice, other) for other in kept):
            kept.append(advice)
    return kept[:20]


def _repeats(advice: Advice, other: Advice) -> bool:
    same_place = not (advice.regions and other.regions) or bool(set(advice.regions) & set(other.regions))
    same_way = set(advice.methods) <= set(other.methods) and advice.specialty in ("", other.specialty)
    return same_place and same_way


def _follow(
    chart: Chart,
    report: Report,
    own: _Thing,
    advice: Advice,
    things: Sequence[_Thing],
    advised: dict[str, list[Advice]],
    table: FollowUpWords,
) -> FollowUp:
    def result(state: Literal["done", "ordered", "perhaps", "open"], answer: Event | None) -> FollowUp:
        return FollowUp(own.event, advice, state, answer, report.encounter)

    if report.time is None:
        return result("open", None)
    itself = {report.source, *report.studies, *report.based_on}
    wait = timedelta(days=advice.earliest * _EARLY_SHARE)
    ordered = perhaps = early = None
    for thing in things:
        event, time = thing.event, thing.event.planned_for or thing.event.time
        before = thing.kind != "order" and time is not None and time <= report.time
        if before or event.source in itself or (fit := _fit(thing, advice, own, table)) is False:
            continue
        # The examination's own study, procedure and order may be dated a little after its report.
        again = bool(thing.methods & own.methods and thing.regions <= own.regions)
        since = report.time + (_SAME_VISIT if again and thing.kind != "report" else timedelta(0))
        if thing.kind == "order":
            placed_since = event.time is not None and event.time > report.time + _SAME_VISIT / 12
            if (time and time > since + (wait if event.planned_for else timedelta(0))) or (
                placed_since and not event.planned_for
            ):
                ordered, perhaps = (event, perhaps) if fit else (ordered, event)
        elif time is None:
            perhaps = perhaps or event
        elif time > since:
            # A later report that gives its own advice, or says that none is needed, replaces this one.
            settles = any(_settles(later, advice) for later in advised.get(event.source, ()))
            if time < report.time + wait and not (settles and fit):
                early = event
            elif fit:
                return result("done", event)
            else:
                perhaps = event
    if repeated := _repeated_result(chart, report, advice, report.time + wait):
        return result("done", repeated)
    return (
        result("ordered", ordered)
        if ordered
        else result("perhaps", perhaps)
        if perhaps
        else result("open", early)
    )


def _settles(later: Advice, advice: Advice) -> bool:
    same_place = not (later.regions and advice.regions) or bool(set(later.regions) & set(advice.regions))
    return same_place and (
        later.strength == "none" or (later.strength == "firm" and later.methods == advice.methods)
    )


def _fit(thing: _Thing, advice: Advice, own: _Thing, table: FollowUpWords) -> bool | None:
    """Whether it is what was advised. None if it may be."""
    if advice.specialty and advice.specialty in thing.specialties:
        return True
    known = table.table.methods
    if advice.methods:
        accepted = {method for name in advice.methods for method in (name, *known[name].also)}
    elif advice.specialty:
        return False
    elif thing.kind == "visit":
        return advice.clinical or not (own.methods or "repeat" in advice.quote.lower())
    elif own.methods:
        accepted = set(known)
    else:
        return bool(thing.codes & own.codes)
    if not (matched := thing.methods & accepted) or thing.kind == "visit":
        return False
    regions = set(advice.regions) or own.regions
    if advice.methods and not any(known[name].imaging and known[name].modalities for name in matched):
        # A colonoscopy or an echocardiogram needs no body part. A biopsy must not be of another.
        return "biopsy" not in matched or not (regions and thing.regions) or bool(regions & thing.regions)
    if not thing.regions and "PET" in matched:
        return True
    if not regions or regions & thing.regions:
        return True
    return False if thing.regions or not any(known[name].modalities for name in matched) else None


def _repeated_result(chart: Chart, report: Report, advice: Advice, since: datetime) -> Event | None:
    """A laboratory report's "repeat" is done when all of its tests have later results."""
    if advice.methods or advice.specialty or not report.results:
        return None
    own = [
        series for series in chart.measurements.values() if any(m.source in report.results for m in series)
    ]
    if own and all(series[-1].time > since and series[-1].source not in report.results for series in own):
        return Event(own[0][-1].source, "A later result", own[0][-1].time)
    return None


def _event(report: Report) -> Event:
    return Event(report.source, report.code.label, report.time)


def _things(chart: Chart, table: FollowUpWords) -> Iterator[_Thing]:
    by_modality = {m: name for name, method in table.table.methods.items() for m in method.modalities}
    read: dict[str, tuple[frozenset[str], ...]] = {}

    def thing(
        event: Event, kind: Literal["report", "done", "order", "visit"], code: Coded, more: str = ""
    ) -> _Thing:
        names = (code.text, *(f"{c.display}, {table.names.get(c.code, '')}" for c in code.codes), more)
        if (words := ", ".join(names)) not in read:
            read[words] = tuple(
                frozenset(p.within(words)) for p in (table.methods, table.regions, table.specialties)
            )
        codes = frozenset(filter(None, (code.text.lower(), *(c.code for c in code.codes))))
        known = next((table.names[c.code] for c in code.codes if c.code in table.names), "")
        name = known if known and event.name == code.first_code else event.name
        return _Thing(Event(event.source, name, event.time, event.planned_for), kind, codes, *read[words])

    studies = {}
    for study in chart.studies:
        modalities = (*study.modalities, *(series.modality for series in study.series))
        sites = (f"{series.body_site.label}, {series.description}" for series in study.series)
        methods = list(dict.fromkeys(by_modality[m.upper()] for m in modalities if m.upper() in by_modality))
        studies[study.source] = words = ", ".join((study.description, *methods, *sites))
        yield thing(
            Event(study.source, study.description or " ".join(methods), study.time), "done", Coded(), words
        )
    for report in filter(is_written, chart.reports):
        yield thing(
            _event(report), "report", report.code, ", ".join(studies.get(s, "") for s in report.studies)
        )
    for procedure in chart.procedures:
        if procedure.status in _HAPPENED:
            yield thing(
                Event(procedure.source, procedure.code.label, procedure.start or procedure.end),
                "done",
                procedure.code,
            )
    for order in chart.orders:
        if order.do_not_perform or order.intent in _NOT_ORDERS:
            continue
        if order.status in _OPEN:
            yield thing(
                Event(order.source, order.code.label, order.authored, order.start or order.end),
                "order",
                order.code,
            )
        elif order.status == "completed" and (time := order.start or order.authored):
            yield thing(Event(order.source, order.code.label, time), "done", order.code)
    for visit in chart.encounters:
        if visit.start:
            yield thing(Event(visit.source, visit.kind.label or "A visit", visit.start), "visit", visit.kind)
