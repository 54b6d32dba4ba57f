"""What an endpoint's error means. Its words may quote the prompt, so they are matched and never passed on."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from agents.core.endpoint.reply import FILTERED, field, parsed
from agents.core.endpoint.request import SHORT_REPLY, SYSTEM_ROLE
from agents.core.model import ModelFailed, TooLong
from fhir_adapter.ehr.transport import retry_after

TOO_LONG = "The request does not fit in the language model's context."
BLIND = "The language model's endpoint takes no images for this model. Check vision_model under [llm]."

_DROPPABLE = ("max_tokens", "temperature", "seed", "stop", "top_logprobs", "logprobs", "response_format")
_REFUSING = re.compile(
    r"unsupported|not support|n't support|only supported|unrecognized|unknown|not allowed|not permitted"
    r"|invalid|extra_forbidden|enabled only|cannot|too long"
)
_TOO_LONG = re.compile(
    r"context_length_exceeded|exceed_context_size|string_above_max_length|maximum context length"
    r"|maximum model length|context length is only|exceeds? the (available |model's )?context"
    r"|context size has been exceeded|(prompt|input) is too (long|large)|request too large for"
    r"|max_tokens must be at least 1"
)
_WINDOW = re.compile(r"context length is (?:only )?(\d{1,9}) tokens")
_INPUT = re.compile(r"(\d{1,9}) (?:input tokens|in the messages)")
_REPLY_LIMIT = re.compile(r"(?:supports at most |greater than max_model_len=[a-z_=]*)(\d{1,9})")
_NO_TOOLS = re.compile(
    r"enable-auto-tool-choice|requires --jinja|not support (tools|function|tool)"
    r"|\b(tools|tool calling|function calling)\W{0,2} (is|are) not (supported|enabled)"
    r"|(unsupported param(eter)?|argument supplied): \W?tools\b"
)
_NO_IMAGES = re.compile(
    r"image input is not supported|not a multimodal model|image_url is only supported|not support image"
    r"|missing data required for image input|at most 0 image"
)
_NO_SYSTEM = re.compile(
    r"system role|not support 'system'|roles must alternate|only user and assistant roles"
)
_BAD_SCHEMA = re.compile(r"invalid schema|json.schema|grammar")
_NO_SCHEMAS = re.compile(r"not supported with this model|enabled only|does not support")
_FILTER = re.compile(r"content_filter|content_policy_violation|responsibleaipolicyviolation|invalid_prompt")
_ECHO = re.compile(r"""["']input["']: """)


class Complaint(NamedTuple):
    failure: ModelFailed
    """What to raise if nothing below helps."""
    drop: str | None = None
    """Ask again without this."""
    lasting: bool = True
    """Whether other prompts would meet the same refusal."""
    room: int | None = None
    """Ask again for a reply of no more tokens than this."""
    wait: float | None = None
    """Ask again after at least this many seconds."""


def read_complaint(
    status: int, headers: Mapping[str, str], body: bytes, sent: Mapping[str, Any]
) -> Complaint:
    words, param = _words(body)
    if 300 <= status < 400:
        return _failed(
            "redirects elsewhere, which is not followed. Set base_url under [llm] to where it leads"
        )
    if status == 401:
        return _failed("did not accept the key. Check api_key_env under [llm]")
    if "insufficient_quota" in words:
        return _failed("says that the account's quota is used up")
    if _FILTER.search(words):
        return Complaint(ModelFailed(FILTERED))
    if most := _REPLY_LIMIT.search(words):
        return _failed("allows only shorter replies. Lower max_reply_tokens under [llm]", room=int(most[1]))
    if "model output limit was reached" in words:
        return _failed(
            "used up a reply's tokens before it answered. Raise max_reply_tokens under [llm]",
            drop=SHORT_REPLY,
        )
    if status == 413 or _TOO_LONG.search(words):
        window, used = _WINDOW.search(words), _INPUT.search(words)
        # "At least" is a count that the server gave up on, so the room is not known.
        room = int(window[1]) - int(used[1]) if window and used and "at least" not in words else None
        return Complaint(TooLong(TOO_LONG), room=room if room is not None else _guessed_room(words, sent))
    if status == 429:
        return _failed("is busy, or its rate limit is reached", wait=_wait(headers))
    if "tools with reasoning_effort" in words:
        return _failed(
            'has no native tool calls while the model reasons. Under [llm], set protocol = "react", '
            'or extra_body.reasoning_effort = "none"'
        )
    if "tools" in sent and _NO_TOOLS.search(words):
        return _failed('has no native tool calls. Set protocol = "react" or "tokens" under [llm]')
    if _NO_IMAGES.search(words):
        return Complaint(ModelFailed(BLIND))
    # llama.cpp answers 500 to what its template cannot render.
    if status in (400, 403, 422, 500, 501) and (refusal := _refusal(words, param, sent)):
        return refusal
    if status in (404, 405) or "model_not_found" in words:
        return _failed("has no such model or path. Check base_url and model under [llm]")
    if status == 403:
        return _failed("does not let this key use the model. Check api_key_env and model under [llm]")
    if status in (408, 409) or (status >= 500 and status != 501):
        return _failed(f"failed (HTTP {status})", wait=_wait(headers))
    return _failed(f"refused the request (HTTP {status})")


def _failed(what: str, **remedy: Any) -> Complaint:
    return Complaint(ModelFailed(f"The language model's endpoint {what}."), **remedy)


def _words(body: bytes) -> tuple[str, Any]:
    """Its code, type and message in lower case, and the field that it blames."""
    document = parsed(body)
    error = field(document, "error") or field(document, "detail") or document
    if isinstance(error, dict):
        parts = (
            error.get("code"),
            error.get("type"),
            field(error, "innererror", "code"),
            error.get("message"),
        )
        text = " ".join(part for part in parts if isinstance(part, str))
    else:
        text = body[:2000].decode(errors="replace")
    return _ECHO.split(text[:2000].lower())[0], field(error, "param")


def _guessed_room(words: str, sent: Mapping[str, Any]) -> int | None:
    """vLLM counts the reply's limit against the context, so a prompt may fit beside a shorter reply."""
    asked: int = sent.get("max_tokens") or sent["max_completion_tokens"]
    return asked // 2 if "output tokens" in words else None


def _refusal(words: str, param: Any, sent: Mapping[str, Any]) -> Complaint | None:
    refused = "refused the request's settings"
    if "response_format" in sent and _BAD_SCHEMA.search(words):
        return _failed(refused, drop="response_format", lasting=bool(_NO_SCHEMAS.search(words)))
    for name in _DROPPABLE:
        if name in sent and (param == name or (_REFUSING.search(words) and re.search(rf"\b{name}\b", words))):
            return _failed(refused, drop=name)
    if _NO_SYSTEM.search(words):
        return _failed(refused, drop=SYSTEM_ROLE)
    return None


def _wait(headers: Mapping[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    return retry_after(headers.get("retry-after", ""))
