"""Sentence embeddings from an ONNX model, with no torch."""

import hashlib
import math
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

__all__ = ["Embedder", "NoModel", "Vector", "load_model"]

Vector = NDArray[np.float32]

_WEIGHTS = "onnx/model.onnx"
_TOKENIZER = "tokenizer.json"
_WINDOW = 254  # with its two marks, the most tokens that all-MiniLM-L6-v2 is meant to read
_MOST_WINDOWS = 8


class NoModel(Exception):
    """The message says why, and what to do, in a sentence."""


class Embedder(Protocol):
    @property
    def name(self) -> str:
        """Vectors are compared only if the same name made them."""

    def __call__(self, text: str) -> Vector:
        """Of length 1."""


def load_model(folder: Path, hub_name: str | None = None) -> Embedder:
    """The model in `folder`, downloaded first if it is absent and has a `hub_name`. Raises NoModel."""
    if not all(map(find_spec, ("huggingface_hub", "onnxruntime", "tokenizers"))):
        raise NoModel("The embedding libraries are not installed. Run: pip install '.[search]'")
    if not (_weights(folder).is_file() and (folder / _TOKENIZER).is_file()):
        if not hub_name:
            raise NoModel(
                f"There is no embedding model in {folder}. `chartside knowledge import` downloads one, "
                "unless knowledge.download is false or knowledge.model_dir is set."
            )
        _download(hub_name, folder)
    try:
        model = _OnnxModel(folder)
        model("A trial.")
    except Exception as error:  # the libraries' errors share no base class
        raise NoModel(
            f"The embedding model in {folder} cannot be run ({type(error).__name__}). Delete or replace it."
        ) from None
    return model


def _weights(folder: Path) -> Path:
    return beside if (beside := folder / "model.onnx").is_file() else folder / _WEIGHTS


def _download(name: str, folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    try:
        for file in (_TOKENIZER, _WEIGHTS):
            hf_hub_download(name, file, local_dir=folder)
    except Exception as error:
        raise NoModel(
            f"The embedding model {name} cannot be downloaded ({type(error).__name__}). "
            f"Save its {_WEIGHTS} and {_TOKENIZER} in {folder}."
        ) from None


class _OnnxModel:
    """The mean of the tokens' vectors. A long text is read in windows, so that its end counts too."""

    def __init__(self, folder: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(_weights(folder), options, ["CPUExecutionProvider"])
        self._encode = _encoder(folder / _TOKENIZER)
        with _weights(folder).open("rb") as weights:
            self.name = hashlib.file_digest(weights, "sha256").hexdigest()[:12]

    def __call__(self, text: str) -> Vector:
        start, *tokens, end = self._encode(text)
        tokens = tokens[: _WINDOW * _MOST_WINDOWS]
        windows = np.array_split(np.array(tokens, np.int64), max(1, math.ceil(len(tokens) / _WINDOW)))
        total = np.sum([self._summed(np.r_[start, window, end]) for window in windows], axis=0)
        return np.asarray(total / (np.linalg.norm(total) or 1), np.float32)

    def _summed(self, tokens: NDArray[np.int64]) -> Vector:
        ids = tokens[np.newaxis]
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states = self._session.run(None, {i.name: known[i.name] for i in self._session.get_inputs()})[0]
        return np.asarray(np.einsum("btd->d", states), np.float32)


def _encoder(path: Path) -> Callable[[str], list[int]]:
    """Text to all its tokens, unpadded, with tokenizers 1 or with 0, which transformers still requires."""
    from tokenizers import Tokenizer

    tokenizer: Any = Tokenizer.from_file(str(path))
    if hasattr(tokenizer, "compile"):
        compiled = tokenizer.compile()
        return lambda text: compiled.encode(text, padding=None, truncation=None).ids
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return lambda text: tokenizer.encode(text).ids
