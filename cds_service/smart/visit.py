"""What a page may do on behalf of a launch. Pages reach the patient's data through a Visit alone."""

import logging
import re
import time
from dataclasses import dataclass, field
from datetime import datetime

from flask import g
from msgspec.structs import replace

from cds_service.assessment import Assessment, Caller
from cds_service.hooks.invoke import answer
from cds_service.hooks.request import Authorization, Call
from cds_service.jobs.lane import SlowLane
from cds_service.refusal import Refusal
from cds_service.runtime import Runtime
from cds_service.smart import stops
from cds_service.store.formats import Unreadable
from cds_service.store.launches import Launch
from cds_service.store.runs import Header
from cds_service.store.views import View
from cds_service.tenants import Tenant
from fhir_adapter.chart import Chart
from fhir_adapter.ehr import FhirServer, gather
from fhir_adapter.identity import NoPatient
from fhir_adapter.needs import Needs
from fhir_adapter.reader import build_chart

log = logging.getLogger(__name__)

RUN_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")

_FETCH_SECONDS = 10.0
"""Someone who has clicked will wait longer than an EHR does for a hook."""


class ChartUnavailable(Exception):
    """The EHR did not give the chart. The message says why, and holds no patient data."""


@dataclass
class Visit:
    """One request within a launch."""

    runtime: Runtime
    tenant: Tenant
    launch: Launch
    launch_id: str
    csrf_token: str
    page: str
    now: datetime
    _noted: set[str | None] = field(default_factory=set)

    @property
    def caller(self) -> Caller:
        return Caller("app", self.launch.fhir_server, self.launch.user)

    @property
    def patient_key(self) -> str:
        launch = self.launch
        return self.runtime.store.key.patient(launch.tenant, launch.fhir_server, launch.patient_id)

    def run(self, run_id: str) -> Assessment:
        """One of this patient's runs. The view is on record before it is returned. Raises Stop."""
        runs = self.runtime.store.runs
        header = runs.header(self.tenant.name, run_id) if RUN_ID.fullmatch(run_id) else None
        if header and header.patient_key != self.patient_key:
            self.note(run_id, refused=True)
        elif header:
            try:
                stored = runs.load(self.tenant.name, run_id)
            except Unreadable:
                raise stops.damaged(f"run {run_id}") from None
            if stored and stored.assessment:
                self.note(run_id)
                return stored.assessment
        raise stops.not_found()

    def headers(self, limit: int = 20) -> list[Header]:
        """This patient's latest runs, newest first."""
        patient = self.launch.fhir_server, self.launch.patient_id
        return self.runtime.store.runs.latest(self.tenant.name, limit, patient)

    def chart(self, needs: Needs) -> Chart:
        """What is needed of the chart as it stands, fetched as the user. Raises ChartUnavailable."""
        launch, tenant = self.launch, self.tenant
        records = gather(
            {},
            patient_id=launch.patient_id,
            needs=needs,
            now=self.now,
            server=FhirServer(launch.fhir_server, launch.access_token, connections=self.runtime.connections),
            deadline=time.monotonic() + max(_FETCH_SECONDS, tenant.options.deadline_seconds),
            encounter_id=launch.encounter_id,
            unsupported=tenant.options.unsupported,
            code_map=tenant.conventions.code_map,
            limit=self.runtime.settings.max_resources,
        )
        try:
            chart = build_chart(
                records, self.now, patient_id=launch.patient_id, live=True, conventions=tenant.conventions
            )
        except NoPatient:
            gap = records.gaps.get("patient")
            raise ChartUnavailable(
                f"The EHR did not give the chart{f': {gap.reason}' if gap else ''}."
            ) from None
        self.note(None)
        return chart

    def review(self) -> Assessment:
        """Review the chart as it stands, as a hook would, and record the run. Raises ChartUnavailable.

        It makes no cards, so it does not use up a critical result's one interruption.
        """
        launch, runtime = self.launch, self.runtime
        call = Call(
            "patient-view",
            "review",
            "review",
            launch.patient_id,
            launch.encounter_id,
            launch.user,
            None,
            {},
            launch.fhir_server,
            Authorization(launch.access_token),
        )
        try:
            run = answer(
                call,
                self.tenant,
                self.caller,
                self.now,
                started=time.monotonic() + max(_FETCH_SECONDS - self.tenant.options.deadline_seconds, 0),
                connections=runtime.connections,
                slow=SlowLane(runtime.store, self.now),
                limit=runtime.settings.max_resources,
            )
        except Refusal as refusal:
            log.warning("The app could not review a chart of %s. %s", self.tenant.name, refusal.message)
            too_large = refusal.status == 413
            why = "The chart is too large to review." if too_large else "The EHR did not give the chart."
            raise ChartUnavailable(why) from None
        return self.record(replace(run, cards=(), withheld=()))

    def record(self, run: Assessment) -> Assessment:
        """Store a run that a page has made for this patient, and note that it is being shown."""
        self.runtime.store.runs.save(self.tenant.name, run, self.now)
        self.note(run.id)
        return run

    def note(self, run_id: str | None, refused: bool = False) -> None:
        """Record a view, once a request. With no run, it is of the chart or of work under way."""
        if run_id not in self._noted:
            view = View(self.now, self.launch.user, self.launch.patient_id, self.page, run_id, refused)
            self.runtime.store.views.save(self.launch, view)
            self._noted.add(run_id)


def current_visit() -> Visit:
    visit: Visit = g.visit
    return visit
