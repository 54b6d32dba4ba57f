"""Turns as tokens: the request that the product would send, put through the model's chat template."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from jinja2 import TemplateError

from agents.core.endpoint.request import SYSTEM_ROLE, Target, request_body
from agents.core.model import Message, Prompt
from agents.training.conversation import Turn
from agents.training.recipe import Unfit

__all__ = ["Encoder", "Example", "shared_length"]

_MARK = "Zq7"


class Example(NamedTuple):
    tokens: tuple[int, ...]
    learnt: tuple[int, ...]
    """The places of the model's own tokens."""


class Encoder:
    def __init__(self, tokenizer: Any) -> None:
        """Raises Unfit."""
        if not tokenizer.chat_template:
            raise Unfit(
                "The model has no chat template, so no server could chat with it. Take its instruct version, "
                "or put a chat_template.jinja in its folder."
            )
        self._tokenizer, self._refused = tokenizer, set[str]()
        probe = (Message("system", "a"), Message("user", "b"), Message("assistant", _MARK))
        try:
            written = self._written(probe, False)
        except TemplateError:  # as the endpoint's client does when a server says so
            self._refused.add(SYSTEM_ROLE)
            written = self._written(probe, False)
        closing = self._tokens(written.rpartition(_MARK)[2])
        special = {id_ for id_, token in tokenizer.added_tokens_decoder.items() if token.special}
        self.end: int = next((id_ for id_ in closing if id_ in special), tokenizer.eos_token_id)
        """What closes the model's turn."""

    def prompt(self, messages: Sequence[Message]) -> tuple[int, ...]:
        return self._tokens(self._written(messages, True))

    def reply(self, text: str) -> tuple[int, ...]:
        return (*self._tokens(text), self.end)

    def text(self, tokens: Sequence[int]) -> str:
        return str(
            self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        )

    def examples(self, turns: Iterable[Turn]) -> Iterator[Example]:
        """Turns share an example for as long as each prompt goes on from the last reply, token for token."""
        tokens: tuple[int, ...] = ()
        learnt: tuple[int, ...] = ()
        for turn in turns:
            prompt = self.prompt(turn.prompt)
            if prompt[: len(tokens)] != tokens:
                yield Example(tokens, learnt)
                learnt = ()
            tokens = prompt + self.reply(turn.reply)
            learnt += tuple(range(len(prompt), len(tokens)))
        if tokens:
            yield Example(tokens, learnt)

    def _written(self, messages: Sequence[Message], open_: bool) -> str:
        sent = request_body(Target("", ""), Prompt(tuple(messages)), 1, self._refused)["messages"]
        return str(self._tokenizer.apply_chat_template(sent, tokenize=False, add_generation_prompt=open_))

    def _tokens(self, text: str) -> tuple[int, ...]:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))


def shared_length(sequences: Sequence[Sequence[int]]) -> int:
    """How many tokens they all begin with."""
    pairs = zip(min(sequences), max(sequences), strict=False)  # type: ignore[type-var]
    return next((n for n, (a, b) in enumerate(pairs) if a != b), min(map(len, sequences)))
