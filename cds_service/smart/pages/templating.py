"""What every template may use: the patient's banner, times on the site's clocks, and a few ways to word."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from flask import Blueprint

from agents.core import wording
from agents.pipelines.catalogue import all_checks
from agents.pipelines.fusion import risks as fusion
from cds_service.reasons import by_reader
from cds_service.smart.stops import Stop
from cds_service.smart.visit import ChartUnavailable, current_visit
from fhir_adapter.chart import NOBODY, Chart
from fhir_adapter.needs import Needs
from fhir_adapter.times import Precision

__all__ = ["check_title", "clock", "routes", "source_places"]

routes = Blueprint("templating", __name__)

_RUNS_TO_TRY = 3
_TITLES = {fusion.NAME: fusion.TITLE}

for _filter in (wording.capital, wording.counted, wording.duration, wording.listed, wording.percent):
    routes.add_app_template_filter(_filter)
routes.add_app_template_filter(by_reader)


class Banner(NamedTuple):
    name: str
    facts: tuple[str, ...] = ()


@routes.app_template_global()
def banner(chart: Chart | None) -> Banner:
    """Of the page's own chart, if it has one."""
    if chart is None or not _names_patient(chart):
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
        f"MRN {patient.record_number}" if patient.record_number else f"EHR id {patient.id}",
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
    with suppress(Stop):
        for header in visit.headers(_RUNS_TO_TRY):
            if _names_patient(chart := visit.run(header.id).chart):
                return chart
    try:
        return visit.chart(Needs.of({}))
    except ChartUnavailable:
        return None


def _names_patient(chart: Chart) -> bool:
    """A run that was made while the EHR was down has only the patient's id."""
    return chart.patient != NOBODY and not chart.gap("patient")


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
