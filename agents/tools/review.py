"""The rules' and calibrated models' own findings, for a language model to build on."""

from agents.core.run import Request, Run
from agents.core.tool import tool
from agents.tools.lookups.extract import Extract, Line

__all__ = ["rule_findings"]


@tool(group="chart")
def rule_findings(run: Run) -> Extract:
    """What Chartside's rules and calibrated risk models find in this chart. Only these give probabilities."""
    from agents.pipelines.catalogue import pipeline

    result = pipeline("review")(run.chart, Request(calibrations=run.request.calibrations), run.context)
    run.versions |= {name: version for name, version in result.versions.items() if "calibration:" in name}
    # What a model is told reaches clinicians, so it hears nothing of a check that runs silently.
    silent = {name for name, given in run.context.site.findings.items() if given.mode == "silent"}
    lines = tuple(
        Line(f"{finding.summary} ({finding.severity.replace('none', 'no card')})", finding.sources[:6])
        for finding in result.findings
        if finding.id not in silent
    )
    unassessed = ", ".join(dict.fromkeys(item.id for item in result.not_assessed if item.id not in silent))
    caveats = ["The rules found nothing, which rules nothing out."] * (not lines)
    return Extract(lines, (*caveats, *[f"Not assessed: {unassessed}."] * bool(unassessed)))
