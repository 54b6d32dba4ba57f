"""A chest finding's pictures, scores and report, from the run that read the study."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from agents.core.finding import Finding
from agents.core.wording import capital
from agents.knowledge.chest_labels import CHEST_LABELS
from agents.pipelines.checks.chest_xray import ID
from agents.tools.radiographs import ChestScores
from agents.tools.radiology_reports import reports_of
from agents.tools.text.documents import Document, of_report
from cds_service.assessment import Assessment
from cds_service.smart.pages.series import recorded

__all__ = ["Reading", "reading_of"]


class Film(NamedTuple):
    time: datetime | None
    view: str | None
    image: int | None
    """Its place among the run's images; None if the run did not keep it."""


class Label(NamedTuple):
    name: str
    score: float
    flagged_above: float
    before: float | None
    reported: bool
    heat_map: int | None

    @property
    def flagged(self) -> bool:
        return self.score > self.flagged_above

    @property
    def digits(self) -> int:
        """As many as tell the score from its threshold."""
        return next((d for d in (2, 3) if round(self.score, d) != round(self.flagged_above, d)), 4)


class Reading(NamedTuple):
    film: Film
    previous: Film | None
    labels: list[Label]
    """Flagged ones first."""
    reports: list[Document]
    weak: bool


def reading_of(run: Assessment, finding: Finding) -> Reading | None:
    """`run` is the one that made the finding."""
    read = {
        call.arguments.get("study"): msgspec.convert(call.result, ChestScores)
        for call in recorded(run, "chest_scores")
    }
    studies = {study.source: study for study in run.chart.studies if study.source in read}
    if finding.id != ID or (study := studies.pop(finding.episode or "", None)) is None:
        return None
    images = {name: place for place, name in enumerate(run.result.images)}
    scores, earlier = read[study.source], next(iter(studies.values()), None)
    before = read[earlier.source] if earlier else None
    mentioned = {label for call in recorded(run, "chest_report_mentions") for label in call.result["labels"]}
    labels = [
        Label(
            capital(known.name),
            scores.scores[label],
            scores.operating_points[label],
            before.scores.get(label) if before else None,
            label in mentioned,
            images.get(f"heat-map-{label.lower().replace('_', '-')}"),
        )
        for label, known in CHEST_LABELS.items()
        if label in scores.scores
    ]
    observations = {item.source: item for item in run.chart.observations}
    return Reading(
        Film(study.time, scores.view, images.get("radiograph")),
        Film(earlier.time, before.view, images.get("previous-radiograph")) if earlier and before else None,
        sorted(labels, key=lambda label: not label.flagged),
        [of_report(report, observations) for report in reports_of(run.chart, study)],
        scores.weak,
    )
