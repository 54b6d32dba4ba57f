"""A question of yes or no, and the score that a reply gives it. A score is not a probability."""

import re
from collections.abc import Sequence
from itertools import accumulate
from math import exp
from statistics import fmean
from typing import Literal, NamedTuple

from agents.core.model import Prompt, Reply, object_of
from agents.pipelines.strategies import prompts

Basis = Literal["logprobs", "stated", "mixed"]

_ALTERNATIVES = 5
"""The most that some hosted endpoints allow."""
_ANSWER = re.compile(
    r"""\banswer["'*]*\s*[:=][\s"'*]*(yes|no)\b|\A\W*(yes|no)(?=[ *"']*(?:[.,\n]|\Z))""", re.I
)
_CHANCE = re.compile(
    r"""chance.of.yes["'*]*\s*[:=][\s"'*]*((?:\d+(?:[.,]\d+)?|\.\d+)(?:e-?\d{1,3})?)\s*(%?)"""
    r"""(?=[\s"'*]*(?:[},](?!\d)|\n|\.?\s*\Z))""",
    re.I,
)


class Score(NamedTuple):
    value: float
    basis: Basis


class YesOrNo:
    """One turn asks for both the word and a number, in case there are no log-probabilities."""

    form = prompts.SCORE
    cites = False
    wishes = Prompt(
        (),
        schema=object_of(answer={"type": "string", "enum": ["yes", "no"]}, chance_of_yes={"type": "number"}),
        logprobs=True,
        alternatives=_ALTERNATIVES,
        max_tokens=40,
    )

    def __init__(self, text: str) -> None:
        self.text = text

    def read(self, reply: Reply) -> Score | None:
        if (weighed := _weighed(reply)) is not None:
            return Score(weighed, "logprobs")
        return None if (stated := _stated(reply)) is None else Score(stated, "stated")

    def position(self, answer: Score) -> float:
        return answer.value

    def agree(self, answers: Sequence[Score]) -> bool:
        return len({answer.value > 0.5 for answer in answers}) == 1

    def pool(self, answers: Sequence[Score]) -> Score:
        basis = answers[0].basis if len({answer.basis for answer in answers}) == 1 else "mixed"
        return Score(fmean(answer.value for answer in answers), basis)


def _said(text: str) -> re.Match[str] | None:
    """Where it says yes or no, unless it says both."""
    found = list(_ANSWER.finditer(text))
    return found[0] if len({(match[1] or match[2]).lower() for match in found}) == 1 else None


def _weighed(reply: Reply) -> float | None:
    """The share of yes in yes and no, at the token where the model answers."""
    if not (reply.logprobs and reply.alternatives):
        return None
    tokens = [token for token, _ in reply.logprobs]
    if not (said := _said("".join(tokens))):
        return None
    start = said.start(1 if said[1] else 2)
    place = next(place for place, end in enumerate(accumulate(map(len, tokens))) if end > start)
    if not (listed := reply.alternatives[place]):
        return None
    shares = {token: exp(logprob) for token, logprob in (listed | dict([reply.logprobs[place]])).items()}
    yes, no = (
        sum(share for token, share in shares.items() if re.sub(r"[\W▁Ġ]", "", token).lower() == word)
        for word in ("yes", "no")
    )
    if not (yes and no):
        # A schema can force a word that the model gave little weight, and then nothing bounds the other.
        if tokens[place] not in listed or len(listed) < 2 or not (yes or no):
            return None
        unlisted = max(min(*shares.values(), 1 - sum(shares.values())), 0.0)
        yes, no = yes or unlisted, no or unlisted
    return yes / (yes + no)


def _stated(reply: Reply) -> float | None:
    found = list(_CHANCE.finditer(reply.text))
    chances = {float(match[1].replace(",", ".")) / (100 if match[2] else 1) for match in found}
    if len(chances) != 1 or (chance := chances.pop()) > 1:
        return None
    if reply.cut and found[-1].end() >= len(reply.text.rstrip(".")):
        return None  # "0" may be the start of "0.9"
    said = _said(reply.text)
    if said and (said[1] or said[2]).lower() == "no" and chance > 0.5:
        return None  # it may be how sure the model is of its "no"
    return chance
