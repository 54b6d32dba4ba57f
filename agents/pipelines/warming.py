"""Loading, before a server takes requests, all that a command loads only when it needs it."""

from datetime import UTC, datetime
from functools import cache
from typing import Any

from agents.core.context import Asset, Context
from agents.core.run import Request
from agents.knowledge.conditions import CONDITIONS
from agents.knowledge.messages import intent_model, rules
from agents.knowledge.text.follow_up import FOLLOW_UP
from agents.knowledge.text.vocabulary import VOCABULARY
from agents.pipelines.catalogue import all_checks, pipeline
from agents.pipelines.differential.complaints import Reason, is_complaint
from agents.tools.state import STATES
from fhir_adapter.chart import no_chart

__all__ = ["load_assets"]

_REHEARSALS = (
    ("differential", "My son has a rash"),
    ("differential", "What is asthma?"),
    ("message", "I have asthma and a cough. Can I take ibuprofen?"),
)


def load_assets(context: Context) -> None:
    """Load every model and table now, with their indexes, so that no request waits for one."""
    declared = [asset for check in all_checks().values() for asset in check.assets]
    assets: list[Asset[Any]] = [STATES, VOCABULARY, *declared]
    for asset in assets:
        _ = context.get(asset).version  # some are digests of files
    context.get(VOCABULARY).read_all()
    context.get(FOLLOW_UP).read_all()
    _build_shared_indexes()


@cache
def _build_shared_indexes() -> None:
    wording = rules.wording()
    tables = (wording.people, wording.time, wording.supposed, *intent_model.cues())
    for pattern in (*(p for table in tables for p in table.values()), *(s.pattern for s in rules.signs())):
        _ = pattern.regex
    is_complaint(Reason("Pneumonia", "", ""), CONDITIONS.load(), VOCABULARY.load())
    # The shipped context has no language model and no outside service, so nothing is called.
    for name, text in _REHEARSALS:
        pipeline(name)(no_chart(datetime(2000, 1, 1, tzinfo=UTC)), Request(text=text), Context())
