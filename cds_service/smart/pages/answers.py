"""A workup's checked answer in parts, each with the resources that bear it out."""

from dataclasses import dataclass, field

from agents.core.finding import Finding
from agents.core.trajectory import AnswerChecked, AttemptBegan, Voted
from agents.core.wording import capital
from cds_service.assessment import Assessment
from cds_service.smart.pages.outline import Outliner, Span

__all__ = ["Answer", "workup_of"]


@dataclass
class Point:
    text: str
    heading: str = ""
    """A diagnosis, for which the text gives the reasons."""
    citations: list[Span] = field(default_factory=list)


@dataclass
class Answer:
    finding: Finding
    result: str
    """The short answer, if the workflow asks for one."""
    diagnoses: list[Point]
    claims: list[Point]
    checked_at: int | None
    """The step at which something was withheld from it."""


def workup_of(run: Assessment) -> Answer | None:
    """Of the run that made it, and not of a hook's that only shows it."""
    finding = next((own for own in run.result.findings if own.id == "workup"), None)
    return _read(run, finding) if finding and not finding.trajectory else None


def _read(run: Assessment, finding: Finding) -> Answer:
    """Its evidence is a line for each diagnosis and then each claim, followed by their further sources."""
    outliner, points = Outliner(run), list[Point]()
    for evidence in finding.evidence:
        if evidence.text:
            points.append(Point(capital(evidence.text)))
        points[-1].citations.append(outliner.citation(evidence.source))
    for point, code in zip(points, finding.codes, strict=False):
        point.heading = f"{code.display} ({code.code})"
        point.text = point.text[len(f"{point.heading}: ") :]
    first = (run.result.answer or "").partition("\n")[0]
    listed = first.startswith("- ") or bool(finding.codes and first == f"1. {points[0].heading}")
    count = len(finding.codes)
    return Answer(finding, "" if listed else first, points[:count], points[count:], _withheld_at(run))


def _withheld_at(run: Assessment) -> int | None:
    steps, attempt, found = run.result.steps, 1, None
    chosen = next((step.chosen for step in steps if isinstance(step, Voted)), 1)
    for place, step in enumerate(steps):
        attempt = step.number if isinstance(step, AttemptBegan) else attempt
        if isinstance(step, AnswerChecked) and step.withheld and attempt == chosen:
            found = place
    return found
