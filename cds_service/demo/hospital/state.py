"""All that the sample EHR holds. It is in memory, and ends with the demo."""

import secrets
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from urllib.parse import urlencode

from cds_service.demo.hospital.authorization import Authority, Context
from cds_service.demo.hospital.records import Records
from cds_service.demo.patients import Sample
from cds_service.demo.writer import practitioner, practitioners


class Hospital:
    def __init__(
        self,
        url: str,
        chartside_url: str,
        samples: Sequence[Sample],
        now: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        self.url, self.chartside_url, self.now = url, chartside_url, now
        self.samples = {sample.patient_id: sample for sample in samples}
        self.authority = Authority(url, f"{chartside_url}/smart/callback", now)
        self.csrf_token = secrets.token_urlsafe(24)
        self._shifts = 0
        self.reset()

    def reset(self) -> None:
        """Fresh charts, dated as of now, and a new user, since Chartside remembers what each has seen."""
        self._shifts += 1
        self.user = f"Practitioner/demo-visitor-{self._shifts}"
        records, now = Records(), self.now()
        records.put(*practitioners(), practitioner(self.user, "Visitor"))
        for sample in self.samples.values():
            records.put(*sample.record(now).resources)
        self.records = records

    def encounter_id(self, patient_id: str) -> str | None:
        """The stay that the patient is in."""
        stays = (e for e in self.records.of(patient_id, "Encounter") if e.get("status") == "in-progress")
        return next((stay["id"] for stay in stays), None)

    def context(self, patient_id: str, app_context: str | None = None, has_banner: bool = False) -> Context:
        return Context(self.user, patient_id, self.encounter_id(patient_id), app_context, has_banner)

    def launch_url(self, context: Context | None = None) -> str:
        """An EHR launch, good for one use; with no context, a standalone launch."""
        query = {"iss": self.authority.fhir_url}
        if context:
            query["launch"] = self.authority.launches.issue(context)
        return f"{self.chartside_url}/smart/launch?{urlencode(query)}"
