"""A Hugging Face causal model with a LoRA adapter: whether it fits, and how it is run."""

import ctypes
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import peft
import psutil
import torch
import transformers
from peft.helpers import disable_input_dtype_casting
from transformers.masking_utils import eager_mask

from agents.training.encoding import Encoder, Example
from agents.training.recipe import Recipe, Unfit

__all__ = ["Base", "Memory", "Network", "free_memory", "loading"]

Memory = list[tuple[Any, Any]]
"""The keys and values of some tokens, for each layer."""

_PLAIN = ("llama", "mistral", "qwen2", "qwen3", "smollm3", "olmo2")
"""With nothing in their attention but a softmax, so that the keys of a shared prefix can be reused."""
_GROUPED = "chartside"
_ROW = 320
"""Short examples are put side by side, up to so many tokens."""
_GIB = 2**30


class Base:
    """What is known of a model before its weights are fetched. Raises Unfit."""

    def __init__(self, name: str) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.name = name
        with loading(name):
            self.config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            with torch.device("meta"):
                self._empty = transformers.AutoModelForCausalLM.from_config(self.config)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        self.encoder = Encoder(self.tokenizer)
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.dtype = torch.bfloat16 if _has_bfloat16(self.device) else torch.float32
        self.machine = f"{self.device}, {str(self.dtype).removeprefix('torch.')}"
        sliding = getattr(self.config, "sliding_window", None)
        self.is_plain = self.config.model_type in _PLAIN and not sliding
        self.context: int = getattr(self.config.get_text_config(), "max_position_embeddings", None) or 2**20

    def check_room(self, rank: int, longest: int) -> None:
        """Raises Unfit unless examples of that many tokens can be trained on. The need is an estimate."""
        if longest > self.context:
            raise Unfit(f"An example has {longest:,} tokens, and {self.name} takes only {self.context:,}.")
        text = self._empty.config.get_text_config()
        widths = sum(
            sum(weight.shape)
            for name, weight in self._empty.named_parameters()
            if weight.ndim == 2 and text.vocab_size not in weight.shape
        )
        scores = text.num_hidden_layers * getattr(text, "num_attention_heads", 0) * longest**2
        activations = longest * widths
        if self.device == "cpu":  # as measured over a long run, in which freed memory is kept
            activations = 4 * (activations + scores)
        adapter = 16 * rank * widths  # its weights, their gradients and AdamW's two moments
        need = 1.2 * (self.dtype.itemsize * (self._empty.num_parameters() + activations) + adapter)
        if need > (free := free_memory(self.device)):
            raise Unfit(
                f"Training {self.name} needs about {need / _GIB:.1f} GiB of {self.device.upper()} memory, "
                f"and {free / _GIB:.1f} GiB is free. Take a smaller --model or --rank."
            )


class Network:
    def __init__(self, base: Base, recipe: Recipe) -> None:
        """A fresh adapter changes nothing, so this is the base model until it is trained."""
        self.base, self.encoder = base, base.encoder
        if base.device == "cpu":
            _keep_freed_memory()
        grouped = {"attn_implementation": _GROUPED} if base.is_plain and base.device == "cpu" else {}
        with loading(base.name):
            model = transformers.AutoModelForCausalLM.from_pretrained(
                base.name, dtype=base.dtype, use_safetensors=True, trust_remote_code=False, **grouped
            )
        takes = inspect.signature(model.forward).parameters
        self._keeps_logits = "logits_to_keep" in takes
        self._cache = "cache" if "cache" in takes else "past_key_values"  # renamed within transformers 5
        torch.manual_seed(recipe.seed)
        lora = peft.LoraConfig(
            r=recipe.rank,
            lora_alpha=recipe.alpha,
            target_modules="all-linear",
            task_type="CAUSAL_LM",
            fan_in_fan_out=any(type(module).__name__ == "Conv1D" for module in model.modules()),
        )
        self.model = peft.get_peft_model(model, lora).to(base.device).eval()
        self.adapter = {name: p for name, p in self.model.named_parameters() if p.requires_grad}

    @contextmanager
    def computing(self) -> Iterator[None]:
        """The adapter is kept in 32 bits, and multiplied in the base's 16 where the machine has them."""
        halved = self.base.dtype == torch.bfloat16
        with (
            torch.autocast(self.base.device, torch.bfloat16, enabled=halved),
            disable_input_dtype_casting(self.model),
        ):
            yield

    def run(
        self, tokens: Sequence[int], at: Sequence[int], after: Memory | None = None, **more: Any
    ) -> tuple[Any, Memory]:
        """The logits at those places only, and a plain model's memory of all that it has then read."""
        places = self.tensor(at)
        cache = transformers.DynamicCache() if self.base.is_plain else None
        for layer, (keys, values) in enumerate(after or ()):
            cache.update(keys, values, layer)  # type: ignore[union-attr]
        more |= {self._cache: cache} if cache is not None else {}
        more |= {"logits_to_keep": places} if self._keeps_logits else {}
        logits = self.model(input_ids=self.tensor([tokens]), use_cache=cache is not None, **more).logits[0]
        memory = [(layer.keys, layer.values) for layer in cache.layers] if cache is not None else []
        return (logits if self._keeps_logits else logits[places]).float(), memory

    def losses(self, examples: Sequence[Example], read: int, memory: Memory) -> Iterator[Any]:
        """Each learnt token's loss, a few examples at a time. The memory holds their first `read` tokens."""
        row: list[Example] = []
        for example in examples:
            width = sum(len(one.tokens) - read for one in (*row, example))
            if row and (width > _ROW or not self.base.is_plain):
                yield self._losses(row, read, memory)
                row = []
            row.append(example)
        yield self._losses(row, read, memory)

    def _losses(self, row: Sequence[Example], read: int, memory: Memory) -> Any:
        fed = [(n, place) for n, example in enumerate(row) for place in range(read, len(example.tokens) - 1)]
        learnt = {(n, place - 1) for n, example in enumerate(row) for place in example.learnt}
        at = [index for index, one in enumerate(fed) if one in learnt]
        apart = {}
        if len(row) > 1:
            owners, places = self.tensor(fed).T
            own = (owners == owners[:, None]).tril()
            seen = torch.cat([own.new_ones(len(fed), read), own], 1)
            apart = {"position_ids": places[None], "attention_mask": self.mask(seen)}
        with self.computing():
            logits, _ = self.run([row[n].tokens[place] for n, place in fed], at, memory, **apart)
        wanted = self.tensor([row[n].tokens[place + 1] for n, place in sorted(learnt)])
        return torch.nn.functional.cross_entropy(logits, wanted, reduction="none")

    def mask(self, seen: Any) -> Any:
        """From whether each new token may see each token."""
        return torch.where(seen, 0.0, torch.finfo(self.base.dtype).min).to(self.base.dtype)[None, None]

    def tensor(self, numbers: Sequence[Any]) -> Any:
        return torch.tensor(numbers, dtype=torch.long, device=self.base.device)


def free_memory(device: str) -> int:
    if device == "cuda":
        return int(torch.cuda.mem_get_info()[0])
    free = int(psutil.virtual_memory().available)
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # a container's limit, which is "max" if it has none
            limit = int(Path("/sys/fs/cgroup", name).read_text())
            free = min(free, limit - psutil.Process().memory_info().rss)
    return free


@contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError) as error:
        why = str(error).strip().partition("\n")[0][:300]
        raise Unfit(f"{name} cannot be loaded as a causal language model. {why}") from None


def _has_bfloat16(device: str) -> bool:
    """In hardware. Where it is emulated, 32 bits are faster."""
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def _keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and faulting it in again can take most of a step."""
    trim_threshold, mmap_max = -1, -4
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).mallopt(mmap_max, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)


def _grouped_attention(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any, scaling: float, **_: Any
) -> tuple[Any, None]:
    """Plain products with no copy of the keys for each head. torch's fused CPU kernel is slow in 16 bits."""
    batch, heads, length, width = query.shape
    query, key = (query * scaling).to(value.dtype), key.to(value.dtype)
    scores = query.reshape(batch, key.shape[1], -1, width) @ key.transpose(2, 3)
    scores = scores.view(batch, heads, length, -1)
    if attention_mask is not None:
        scores = scores + attention_mask.to(scores.dtype)
    mixed = scores.softmax(-1).view(batch, key.shape[1], -1, key.shape[2]) @ value
    return mixed.view(batch, heads, length, width).transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register(_GROUPED, _grouped_attention)
transformers.AttentionMaskInterface.register(_GROUPED, eager_mask)
