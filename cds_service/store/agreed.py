"""The workups that clinicians agreed with."""

from collections.abc import Iterator
from functools import cache

from sqlalchemy import bindparam

from cds_service.assessment import Assessment
from cds_service.store import Store
from cds_service.store.cards import WITH_ANSWERS, read_cards
from cds_service.store.schema import cards, feedback

__all__ = ["agreed_workups"]

_WORKUP = "workup"
_FOR = ("accepted", "agreed")
_ANSWERED = WITH_ANSWERS.where(
    feedback.c.tenant == bindparam("tenant"), cards.c.tenant == bindparam("tenant")
)


def agreed_workups(store: Store, tenant: str) -> Iterator[Assessment]:
    """Those on which every user's latest word is for, and that are not erased. Raises Unreadable."""
    with store.database.reading() as connection:
        answers = [
            (card.run_id, card.user_key, card.answer.outcome)
            for card in read_cards(connection, store.key, _ANSWERED, {"tenant": tenant})
            if card.answer and card.told.finding_id == _WORKUP
        ]

    def content(run_id: str) -> Assessment | None:
        stored = store.runs.load(tenant, run_id)
        return stored.assessment if stored else None

    @cache
    def maker(run_id: str) -> str | None:
        """A hook's run shows the finding of a slow one, and several may show the same."""
        findings = run.result.findings if (run := content(run_id)) else ()
        return next((finding.trajectory or run_id for finding in findings if finding.id == _WORKUP), None)

    latest: dict[str, dict[str | None, str]] = {}
    for run_id, user, outcome in answers:
        if made_in := maker(run_id):
            latest.setdefault(made_in, {})[user] = outcome
    for run_id, words in latest.items():
        if all(word in _FOR for word in words.values()) and (run := content(run_id)):
            yield run
