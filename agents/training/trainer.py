"""Fitting an adapter in named stages, with loss on the model's own tokens, and checkpoints to resume from."""

import math
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from statistics import fmean
from time import monotonic

import msgspec
import torch
from msgspec import Struct

from agents.training.encoding import Example, shared_length
from agents.training.folder import whole
from agents.training.network import Network
from agents.training.recipe import CannotTrain, Recipe

__all__ = ["Fitted", "Trainer", "backward", "drawn", "size"]

_FORMAT = 1
_WARM_UP = 0.03
_REPORT_SECONDS = 20


class Fitted(Struct):
    """One stage, as far as it has come."""

    losses: list[float] = []
    """Per learnt token, at each step."""
    tokens: int = 0
    """In all of its examples."""
    seconds: float = 0.0


class Trainer:
    """Takes up the checkpoint in its folder, if there is one. Stages that it holds are not fitted again."""

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        folder: Path,
        progress: Callable[[str], None],
        checkpoint_seconds: float = 60,
    ) -> None:
        self.network, self.recipe, self.folder = network, recipe, folder
        self.stages: dict[str, Fitted] = {}
        self._progress, self._every = progress, checkpoint_seconds
        self._checkpoint = folder / "checkpoint.pt"
        self._optimiser = torch.optim.AdamW(network.adapter.values(), weight_decay=0.0, fused=True)
        if self._checkpoint.exists():
            self._resume()

    def fit(self, stage: str, examples: Sequence[Example], span: tuple[float, float] = (0, 1)) -> None:
        """One pass in the given order. `span` is the stage's part of the whole run's schedule."""
        done, each = self.stages.setdefault(stage, Fitted()), self.recipe.batch
        steps = math.ceil(len(examples) / each)
        saved = reported = monotonic()
        for step in range(len(done.losses), steps):
            started, batch = monotonic(), examples[step * each : (step + 1) * each]
            done.losses.append(self._step(batch, span[0] + (span[1] - span[0]) * (step + 0.5) / steps))
            done.tokens += size(batch)
            done.seconds += monotonic() - started
            if (last := step + 1 == steps) or monotonic() - saved >= self._every:
                self._save()
                saved = monotonic()
            if last or monotonic() - reported >= _REPORT_SECONDS:
                left, reported = done.seconds / (step + 1) * (steps - step - 1), monotonic()
                loss = fmean(done.losses[-5:])
                self._progress(f"{stage}: step {step + 1} of {steps}, loss {loss:.3f}, {left:.0f} s left")

    def save_adapter(self) -> None:
        """In peft's format."""
        self.network.model.save_pretrained(self.folder / "adapter", save_embedding_layers=False)
        (self.folder / "adapter" / "README.md").unlink(missing_ok=True)

    def _step(self, batch: Sequence[Example], along: float) -> float:
        rate = min(along / _WARM_UP, (1 + math.cos(math.pi * along)) / 2)
        for group in self._optimiser.param_groups:
            group["lr"] = self.recipe.learning_rate * rate
        try:
            loss = backward(self.network, batch)
        except torch.OutOfMemoryError:
            raise CannotTrain("Memory ran out. Free some, and run the same command to resume.") from None
        norm = torch.nn.utils.clip_grad_norm_(self.network.adapter.values(), 1.0)
        if not (math.isfinite(loss) and norm.isfinite()):
            raise CannotTrain("The loss is no longer a number. Start again with a lower --learning-rate.")
        self._optimiser.step()
        self._optimiser.zero_grad()
        return round(loss, 5)

    def _save(self) -> None:
        state = {
            "format": _FORMAT,
            "stages": msgspec.to_builtins(self.stages),
            "adapter": {name: weight.detach() for name, weight in self.network.adapter.items()},
            "optimiser": self._optimiser.state_dict(),
        }
        with whole(self._checkpoint) as part, part.open("wb") as file:
            torch.save(state, file)

    def _resume(self) -> None:
        try:
            state = torch.load(self._checkpoint, map_location="cpu", weights_only=True)
            self.stages = msgspec.convert(state["stages"], dict[str, Fitted])
            self._optimiser.load_state_dict(state["optimiser"])
            for name, weight in self.network.adapter.items():
                weight.data.copy_(state["adapter"][name])
        except (OSError, RuntimeError, ValueError, KeyError, EOFError, pickle.UnpicklingError):
            raise CannotTrain(f"{self._checkpoint} is damaged. Restore it, or remove its folder.") from None
        stage, done = [*self.stages.items()][-1]
        self._progress(f"Resuming after step {len(done.losses)} of {stage}")


def size(examples: Sequence[Example]) -> int:
    return sum(len(example.tokens) for example in examples)


def drawn(examples: Sequence[Example], tokens: float, random: Random) -> list[Example]:
    """Shuffled, until they hold so many tokens. None comes again before all have come."""
    taken = []
    while examples and tokens > 0:
        for example in random.sample(examples, len(examples)):
            if tokens > 0:
                taken.append(example)
                tokens -= len(example.tokens)
    return taken


def backward(network: Network, batch: Sequence[Example]) -> float:
    """Add the gradient of the mean loss per learnt token, and return that loss.

    What the examples begin with is read once. Each goes on from its keys and values, with no padding, and
    the gradients that gather on those are sent back through it at the end. The sum is exact.
    """
    count, total = sum(len(example.learnt) for example in batch), 0.0
    shared = min(shared_length([e.tokens for e in batch]), *(e.learnt[0] - 1 for e in batch))
    shared *= network.base.is_plain
    with network.computing():
        prefix = network.run(batch[0].tokens[:shared], [0])[1] if shared else []
    leaves = [(keys.detach().requires_grad_(), values.detach().requires_grad_()) for keys, values in prefix]
    for losses in network.losses(batch, shared, leaves):
        loss = losses.sum() / count
        loss.backward()
        total += loss.item()
    if prefix:
        torch.autograd.backward(
            [part for layer in prefix for part in layer], [leaf.grad for layer in leaves for leaf in layer]
        )
    return total
