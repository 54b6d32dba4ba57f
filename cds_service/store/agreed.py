"""The workups that clinicians agreed with."""

from collections.abc import Iterator
from functools import cache

from sqlalchemy import select

from cds_service.assessment import Assessment
from cds_service.store import Store
from cds_service.store.schema import cards, feedback

__all__ = ["agreed_workups"]

_WORKUP = "workup"
_FOR = ("accepted", "agreed")


def agreed_workups(store: Store, tenant: str) -> Iterator[Assessment]:
    """Those on which every user's latest word is for, and that are not erased. Raises Unreadable."""
    query = (
        select(cards.c.run_id, cards.c.user_key, feedback.c.outcome)
        .select_from(feedback.join(cards))
        .where(cards.c.tenant == tenant, cards.c.finding_id == _WORKUP)
        .order_by(feedback.c.received_at, feedback.c.outcome)  # in one instant, the word against comes last
    )
    with store.database.reading() as connection:
        rows = connection.execute(query).all()

    def content(run_id: str) -> Assessment | None:
        stored = store.runs.load(tenant, run_id)
        return stored.assessment if stored else None

    @cache
    def maker(run_id: str) -> str | None:
        """A hook's run shows the finding of a slow one, and several may show the same."""
        findings = run.result.findings if (run := content(run_id)) else ()
        return next((finding.trajectory or run_id for finding in findings if finding.id == _WORKUP), None)

    latest: dict[str, dict[str | None, str]] = {}
    for run_id, user, outcome in rows:
        if made_in := maker(run_id):
            latest.setdefault(made_in, {})[user] = outcome
    for run_id, words in latest.items():
        if all(word in _FOR for word in words.values()) and (run := content(run_id)):
            yield run
