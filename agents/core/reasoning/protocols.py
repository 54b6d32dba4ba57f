"""How tool calls and their results travel: natively, in MedOrch's tokens, or in DrAgent's three steps."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from agents.core import toolbox
from agents.core.model import Message, Reply, ToolOffer, ToolRequest, WireProtocol
from agents.core.tool import Tool

__all__ = ["WIRES", "Move", "Wire", "defused"]

Tools = Sequence[Tool[..., Any]]


class Move(NamedTuple):
    """What a reply amounts to. With no calls, its text may be an answer."""

    said: Message
    """For the conversation: without any result that the model made up for its own call."""
    calls: tuple[ToolRequest, ...] = ()


class Wire(Protocol):
    stop: tuple[str, ...]

    def instructions(self, tools: Tools) -> str: ...

    def offers(self, tools: Tools) -> tuple[ToolOffer, ...]: ...

    def read(self, reply: Reply) -> Move: ...

    def result(self, call: ToolRequest, text: str) -> Message: ...


class Native:
    stop: tuple[str, ...] = ()

    def instructions(self, tools: Tools) -> str:
        return ""

    def offers(self, tools: Tools) -> tuple[ToolOffer, ...]:
        return tuple(ToolOffer(tool.name, tool.description, toolbox.schema(tool)) for tool in tools)

    def read(self, reply: Reply) -> Move:
        # Some servers refuse a conversation that holds arguments which are not JSON.
        echoed = tuple(ToolRequest(call.id, call.name, _as_object(call.arguments)) for call in reply.calls)
        return Move(Message("assistant", reply.text, echoed), reply.calls)

    def result(self, call: ToolRequest, text: str) -> Message:
        return Message("tool", text, call_id=call.id)


class Tokens:
    stop: tuple[str, ...] = ("<|end_",)
    _CALL = re.compile(r"<\|begin_([\w-]{1,80})_query\|>(.*?)(?=<\||\Z)", re.DOTALL)

    def instructions(self, tools: Tools) -> str:
        described = (f"{_described(tool)}\n{self._written(tool.name, _example(tool))}" for tool in tools)
        return (
            "To call a tool, write its arguments as JSON between its two tokens, as shown, and stop. "
            "The result comes back between <|begin_NAME_result|> and <|end_NAME_result|>. "
            "To answer, write no tokens.\n\n" + "\n\n".join(described)
        )

    def offers(self, tools: Tools) -> tuple[ToolOffer, ...]:
        return ()

    def read(self, reply: Reply) -> Move:
        if not (found := self._CALL.search(reply.text)):
            return Move(Message("assistant", reply.text))
        call = ToolRequest("", found[1], found[2].strip())
        said = reply.text[: found.start()] + self._written(call.name, call.arguments)
        return Move(Message("assistant", said), (call,))

    def result(self, call: ToolRequest, text: str) -> Message:
        # With nothing after the closing token, a small model makes the same call again.
        cue = "If you now have enough, answer with the whole JSON object."
        return Message("user", f"<|begin_{call.name}_result|>\n{text}\n<|end_{call.name}_result|>\n{cue}")

    @staticmethod
    def _written(name: str, arguments: str) -> str:
        return f"<|begin_{name}_query|>{arguments}<|end_{name}_query|>"


class React:
    stop: tuple[str, ...] = ("\nObservation:",)
    _ACTION = re.compile(r"(?:^|(?<=[.!?] ))[ \t*]*Action\**:[\s*`\"']*([\w-]{1,80})[`\"'*]*", re.I | re.M)
    _NEXT = re.compile(r"^[ \t*]*(?:Observation|Thought|Action|(?:Final )?Answer)\**:", re.I | re.M)
    _INPUT = re.compile(r"^\s*\**Action Input\**:\**", re.I)
    _NO_TOOL = ("answer", "final", "final_answer", "finish", "none")

    def instructions(self, tools: Tools) -> str:
        described = (f"{_described(tool)}\nAction: {tool.name} {_example(tool)}" for tool in tools)
        return (
            "\n\n".join(described) + "\n\nWork in rounds. In each, write these two lines and stop:\n"
            "Thought: what you need next, and why\nAction: a tool's name, then its arguments as JSON\n"
            "You are then given an Observation. When you have enough, write instead:\n"
            "Thought: why you have enough\nAnswer: the JSON object"
        )

    def offers(self, tools: Tools) -> tuple[ToolOffer, ...]:
        return ()

    def read(self, reply: Reply) -> Move:
        found = self._ACTION.search(reply.text)
        if not found or found[1].lower() in self._NO_TOOL:
            return Move(Message("assistant", reply.text))
        following = self._NEXT.search(reply.text, found.end())
        end = following.start() if following else len(reply.text)
        arguments = self._INPUT.sub("", reply.text[found.end() : end]).strip()
        if arguments.startswith("(") and arguments.endswith(")"):
            arguments = arguments[1:-1]
        return Move(Message("assistant", reply.text[:end].rstrip()), (ToolRequest("", found[1], arguments),))

    def result(self, call: ToolRequest, text: str) -> Message:
        return Message("user", f"Observation: {text}")


class Compact(React):
    """For a model that was trained on its tools, and so needs only a reminder of each.

    Results come without resource ids, at some 35 tokens each, and without a calculator's sums and source.
    The model cites R1, and the checks and the record have the whole result.
    """

    _ID = r"[A-Z][A-Za-z]+/[\w.-]+"
    _IDS = re.compile(rf" \[(?:(?:typed/[^,\]\n]+|{_ID})(?:, )?)+\]|; {_ID}(?:, {_ID})*(?=\))")
    _WORKING = re.compile(r"\nWorking(?:\n  .*)+|\nSource: .*")

    def instructions(self, tools: Tools) -> str:
        described = (
            f"{' '.join(tool.description.split()).partition('. ')[0]}\nAction: {tool.name} {_example(tool)}"
            for tool in tools
        )
        return "\n".join([*described, 'Write "Thought:", then one "Action:". Or write "Answer:".'])

    def result(self, call: ToolRequest, text: str) -> Message:
        text = self._WORKING.sub("", text) if call.name == "calculate" else text
        return Message("user", self._IDS.sub("", text))


WIRES: Mapping[WireProtocol, Wire] = {
    "tools": Native(),
    "tokens": Tokens(),
    "react": React(),
    "compact": Compact(),
}

_TURN_MARK = re.compile(
    r"^([^\w\n]*(?:Thought|Action|Action Input|Observation|(?:Final )?Answer|System|Assistant|User)|R\d+):",
    re.I | re.M,
)


def defused(text: str) -> str:
    """Chart or web text with nothing that a protocol or a chat template would take for one of its marks."""
    text = re.sub(r"<(?=[|｜]|/?(?:tool_|think|s>))|\[(?=/?(?:INST|TOOL_))", r"\g<0> ", text)
    return _TURN_MARK.sub(r"\1 -", text)


def _as_object(arguments: str) -> str:
    try:
        return arguments if isinstance(json.loads(arguments), dict) else "{}"
    except (ValueError, RecursionError):
        return "{}"


def _described(tool: Tool[..., Any]) -> str:
    schema = toolbox.schema(tool)
    arguments = [
        f"  {name} ({_kind(about)}{', optional' * (name not in schema['required'])}) "
        + about.get("description", "")
        for name, about in schema["properties"].items()
    ]
    return "\n".join([f"{tool.name}: {' '.join(tool.description.split())}", *map(str.rstrip, arguments)])


def _kind(about: Mapping[str, Any]) -> str:
    if "enum" in about:
        return " or ".join(map(json.dumps, about["enum"]))
    kinds = [_kind(option) for option in about.get("anyOf", ()) if option.get("type") != "null"]
    return " or ".join(kinds) or str(about.get("type", "object"))


def _example(tool: Tool[..., Any]) -> str:
    return json.dumps(tool.example or dict.fromkeys(toolbox.schema(tool)["required"], "..."))
