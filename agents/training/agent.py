"""A whole run of `train agent`: the data, the curriculum, what it is compared with, and the scores."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct

from agents.core.reasoning.prompts import PROMPTS
from agents.training.attempts import Examiner
from agents.training.conversation import Lesson, Stage
from agents.training.curriculum import Round, fine_tune, teach
from agents.training.data import Data, make_data
from agents.training.folder import claim, digest, kept, locked
from agents.training.generation import Speaker
from agents.training.network import Base, Network
from agents.training.recipe import ARMS, Course, Recipe
from agents.training.scores import Estimate, Row, gain, rows
from agents.training.trainer import Fitted, Trainer
from fhir_adapter.chart import Chart

__all__ = ["AgentReport", "Arm", "train_agent"]

_RESULT = "result.json"
_SHORTEST_USEFUL = 1000
"""Tokens. A model with no room for so many is refused before any question is drawn."""


class Arm(Struct, frozen=True):
    scores: list[Row]
    right: list[bool]
    """For each question of the test."""
    stages: dict[str, Fitted]
    rounds: list[Round]


class AgentReport(Struct, frozen=True, kw_only=True, tag="agent", tag_field="kind"):
    version: int = 1
    recipe: Recipe
    course: Course
    prompts: str
    device: str
    patients: int
    held_out: int
    solutions: int
    agreed: int
    arms: dict[str, Arm]
    gains: dict[str, Estimate]
    """Of the curriculum's accuracy over each other arm's."""


def train_agent(
    charts: Sequence[Chart],
    stage: Stage,
    recipe: Recipe,
    course: Course,
    folder: Path,
    *,
    agreed: Sequence[Lesson] = (),
    arms: Sequence[str] = ("curriculum", "base"),
    checkpoint_seconds: float = 60,
    progress: Callable[[str], None] = lambda _: None,
) -> AgentReport:
    """Resumes what the folder holds, and reports on every arm that is finished there. Raises CannotTrain."""
    base, prompts = Base(recipe.model), stage.context.get(PROMPTS).version
    base.check_room(recipe.rank, _SHORTEST_USEFUL)
    by_id = {chart.patient.id: chart for chart in charts}
    about = msgspec.to_builtins(recipe) | msgspec.to_builtins(course) | {"prompts": prompts}
    about |= {"workflow": stage.workflow, "charts": digest(by_id), "trajectories": digest(agreed)}

    def checked_data() -> Data:
        data = make_data(charts, stage, course, recipe.seed, agreed, progress)
        ends = (example for lesson in data.lessons for example in base.encoder.examples(lesson.turns[-1:]))
        base.check_room(recipe.rank, max(len(example.tokens) for example in ends))
        return data

    with locked(folder):
        data = claim(folder, about, checked_data, Data)
    examiner = Examiner(stage, by_id, progress)

    def run(name: str) -> Arm:
        trainer = Trainer(Network(base, recipe), recipe, folder / name, progress, checkpoint_seconds)
        rounds = teach(trainer, examiner, data, course) if name == "curriculum" else []
        if name == "plain":
            fine_tune(trainer, data, course)
        if trainer.stages:
            trainer.save_adapter()
        speak = Speaker(trainer.network, course.reply_tokens).reply
        tried = examiner.attempt(f"testing {name}", data.test, speak, folder / name / "test")
        return Arm(rows(tried), [one.right for one in tried], trainer.stages, rounds)

    def result(name: str) -> Arm:
        return kept(folder / name / _RESULT, Arm, partial(run, name))

    for name in arms:
        with locked(folder / name):
            result(name)
    done = {name: result(name) for name in ARMS if (folder / name / _RESULT).exists()}
    patients = [question.patient for question in data.test]
    others = [name for name in done if name != "curriculum" and "curriculum" in done]
    return AgentReport(
        recipe=recipe,
        course=course,
        prompts=prompts,
        device=base.machine,
        patients=len(charts) - len(data.held_out),
        held_out=len(data.held_out),
        solutions=len(data.lessons) - data.agreed,
        agreed=data.agreed,
        arms=done,
        gains={name: gain(done["curriculum"].right, done[name].right, patients) for name in others},
    )
