"""The eleven strategies by name, in the paper's order."""

from typing import NamedTuple, Protocol

from agents.core.errors import BadCall, nearest
from agents.pipelines.strategies import single, teams
from agents.pipelines.strategies.panel import A, Panel


class _Conduct(Protocol):
    def __call__(self, panel: Panel[A]) -> A: ...


class Strategy(NamedTuple):
    name: str
    title: str
    team: bool
    """Whether it has several agents."""
    conduct: _Conduct

    @property
    def needs_examples(self) -> bool:
        return self.conduct is single.few_shot


STRATEGIES = {
    strategy.name: strategy
    for strategy in (
        Strategy("zero-shot", "Zero-shot", False, single.zero_shot),
        Strategy("few-shot", "Few-shot", False, single.few_shot),
        Strategy("chain-of-thought", "Chain of thought", False, single.chain_of_thought),
        Strategy("self-consistency", "Self-consistency", False, single.self_consistency),
        Strategy("self-refinement", "Self-refinement", False, single.self_refinement),
        Strategy("vote", "Vote", True, teams.vote),
        Strategy("debate", "Debate", True, teams.debate),
        Strategy("meta-prompting", "Meta-prompting", True, teams.meta_prompting),
        Strategy("traj-coa", "Traj-CoA", True, teams.traj_coa),
        Strategy("mdagents", "MDAgents", True, teams.mdagents),
        Strategy("medagents", "MedAgents", True, teams.medagents),
    )
}

_IN_THE_PAPER = {
    "cot": "chain-of-thought",
    "cot-sc": "self-consistency",
    "self-refine": "self-refinement",
    "majority-vote": "vote",
    "meta-prompt": "meta-prompting",
}


def find_strategy(name: str) -> Strategy:
    """By its name here or in the paper's tables. Raises BadCall."""
    plain = "-".join(name.lower().replace("_", " ").split())
    if (plain := _IN_THE_PAPER.get(plain, plain)) not in STRATEGIES:
        raise BadCall(f"There is no strategy {name!r}. {nearest(plain, STRATEGIES)}")
    return STRATEGIES[plain]
