"""What every template may use: the patient's banner, times on the site's clocks, and a few ways to word."""

import re
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from flask import Blueprint

from agents.core import wording
from agents.pipelines.catalogue import all_checks
from agents.pipelines.fusion import risks as fusion
from cds_service.smart.stops import Stop
from cds_service.smart.visit import ChartUnavailable, current_visit
from cds_service.store.formats import Unreadable
from fhir_adapter.chart import NOBODY, Chart
from fhir_adapter.needs import Needs
from fhir_adapter.timeline import Patient
from fhir_adapter.times import Precision

__all__ = ["check_title", "clock", "routes", "source_places"]

routes = Blueprint("templating", __name__)

_TITLES = {fusion.NAME: fusion.TITLE}
_RECORD_NUMBER = re.compile(r"\bmrn\b|medical-?record|hospital", re.IGNORECASE)
_STATE_ISSUED = re.compile(
    r"ssn|social|passport|licen[cs]e|2\.16\.840\.1\.113883\.4\.(?:1|3|330)(?!\d)", re.IGNORECASE
)

for _filter in (wording.capital, wording.counted, wording.duration, wording.listed, wording.percent):
    routes.add_app_template_filter(_filter)


class Banner(NamedTuple):
    name: str
    facts: tuple[str, ...] = ()


@routes.app_template_global()
def banner(chart: Chart | None) -> Banner:
    """Of the page's own chart, if it has one."""
    if chart is None or chart.patient == NOBODY:
        chart = _any_chart()
    if chart is None:
        return Banner(
            "Name not available", (f"EHR id {current_visit().launch.patient_id}", "Check whose chart is open")
        )
    patient = chart.patient
    facts = (
        _age(chart),
        (patient.sex or "sex not recorded").capitalize(),
        _born(chart),
        _number(patient),
        "Deceased" if patient.deceased else "",
    )
    return Banner(patient.name or "Name not recorded", tuple(filter(None, facts)))


@routes.app_template_filter()
def clock(instant: datetime, precision: Precision = "time") -> str:
    """On the site's clocks, and no more exact than it was recorded: "4 Mar 2026, 08:00"."""
    local = instant.astimezone(ZoneInfo(current_visit().tenant.options.timezone))
    day = f"{local.day} {local:%b %Y}"
    return {"year": f"{local:%Y}", "month": f"{local:%b %Y}", "day": day}.get(
        precision, f"{day}, {local:%H:%M}"
    )


@routes.app_template_filter()
def zone(instant: datetime) -> str:
    return f"{instant.astimezone(ZoneInfo(current_visit().tenant.options.timezone)):%Z}"


@routes.app_template_filter()
def check_title(check_id: str, opening: bool = True) -> str:
    """A stored run may name a check that this version no longer has."""
    check = all_checks().get(check_id)
    title = check.title if check else _TITLES.get(check_id, check_id.replace("-", " "))
    return wording.capital(title) if opening else title


def source_places(chart: Chart) -> dict[str, int]:
    """Where each resource first stands among the chart's items, which is how a URL names it."""
    places: dict[str, int] = {}
    for place, item in enumerate(chart.items()):
        places.setdefault(item.source, place)
    return places


def _any_chart() -> Chart | None:
    visit = current_visit()
    try:
        for header in visit.headers(1):
            return visit.run(header.id).chart
    except (Stop, Unreadable):
        pass
    try:
        return visit.chart(Needs.of({}))
    except ChartUnavailable:
        return None


def _number(patient: Patient) -> str:
    """The record number, where it can be told from the other identifiers. Never one that a state issued."""
    own = [(system, value) for system, value in patient.identifiers if not _STATE_ISSUED.search(system)]
    values = {value for system, value in own if _RECORD_NUMBER.search(system)} or {value for _, value in own}
    return f"ID {values.pop()}" if len(values) == 1 else f"EHR id {patient.id}"


def _age(chart: Chart) -> str:
    """At the chart's own time, which is the age that its findings used."""
    years = chart.age()
    if years is None:
        return "Age not recorded"
    if years >= 2:
        return f"{int(years)} years"
    days = int(years * 365.25 + 0.5)
    return wording.counted(days, "day") if days < 61 else wording.counted(int(years * 12), "month")


def _born(chart: Chart) -> str:
    born, by = chart.patient.born, chart.patient.born_by
    if born is None or by is None:
        return ""
    if born == by:
        return f"Born {born.day} {born:%b %Y}"
    return f"Born {born:%b %Y}" if born.month == by.month else f"Born {born.year}"
