"""A few patients, a stage to question them on, and a tiny random model. Only the model needs torch."""

import json
from functools import cache

import pytest

from agents.core.reasoning import prompts
from agents.evaluation.hops.questions import Scope, make_cases
from agents.evaluation.hops.templates import TRAINING
from agents.pipelines.workflows import load_workflows
from agents.training.conversation import Stage
from tests.benchmark_charts import history
from tests.builders import chart_of

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WORKFLOW = load_workflows().find("look-up")
STAGE = Stage(WORKFLOW, max_steps=5)


def resources(number):
    return json.loads(
        json.dumps(history(number)).replace('/p1"', f'/p{number}"').replace('"p1"', f'"p{number}"')
    )


@cache
def charts():
    return [chart_of(*resources(number), patient_id=f"p{number}") for number in range(1, 5)]


def cases(hops, seed=0):
    return make_cases(charts(), STAGE.context, seed, scope=Scope(hops, TRAINING, WORKFLOW.tools))


def needs_torch():
    for name in ("torch", "transformers", "peft", "psutil"):
        pytest.importorskip(name, reason="pip install '.[train]'")


def tiny_model(folder, kind="llama", template=TEMPLATE):
    """Two layers, with a tokeniser that is built like SmolLM2's."""
    import torch
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    pieces = Tokenizer(models.BPE())
    bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False)
    pieces.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), bytewise])
    pieces.decoder = decoders.ByteLevel()
    system = STAGE.play(charts()[0], "?", []).waiting.messages[0].text
    learner = trainers.BpeTrainer(
        vocab_size=900,
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=bytewise.alphabet(),
        show_progress=False,
    )
    pieces.train_from_iterator([system, prompts.REFLECT, prompts.NOT_AN_ANSWER], learner)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, eos_token="<|im_end|>")
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    sizes = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "vocab_size": len(tokenizer),
    }
    sizes |= {"max_position_embeddings": 2048, "initializer_range": 0.2, "bos_token_id": 0, "eos_token_id": 1}
    sizes |= {"intermediate_size": 64, "num_key_value_heads": 1} if kind == "llama" else {}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **sizes)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return str(folder)
