import json
import math

import msgspec
import pytest

from agents.core.model import Message, ModelFailed, Prompt, ToolOffer, ToolRequest
from tests.servers.scripted_llm import call, completion, raw, weighed

ASKED = (Message("user", "Why is the potassium high?"),)
LABS = ToolOffer("labs", "Laboratory results.", {"type": "object"})


def reply_to(llm, scripted, messages=ASKED, **wishes):
    llm.script(scripted)
    return llm.model().complete(Prompt(messages, **wishes), 30)


def test_a_prompt_is_sent_whole_and_nothing_that_was_not_asked_for(llm):
    reply = reply_to(llm, call("labs", name="potassium"), tools=(LABS,), seed=0)
    function = {"name": "labs", "description": "Laboratory results.", "parameters": {"type": "object"}}
    assert llm.requests == [
        {
            "model": "scripted",
            "messages": [{"role": "user", "content": "Why is the potassium high?"}],
            "tools": [{"type": "function", "function": function}],
            "max_tokens": 4096,
            "temperature": 0,
            "seed": 0,
        }
    ]
    assert [(made.name, json.loads(made.arguments)) for made in reply.calls] == [
        ("labs", {"name": "potassium"})
    ]


def test_an_image_goes_as_a_data_url(llm):
    reply_to(llm, "Clear.", (Message("user", "Look.", images=(b"\x89PNG",)),))
    image, text = llm.requests[0]["messages"][0]["content"]
    assert image["image_url"]["url"] == "data:image/png;base64,iVBORw=="
    assert text == {"type": "text", "text": "Look."}


@pytest.mark.parametrize("arguments", ['{"name": ', "[1]", '{"n": NaN}', ""])
def test_a_malformed_call_goes_back_in_a_form_that_servers_accept(llm, arguments):
    made = Message("assistant", "", (ToolRequest("c1", "look up.labs", arguments),))
    reply_to(llm, "Sorry.", (*ASKED, made, Message("tool", "That is not JSON.", call_id="c1")))
    _, assistant, tool = llm.requests[0]["messages"]
    assert assistant["tool_calls"][0]["function"] == {"name": "look_up_labs", "arguments": "{}"}
    assert tool["tool_call_id"] == "c1"


@pytest.mark.parametrize(
    ("message", "reasoning", "text"),
    [
        ({"content": "Yes.", "reasoning_content": "Hm."}, "Hm.", "Yes."),
        ({"content": "Yes.", "reasoning": "Hm."}, "Hm.", "Yes."),
        ({"content": "<think>\nHm.\n</think>\n\nYes."}, "Hm.", "Yes."),
        ({"content": "Hm.</think>Yes."}, "Hm.", "Yes."),
        ({"content": "[THINK]Hm.[/THINK]Yes."}, "Hm.", "Yes."),
        ({"content": "<think>Hm. Final answer: no"}, "Hm. Final answer: no", ""),
        ({"content": None, "reasoning": "Hm."}, "Hm.", ""),
        ({"content": [{"type": "text", "text": "Ye"}, {"type": "text", "text": "s."}]}, "", "Yes."),
    ],
)
def test_thinking_is_kept_apart_from_what_was_said(llm, message, reasoning, text):
    reply = reply_to(llm, completion(message))
    assert (reply.reasoning, reply.text) == (reasoning, text)


def test_a_stop_ends_the_text_even_if_the_endpoint_ignores_it(llm):
    said = completion({"content": "<think>Observation: hm</think>Action: labs\nObservation: 9"}, "length")
    reply = reply_to(llm, said, stop=("Observation:",))
    assert (reply.text, reply.cut) == ("Action: labs\n", False)
    assert reply_to(llm, said).cut


def test_calls_get_text_arguments_and_ids_that_are_new_in_the_conversation(llm):
    earlier = (*ASKED, Message("assistant", "", (ToolRequest("call00001", "labs", "{}"),)))
    given = [
        {"function": {"name": "labs", "arguments": {"unit": "µmol/L"}}},
        {"id": "call00001", "function": {"name": "labs", "arguments": ""}},
        {"id": "own", "function": {"name": "labs", "arguments": "{broken"}},
        "rubbish",
    ]
    calls = reply_to(llm, completion({"tool_calls": given}), earlier).calls
    assert [made.arguments for made in calls] == ['{"unit": "µmol/L"}', "{}", "{broken", "{}"]
    assert len({"call00001", *(made.id for made in calls)}) == 5
    assert calls[2].id == "own"


@pytest.mark.parametrize(
    "usage", [None, {"prompt_tokens": 0}, {"prompt_tokens": -5, "completion_tokens": "x"}]
)
def test_tokens_are_estimated_where_they_are_not_counted(llm, usage):
    reply = reply_to(llm, completion({"content": "word " * 100}, usage=usage))
    assert 5 <= reply.tokens_in < 30
    assert 100 <= reply.tokens_out < 150


def test_log_probabilities_are_given_whole_or_not_at_all(llm):
    def given(*pairs):
        content = [{"token": token, "logprob": logprob} for token, logprob in pairs]
        return reply_to(llm, completion({"content": "Yes"}, logprobs={"content": content}), logprobs=True)

    assert given(("Hm", -2), ("</think>", -0.1), ("Yes", -0.25)).logprobs == (("Yes", -0.25),)
    assert given(("Ye", -0.5), ("s", None)).logprobs is None
    assert given(("Yes", float("nan"))).logprobs is None
    assert reply_to(llm, "Yes", logprobs=True).logprobs is None


def test_the_likeliest_alternatives_to_each_token_come_when_asked_for(llm):
    scripted = weighed("(", "Yes", ")", {"Yes": 0.5, "No": 0.25})
    reply = reply_to(llm, scripted, logprobs=True, alternatives=5)
    assert llm.requests[0]["top_logprobs"] == 5
    assert reply.alternatives[1] == {"Yes": math.log(0.5), "No": math.log(0.25)}
    assert reply_to(llm, scripted, logprobs=True).alternatives == ()


@pytest.mark.parametrize(("param", "left"), [("logprobs", set()), ("top_logprobs", {"logprobs"})])
def test_an_endpoint_that_refuses_log_probabilities_is_asked_without_alternatives(llm, param, left):
    llm.script(raw(400, {"error": {"message": "Unsupported parameter.", "param": param}}), "Yes")
    assert llm.model().complete(Prompt(ASKED, logprobs=True, alternatives=5), 30).text == "Yes"
    assert llm.requests[1].keys() & {"logprobs", "top_logprobs"} == left


@pytest.mark.parametrize(
    "spent",
    [
        completion({"content": "<think>Let me"}, "length"),
        completion({"content": ""}, "length"),
        raw(400, {"error": {"message": "max_tokens or model output limit was reached."}}),
    ],
)
def test_a_short_limit_is_lifted_for_a_model_that_spends_it_on_thinking(llm, spent):
    llm.script(spent, "Yes")
    model = llm.model()
    assert [model.complete(Prompt(ASKED, max_tokens=40), 30).text for _ in range(2)] == ["Yes", "Yes"]
    assert [request["max_tokens"] for request in llm.requests] == [40, 4096, 4096]


def test_half_a_surrogate_pair_can_still_be_recorded(llm):
    assert b"K ?" in msgspec.json.encode(reply_to(llm, "K \ud83d"))


@pytest.mark.parametrize(
    ("scripted", "said"),
    [
        (completion({"content": None, "refusal": "I will not."}), "declined"),
        (completion({"content": "Half an ans"}, "content_filter"), "content filter"),
        (raw(200, {"choices": [{"finish_reason": "content_filter"}]}), "content filter"),
        (completion({"content": "Half an ans"}, "abort"), "broke off"),
        *(
            (raw(200, body), "did not send a chat completion")
            for body in ("", "<html>Sign in</html>", b"\xff\xfe\x00", "[" * 5000, "[1]", {"choices": []})
        ),
        (completion({"content": 7}), "did not send a chat completion"),
    ],
)
def test_what_is_no_answer_is_a_failure_and_is_not_asked_for_again(llm, scripted, said):
    with pytest.raises(ModelFailed, match=said):
        reply_to(llm, scripted)
    assert len(llm.requests) == 1
