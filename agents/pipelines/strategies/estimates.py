"""What a forecast can cost at most, found by rehearsing it with a model that takes the longest way."""

import json
from collections.abc import Sequence
from functools import cache
from itertools import cycle
from math import inf
from typing import Any, NamedTuple

from msgspec.structs import replace

from agents.core.context import Context
from agents.core.endpoint import tokens
from agents.core.model import LANGUAGE_MODEL, VISION_MODEL, ModelOptions, Prompt, Reply
from agents.pipelines.strategies.cases import Case
from agents.pipelines.strategies.catalogue import find_strategy
from agents.pipelines.strategies.forecasts import Example, forecast
from agents.pipelines.strategies.panel import Limits
from agents.pipelines.strategies.teams import COMPLEXITIES

_PAPERS = Limits()


class Estimate(NamedTuple):
    calls: int
    tokens_in: int
    tokens_out: int


def estimate(
    case: Case, strategy: str, task: str, examples: Sequence[Example] = (), limits: Limits = _PAPERS
) -> Estimate:
    """With every round, and every reply at full length. It calls nothing. Raises BadCall."""
    rehearsed, case = [], replace(case, image_failed=False)
    for complexity in COMPLEXITIES if find_strategy(strategy).name == "mdagents" else COMPLEXITIES[:1]:
        model = _Contrary(complexity)
        context = Context(assets={LANGUAGE_MODEL.name: model, VISION_MODEL.name: model})
        made = forecast(case, strategy, task, context, examples, limits)
        rehearsed.append((made.calls, made.tokens_in, made.tokens_out))
    return Estimate(*map(max, zip(*rehearsed, strict=True)))


class _Contrary:
    """It calls in every expert, approves of nothing, and never agrees with the agent before."""

    version = "rehearsal"
    options = ModelOptions(max_tokens=2**62, max_seconds=inf)
    unusable = None

    def __init__(self, complexity: str) -> None:
        self._choices = {"complexity": complexity, "approve": "no"}
        self._chances = cycle((0, 1))
        self._count = cache(tokens.estimate)  # most turns repeat the record

    def complete(self, prompt: Prompt, seconds: float) -> Reply:
        most = prompt.max_tokens or 0
        text = json.dumps(self._object(prompt.schema["properties"])) if prompt.schema else "word " * most
        frame = replace(prompt, messages=tuple(replace(message, text="") for message in prompt.messages))
        parts = (part for message in prompt.messages for part in message.text.split("\n\n"))
        read = tokens.estimate_prompt(frame) + sum(self._count(part) + 2 for part in parts)
        return Reply(text, tokens_in=read, tokens_out=most)

    def _object(self, keys: dict[str, Any]) -> dict[str, Any]:
        if "experts" in keys:
            return {"experts": ["cardiologist", "nephrologist", "neurologist"]}
        return self._choices if self._choices.keys() & keys else {"chance_of_yes": next(self._chances)}
