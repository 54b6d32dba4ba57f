"""A prompt as the body of a chat completions request."""

import base64
import json
import re
from collections.abc import Set
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agents.core.model import Message, Prompt, ToolRequest

SYSTEM_ROLE = "system role"
SHORT_REPLY = "short reply"
"""With the names of a request's fields, what an endpoint may refuse."""


class Target(Struct, frozen=True):
    """Which model, where, and what it needs to be told."""

    base_url: str
    model: str
    api_key_env: str | None = None
    api_version: str | None = None
    """For Azure's deployment URLs."""
    max_reply_tokens: int = 4096
    context_tokens: int | None = None
    extra_body: dict[str, Any] = {}


def request_body(target: Target, prompt: Prompt, reply_tokens: int, refused: Set[str]) -> dict[str, Any]:
    messages = _without_system(prompt.messages) if SYSTEM_ROLE in refused else prompt.messages
    body: dict[str, Any] = {"model": target.model, "messages": [_message(message) for message in messages]}
    if prompt.max_tokens and SHORT_REPLY not in refused:
        reply_tokens = min(reply_tokens, prompt.max_tokens)
    # The old name comes first, because a server that lacks the new one may ignore it and have no limit.
    body["max_completion_tokens" if "max_tokens" in refused else "max_tokens"] = reply_tokens
    if prompt.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {"name": tool.name, "description": tool.description, "parameters": tool.schema},
            }
            for tool in prompt.tools
        ]
    shape = {"type": "json_schema", "json_schema": {"name": "answer", "schema": prompt.schema}}
    wishes = {
        "temperature": prompt.temperature,
        "seed": prompt.seed,
        "stop": list(prompt.stop) or None,
        "logprobs": prompt.logprobs or None,
        "top_logprobs": (prompt.logprobs and "logprobs" not in refused and prompt.alternatives) or None,
        "response_format": shape if prompt.schema else None,
    }
    body |= {name: wish for name, wish in wishes.items() if wish is not None}
    return {name: value for name, value in (body | target.extra_body).items() if name not in refused}


def _without_system(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """The templates that have no system role also want the user and the assistant to take turns."""
    merged: list[Message] = []
    for message in messages:
        message = replace(message, role="user") if message.role == "system" else message
        if merged and merged[-1].role == message.role == "user":
            last = merged.pop()
            message = Message("user", f"{last.text}\n\n{message.text}", images=last.images + message.images)
        merged.append(message)
    return tuple(merged)


def _message(message: Message) -> dict[str, Any]:
    written: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.images:
        urls = [f"data:image/png;base64,{base64.b64encode(png).decode()}" for png in message.images]
        images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        written["content"] = [*images, {"type": "text", "text": message.text}]
    if message.calls:
        written["tool_calls"] = [_call(call) for call in message.calls]
    if message.call_id is not None:
        written["tool_call_id"] = message.call_id
    return written


def _call(call: ToolRequest) -> dict[str, Any]:
    """Servers parse earlier calls and refuse a malformed one, so the model could never be told to mend it."""
    try:
        well_formed = isinstance(json.loads(call.arguments, parse_constant=int), dict)
    except (ValueError, RecursionError):
        well_formed = False
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "unnamed"
    arguments = call.arguments if well_formed else "{}"
    return {"id": call.id, "type": "function", "function": {"name": name, "arguments": arguments}}
