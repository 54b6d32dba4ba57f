"""One patient in a scripted EHR, a clinician in the app, and a chest reader that needs no model."""

import html
import io
import re

import pytest
from PIL import Image

from agents.core.errors import TryLater
from agents.knowledge.chest_labels import CHEST_LABELS
from agents.tools.radiographs import ChestScores, Pictures
from cds_service import chest_reader
from tests.builders import patient
from tests.consultations import words
from tests.launches import launched
from tests.servers.scripted_fhir import ScriptedFhir
from tests.service import hook


class Clinic:
    def __init__(self, service, fhir, resources):
        self.service, self.fhir, self.resources = service, fhir, resources
        self.app, self.work = launched(service, fhir.url), service.work

    def text(self, path="/"):
        response = self.app.get(path)
        assert response.status_code == 200, words(response)
        return words(response)

    def links(self, pattern, path="/"):
        found = re.findall(r'(?:href|src|data-refresh)="([^"]+)"', self.app.get(path).text)
        return [html.unescape(url) for url in found if re.search(pattern, url)]

    def finding(self, summary, path="/"):
        """The address of the overview's finding whose summary has those words."""
        return html.unescape(
            re.search(rf'<a href="([^"]+/findings/[^"]+)">[^<]*{summary}', self.app.get(path).text)[1]
        )

    def cards(self, **fields):
        return self.service.cards(hook(*self.resources, fhirServer=self.fhir.url, **fields))


def png(colour):
    Image.new("RGBA", (8, 8), colour).save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()


@pytest.fixture
def open_clinic(start_service):
    """open_clinic(*resources, **settings)."""
    servers = []

    def start(*resources, **settings):
        if not any(resource["resourceType"] == "Patient" for resource in resources):
            resources = (patient(), *resources)
        servers.append(ScriptedFhir(*resources))
        service = start_service(smart_client_id="chartside", public_url="http://localhost", **settings)
        return Clinic(service, servers[-1], resources)

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def reader(monkeypatch):
    """Flags an effusion on the study "new", whose picture is white; any other is black. "down" fails."""

    def read(self, study, patient):
        if study.source.endswith("/down"):
            raise TryLater("The archive did not answer.")
        new = study.source.endswith("/new")
        scores = ChestScores(
            backend="torchxrayvision",
            version="1",
            weak=False,
            scores=dict.fromkeys(CHEST_LABELS, 0.2) | {"Effusion": 0.71 if new else 0.33},
            operating_points=dict.fromkeys(CHEST_LABELS, 0.5),
        )
        return scores, Pictures(png("white" if new else "black"), {"Effusion": png("orange")})

    monkeypatch.setattr(chest_reader._ArchiveReader, "read", read)
    monkeypatch.setattr(chest_reader._ArchiveReader, "reaches", lambda self, study: True)
    monkeypatch.setattr(chest_reader._ArchiveReader, "version", "1")
