"""Findings as CDS Hooks cards."""

import hashlib
import logging
import re
import uuid
from collections.abc import Iterable, Sequence
from typing import Any

from agents.core.finding import Finding
from agents.core.wording import counted, listed
from cds_service.hooks.conformance import response_problems
from cds_service.hooks.markdown import as_summary, escape, one_line
from cds_service.hooks.suggestions import offers
from cds_service.logs import log_failure
from fhir_adapter.chart import Chart

log = logging.getLogger(__name__)

Card = dict[str, Any]

EXTENSION = "org.chartside.finding"
TOPIC_SYSTEM = "urn:chartside:topic"
OVERRIDE_SYSTEM = "urn:chartside:override-reason"
OVERRIDE_REASONS = {
    "known": "Already known or being managed",
    "not-relevant": "Not relevant to this patient",
    "wrong-data": "The data is wrong",
    "disagree": "I disagree with this finding",
    "not-my-role": "For another clinician to decide",
}

_MAX_LISTED = 10
_PLAIN_KEY = re.compile(r"[a-z][a-z0-9]*(-[a-z][a-z0-9]*)*")


def finding_card(finding: Finding, indicator: str, chart: Chart, trajectory: str, epic: bool = False) -> Card:
    """A valid card. If the whole one would not be, its summary still gets through."""
    trajectory = finding.trajectory or trajectory
    try:
        card = _whole_card(finding, indicator, chart, trajectory, epic)
        if problems := response_problems({"cards": [card]}):
            raise ValueError(problems)
    except ValueError as error:
        log_failure(log, f"The card for {finding.id} is not valid", error)
        detail = "The rest of this card could not be shown. Its trajectory has the evidence."
        card = plain_card(finding.id, one_line(finding.summary) or finding.id, indicator, detail, trajectory)
        card["extension"][EXTENSION]["key"] = finding.key
    return card


def _whole_card(finding: Finding, indicator: str, chart: Chart, trajectory: str, epic: bool) -> Card:
    card = plain_card(finding.id, finding.summary, indicator, _detail(finding), trajectory)
    basis = one_line(finding.guideline.name)
    card["source"] = {
        "label": basis if "Chartside" in basis else f"Chartside: {basis}",
        **({"url": finding.guideline.url} if finding.guideline.url else {}),
        "topic": {"system": TOPIC_SYSTEM, "code": topic_code(finding.id, finding.key)},
    }
    card["extension"][EXTENSION]["key"] = finding.key
    if finding.probability:
        card["extension"][EXTENSION]["probability"] = finding.probability.value
    card |= offers(finding, chart.patient.source, one_action=epic)
    card["overrideReasons"] = [
        {"system": OVERRIDE_SYSTEM, "code": code, "display": display}
        for code, display in OVERRIDE_REASONS.items()
    ]
    return card


def more_card(findings: Sequence[Finding], trajectory: str) -> Card:
    """Stands for the findings beyond the cap, and is as urgent as the most urgent of them."""
    warnings = sum(finding.severity == "warning" for finding in findings)
    summary = f"{counted(len(findings), 'more finding')}"
    if warnings:
        summary += f", including {counted(warnings, 'warning')}" if len(findings) > 1 else " (a warning)"
    detail = bullets(finding.summary for finding in findings)
    return plain_card("more", summary, "warning" if warnings else "info", detail, trajectory)


def pending_card(titles: Sequence[str], trajectory: str) -> Card | None:
    """One quiet card for all the slow checks under way; None if there are none."""
    if not titles:
        return None
    summary = f"Still working on the {listed(list(titles))} check{'s' * (len(titles) > 1)}"
    return plain_card(
        "pending", summary, "info", "Any finding will show when the chart is next opened.", trajectory
    )


def plain_card(id: str, summary: str, indicator: str, detail: str, trajectory: str) -> Card:
    """`detail` is Markdown, with its text already escaped."""
    return {
        "uuid": str(uuid.uuid4()),
        "summary": as_summary(summary),
        "indicator": indicator,
        **({"detail": detail} if detail else {}),
        "source": {"label": "Chartside", "topic": {"system": TOPIC_SYSTEM, "code": topic_code(id, id)}},
        "extension": {EXTENSION: {"id": id, "trajectory": trajectory}},
    }


def with_link(card: Card, launch_url: str, run_id: str, findings: Sequence[Finding]) -> Card:
    """With a link that opens the SMART app at the card's finding, or else at its run's overview."""
    about = card["extension"][EXTENSION]
    places = (n for n, each in enumerate(findings) if (each.id, each.key) == (about["id"], about.get("key")))
    place = next(places, None)
    label, pointer = ("Open Chartside", run_id) if place is None else ("See why", f"{run_id}/{place}")
    return card | {"links": [{"label": label, "url": launch_url, "type": "smart", "appContext": pointer}]}


def topic_code(id: str, key: str) -> str:
    """Up to 100 letters and digits, constant for an id and key. Epic remembers overrides by it."""
    name = id if key == id else f"{id}-{key}"
    code = "".join(word[:1].upper() + word[1:] for word in re.split(r"[^A-Za-z0-9]+", name))
    if _PLAIN_KEY.fullmatch(key) and len(code) <= 100:
        return code
    return code[:88] + hashlib.sha256(name.encode()).hexdigest()[:12]


def bullets(lines: Iterable[str]) -> str:
    items = list(lines)
    if len(items) > _MAX_LISTED + 1:
        items[_MAX_LISTED:] = [f"and {len(items) - _MAX_LISTED} more"]
    return "\n".join(f"- {escape(item)}" for item in items)


def _detail(finding: Finding) -> str:
    blocks = []
    for heading, sign in (("Raising the estimate", 1), ("Lowering it", -1)):
        if drivers := [driver.text for driver in finding.drivers if driver.effect * sign > 0]:
            blocks += [f"**{heading}**", bullets(drivers)]
    if shown := [item.text for item in finding.evidence if item.text]:
        blocks += ["**Based on**"] * bool(blocks) + [bullets(shown)]
    if finding.options:
        blocks.append(f"**Options:** {escape(' '.join(finding.options))}")
    blocks.append(escape(" ".join(finding.notes)))
    return "\n\n".join(filter(None, blocks))
