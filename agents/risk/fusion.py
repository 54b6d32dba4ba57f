"""Late fusion: the ICU model's estimate, moved by each other source as far as it has earned. No numpy."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from agents.core.finding import Probability
from agents.risk.calibration import Calibration, Combiner, Curve, expit, logit, spread

__all__ = ["Fused", "best_combiner", "fuse", "fusion_of", "source_terms", "wanted"]


class Fused(NamedTuple):
    probability: Probability
    effects: dict[str, float]
    """Each source's, on the log odds."""
    curve: Curve


def fusion_of(outcome: str) -> str:
    """The name under which the fusion for a finding is stored."""
    return f"fusion:{outcome}"


def source_terms(log_odds: float, base_rate: float) -> tuple[float, float]:
    """A source's evidence, and the same times its confidence.

    Evidence is how far its calibrated log odds lie from the base rate. Confidence runs from 0, for a source
    that says no more than the base rate, towards 1. So a sure source can weigh more than a hesitant one.
    """
    evidence = log_odds - logit(base_rate)
    return evidence, evidence * abs(2 * expit(evidence) - 1)


def wanted(fusion: Calibration) -> list[str]:
    """The sources that can reach a card. No other is worth asking."""
    return sorted({source for combiner in fusion.combiners if combiner.earned for source in combiner.sources})


def best_combiner(combiners: Collection[Combiner], available: Collection[str]) -> Combiner | None:
    """This is the only way by which a source's score reaches a card: through a combiner that earned it."""
    usable = [c for c in combiners if c.earned and set(c.sources) <= set(available)]
    return max(usable, key=lambda c: (len(c.sources), c.gain.value), default=None)


def fuse(fusion: Calibration, icu: Probability, log_odds: Mapping[str, float]) -> Fused | None:
    """`icu` is the shipped model's estimate, and `log_odds` are from each source's head.

    None if the sources at hand add nothing to it.
    """
    if (combiner := best_combiner(fusion.combiners, log_odds.keys() & fusion.heads.keys())) is None:
        return None
    terms, effects = [1.0, logit(icu.value)], {}
    for source in combiner.sources:
        own = source_terms(log_odds[source], fusion.heads[source].base_rate)
        weights = combiner.curve.weights[len(terms) : len(terms) + len(own)]
        effects[source] = round(sum(weight * term for weight, term in zip(weights, own, strict=True)), 2)
        terms += own
    return Fused(combiner.curve.probability(terms, spread(icu)), effects, combiner.curve)
