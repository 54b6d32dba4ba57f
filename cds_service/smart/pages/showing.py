"""What a clinician may be shown of a run. Silent mode holds in the app as it does for cards."""

from collections.abc import Collection

from agents.core.finding import Finding, Unassessed
from agents.pipelines.catalogue import all_checks
from cds_service.assessment import Assessment
from cds_service.smart.stops import Stop
from cds_service.smart.visit import Visit
from cds_service.store.runs import Header

__all__ = [
    "is_silent",
    "is_unheard",
    "refuse_if_silent",
    "shown_findings",
    "shown_headers",
    "shown_unassessed",
    "silent_checks",
]


def is_silent(visit: Visit, check_id: str, run: Assessment | None = None) -> bool:
    """Whether a check's results are kept from clinicians: it is silent now, or was in that run."""
    sites = (visit.tenant.context.site, *([run.site] if run else []))
    return (
        visit.tenant.options.silent
        or any(site.of(check_id).mode == "silent" for site in sites)
        or any(item.id == check_id and item.why == "silent" for item in (run.withheld if run else ()))
    )


def silent_checks(visit: Visit, run: Assessment | None = None) -> set[str]:
    """By the settings, whatever they found: naming only those that found something would give it away."""
    return {check_id for check_id in all_checks() if is_silent(visit, check_id, run)}


def is_unheard(pipeline: str, silent: Collection[str]) -> bool:
    """Whether a pipeline's own checks all run silently, so that not even its having run is told."""
    own = [check.id for check in all_checks().values() if pipeline in check.pipelines]
    return "workup" in silent if pipeline == "ask" else bool(own) and all(name in silent for name in own)


def shown_headers(visit: Visit, limit: int = 20) -> list[Header]:
    silent = silent_checks(visit)
    return [header for header in visit.headers(limit) if not is_unheard(header.pipeline, silent)]


def shown_findings(visit: Visit, run: Assessment) -> dict[int, Finding]:
    """By their places in the run."""
    findings = enumerate(run.result.findings)
    return {place: finding for place, finding in findings if not is_silent(visit, finding.id, run)}


def shown_unassessed(visit: Visit, run: Assessment) -> list[Unassessed]:
    return [item for item in run.result.not_assessed if not is_silent(visit, item.id, run)]


def refuse_if_silent(visit: Visit, check_id: str = "") -> None:
    """Raises Stop if the whole site is silent, or that check is."""
    if is_silent(visit, check_id):
        raise Stop(
            403,
            f"{'Chartside' if visit.tenant.options.silent else 'This'} runs silently at your site",
            "Your site is evaluating it, so its results are recorded and not shown. "
            "That says nothing about this patient.",
        )
