"""Asking until there is a reply: waiting out passing faults, and learning what the endpoint refuses."""

import hashlib
import os
import random
import re
import time
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from agents.core.endpoint.complaints import BLIND, TOO_LONG, Complaint, read_complaint
from agents.core.endpoint.reply import Completion, field, parsed, read_completion
from agents.core.endpoint.request import SHORT_REPLY, Target, request_body
from agents.core.endpoint.tokens import estimate_prompt, fewest
from agents.core.model import ModelFailed, ModelOptions, NoModel, Prompt, Reply, TooLong

Meter = Callable[[int], Callable[[int], None]]
"""Reserves tokens or raises ModelFailed. What it returns is then told how many were used."""

OLLAMA_CONTEXT = 4096
"""Its smallest default. Ollama drops the earlier messages of a longer prompt, and does not say so."""

_MAX_RETRIES = 3
_SHORTEST_REPLY = 256
_ASSUMED = (
    f"The request may not fit in the model's context, taken to be Ollama's {OLLAMA_CONTEXT:,} tokens. "
    "Raise OLLAMA_CONTEXT_LENGTH, and set context_tokens under [llm] to match."
)
_CUT = (
    "The language model's endpoint dropped part of the request, so its reply was not used. "
    "Set context_tokens under [llm] to the context that the server really has."
)


class Endpoint:
    """Safe to share between threads. Making one opens nothing. Its maker sees to `allow_phi`."""

    unusable: str | None = None

    def __init__(
        self, target: Target, options: ModelOptions, meter: Meter | None = None, first_pause: float = 0.5
    ) -> None:
        self.target = target
        self.options = options
        shaping = msgspec.json.encode((replace(target, api_key_env=None), options), order="sorted")
        self.version = f"{target.model} ({options.protocol}, {hashlib.sha256(shaping).hexdigest()[:8]})"
        self.refused: frozenset[str] = frozenset()
        """What the endpoint has been found not to take."""
        self.is_ollama = False
        self._meter = meter
        self._first_pause = first_pause

    def complete(self, prompt: Prompt, seconds: float) -> Reply:
        deadline, key, size = time.monotonic() + seconds, self._key(), estimate_prompt(prompt)
        dropped, retries, wasted = dict.fromkeys(self.refused, True), 0, list[Reply]()
        limit = self._room(size, prompt)
        if not prompt.max_tokens or prompt.max_tokens >= limit:
            dropped.setdefault(SHORT_REPLY, False)
        while True:
            body = request_body(self.target, prompt, limit, dropped.keys())
            outcome = self._attempt(prompt, body, key, size + limit, deadline)
            if isinstance(outcome, Completion):
                reply = self._accepted(outcome, prompt, size)
                if outcome.from_ollama and any(message.images for message in prompt.messages):
                    self._require_sight(key, deadline)
                if "stop" in body and reply.reasoning and not (reply.text or reply.calls or reply.cut):
                    dropped["stop"] = True  # it met a stop while it was still thinking
                    wasted.append(reply)
                    continue
                if SHORT_REPLY not in dropped and reply.cut and not (reply.text or reply.calls):
                    dropped[SHORT_REPLY] = True  # it thinks before it answers, in sight or not
                    wasted.append(reply)
                    continue
                # Only a success shows that the complaints were understood.
                self.refused |= {name for name, lasting in dropped.items() if lasting}
                return replace(
                    reply,
                    tokens_in=sum(each.tokens_in for each in (*wasted, reply)),
                    tokens_out=sum(each.tokens_out for each in (*wasted, reply)),
                )
            if outcome.drop and outcome.drop not in dropped:
                dropped[outcome.drop] = outcome.lasting
            elif outcome.room and _SHORTEST_REPLY <= outcome.room < limit and retries <= _MAX_RETRIES:
                limit, retries = outcome.room, retries + 1
            elif outcome.wait is not None and retries < _MAX_RETRIES:
                pause = max(outcome.wait, self._first_pause * 2**retries * random.uniform(1, 1.5))
                if time.monotonic() + pause >= deadline:
                    raise outcome.failure
                time.sleep(pause)
                retries += 1
            else:
                raise outcome.failure

    def _key(self) -> str | None:
        """Read at each call, so that a process which only queues work needs none."""
        if not (variable := self.target.api_key_env):
            return None
        if not re.fullmatch(r"[\x21-\x7e]+", key := os.environ.get(variable, "").strip()):
            shown = f", {variable}" if variable.isupper() else ""  # it may be the key, given by mistake
            raise NoModel(
                f"The language model has no key. Put it in the variable that api_key_env names{shown}."
            )
        return key

    def _room(self, size: int, prompt: Prompt) -> int:
        """How long the reply to a prompt of that size may be. Raises TooLong."""
        window = self.target.context_tokens or (OLLAMA_CONTEXT if self.is_ollama else None)
        if window is None:
            return self.target.max_reply_tokens
        if window - size < min(_SHORTEST_REPLY, self.target.max_reply_tokens, prompt.max_tokens or window):
            raise TooLong(TOO_LONG if self.target.context_tokens else _ASSUMED)
        return min(self.target.max_reply_tokens, window - size)

    def _accepted(self, completion: Completion, prompt: Prompt, size: int) -> Reply:
        if completion.objection:
            raise ModelFailed(completion.objection)
        if completion.from_ollama:
            self.is_ollama = True
            self._room(size, prompt)
            if completion.reply.tokens_in < fewest(prompt):
                raise TooLong(_CUT)
        return completion.reply

    def _require_sight(self, key: str | None, deadline: float) -> None:
        """Ollama leaves the images out for a model that has no vision, which then describes them anyway."""
        from agents.core.endpoint.transport import post

        root = replace(self.target, base_url=self.target.base_url.removesuffix("/v1"))
        shown = post(root, key, {"model": root.model}, deadline, "/api/show")
        abilities = field(parsed(shown.body), "capabilities")
        if isinstance(abilities, list) and "vision" not in abilities:
            raise ModelFailed(BLIND)

    def _attempt(
        self, prompt: Prompt, body: dict[str, Any], key: str | None, most: int, deadline: float
    ) -> Completion | Complaint:
        from agents.core.endpoint.transport import NoAnswer, post

        if time.monotonic() >= deadline:
            raise ModelFailed("The language model's endpoint did not answer in time.")
        settle = self._meter(most) if self._meter else None
        used = most  # a reply that never came may still be billed
        try:
            status, headers, content = post(self.target, key, body, deadline)
            document = parsed(content)
            if status >= 300 or (field(document, "error") and not field(document, "choices")):
                used = 0
                return read_complaint(status, headers, content, body)
            completion = read_completion(document, prompt)
            used = completion.reply.tokens_in + completion.reply.tokens_out
            return completion
        except NoAnswer as failure:
            used = most if failure.sent else 0
            return Complaint(ModelFailed(str(failure)), wait=0 if failure.passing else None)
        finally:
            if settle:
                settle(used)
