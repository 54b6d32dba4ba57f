"""What the patient takes, has lately taken, and is about to be given."""

from datetime import timedelta

from msgspec.structs import replace

from agents.core.run import Run
from agents.core.tool import tool
from agents.knowledge.drugs.formulary import FORMULARY
from agents.tools.drugs.drug import Drug, Role
from agents.tools.drugs.identify import identify
from fhir_adapter.chart import Chart
from fhir_adapter.drafts import Drafts
from fhir_adapter.timeline import Medication

__all__ = ["regimen"]

_REMEMBERED = timedelta(days=120)
"""No drug's effect is followed for longer after it is stopped."""
_COUNTS_FOR = {"MedicationAdministration": timedelta(days=1), "MedicationDispense": timedelta(days=90)}
_SUREST_FIRST = ("MedicationRequest", "MedicationStatement", "MedicationDispense", "MedicationAdministration")
_NOT_ORDERS = ("proposal", "option")
_IN_DOUBT = ("", "unknown", "intended")


@tool
def regimen(run: Run) -> tuple[Drug, ...]:
    """The drafts, and the chart's drugs that are current, on hold or lately stopped.

    A report, a dispensing or a dose given counts only if no surer or later record covers the same drug.
    """
    chart, drafts, names = run.chart, run.request.drafts or Drafts(), run.use(FORMULARY).names
    drugs = [identify(names, order, "draft") for order in drafts.judged]
    drugs += [identify(names, order, "other-draft") for order in drafts.others]
    in_basket = {drug.source for drug in drugs}
    charted: dict[object, list[Drug]] = {}
    newest_first = chart.medications[::-1]
    for order in sorted(newest_first, key=lambda order: _SUREST_FIRST.index(_kind(order))):
        if order.source in in_basket or not (role := _role(chart, order)):
            continue
        if order.source in drafts.stops:
            order, role = replace(order, end=chart.as_of), "stopped"
        drug = identify(names, order, role)
        same = charted.setdefault((frozenset(drug.names) or drug.name, drug.systemic), [])
        ordered = order.active and role != "stopped" and _kind(order) == "MedicationRequest"
        if ordered or not any(_covers(other, drug, order) for other in same):
            same.append(drug)
    return (*drugs, *(drug for same in charted.values() for drug in same))


def _kind(order: Medication) -> str:
    kind = order.source.partition("/")[0]
    return kind if kind in _SUREST_FIRST else "MedicationRequest"


def _role(chart: Chart, order: Medication) -> Role | None:
    if order.intent in _NOT_ORDERS:
        return None
    if order.active:
        return "current"
    if order.status == "on-hold":
        return "held"
    last = order.end or order.updated or order.start
    if _kind(order) in _COUNTS_FOR and order.status == "completed":
        last = order.end or order.start
        if not last or chart.as_of - last <= _COUNTS_FOR[_kind(order)]:
            return "current"
    if order.status in _IN_DOUBT and not order.end and (not last or chart.as_of - last <= _REMEMBERED):
        return "current"
    over = order.status in ("stopped", "completed", "active")
    return "stopped" if over and last and chart.as_of - last <= _REMEMBERED else None


def _covers(surer: Drug, drug: Drug, order: Medication) -> bool:
    """Whether a record of the same drug, which has been taken already, makes this one needless."""
    if surer.role == "stopped":
        stopped_since = surer.end and surer.end >= (drug.end or drug.start or surer.end)
        return bool(stopped_since) and (drug.role == "stopped" or not order.active)
    return drug.role == "stopped" or _kind(order) != "MedicationRequest"
