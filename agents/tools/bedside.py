"""The latest bedside observations that NEWS2 is scored from."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache, partial

from msgspec import Struct

from agents.core.finding import Evidence
from agents.core.tool import tool
from agents.core.wording import cite, when
from agents.knowledge.code_sets import CodeSets
from agents.tools.news2 import VITALS, Scale, points, settling_value
from agents.tools.treatments import orders_in_force
from fhir_adapter.chart import Chart
from fhir_adapter.codes import Coded
from fhir_adapter.timeline import Measurement, Observation
from fhir_adapter.times import EARLIEST

__all__ = ["GCS", "SCALE_LOOK_BACK", "Bedside", "Sign", "bedside_observations"]

GCS = {"gcs": 15, "gcs-eye": 4, "gcs-verbal": 5, "gcs-motor": 6}
"""The best score of the total and of each part."""
SCALE_LOOK_BACK = timedelta(days=30)
_ROOM_AIR = 21.5


class Sign(Struct, frozen=True):
    time: datetime
    value: float
    """For oxygen and consciousness, 1 if on oxygen or not alert, and otherwise 0."""
    evidence: Evidence


class Bedside(Struct, frozen=True, omit_defaults=True):
    signs: dict[str, Sign]
    """By NEWS2 parameter. One that is unrecorded is absent."""
    scale_2: str | None = None
    """The record of the decision to use SpO2 scale 2."""
    unusable: tuple[str, ...] = ()
    """The vital signs whose latest reading could not be used."""


@tool
def bedside_observations(chart: Chart, codes: CodeSets, hours: float) -> Bedside:
    """Each NEWS2 parameter's latest usable reading in the last `hours`; of two at once, the worse."""
    within = timedelta(hours=hours)
    since = chart.as_of - within
    worded = [o for o in chart.observations if o.time and o.time >= since and o.status != "registered"]
    signs: dict[str, Sign] = {}
    for name, found in (
        ("oxygen", _oxygen(chart, codes, within, worded)),
        ("consciousness", _consciousness(chart, codes, within, worded)),
    ):
        if latest := max(found, key=lambda sign: (sign.time, sign.value), default=None):
            signs[name] = latest
    decision = _scale_2_decision(chart, codes)
    scale: Scale = 2 if decision else 1
    on_oxygen = "oxygen" in signs and signs["oxygen"].value == 1
    spoilt: dict[str, datetime] = {}
    for item in chart.set_aside:
        if item.concept and item.concept in VITALS and item.time and item.time >= since:
            spoilt[item.concept] = max(item.time, spoilt.get(item.concept, since))
    for name in VITALS:
        usable: list[tuple[float, Measurement]] = []
        for result in reversed(chart.results(name, within)):
            if usable and result.time < usable[0][1].time:
                break
            value = (
                settling_value(name, result.comparator, result.value, scale)
                if result.comparator
                else result.value
            )
            if value is None:
                spoilt[name] = max(result.time, spoilt.get(name, EARLIEST))
            else:
                usable.append((value, result))
        if usable:
            _, value, result = max(
                ((points(name, v, scale, on_oxygen), v, m) for v, m in usable), key=lambda scored: scored[0]
            )
            signs[name] = Sign(result.time, value, cite(chart, result))
    unusable = (n for n in VITALS if n in spoilt and (n not in signs or spoilt[n] > signs[n].time))
    return Bedside(signs, decision, tuple(unusable))


def _last_instant(results: tuple[Measurement, ...]) -> Iterator[Measurement]:
    for result in reversed(results):
        if result.time < results[-1].time:
            return
        yield result


def _said(chart: Chart, item: Observation, text: str, abnormal: bool) -> Sign:
    time = item.time or chart.as_of
    return Sign(time, float(abnormal), Evidence(item.source, f"{text}, {when(chart, time)}"))


def _oxygen(chart: Chart, codes: CodeSets, within: timedelta, worded: list[Observation]) -> Iterator[Sign]:
    for concept, air in (("oxygen-flow", 0), ("fio2", _ROOM_AIR)):
        for result in _last_instant(chart.results(concept, within)):
            if result.is_above(air) or result.is_at_most(air):
                yield Sign(result.time, float(result.is_above(air)), cite(chart, result))
    on_air = tuple(m for m in chart.results("oxygen-saturation", within) if "room-air" in m.tags)
    for result in on_air[-1:]:
        yield Sign(result.time, 0, Evidence(result.source, f"Room air, {when(chart, result.time)}"))
    for item in worded:
        on_oxygen = None
        if codes["oxygen-delivery"].matches(item.code):
            if codes["air"].matches(item.answer) or codes["no"].matches(item.answer):
                on_oxygen = False
            elif any(codes[name].matches(item.answer) for name in ("oxygen", "oxygen-device", "yes")):
                on_oxygen = True
        elif codes["oxygen"].matches(item.code):
            on_oxygen = not (codes["no"].matches(item.answer) or codes["air"].matches(item.answer))
            on_oxygen = on_oxygen and item.number != 0
        elif codes["air"].matches(item.code):
            on_oxygen = codes["no"].matches(item.answer)
        if on_oxygen is not None:
            yield _said(chart, item, "On oxygen" if on_oxygen else "Room air", on_oxygen)


def _consciousness(
    chart: Chart, codes: CodeSets, within: timedelta, worded: list[Observation]
) -> Iterator[Sign]:
    for concept, best in GCS.items():
        for result in _last_instant(chart.results(concept, within)):
            # One part can show that a patient is not alert, but not that they are.
            if result.is_below(best) or (concept == "gcs" and result.is_at_least(best)):
                yield Sign(result.time, float(result.is_below(best)), cite(chart, result))
    for item in worded:
        if codes["consciousness"].matches(item.code):
            if codes["not-alert"].matches(item.answer):
                named = item.answer.label != item.answer.first_code
                text = f"Consciousness: {item.answer.label[:40]}" if named else "Confused or not alert"
                yield _said(chart, item, text, True)
            elif codes["alert"].matches(item.answer):
                yield _said(chart, item, "Alert", False)


def _names_a_scale(codes: CodeSets, code: Coded) -> bool:
    return codes["scale-1"].matches(code) or codes["scale-2"].matches(code)


def _scale_2_decision(chart: Chart, codes: CodeSets) -> str | None:
    """The latest order or charted NEWS2 that names a scale, if it names scale 2 alone."""
    since, names_a_scale = chart.as_of - SCALE_LOOK_BACK, cache(partial(_names_a_scale, codes))
    charted = [
        o
        for o in chart.observations
        if o.time and o.time >= since and names_a_scale(o.code) and (o.number is not None or o.answer.label)
    ]
    decisions = []
    for name in ("scale-1", "scale-2"):
        orders = orders_in_force(chart, codes[name], SCALE_LOOK_BACK)
        decisions += [(o.start or o.authored or EARLIEST, name == "scale-1", o.source) for o in orders]
        decisions += [
            (o.time or EARLIEST, name == "scale-1", o.source)
            for o in charted
            if codes[name].matches(o.code) and not codes["no"].matches(o.answer)
        ]
    _, is_scale_1, source = max(decisions, default=(EARLIEST, True, ""))
    return None if is_scale_1 else source
