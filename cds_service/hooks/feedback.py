"""Feedback on cards, in the specification's shape and in Epic's."""

from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from cds_service.bodies import decode_body
from cds_service.refusal import Refusal
from fhir_adapter.codes import Code
from fhir_adapter.times import BadDate, parse_time

MAX_ITEMS = 1000
ANSWERS = ("accepted", "overridden")
"""What an EHR reports of a card. These quiet it."""
VERDICTS = ("agreed", "disagreed")
"""What a clinician says in the app. An opinion is no action, so these quiet nothing."""


class Feedback(Struct, frozen=True, omit_defaults=True):
    """What a clinician did with a card, or said of a finding in the app."""

    card: str
    outcome: Literal["accepted", "overridden", "agreed", "disagreed"]
    at: datetime | None = None
    suggestions: tuple[str, ...] = ()
    reason: Code | None = None
    comment: str = ""
    finding: tuple[str, str] | None = None
    """From the app: the finding's id and key, as `card` may name none that was shown."""
    user: str | None = None
    """From the app: who said it, who need not be the run's caller."""


class _Coding(Struct):
    system: str | None = None
    code: str | None = None
    display: str | None = None


class _Override(Struct, rename="camel"):
    reason: _Coding | None = None
    user_comment: str | None = None


class _Accepted(Struct):
    id: str


class _Item(Struct, rename="camel"):
    card: str
    outcome: str
    outcome_timestamp: str | None = None
    accepted_suggestions: list[_Accepted] | None = None
    override_reason: _Override | None = None
    override_reasons: _Override | list[_Override] | None = None


class _Body(Struct):
    feedback: list[Raw]


def read_feedback(body: bytes) -> tuple[list[Feedback], list[str]]:
    """The items that could be read, and what is wrong with each of the others. Raises Refusal."""
    items = decode_body(body, _Body, "CDS Hooks feedback").feedback
    if len(items) > MAX_ITEMS:
        raise Refusal(413, "too-costly", f"There are more than {MAX_ITEMS:,} feedback items, the limit.")
    read, problems = [], []
    for index, raw in enumerate(items):
        try:
            read.append(_feedback(msgspec.json.decode(raw, type=_Item)))
        except UnicodeDecodeError:
            problems.append(f"feedback[{index}]: it is not UTF-8.")
        except (msgspec.DecodeError, ValueError) as error:
            problems.append(f"feedback[{index}]: {error}.")
    return read, problems


def _feedback(item: _Item) -> Feedback:
    outcome: Any = item.outcome.strip().lower()
    if outcome not in ANSWERS:
        raise ValueError("'outcome' must be 'accepted' or 'overridden'")
    try:
        at = parse_time(item.outcome_timestamp).first if item.outcome_timestamp else None
    except BadDate:
        raise ValueError("'outcomeTimestamp' must be a time such as 2026-03-01T08:00:00Z") from None
    override = item.override_reason or item.override_reasons or _Override()
    override = override[0] if isinstance(override, list) else override
    reason = override.reason
    return Feedback(
        item.card.strip().lower(),
        outcome,
        at,
        tuple(accepted.id for accepted in item.accepted_suggestions or ()),
        Code(reason.system or "", reason.code or "", reason.display or "") if reason else None,
        override.user_comment or "",
    )
