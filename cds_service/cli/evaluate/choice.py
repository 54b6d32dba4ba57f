"""From the models that an evaluation's options name to scorers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import click

from agents.core.context import Context
from agents.core.errors import BadCall, nearest
from agents.evaluation.cohorts import ICU_OUTCOMES, LabelledCohort
from agents.evaluation.scorers import ICU_ABLATIONS, Scorer, chest_label, fusion, supervised
from agents.evaluation.strategy_scorers import ablations, strategy_scorer, text_baseline
from agents.knowledge.chest_labels import CHEST_LABELS
from agents.pipelines.strategies import MODALITIES, STRATEGIES, Limits, find_strategy

_OWN_OUTCOME = (*ICU_OUTCOMES, "dementia-risk")
_OTHERS = ("icu", "chest-xray", "text", "fusion")
_OUTCOMES = {name.casefold(): name for name in (*_OWN_OUTCOME, *CHEST_LABELS)}


@dataclass(frozen=True)
class Choice:
    pairs: list[tuple[str, str]]
    """Each model with each of its outcomes, in the order asked."""
    modalities: list[tuple[str, ...]]
    """The sets that strategies may see. An empty one is all."""
    ablate: bool
    limits: Limits

    @classmethod
    def of(
        cls, models: Sequence[str], outcomes: Sequence[str], sets: Sequence[str], ablate: bool, limits: Limits
    ) -> "Choice":
        """Raises a usage error."""
        names = list(dict.fromkeys(map(_model, models)))
        wanted = [_outcome(name) for name in outcomes] or [name for name in names if name in _OWN_OUTCOME]
        pairs = [(name, outcome) for name in names for outcome in _outcomes_of(name, wanted)]
        for outcome in set(wanted) - {outcome for _, outcome in pairs}:
            raise click.BadParameter(f"None of these models predicts {outcome}.", param_hint="--outcome")
        if sets and STRATEGIES.keys().isdisjoint(names):
            raise click.BadParameter("It applies only to strategies.", param_hint="--modalities")
        pairs = [(outcome if name == "icu" else name, outcome) for name, outcome in pairs]
        return cls(list(dict.fromkeys(pairs)), [_modalities(text) for text in sets] or [()], ablate, limits)

    @property
    def outcomes(self) -> list[str]:
        return list(dict.fromkeys(outcome for _, outcome in self.pairs))

    @property
    def has_agents(self) -> bool:
        return any(name in STRATEGIES for name, _ in self.pairs)

    @property
    def needs_examples(self) -> bool:
        return any(name in STRATEGIES and STRATEGIES[name].needs_examples for name, _ in self.pairs)

    def scorers(self, cohort: LabelledCohort, context: Context, present: dict[str, int]) -> Iterator[Scorer]:
        """`present` counts the members who have each modality."""
        for_text = [outcome for name, outcome in self.pairs if name == "text"]
        texts = text_baseline(cohort, for_text, context) if for_text else []
        for name, outcome in self.pairs:
            if name in STRATEGIES:
                examples = cohort.examples.get(outcome, ())
                for seen in dict.fromkeys([*self.modalities, *(ablations(present) if self.ablate else ())]):
                    yield strategy_scorer(STRATEGIES[name], outcome, context, self.limits, examples, seen)
            elif name == "text":
                yield texts[for_text.index(outcome)]
            elif name in ("fusion", "chest-xray"):
                yield (fusion if name == "fusion" else chest_label)(outcome, context)
            else:
                ablated = ICU_ABLATIONS if self.ablate and name in ICU_OUTCOMES else ()
                yield from (supervised(name, context, sections) for sections in ((), *ablated))


def _model(text: str) -> str:
    if (name := text.strip().casefold()) in (*_OWN_OUTCOME, *_OTHERS):
        return name
    try:
        return find_strategy(name).name
    except BadCall:
        hint = nearest(name, (*_OWN_OUTCOME, *_OTHERS, *STRATEGIES))
        raise click.BadParameter(f"There is no model {text!r}. {hint}", param_hint="--model") from None


def _outcome(text: str) -> str:
    if (name := _OUTCOMES.get(text.strip().casefold())) is None:
        hint = nearest(text, _OUTCOMES)
        raise click.BadParameter(f"There is no outcome {text!r}. {hint}", param_hint="--outcome")
    return name


def _outcomes_of(model: str, wanted: Sequence[str]) -> list[str]:
    if model in _OWN_OUTCOME:
        return [model]
    possible = tuple(CHEST_LABELS) if model == "chest-xray" else ICU_OUTCOMES
    if found := [outcome for outcome in wanted if outcome in possible]:
        return found
    if wanted or model == "chest-xray":
        raise click.UsageError(f"Give {model} an --outcome: {', '.join(possible)}.")
    return [ICU_OUTCOMES[0]]


def _modalities(text: str) -> tuple[str, ...]:
    names = set(text.casefold().replace("+", " ").replace(",", " ").split())
    for name in sorted(names - {*MODALITIES, "all"}):
        hint = nearest(name, MODALITIES)
        raise click.BadParameter(f"There is no modality {name!r}. {hint}", param_hint="--modalities")
    chosen = tuple(modality for modality in MODALITIES if modality in names)
    return () if "all" in names or chosen == MODALITIES else chosen
