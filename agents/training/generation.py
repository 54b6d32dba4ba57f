"""Greedy replies and the likelihood of given ones, for many prompts at once."""

from collections.abc import Sequence
from typing import Any

import torch

from agents.core.model import Prompt, Reply
from agents.training.encoding import Example, shared_length
from agents.training.network import Memory, Network

__all__ = ["Speaker", "likelihoods"]

Tokens = tuple[int, ...]

_SHARED = -1


class Speaker:
    """Remembers its last conversations, so it must not outlive a change of the weights."""

    def __init__(self, network: Network, most_tokens: int) -> None:
        self._network, self._most = network, most_tokens
        self._known: dict[Tokens, Memory] = {}

    def reply(self, prompts: Sequence[Prompt]) -> list[Reply]:
        network, encoder = self._network, self._network.encoder
        asked = [encoder.prompt(prompt.messages) for prompt in prompts]
        fitting = [
            tokens for tokens in dict.fromkeys(asked) if len(tokens) + self._most <= network.base.context
        ]
        with torch.no_grad(), network.computing():
            packed = network.base.is_plain and fitting
            said = dict(
                zip(fitting, self._together(fitting) if packed else map(self._alone, fitting), strict=True)
            )
        replies = []
        for prompt, tokens in zip(prompts, asked, strict=True):
            whole = text = encoder.text(out := said.get(tokens, []))
            for stop in prompt.stop:
                text = text.partition(stop)[0]
            cut = text == whole and encoder.end not in out
            replies.append(Reply(text, cut=cut, tokens_in=len(tokens), tokens_out=len(out)))
        return replies

    def _alone(self, tokens: Tokens) -> list[int]:
        network, end = self._network, self._network.encoder.end
        ids = network.tensor([tokens])
        out = network.model.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=self._most,
            do_sample=False,
            repetition_penalty=1.0,
            eos_token_id=end,
            pad_token_id=end,
        )
        return list(out[0, len(tokens) :].tolist())

    def _together(self, asked: Sequence[Tokens]) -> list[list[int]]:
        """All in one row, behind one copy of what they share. A mask keeps each to its own tokens."""
        network = self._network
        memories = [self._read(tokens[:-1]) for tokens in asked]
        shared = shared_length([tokens[:-1] for tokens in asked])
        parts = [_part(memories[0], slice(shared)), *(_part(m, slice(shared, None)) for m in memories)]
        memory = [
            (torch.cat([keys for keys, _ in layer], 2), torch.cat([values for _, values in layer], 2))
            for layer in zip(*parts, strict=True)
        ]
        owners = [_SHARED] * shared + [n for n, tokens in enumerate(asked) for _ in tokens[shared:-1]]
        self._known, rows, going = {}, [list(tokens) for tokens in asked], list(range(len(asked)))
        while going:
            owners += going
            seen = (owner := network.tensor(owners)) == network.tensor(going)[:, None]
            logits, memory = network.run(
                [rows[n][-1] for n in going],
                range(len(going)),
                memory,
                position_ids=network.tensor([[len(rows[n]) - 1 for n in going]]),
                attention_mask=network.mask(seen | (owner == _SHARED)),
            )
            for n, token in zip(going, logits.argmax(-1).tolist(), strict=True):
                rows[n].append(token)
            ended = [
                n
                for n in going
                if rows[n][-1] == network.encoder.end or len(rows[n]) - len(asked[n]) >= self._most
            ]
            for n in ended:
                self._known[tuple(rows[n][:-1])] = _part(memory, (owner == n) | (owner == _SHARED))
                going.remove(n)
            if ended:
                memory = _part(memory, ~torch.isin(owner, network.tensor(ended)))
                owners = [n for n in owners if n not in ended]
        return [row[len(tokens) :] for row, tokens in zip(rows, asked, strict=True)]

    def _read(self, tokens: Tokens) -> Memory:
        """Only what goes beyond the nearest known conversation is read anew."""
        length, nearest = max(((shared_length([tokens, k]), k) for k in self._known), default=(0, ()))
        memory = _part(self._known[nearest], slice(length)) if length else []
        if length < len(tokens):
            memory = self._network.run(tokens[length:], [0], memory)[1]
        self._known[tokens] = memory
        return memory


def likelihoods(network: Network, prompt: Tokens, replies: Sequence[Tokens]) -> list[float]:
    """The log-probability of each whole reply."""
    read = (len(prompt) - 1) * network.base.is_plain
    examples = [Example(prompt + r, tuple(range(len(prompt), len(prompt) + len(r)))) for r in replies]
    with torch.no_grad(), network.computing():
        memory = network.run(prompt[:read], [0])[1] if read else []
        losses = torch.cat(list(network.losses(examples, read, memory)))
    return [-part.sum().item() for part in losses.split([len(reply) for reply in replies])]


def _part(memory: Memory, places: Any) -> Memory:
    return [(keys[:, :, places], values[:, :, places]) for keys, values in memory]
