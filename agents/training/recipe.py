"""The settings of a training run, and the errors that stop one."""

from importlib.util import find_spec
from typing import Literal

from msgspec import Struct

__all__ = [
    "AGENT",
    "ARMS",
    "DIAGNOSIS",
    "CannotTrain",
    "Course",
    "Preset",
    "Recipe",
    "Unfit",
    "require_extra",
]

Preset = Literal["gpu", "cpu"]

ARMS = ("base", "plain", "curriculum")
"""The models that a run can compare."""

_SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class CannotTrain(Exception):
    """The data or the run is at fault. The message never quotes a patient's data."""


class Unfit(CannotTrain):
    """The installation, the machine or the options are at fault."""


class Recipe(Struct, frozen=True, kw_only=True):
    """LoRA on every linear layer, with AdamW and a cosine schedule."""

    model: str
    rank: int
    alpha: int
    learning_rate: float
    batch: int
    epochs: float
    """Passes over the data in each stage. Less than 1 takes a sample."""
    seed: int = 0


class Course(Struct, frozen=True, kw_only=True):
    """How many questions there are of each number of hops."""

    hops: int
    solved: int
    pool: int
    test: int
    attempts: int | None
    """In round k, so many of up to k hops. None is the whole pool, as in the paper."""
    reply_tokens: int
    workflow: str = "look-up"

    @property
    def max_steps(self) -> int:
        """Turns for the calls, the answer, the reflection and one slip."""
        return self.hops + 3


AGENT: dict[Preset, tuple[Recipe, Course]] = {
    # DrAgent's rank, rate, batch, epochs and 10,000 solutions. It gives no alpha and no size of pool.
    "gpu": (
        Recipe(model="Qwen/Qwen2.5-3B-Instruct", rank=128, alpha=256, learning_rate=2e-4, batch=64, epochs=5),
        Course(hops=5, solved=2000, pool=1000, test=200, attempts=None, reply_tokens=256),
    ),
    "cpu": (
        Recipe(model=_SMALL, rank=16, alpha=32, learning_rate=1e-3, batch=4, epochs=0.3),
        Course(hops=3, solved=200, pool=40, test=32, attempts=24, reply_tokens=112),
    ),
}

DIAGNOSIS: dict[Preset, Recipe] = {
    # MediLink's.
    "gpu": Recipe(
        model="Qwen/Qwen2.5-3B-Instruct", rank=16, alpha=32, learning_rate=2e-5, batch=8, epochs=10
    ),
    "cpu": Recipe(model=_SMALL, rank=16, alpha=32, learning_rate=1e-3, batch=8, epochs=2),
}


def require_extra(*more: str) -> None:
    """Raises Unfit. Imports nothing."""
    if missing := [
        name for name in ("torch", "transformers", "peft", "psutil", *more) if not find_spec(name)
    ]:
        raise Unfit(f"Training needs {', '.join(missing)}. Install the extra: pip install '.[train]'.")
