from copy import deepcopy
from importlib import import_module
from itertools import islice

import pytest

from agents.core.context import Context
from agents.core.model import LANGUAGE_MODEL, Message, Prompt
from agents.core.run import Run
from agents.pipelines.workup import work_up
from agents.training.conversation import Turn
from agents.training.lessons import solved
from agents.training.recipe import Recipe, Unfit
from tests.training import STAGE, TEMPLATE, WORKFLOW, cases, needs_torch, tiny_model

pytestmark = pytest.mark.imaging

TEXTS = ("a tool", "the chart lacks a result", "no")


@pytest.fixture(scope="module", autouse=True)
def torch():
    """It and the modules that need it are imported here and in the tests, so that collecting stays quick."""
    needs_torch()
    return import_module("torch")


def base_in(folder, *arguments, **options):
    from agents.training.network import Base

    return Base(tiny_model(folder, *arguments, **options))


@pytest.fixture(scope="module", params=["llama", "gpt2"])
def network(request, tmp_path_factory, torch):
    """In 32 bits, with an adapter that does something. Only the first kind shares prefixes."""
    from agents.training.network import Network

    base = base_in(tmp_path_factory.mktemp("model"), request.param)
    base.dtype = torch.float32
    network = Network(base, Recipe(model="", rank=2, alpha=4, learning_rate=0, batch=1, epochs=1))
    for weight in network.adapter.values():
        torch.nn.init.normal_(weight, std=0.1)
    return network


def asking(text):
    return Message("system", "You help a clinician."), Message("user", text)


def stock(network):
    """The same weights, with the library's own attention."""
    model = deepcopy(network.model)
    model.set_attn_implementation("eager")
    return model


def stock_loss(model, example):
    import torch

    labels = [token if place in example.learnt else -100 for place, token in enumerate(example.tokens)]
    mean = model(input_ids=torch.tensor([example.tokens]), labels=torch.tensor([labels])).loss
    return mean * len(example.learnt)


def test_the_tokens_trained_on_are_those_that_the_real_loop_sends_and_only_replies_are_learnt(llm, tmp_path):
    base = base_in(tmp_path / "model")
    question, chart = case = next(islice(cases((2,)), 1, None))
    lesson = solved(STAGE, case)
    llm.script(*(turn.reply for turn in lesson.turns))
    served = Context(assets={LANGUAGE_MODEL.name: llm.model(protocol="compact")})
    assert work_up(Run(chart, context=served), WORKFLOW, question.text).chosen.answer.result
    ((tokens, learnt),) = base.encoder.examples(lesson.turns)
    starts = [place for place in learnt if place - 1 not in learnt]
    assert [list(tokens[:start]) for start in starts] == [
        base.tokenizer.apply_chat_template(request["messages"], add_generation_prompt=True)["input_ids"]
        for request in llm.requests
    ]
    said = base.tokenizer.decode([tokens[place] for place in learnt])
    assert said == "".join(f"{turn.reply}<|im_end|>" for turn in lesson.turns)


def test_a_template_that_rewrites_earlier_turns_gets_an_example_for_each(tmp_path):
    thinking = TEMPLATE.replace("assistant\n{% endif", "assistant\n<think></think>{% endif")
    encoder = base_in(tmp_path, template=thinking).encoder
    turns = solved(STAGE, next(cases((1,)))).turns
    examples = list(encoder.examples(turns))
    assert [e.tokens[: e.learnt[0]] for e in examples] == [encoder.prompt(turn.prompt) for turn in turns]


def test_a_template_with_no_system_role_is_sent_none_and_a_model_with_no_template_is_refused(tmp_path):
    strict = "{% if messages[0].role == 'system' %}{{ raise_exception('No.') }}{% endif %}" + TEMPLATE
    encoder = base_in(tmp_path / "strict", template=strict).encoder
    assert encoder.text(encoder.prompt(asking("Hi"))) == "user\nYou help a clinician.\n\nHi\nassistant\n"
    with pytest.raises(Unfit, match="no chat template"):
        base_in(tmp_path / "bare", template=None)


def test_sharing_a_prefix_gives_the_library_s_own_loss_and_gradients(network, torch):
    from agents.training.trainer import backward

    turns = [Turn(asking(text), text * times) for text in TEXTS for times in (1, 40)]
    batch, model = [next(network.encoder.examples([turn])) for turn in turns], stock(network)
    wanted = sum(stock_loss(model, example) for example in batch) / sum(len(e.learnt) for e in batch)
    wanted.backward()
    assert backward(network, batch) == pytest.approx(wanted.item(), rel=1e-5)
    for name, weight in network.adapter.items():
        torch.testing.assert_close(weight.grad, model.get_parameter(name).grad, atol=1e-5, rtol=1e-3)


def test_replies_made_together_are_those_made_alone_also_in_a_later_turn(network, torch):
    from agents.training.generation import Speaker

    speaker, model, encoder = Speaker(network, 6), stock(network), network.encoder
    conversations = [asking(text) for text in TEXTS]
    for _ in range(2):
        replies = speaker.reply([Prompt(messages) for messages in conversations])
        for messages, reply in zip(conversations, replies, strict=True):
            ids = torch.tensor([encoder.prompt(messages)])
            alone = model.generate(input_ids=ids, max_new_tokens=6, do_sample=False)[0, ids.shape[1] :]
            assert reply.text == encoder.text(alone)
        conversations = [
            (*messages, Message("assistant", reply.text), Message("user", "Go on."))
            for messages, reply in zip(conversations, replies, strict=True)
        ]


def test_the_likelihood_of_a_reply_is_the_library_s_own(network):
    from agents.training.generation import likelihoods

    encoder, model = network.encoder, stock(network)
    found = likelihoods(network, encoder.prompt(asking("?")), [encoder.reply(text) for text in TEXTS])
    examples = [next(encoder.examples([Turn(asking("?"), text)])) for text in TEXTS]
    assert found == pytest.approx([-stock_loss(model, example).item() for example in examples], rel=1e-4)
