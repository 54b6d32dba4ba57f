import json
from pathlib import Path

import numpy as np
import pytest

from agents.knowledge.search.embeddings import NoModel, load_model

pytestmark = pytest.mark.server  # the libraries are slow to import

WORDS = ["[UNK]", "[CLS]", "[SEP]", "gout", "asthma"]


@pytest.fixture
def folder():
    """A model that gives each word an axis of its own, with a tokenizer that is set to truncate."""
    onnx = pytest.importorskip("onnx", reason="It writes the model: make install")
    make = onnx.helper
    table = onnx.numpy_helper.from_array(np.eye(5, dtype=np.float32)[:, 3:], "table")
    graph = make.make_graph(
        [make.make_node("Gather", ["table", "input_ids"], ["states"])],
        "words",
        [make.make_tensor_value_info("input_ids", onnx.TensorProto.INT64, [1, None])],
        [make.make_tensor_value_info("states", onnx.TensorProto.FLOAT, [1, None, 2])],
        [table],
    )
    Path("model").mkdir()
    onnx.save(
        make.make_model(graph, ir_version=8, opset_imports=[make.make_opsetid("", 13)]), "model/model.onnx"
    )
    tokenizer = {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {word: number for number, word in enumerate(WORDS)},
        },
    }
    Path("model/tokenizer.json").write_text(json.dumps(tokenizer))
    return Path("model")


def test_the_end_of_a_long_text_counts_as_much_as_its_start(folder):
    model = load_model(folder)
    assert model("gout " * 300 + "asthma " * 400) == pytest.approx([0.6, 0.8])
    assert model("").tolist() == [0, 0]


def test_a_damaged_model_is_named(folder):
    (folder / "model.onnx").write_bytes(b"half a download")
    with pytest.raises(NoModel, match="in model cannot be run"):
        load_model(folder)


def test_a_failed_download_says_where_to_put_the_files(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline, raising=False)
    with pytest.raises(NoModel, match=r"cannot be downloaded \(ConnectionError\). Save its .* in here"):
        load_model(Path("here"), "maker/model")


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr("agents.knowledge.search.embeddings.find_spec", lambda name: None)
    with pytest.raises(NoModel, match=r"pip install '\.\[search\]'"):
        load_model(Path("model"))
