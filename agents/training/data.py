"""Solved questions, a pool that has only answers, and a test on other patients in other words."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from random import Random

from msgspec import Struct
from msgspec.structs import replace

from agents.evaluation.hops.questions import Case, NoQuestion, Question, Scope, make_cases
from agents.evaluation.hops.templates import BENCHMARK, TRAINING
from agents.training.conversation import Lesson, Stage
from agents.training.lessons import solved
from agents.training.recipe import CannotTrain, Course
from fhir_adapter.chart import Chart

__all__ = ["Data", "make_data"]

_HELD_OUT = 0.25
_CONFIRMED = 0.3
"""The share of solutions that go on to keep their answer on reflection. That turn only repeats."""


class Data(Struct, frozen=True, kw_only=True):
    version: int = 1
    lessons: list[Lesson]
    pool: list[Question]
    test: list[Question]
    held_out: list[str]
    """The test's patients."""
    agreed: int
    """How many of the lessons are trajectories that clinicians agreed with."""


def make_data(
    charts: Sequence[Chart],
    stage: Stage,
    course: Course,
    seed: int,
    agreed: Sequence[Lesson] = (),
    progress: Callable[[str], None] = lambda _: None,
) -> Data:
    """Raises CannotTrain if the charts are too few or too thin."""
    ids = sorted(
        {c.patient.id for c in charts}, key=lambda id_: hashlib.sha256(f"{seed}/{id_}".encode()).digest()
    )
    if len(ids) < len(charts):
        raise CannotTrain("Two charts have the same patient id, so they cannot be split by patient.")
    if len(ids) < 2:
        raise CannotTrain("At least two patients are needed: one to train on, and one to test on.")
    held_out = set(ids[: max(round(len(ids) * _HELD_OUT), 1)])
    random = Random(seed)

    def cases(testing: bool, hops: int) -> Iterator[Case]:
        chosen = [chart for chart in charts if (chart.patient.id in held_out) == testing]
        scope = Scope((hops,), BENCHMARK if testing else TRAINING, stage.workflow.tools)
        try:
            yield from make_cases(chosen, stage.context, seed, scope=scope)
        except NoQuestion as error:
            raise CannotTrain(f"{error} Or ask for fewer questions or hops.") from None

    lessons: list[Lesson] = []
    pool: list[Question] = []
    test: list[Question] = []
    for hops in range(1, course.hops + 1):
        progress(f"Drawing {hops}-hop questions")
        drawn = cases(False, hops)
        tried = (solved(stage, case) for case in islice(drawn, 10 * course.solved))
        found = list(islice(filter(None, tried), course.solved))
        if len(found) < course.solved:
            raise CannotTrain(f"The workflow {stage.workflow.name} lets too few solutions pass its checks.")
        lessons += [
            lesson if random.random() < _CONFIRMED else replace(lesson, turns=lesson.turns[: hops + 1])
            for lesson in found
        ]
        pool += [replace(case.question, calls=(), thoughts=()) for case in islice(drawn, course.pool)]
        test += [case.question for case in islice(cases(True, hops), course.test)]
    added = [lesson for lesson in agreed if lesson.patient not in held_out]
    return Data(lessons=lessons + added, pool=pool, test=test, held_out=sorted(held_out), agreed=len(added))
