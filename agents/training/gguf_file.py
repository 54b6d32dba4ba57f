"""A model of SmolLM2's family as GGUF, for llama.cpp, whose packaged builds come without its converter."""

import json
import re
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from agents.training.recipe import Unfit

__all__ = ["check_convertible", "write_gguf"]


def check_convertible(config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    """Takes the contents of config.json and tokenizer.json. Raises Unfit."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if (
        config["model_type"] != "llama"
        or not _splits_like_smollm(tokenizer)
        or rope.get("rope_type", rope.get("type", "default")) != "default"
    ):
        raise Unfit(
            "Only SmolLM2's family is written as GGUF here. Export without --gguf, and give that folder to "
            "llama.cpp's convert_hf_to_gguf.py."
        )


def write_gguf(source: Path, target: Path) -> None:
    """From a folder in Hugging Face's format. Raises Unfit."""
    config, tokenizer = (
        json.loads((source / f"{name}.json").read_bytes()) for name in ("config", "tokenizer")
    )
    check_convertible(config, tokenizer)
    layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base((config.get("rope_parameters") or config)["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    tokens, _, kinds = zip(*gguf.vocab.BpeVocab(source).all_tokens(), strict=True)
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if n in special else k for n, k in enumerate(kinds)])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer, quiet=True)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    rotated = {"q_proj": heads, "k_proj": config["num_key_value_heads"]}
    for shard in sorted(source.glob("model*.safetensors")):
        with gguf.utility.SafetensorsLocal(shard) as tensors:
            for name, tensor in tensors.items():
                kind = {"BF16": np.uint16, "F16": np.float16, "F32": np.float32}[tensor.dtype]
                data = tensor.mmap_bytes().view(kind).reshape(tensor.shape)
                # transformers keeps each head's rotary pairs in two halves; llama.cpp interleaves them.
                if count := rotated.get(name.split(".")[-2]):
                    data = data.reshape(count, 2, -1, *data.shape[1:]).swapaxes(1, 2).reshape(data.shape)
                _add(writer, names.get_name(name, try_suffixes=(".weight", ".bias")) or name, data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _splits_like_smollm(tokenizer: dict[str, Any]) -> bool:
    """Into GPT-2's words and single digits. llama.cpp knows each way by name, and a wrong one garbles text.

    transformers drops the step for digits when it loads SmolLM2, so the vocabulary has to show it.
    """
    whole = tokenizer.get("pre_tokenizer") or {}
    steps = [step.get("type") for step in whole.get("pretokenizers", [whole])]
    if steps not in (["Digits", "ByteLevel"], ["ByteLevel"]):
        return False
    pieces = tokenizer["model"]["vocab"].keys() - {token["content"] for token in tokenizer["added_tokens"]}
    return not any(len(piece) > 1 and re.search("[0-9]", piece) for piece in pieces)


def _add(writer: gguf.GGUFWriter, name: str, data: Any) -> None:
    """numpy has no bfloat16, so that comes as its bits. Vectors are wanted in 32 bits."""
    if data.dtype != np.uint16:
        writer.add_tensor(name, data.astype(np.float32) if data.ndim == 1 else data)
    elif data.ndim == 1:
        writer.add_tensor(name, (data.astype(np.uint32) << 16).view(np.float32))
    else:
        writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType.BF16)
