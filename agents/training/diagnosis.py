"""MediLink's generative engine: an adapter that answers a description with the name of a diagnosis."""

from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from agents.core.model import Message
from agents.core.reasoning.protocols import defused
from agents.training.cases import Split, bag_of_words
from agents.training.conversation import Turn
from agents.training.folder import claim, digest, kept, locked
from agents.training.generation import likelihoods
from agents.training.network import Base, Network
from agents.training.recipe import Recipe
from agents.training.scores import Estimate, gain, share
from agents.training.trainer import Fitted, Trainer, drawn, size

__all__ = ["INSTRUCTION", "DiagnosisReport", "Ranked", "train_diagnosis"]

INSTRUCTION = "Name the likeliest diagnosis."

_REPORT_EVERY = 50


class Ranked(Struct, frozen=True):
    top_1: Estimate
    top_5: Estimate


class DiagnosisReport(Struct, frozen=True, kw_only=True, tag="diagnosis", tag_field="kind"):
    version: int = 1
    recipe: Recipe
    device: str
    labels: list[str]
    train: int
    test: int
    alike: int
    fitted: Fitted
    scores: dict[str, Ranked]
    gain: Estimate
    """Of the adapter's top-1 over the bag of words'."""


def train_diagnosis(
    data: Split,
    recipe: Recipe,
    folder: Path,
    *,
    checkpoint_seconds: float = 60,
    progress: Callable[[str], None] = lambda _: None,
) -> DiagnosisReport:
    """Labels are ranked by the likelihood of the whole name. Resumes what the folder holds."""
    base, labels = Base(recipe.model), sorted({case.label for case in data.train})
    encoder = base.encoder
    examples = [
        example
        for case in (*data.train, *data.test)
        for example in encoder.examples([Turn(_prompt(case.text), case.label)])
    ]
    base.check_room(recipe.rank, max(len(example.tokens) for example in examples))
    examples, names = examples[: len(data.train)], [encoder.reply(label) for label in labels]

    def ranks(scores: Any) -> list[int]:
        """How many other labels score at least as well as the right one."""
        rows = zip(np.array(scores), data.test, strict=True)
        return [int((row >= row[labels.index(case.label)]).sum()) - 1 for row, case in rows]

    def tested(name: str) -> list[int]:
        scores = []
        for number, case in enumerate(data.test, 1):
            scores.append(likelihoods(network, encoder.prompt(_prompt(case.text)), names))
            if number % _REPORT_EVERY == 0:
                progress(f"testing {name}: {number} of {len(data.test)} rows")
        return ranks(scores)

    with locked(folder):
        claim(folder, msgspec.to_builtins(recipe) | {"table": digest(data)}, lambda: data, Split)
        network = Network(base, recipe)
        found = {"base": kept(folder / "base.json", list[int], lambda: tested("base"))}
        trainer = Trainer(network, recipe, folder, progress, checkpoint_seconds)
        trainer.fit("diagnosis", drawn(examples, recipe.epochs * size(examples), Random(recipe.seed)))
        trainer.save_adapter()
        found["adapter"] = kept(folder / "adapter.json", list[int], lambda: tested("adapter"))
    found["bag of words"] = ranks(bag_of_words(data, labels))
    return DiagnosisReport(
        recipe=recipe,
        device=base.machine,
        labels=labels,
        train=len(data.train),
        test=len(data.test),
        alike=data.alike,
        fitted=trainer.stages["diagnosis"],
        scores={name: Ranked(share(_within(r, 1)), share(_within(r, 5))) for name, r in found.items()},
        gain=gain(_within(found["adapter"], 1), _within(found["bag of words"], 1), data.groups),
    )


def _prompt(text: str) -> tuple[Message, ...]:
    return Message("system", INSTRUCTION), Message("user", defused(text))


def _within(ranks: Sequence[int], top: int) -> list[bool]:
    return [rank < top for rank in ranks]
