"""The strategies in which one agent sees the whole record."""

from agents.pipelines.strategies import prompts
from agents.pipelines.strategies.panel import A, Agent, Panel


def zero_shot(panel: Panel[A]) -> A:
    """It answers at once."""
    return panel.answer(Agent("generalist", panel.record))


def few_shot(panel: Panel[A]) -> A:
    """It answers after solved examples."""
    return panel.answer(Agent("generalist", panel.record, examples=panel.examples))


def chain_of_thought(panel: Panel[A]) -> A:
    """It reasons, and then answers from its reasoning."""
    agent = Agent("generalist", panel.record)
    return panel.answer(agent, {"your reasoning": panel.write(agent, prompts.THINK)})


def self_consistency(panel: Panel[A]) -> A:
    """Chains of thought are drawn at random, and their answers pooled."""
    paths = [Agent(f"path {n}", panel.record, sample=n) for n in range(1, panel.limits.paths + 1)]
    ballots = {p.name: panel.ballot(p, {"your reasoning": panel.write(p, prompts.THINK)}) for p in paths}
    panel.poll(1, ballots)
    return panel.pool(ballots)


def self_refinement(panel: Panel[A]) -> A:
    """It drafts an answer, finds fault with it, and answers in the light of both."""
    agent = Agent("generalist", panel.record)
    notes = {"your draft": panel.write(agent, prompts.DRAFT)}
    return panel.answer(agent, notes | {"your critique": panel.write(agent, prompts.CRITICISE, notes)})
