"""One run from Chart to cards. Hooks, the API and the command line all come through here."""

import uuid
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agents.core.context import Site
from agents.core.finding import Finding
from agents.core.pipeline import Result
from agents.core.run import Request
from agents.core.trajectory import ModelTurn, SlowLaneAsked
from agents.pipelines.catalogue import all_checks, pipeline
from agents.pipelines.fusion import risks as fusion
from cds_service.hooks.cards import Card, finding_card, more_card, pending_card, with_link
from cds_service.hooks.incomplete import incomplete_card
from cds_service.hooks.policy import Earlier, Withheld, choose, just_overridden
from cds_service.tenants import Tenant
from fhir_adapter.chart import Chart
from fhir_adapter.times import format_time

_VERSION = version("chartside")


class Caller(Struct, frozen=True, omit_defaults=True):
    """Who asked."""

    via: str
    """The hook's name, "api", "app" or "cli"."""
    fhir_server: str = ""
    """With the tenant and the patient's id, it says which patient this is."""
    user: str | None = None
    hook_instance: str | None = None
    epic: bool = False
    """Epic takes only one action to a suggestion."""


class Assessment(Struct, frozen=True):
    """All that went into a run and came out of it."""

    id: str
    pipeline: str
    caller: Caller
    request: Request
    site: Site
    chart: Chart
    result: Result
    cards: tuple[Card, ...] = ()
    withheld: tuple[Withheld, ...] = ()

    @property
    def answer(self) -> str | None:
        """To a question: the checked answer, or why there is none."""
        if self.request.question is None:
            return self.result.answer
        reasons = (item.reason for item in self.result.not_assessed if item.id == "workup")
        return self.result.answer or f"No answer. {' '.join(reasons)}"

    def as_json(self, recorded: bool = True) -> dict[str, Any]:
        """The shape of `assess --json` and of the API's answer."""
        chart = self.chart
        return _without_none(
            patient=chart.patient.id,
            as_of=format_time(chart.as_of),
            trajectory=self.id if recorded else None,
            findings=[_finding_as_json(finding) for finding in self.result.findings],
            not_assessed=msgspec.to_builtins(list(self.result.not_assessed)),
            cards=list(self.cards),
            answer=self.answer,
            usage=_usage(self.result),
            jobs=[
                {"id": step.job, "pipeline": step.pipeline, "state": step.state}
                for step in self.result.steps
                if isinstance(step, SlowLaneAsked) and step.job
            ]
            or None,
            gaps=msgspec.to_builtins(chart.gaps) or None,
            set_aside=[{"source": s.source, "reason": s.reason, "detail": s.detail} for s in chart.set_aside]
            or None,
        )


SlowResults = Callable[[Result, Chart, Tenant, Caller], Result]
"""Adds the slow lane's results to the fast lane's."""


def assess(
    chart: Chart,
    tenant: Tenant,
    caller: Caller,
    pipeline_name: str = "review",
    request: Request | None = None,
    *,
    earlier: Sequence[Earlier] = (),
    slow: SlowResults | None = None,
) -> Assessment:
    """Run a pipeline and make its cards. `earlier` is what this user has been shown of this patient."""
    request = request or Request()
    result = pipeline(pipeline_name)(chart, request, tenant.context)
    return completed(result, chart, tenant, caller, pipeline_name, request, earlier=earlier, slow=slow)


def completed(
    result: Result,
    chart: Chart,
    tenant: Tenant,
    caller: Caller,
    pipeline_name: str,
    request: Request,
    *,
    earlier: Sequence[Earlier],
    slow: SlowResults | None,
) -> Assessment:
    """What `assess` does after the fast lane. Asking the slow lane waits for the database."""
    if slow and pipeline_name == "review":
        result = fusion.merged(result, slow(result, chart, tenant, caller), tenant.context)
    return with_cards(without_cards(result, chart, tenant, caller, pipeline_name, request), tenant, earlier)


def without_cards(
    result: Result, chart: Chart, tenant: Tenant, caller: Caller, pipeline_name: str, request: Request
) -> Assessment:
    """A run as the slow lane stores it. Its findings get their cards from the hooks that show them."""
    versions = {"chartside": _VERSION, **result.versions}
    if code_map := tenant.conventions.code_map.version:
        versions["code-map"] = code_map
    result = replace(result, versions=versions)
    return Assessment(str(uuid.uuid4()), pipeline_name, caller, request, tenant.context.site, chart, result)


def with_cards(run: Assessment, tenant: Tenant, earlier: Sequence[Earlier] = ()) -> Assessment:
    # Silent mode is about what clinicians see in the EHR; whoever asks directly gets the cards.
    silent = tenant.options.silent and run.caller.via not in ("api", "cli")
    ordering = run.pipeline == "orders"
    if ordering:
        earlier = just_overridden(earlier, run.chart.as_of)
    choice = choose(run.result.findings, tenant.options, earlier, run.chart.as_of, silent)
    cards = [
        finding_card(finding, indicator, run.chart, run.id, run.caller.epic)
        for finding, indicator in choice.shown
    ]
    if choice.beyond_cap:
        cards.append(more_card(choice.beyond_cap, run.id))
    drafts = run.request.drafts
    if not silent and (drafts is None or drafts.judged or drafts.problems):
        # A check that runs silently is silent about its failures and delays too.
        heard = [item for item in run.result.not_assessed if run.site.of(item.id).mode == "on"]
        told = {finding.id for finding, _ in choice.shown}  # by an outdated result
        under_way = [_title(item.id) for item in heard if item.pending and item.id not in told]
        cards += filter(
            None, (pending_card(under_way, run.id), incomplete_card(run.chart, heard, run.id, ordering))
        )
    if tenant.launch_url and run.caller.fhir_server:
        cards = [with_link(card, tenant.launch_url, run.id, run.result.findings) for card in cards]
    return replace(run, cards=tuple(cards), withheld=choice.withheld)


def _title(id: str) -> str:
    return fusion.TITLE if id == fusion.NAME else all_checks()[id].title


def _usage(result: Result) -> dict[str, Any] | None:
    turns = [step for step in result.steps if isinstance(step, ModelTurn)]
    replies = [turn.reply for turn in turns if turn.reply]
    used = {
        "turns": len(turns),
        "tokens_in": sum(reply.tokens_in for reply in replies),
        "tokens_out": sum(reply.tokens_out for reply in replies),
        "seconds": round(sum(turn.milliseconds for turn in turns) / 1000, 1),
    }
    return used if turns else None


def _finding_as_json(finding: Finding) -> dict[str, Any]:
    probability = finding.probability
    return _without_none(
        id=finding.id,
        key=finding.key,
        summary=finding.summary,
        severity=finding.severity,
        probability=probability and probability.value,
        interval=probability and [probability.low, probability.high],
        base_rate=probability and probability.base_rate,
        value=finding.value,
        unit=finding.unit or None,
        codes=msgspec.to_builtins(list(finding.codes)) or None,
        evidence=list(finding.sources),
        drivers=msgspec.to_builtins(list(finding.drivers)) or None,
        notes=list(finding.notes) or None,
        guideline=finding.guideline.name,
        trajectory=finding.trajectory,
    )


def _without_none(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
