"""The pipelines, assembled from the checks that name them."""

import importlib
import pkgutil
from collections.abc import Mapping
from datetime import timedelta
from functools import cache

from msgspec.structs import replace

from agents.core.check import Check
from agents.core.context import Site
from agents.core.errors import BadDeclaration, BadSetting, NotApplicable, Silenced, nearest
from agents.core.pipeline import Pipeline
from agents.core.run import Request, Run
from agents.pipelines import checks
from agents.pipelines.checks import chest_xray, workup
from agents.pipelines.fusion import risks as fusion
from agents.risk.calibration import pinned
from agents.tools.state import STATE_NEEDS, patient_state
from fhir_adapter.needs import Needs

_VERSION = "1"

# The review's stored chart is the patient's whole current record, so that it can be audited as one.
_REST_OF_CHART: dict[str, timedelta | None] = {
    "allergies": None,
    "medications": None,
    "medication_statements": None,
    "reports": timedelta(days=365),
    "imaging": timedelta(days=365),
    "notes": timedelta(days=30),
}


@cache
def all_checks() -> Mapping[str, Check]:
    """Every check in the `checks` package, by id, in order of rank."""
    found: dict[str, Check] = {}
    for module in pkgutil.iter_modules(checks.__path__, f"{checks.__name__}."):
        for value in vars(importlib.import_module(module.name)).values():
            if isinstance(value, Check) and found.setdefault(value.id, value) is not value:
                raise BadDeclaration(f"Two checks have the id {value.id!r}. Rename the one in {module.name}.")
    return dict(sorted(found.items(), key=lambda item: (item[1].rank, item[0])))


@cache
def pipeline(name: str) -> Pipeline:
    """The pipeline "review", for an opened chart, "discharge" or "orders". Slow: "chest", "workup", "fusion".

    "ask" is the review and the workup together. "differential" and "message" answer the request's text.
    """
    names = {"review", "workup"} if name == "ask" else {name}
    own = tuple(check for check in all_checks().values() if names.intersection(check.pipelines))
    needs = Needs.of(STATE_NEEDS)
    if name == fusion.NAME:  # its checks bear the ids of the review's, whose findings they replace
        return Pipeline(
            name, _VERSION, "slow", fusion.CHECKS, _gate, needs, fusion.select, start=fusion.start
        )
    if not own:
        known = {name for check in all_checks().values() for name in check.pipelines}
        raise KeyError(f"There is no pipeline {name!r}. {nearest(name, known)}")
    if name == "chest":
        return Pipeline(
            name, _VERSION, "slow", own, _gate, needs, chest_xray.select, "imaging", chest_xray.start
        )
    if name == "workup":
        return Pipeline(name, _VERSION, "slow", own, _gate, needs, workup.select, start=_start_workup)
    if name in ("differential", "message"):  # asked about a text, which no state of the patient's silences
        return Pipeline(name, _VERSION, "fast", own, lambda run: None, needs)
    if name == "review":
        needs = Needs.union(needs, Needs.of(_REST_OF_CHART), *(slow.needs for slow in slow_pipelines()))
    return Pipeline(name, _VERSION, "fast", own, _gate, needs)


def slow_pipelines() -> tuple[Pipeline, ...]:
    """Those whose results are shown with the review's. The findings of one may start the next."""
    return (pipeline("chest"), pipeline("workup"), pipeline(fusion.NAME))


def validate_site(site: Site) -> None:
    """Raise BadSetting if the site names a finding or a threshold that does not exist."""
    known = all_checks()
    for finding_id in (*site.findings, *site.validated_models):
        if finding_id not in known:
            raise BadSetting(f"Unknown finding {finding_id!r}. {nearest(finding_id, known)}")
        known[finding_id].read_thresholds(site.of(finding_id).thresholds)


def _start_workup(run: Run) -> Request:
    """A workup may quote a risk, so another calibration makes another job."""
    return replace(workup.start(run), calibrations=pinned(run, *all_checks()).calibrations or None)


def _gate(run: Run) -> None:
    if run.chart.patient.deceased:
        raise NotApplicable("The patient has died.")
    if patient_state(run).comfort_care:
        raise Silenced("The patient is having comfort care.")
