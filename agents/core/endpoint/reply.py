"""Reading a chat completion, as the various servers write it."""

import json
import math
import re
from operator import itemgetter
from typing import Any, NamedTuple

from agents.core.endpoint.tokens import estimate, estimate_prompt
from agents.core.model import ModelFailed, Prompt, Reply, ToolRequest

UNREADABLE = "The language model's endpoint did not send a chat completion. Check base_url under [llm]."
FILTERED = "The language model's content filter blocked this request."
DECLINED = "The language model declined to answer."

_THINKING_BEGINS = re.compile(r"<think>|\[THINK\]")
_THINKING_ENDS = re.compile(r"</think>|\[/THINK\]")
_MOST_TOKENS = 10_000_000


class Completion(NamedTuple):
    reply: Reply
    objection: str | None
    """Why there is no answer, although tokens were spent."""
    from_ollama: bool


def parsed(body: bytes) -> Any:
    """None if it is not JSON."""
    try:
        return json.loads(body.decode("utf-8-sig", errors="replace"), strict=False)
    except (ValueError, RecursionError):
        return None


def field(value: Any, *path: str | int) -> Any:
    """What is at that path in some JSON, or None."""
    for step in path:
        try:
            value = None if isinstance(value, str) else value[step]
        except (LookupError, TypeError):
            return None
    return value


def read_completion(document: Any, prompt: Prompt) -> Completion:
    """Raises ModelFailed if it is none."""
    choice = field(document, "choices", 0)
    message, finish = field(choice, "message"), field(choice, "finish_reason")
    if finish != "content_filter" and not (
        isinstance(message, dict) and isinstance(message.get("content"), str | list | None)
    ):
        raise ModelFailed(UNREADABLE)
    if finish in ("abort", "error"):
        raise ModelFailed("The language model's endpoint broke off its reply.")
    content = _content(field(message, "content"))
    apart = _text(field(message, "reasoning_content")) or _text(field(message, "reasoning"))
    thought, said = _without_thinking(content)
    text = _until(said, prompt.stop)
    calls = _calls(field(message, "tool_calls"), prompt)
    written = " ".join([apart, content, *(f"{call.name} {call.arguments}" for call in calls)])
    logprobs, alternatives = _logprobs(field(choice, "logprobs", "content") if prompt.logprobs else None)
    reply = Reply(
        text=text,
        calls=calls,
        reasoning="\n".join(filter(None, (apart.strip(), thought))),
        cut=finish == "length" and text == said,
        tokens_in=_count(field(document, "usage", "prompt_tokens")) or estimate_prompt(prompt),
        tokens_out=_count(field(document, "usage", "completion_tokens")) or estimate(written),
        model=_text(field(document, "model"))[:200],
        logprobs=tuple(logprobs) or None,
        alternatives=tuple(alternatives) if prompt.alternatives and any(alternatives) else (),
    )
    objection = FILTERED if finish == "content_filter" else DECLINED if field(message, "refusal") else None
    return Completion(reply, objection, field(document, "system_fingerprint") == "fp_ollama")


def _text(value: Any) -> str:
    """JSON can hold half of a surrogate pair, which could be neither stored nor sent back."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""


def _content(content: Any) -> str:
    if isinstance(content, list):
        return "".join(_text(field(part, "text")) for part in content if field(part, "type") == "text")
    return _text(content)


def _without_thinking(content: str) -> tuple[str, str]:
    """Some templates open the thought themselves, and a reply that is cut short never closes it."""
    *closed, rest = _THINKING_ENDS.split(content)
    said, *unclosed = _THINKING_BEGINS.split(rest)
    if not closed and not unclosed:
        return "", content
    return _THINKING_BEGINS.sub("", "\n".join(closed + unclosed)).strip(), said.strip()


def _until(text: str, stops: tuple[str, ...]) -> str:
    """So that the reply is the same whether or not the endpoint honours `stop`."""
    return text[: min((at for stop in stops if stop and (at := text.find(stop)) >= 0), default=len(text))]


def _calls(given: Any, prompt: Prompt) -> tuple[ToolRequest, ...]:
    taken = {call.id for message in prompt.messages for call in message.calls}
    calls = []
    for call in given if isinstance(given, list) else [given] if given else []:
        id, number = _text(field(call, "id")), len(taken)
        while not id or id in taken:
            id, number = f"call{number:05}", number + 1  # Mistral's templates want nine letters or digits
        taken.add(id)
        arguments = field(call, "function", "arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments, ensure_ascii=False)
        calls.append(
            ToolRequest(id, _text(field(call, "function", "name")), _text(arguments).strip() or "{}")
        )
    return tuple(calls)


def _count(value: Any) -> int:
    return value if type(value) is int and 0 < value < _MOST_TOKENS else 0


def _logprobs(given: Any) -> tuple[list[tuple[str, float]], list[dict[str, float]]]:
    """The tokens after any thinking, and the alternatives to each. A list with a gap is as good as none."""
    chosen: list[tuple[str, float]] = []
    alternatives: list[dict[str, float]] = []
    for entry in given if isinstance(given, list) else []:
        if (pair := _weighed(entry)) is None:
            return [], []
        others = field(entry, "top_logprobs")
        pairs = filter(None, map(_weighed, others if isinstance(others, list) else []))
        chosen.append(pair)
        alternatives.append(dict(sorted(pairs, key=itemgetter(1))))  # of two spelt alike, the likelier
        if _THINKING_ENDS.search(pair[0]):
            chosen, alternatives = [], []
    return chosen, alternatives


def _weighed(entry: Any) -> tuple[str, float] | None:
    logprob = field(entry, "logprob")
    if not isinstance(logprob, int | float) or not -math.inf < logprob < 0.001:
        return None
    return _text(field(entry, "token")), float(max(-9999, min(logprob, 0)))
