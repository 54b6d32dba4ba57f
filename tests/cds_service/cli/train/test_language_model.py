import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from agents.training import data, recipe
from agents.training.lessons import solved
from cds_service.cli import main
from tests.builders import bundle
from tests.training import STAGE, needs_torch, resources, tiny_model

pytestmark = pytest.mark.imaging

SIZES = "--hops 2 --solved 4 --pool 2 --test 1 --attempts 2 --reply-tokens 3 --batch 2 --epochs 1"
SETTINGS = ("--preset", "cpu", "--rank", "4", "--learning-rate", "0.02", "--checkpoint-seconds", "0")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    needs_torch()
    return tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(autouse=True)
def files(own_settings):
    Path("charts").mkdir()
    for number in (1, 2, 3):
        Path(f"charts/{number}.json").write_text(json.dumps(bundle(*resources(number))))
    signs = {"Gout": "toe", "Acne": "spots", "Flu": "fever"}
    rows = [f"{label},{sign} {n}a {n}b" for label, sign in signs.items() for n in range(5)]
    Path("cases.csv").write_text("\n".join(["label,text", *rows]))


def run(*arguments):
    return CliRunner().invoke(main, ("train", *arguments), catch_exceptions=False)


def diagnosis(model, *more, out="run"):
    return run("diagnosis", "cases.csv", "--out", out, "--model", model, *SETTINGS, "--batch", "4", *more)


@pytest.fixture
def half_right(monkeypatch):
    """Every other question of the pool is answered from its solution, and the rest by the random model."""
    from agents.core.model import Reply
    from agents.training.generation import Speaker

    known, drawing, speak = {}, data.make_cases, Speaker.reply

    def noting(*arguments, **options):
        for number, case in enumerate(drawing(*arguments, **options)):
            if number == 4:
                known.update({turn.prompt: Reply(turn.reply) for turn in solved(STAGE, case).turns})
            yield case

    def reply(self, prompts):
        return [known.get(p.messages, own) for p, own in zip(prompts, speak(self, prompts), strict=True)]

    monkeypatch.setattr(data, "make_cases", noting)
    monkeypatch.setattr(Speaker, "reply", reply)


def test_two_rounds_lower_the_loss_and_sort_the_attempts_into_the_two_sets(model, half_right):
    command = ("agent", "charts", "--out", "run", "--model", model, *SETTINGS, *SIZES.split(), "--json")
    assert list(json.loads(run(*command, "--arm", "plain").stdout)["arms"]) == ["plain"]
    report = json.loads(run(*command).stdout)
    taught, plain = report["arms"]["curriculum"], report["arms"]["plain"]["stages"]["plain"]
    assert list(taught["stages"]) == ["round 1", "round 2", "reflection"]
    assert max(taught["stages"]["reflection"]["losses"]) < taught["stages"]["round 1"]["losses"][0]
    assert sum(stage["tokens"] for stage in taught["stages"].values()) == pytest.approx(plain["tokens"], 0.15)
    for k, sorted_ in enumerate(taught["rounds"], 1):
        attempts = json.loads(Path(f"run/curriculum/attempts-{k}/0.json").read_text())
        right = [tried for tried in attempts if tried["replies"][-1].get("text", "").startswith("Answer: {")]
        assert (sorted_["joined"], sorted_["withdrawn"]) == (len(right), len(attempts) - len(right))
    assert [taught["rounds"][0][name] for name in ("joined", "withdrawn")] == [1, 1]
    assert list(report["gains"]) == ["base", "plain"]
    assert "Weights trained on patients' data are patients' data" in Path("run/README.md").read_text()
    assert Path("run").stat().st_mode & 0o077 == 0


def test_an_interrupted_run_resumes_to_the_same_weights_and_another_run_s_folder_is_refused(
    model, monkeypatch
):
    from agents.training import trainer

    steps, backward = [], trainer.backward

    def interrupted(*arguments):
        steps.append(1)
        if len(steps) == 5:
            raise KeyboardInterrupt
        return backward(*arguments)

    assert diagnosis(model, out="unbroken").exit_code == 0
    monkeypatch.setattr(trainer, "backward", interrupted)
    assert "Run the same command" in diagnosis(model).stderr
    assert run("export", "run", "--out", "early").exit_code == 2
    other = diagnosis(model, "--seed", "1")
    assert (other.exit_code, "differs in: seed" in other.stderr) == (2, True)
    resumed = diagnosis(model)
    assert "Resuming after step 4" in resumed.stderr
    assert re.search(r"bag of words +\| 100%", resumed.stdout)
    ours, theirs = (Path(name, "adapter/adapter_model.safetensors") for name in ("run", "unbroken"))
    assert ours.read_bytes() == theirs.read_bytes()


def test_an_export_is_the_adapter_merged_with_its_template_its_card_and_a_gguf(model):
    import gguf
    import peft
    import torch
    from transformers import AutoModelForCausalLM as Causal

    diagnosis(model)
    assert (
        json.loads(run("export", "run", "--out", "served", "--gguf", "--json").stdout)["folder"] == "served"
    )
    ids = torch.tensor([[5, 6, 7]])
    untrained = Causal.from_pretrained(model)(ids).logits
    adapted = peft.PeftModel.from_pretrained(Causal.from_pretrained(model), "run/adapter")(ids).logits
    torch.testing.assert_close(Causal.from_pretrained("served")(ids).logits, adapted, atol=1e-3, rtol=0)
    assert not torch.allclose(adapted, untrained, atol=0.1)
    assert "<|im_start|>" in gguf.GGUFReader("served/model.gguf").fields["tokenizer.chat_template"].contents()
    assert "patients' data" in Path("served/README.md").read_text()
    assert "holds other files" in run("export", "run", "--out", "served").stderr


def test_a_model_that_does_not_fit_is_reported_before_its_weights_are_looked_for(model):
    config = json.loads(Path(tiny_model(Path("huge")), "config.json").read_text())
    Path("huge/config.json").write_text(
        json.dumps(config | {"hidden_size": 2**20, "intermediate_size": 2**20})
    )
    Path("huge/model.safetensors").unlink()
    refused = diagnosis("huge")
    assert (refused.exit_code, "GiB is free" in refused.stderr, Path("run").exists()) == (2, True, False)


def test_a_folder_that_is_no_model_a_bad_table_and_a_full_folder_are_reported_before_training(model):
    assert "cannot be loaded as a causal language model" in diagnosis("charts").stderr
    assert "holds other files" in diagnosis(model, out="charts").stderr
    Path("cases.csv").write_text("label,text\nGout\n")
    refused = diagnosis(model)
    assert (refused.exit_code, "line 2" in refused.stderr, Path("run").exists()) == (1, True, False)


@pytest.mark.parametrize("command", [("agent", "charts"), ("diagnosis", "cases.csv"), ("export", "charts")])
def test_a_missing_extra_is_named(monkeypatch, command):
    monkeypatch.setattr(recipe, "find_spec", lambda name: None)
    refused = run(*command, "--out", "run")
    assert (refused.exit_code, "pip install '.[train]'" in refused.stderr) == (2, True)
