"""The rules' and calibrated models' own findings, for a language model to build on."""

from agents.core.finding import Finding
from agents.core.run import Request, Run
from agents.core.tool import tool
from agents.core.trajectory import CheckEnded
from agents.tools.lookups.extract import Extract, Line

__all__ = ["rule_findings"]


@tool(group="chart")
def rule_findings(run: Run) -> Extract:
    """What Chartside's rules and calibrated risk models find in this chart. Only these give probabilities."""
    findings, not_assessed = _review(run)
    # What a model is told reaches clinicians, so it hears nothing of a check that runs silently.
    silent = {name for name, given in run.context.site.findings.items() if given.mode == "silent"}
    lines = tuple(
        Line(f"{finding.summary} ({finding.severity.replace('none', 'no card')})", finding.sources[:6])
        for finding in findings
        if finding.id not in silent
    )
    unassessed = ", ".join(dict.fromkeys(name for name in not_assessed if name not in silent))
    caveats = ["The rules found nothing, which rules nothing out."] * (not lines)
    return Extract(lines, (*caveats, *[f"Not assessed: {unassessed}."] * bool(unassessed)))


def _review(run: Run) -> tuple[tuple[Finding, ...], list[str]]:
    """Its findings, and the ids of what was not assessed. In `ask`, the run has been through it already."""
    from agents.pipelines.catalogue import pipeline

    review, ended = pipeline("review"), [step for step in run.trajectory if isinstance(step, CheckEnded)]
    if {step.check for step in ended} >= {check.id for check in review.checks}:
        return review.ranked(run.findings), [s.check for s in ended if s.reason or s.outcome == "off"]
    result = review(run.chart, Request(calibrations=run.request.calibrations), run.context)
    run.versions |= {name: version for name, version in result.versions.items() if "calibration:" in name}
    return result.findings, [item.id for item in result.not_assessed]
