"""Which cards clinicians were shown, and what they made of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct
from scipy.stats import beta

from agents.core.wording import counted, shortened
from agents.evaluation.monitoring.signals import Signal, Thresholds
from cds_service.hooks.cards import OVERRIDE_REASONS
from cds_service.store.survey import CardRow
from fhir_adapter.codes import Code

__all__ = ["Usage", "UsageLog"]

_FEWEST = 30
_ANSWERS = {"accepted": "ehr", "overridden": "ehr", "agreed": "app", "disagreed": "app"}


class Usage(Struct, frozen=True):
    finding: str
    shown: int
    """Cards, each time that one was sent."""
    alerts: int
    """Those about one thing, to one user about one patient, count once. So do the answers below."""
    accepted: int
    overridden: int
    agreed: int
    disagreed: int
    """These two come from the app, also for findings that had no card."""
    silent: int
    """Findings that silent mode kept from having a card."""
    reasons: dict[str, int]


class UsageLog:
    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._reasons: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, cards: Iterable[CardRow], silent: Iterable[str]) -> None:
        """One patient's cards, and the ids of their silent findings. Of several answers the last counts."""
        shown, alerts, answers = set(), set(), {}
        for card in cards:
            alert = card.finding_id, card.user_key, card.occurrence
            if card.shown:
                shown.add((card.finding_id, card.uuid))
                alerts.add(alert)
            if card.outcome in _ANSWERS:
                answers[alert, _ANSWERS[card.outcome]] = card
        for name, found in (("shown", shown), ("alerts", alerts), ("silent", [(id,) for id in silent])):
            for finding, *_ in found:
                self._counts[finding][name] += 1
        for card in answers.values():
            self._counts[card.finding_id][card.outcome or ""] += 1
            if card.outcome in ("overridden", "disagreed"):
                self._reasons[card.finding_id][_in_words(card.reason)] += 1

    def report(self, thresholds: Thresholds) -> tuple[list[Usage], list[Signal]]:
        names = Usage.__struct_fields__[1:-1]
        rows = [
            Usage(id, **{n: counts[n] for n in names}, reasons=dict(self._reasons[id].most_common()))
            for id, counts in self._counts.items()
        ]
        rows.sort(key=lambda row: (-row.shown, -row.silent, row.finding))
        return rows, list(_signals(rows, thresholds))


def _signals(rows: list[Usage], thresholds: Thresholds) -> Iterator[Signal]:
    if not any(row.alerts for row in rows):
        yield Signal("unknown", "too-few", "cards", "No card was shown, so overrides cannot be judged.")
    elif not any(row.accepted or row.overridden for row in rows):
        message = "The EHR has sent no feedback, so it is not known whether cards are overridden."
        yield Signal("unknown", "no-feedback", "cards", message)
    elif all(row.alerts < _FEWEST for row in rows):
        message = f"No finding has had {_FEWEST} alerts, so overrides are not judged."
        yield Signal("unknown", "too-few", "cards", message)
    for row in rows:
        # Of all alerts and not just the answered: a card with no suggestion cannot be accepted.
        overridden = min(row.overridden, row.alerts)
        least = beta.ppf(0.025, overridden, row.alerts - overridden + 1) if overridden else 0
        if row.alerts >= _FEWEST and least > thresholds.overridden:
            reason, count = next(iter(row.reasons.items()))
            message = (
                f"{row.finding} was overridden in {overridden:,} of {counted(row.alerts, 'alert')} "
                f"({overridden / row.alerts:.0%}). The commonest reason: {reason} ({count:,})."
            )
            yield Signal("alarm", "overridden", row.finding, message)


def _in_words(reason: Code | None) -> str:
    """Never a comment, which may be about the patient."""
    if reason is None or not (reason.code or reason.display):
        return "No reason given"
    return OVERRIDE_REASONS.get(reason.code) or shortened(reason.display or reason.code, 60)
