"""A loopback server that plays a language model behind an OpenAI-compatible endpoint."""

import json
import math
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

import pytest

from agents.core.endpoint import Endpoint, Target
from agents.core.model import ModelOptions

MODEL = "scripted"


class Call(NamedTuple):
    name: str
    arguments: str
    """Any text, so that a test can send what is not JSON."""


class Raw(NamedTuple):
    status: int
    body: Any
    headers: dict


def call(tool, /, **arguments):
    """A native tool call."""
    return Call(tool, json.dumps(arguments))


def raw(status, body="", headers=None):
    """A whole HTTP answer. The body is a dict, text, bytes, or an iterator of chunks."""
    return Raw(status, body, headers or {})


def completion(message, finish_reason="stop", *, logprobs=None, **more):
    """A chat completion around an assistant's message, with no usage unless that is given."""
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish_reason}
    body = {"object": "chat.completion", "model": MODEL, "choices": [choice | {"logprobs": logprobs}]}
    return raw(200, body | more)


def weighed(before, word, after, shares):
    """Three tokens with log-probabilities. `shares` has the likeliest tokens in the word's place."""

    def entry(token, shares):
        listed = [{"token": other, "logprob": math.log(share)} for other, share in shares.items()]
        return {"token": token, "logprob": math.log(shares.get(token, 1e-9)), "top_logprobs": listed}

    tokens = [entry(before, {before: 1}), entry(word, shares), entry(after, {after: 1})]
    return completion({"content": before + word + after}, logprobs={"content": tokens})


def _tokens(value):
    return len(re.findall(r"\w+", json.dumps(value)))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, body, headers = self.server.answer(self.path, self.headers, request)
        body = json.dumps(body) if isinstance(body, dict | list) else body
        with suppress(OSError):
            self.send_response(status)
            for header in ({"Content-Type": "application/json"} | headers).items():
                self.send_header(*header)
            self.end_headers()
            for chunk in [body] if isinstance(body, str | bytes) else body:
                self.wfile.write(chunk.encode() if isinstance(chunk, str) else chunk)

    def log_message(self, *_):
        pass


class ScriptedLlm(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.paths, self.headers, self.faults = [], [], [], []
        self._replies = [raw(400, {"error": {"message": "The test gave no script."}})]
        self._lock = threading.Lock()

    def script(self, *replies):
        """Each is text, a `call`, a list of calls, a `raw`, or a function from the request's body to one.

        The last one repeats.
        """
        self._replies = list(replies)

    def settings(self, **more):
        """For `Settings(llm=...)`."""
        return {"base_url": self.url, "model": MODEL} | more

    def model(self, **options):
        """With these fields of ModelOptions, no daily budget, and hardly a pause between retries."""
        return Endpoint(Target(self.url, MODEL), ModelOptions(**options), first_pause=0.001)

    def use(self, monkeypatch, **more):
        for name, value in self.settings(**more).items():
            text = value if isinstance(value, str) else json.dumps(value)
            monkeypatch.setenv(f"CHARTSIDE_LLM__{name.upper()}", text)

    def answer(self, path, headers, request):
        with self._lock:
            self.requests.append(request)
            self.paths.append(path)
            self.headers.append({name.lower(): value for name, value in headers.items()})
            number = len(self.requests)
            reply = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
        try:
            reply = reply(request) if callable(reply) else reply
        except Exception as fault:  # raised when the test ends, since it cannot be from this thread
            self.faults.append(fault)
            return raw(400, {"error": {"message": "The script failed."}})
        if isinstance(reply, Raw):
            return reply
        parts = reply if isinstance(reply, list) else [reply]
        message = {"content": "".join(part for part in parts if isinstance(part, str))}
        if calls := [part for part in parts if isinstance(part, Call)]:
            message["content"] = message["content"] or None
            message["tool_calls"] = [
                {"id": f"call_{number}_{index}", "type": "function", "function": made._asdict()}
                for index, made in enumerate(calls)
            ]
        read = _tokens([request["messages"], request.get("tools")])
        usage = {"prompt_tokens": read, "completion_tokens": _tokens(message)}
        return completion(message, "tool_calls" if calls else "stop", usage=usage)


@pytest.fixture
def llm():
    with ScriptedLlm() as server:
        threading.Thread(target=server.serve_forever, args=(0.002,), daemon=True).start()
        yield server
        server.shutdown()
    for fault in server.faults:
        raise fault
