"""Labelled radiographs, attached to charts of other people so that a question can need both."""

from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from agents.evaluation.hops.facts import Unaskable
from agents.knowledge.chest_labels import CHEST_LABELS
from agents.tools.radiographs import ChestScores, Pictures, was_child
from fhir_adapter.chart import Chart
from fhir_adapter.timeline import Patient, Study

if TYPE_CHECKING:
    from imaging.chest import Backend, ChestReading

__all__ = ["PairedImages", "Pairing"]

_SOURCE = "ImagingStudy/paired"


class Pairing(NamedTuple):
    chart: Chart
    """With the radiograph as its only study."""
    file: str
    finding: str


class PairedImages:
    """A ChestReader of a labelled folder. Raises BadDataset."""

    def __init__(self, folder: Path, backend: "Backend") -> None:
        from imaging.chest.dataset import read_dataset

        self.version = f"paired-{backend.version}"
        self._dataset, self._backend = read_dataset(folder), backend
        self._readings: dict[int, ChestReading] = {}

    def pair(self, chart: Chart, random: Random, present: bool) -> Pairing:
        """A finding that is present, or absent, by both the label and the model. Raises Unaskable."""
        dataset, points = self._dataset, self._backend.operating_points
        column = random.randrange(len(dataset.labels))
        label, rows = dataset.labels[column], (dataset.truth[:, column] == present).nonzero()[0].tolist()
        if not rows or points.get(label, 1) >= 1:
            raise Unaskable
        row = random.choice(rows)
        study = Study(_SOURCE, str(row), chart.as_of, ("DX",), "Chest radiograph")
        if was_child(chart, study) or (label in self._reading(row).flagged) != present:
            raise Unaskable
        return Pairing(replace(chart, studies=(study,)), dataset.files[row], CHEST_LABELS[label].name)

    def reaches(self, study: Study) -> bool:
        return study.source == _SOURCE

    def read(self, study: Study, patient: Patient) -> tuple[ChestScores, Pictures]:
        reading = self._reading(int(study.uid))
        scores = ChestScores.of(reading)
        return scores, Pictures(reading.image, reading.heat_maps)

    def _reading(self, row: int) -> "ChestReading":
        from imaging.chest.reader import score

        if row not in self._readings:
            [self._readings[row]] = score([self._dataset.images[row]], self._backend)
        return self._readings[row]
