"""DrAgent's recursive curriculum learning (Algorithm 1), and plain fine-tuning to compare it with."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from random import Random

from msgspec import Struct

from agents.training.attempts import Examiner
from agents.training.conversation import Lesson
from agents.training.data import Data
from agents.training.encoding import Example
from agents.training.generation import Speaker
from agents.training.lessons import WITHDRAWAL
from agents.training.recipe import Course, Recipe
from agents.training.trainer import Trainer, drawn, size

__all__ = ["Round", "fine_tune", "teach"]


class Round(Struct, frozen=True):
    """What became of the attempts after training on up to `hops`."""

    hops: int
    joined: int
    too_long: int
    corrected: int
    withdrawn: int
    """With `corrected`, the reflection examples."""


def teach(trainer: Trainer, examiner: Examiner, data: Data, course: Course) -> list[Round]:
    """Every choice is seeded and every attempt is kept, so a resumed run goes the same way."""
    recipe, pool, rounds = trainer.recipe, list(data.pool), []
    levels = _levels(trainer, data, course)
    budgets = _budgets(levels, recipe, data, course)
    ends = [0, *accumulate(budgets)]
    own: list[Example] = []
    reflections: list[Example] = []

    def fit(number: int, name: str, given: Sequence[Example], made: Sequence[Example]) -> None:
        random = Random(f"{recipe.seed}/{name}")
        # Where only a sample of the solutions is taken, the model's own few examples all still come once.
        examples = drawn(made, min(max(recipe.epochs, 1) * size(made), budgets[number] / 2), random)
        examples += drawn(given, budgets[number] - size(examples), random)
        random.shuffle(examples)
        trainer.fit(name, examples, (ends[number] / ends[-1], ends[number + 1] / ends[-1]))

    for k, level in enumerate(levels, 1):
        fit(k - 1, f"round {k}", level, own)
        asked = pool
        if course.attempts:
            within = [question for question in pool if question.hops <= k]
            asked = Random(f"{recipe.seed}/{k}").sample(within, min(course.attempts, len(within)))
        speak = Speaker(trainer.network, course.reply_tokens).reply
        tried = examiner.attempt(f"round {k}", asked, speak, trainer.folder / f"attempts-{k}")
        found = examiner.sort(tried, k)
        own += _examples(trainer, found.joined)
        reflections += _examples(trainer, found.reflections)
        learnt = {(t.question.patient, t.question.text) for t in tried if t.right and len(t.tools) <= k}
        pool = [question for question in pool if (question.patient, question.text) not in learnt]
        withdrawn = sum(lesson.turns[-1].reply == WITHDRAWAL.text for lesson in found.reflections)
        rounds.append(
            Round(k, len(found.joined), found.too_long, len(found.reflections) - withdrawn, withdrawn)
        )
    fit(len(levels), "reflection", levels[-1], own + reflections)
    return rounds


def fine_tune(trainer: Trainer, data: Data, course: Course) -> None:
    """The same solutions in no order, for as many tokens as the curriculum takes."""
    recipe, levels = trainer.recipe, _levels(trainer, data, course)
    tokens = sum(_budgets(levels, recipe, data, course))
    trainer.fit("plain", drawn(levels[-1], tokens, Random(f"{recipe.seed}/plain")))


def _levels(trainer: Trainer, data: Data, course: Course) -> list[list[Example]]:
    """For each k, the solutions of up to k hops. The last has any longer ones too."""
    by_hops = (
        _examples(trainer, (one for one in data.lessons if min(max(one.hops, 1), course.hops) == k))
        for k in range(1, course.hops + 1)
    )
    return list(accumulate(by_hops))


def _budgets(levels: Sequence[Sequence[Example]], recipe: Recipe, data: Data, course: Course) -> list[float]:
    """Each stage's tokens: its solutions, and room for an example from each earlier attempt.

    Solutions fill what the attempts leave, so the whole is known beforehand and can be matched.
    """
    pool = len(data.pool)
    return [
        (recipe.epochs * len(level) + max(recipe.epochs, 1) * min(done * (course.attempts or pool), pool))
        * (size(level) / len(level))
        for done, level in enumerate([*levels, levels[-1]])
    ]


def _examples(trainer: Trainer, lessons: Iterable[Lesson]) -> list[Example]:
    """Without any attempt that outgrew the model's context."""
    network = trainer.network
    examples = (example for lesson in lessons for example in network.encoder.examples(lesson.turns))
    return [example for example in examples if len(example.tokens) <= network.base.context]
