"""The steps of a differential, each a call on the record, and the toolbox's way to take them all."""

from collections.abc import Sequence
from functools import cache
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from agents.core.context import Asset
from agents.core.errors import NotApplicable
from agents.core.run import Run
from agents.core.tool import tool
from agents.knowledge.conditions import CONDITIONS, Conditions
from agents.knowledge.text.vocabulary import VOCABULARY, Vocabulary
from agents.tools import differential as engine
from agents.tools.differential import Presentation, Question, Ranking, Triage
from agents.tools.differential.presentation import Sex
from agents.tools.pregnancy import Gestation, pregnancies
from agents.tools.state import STATES
from agents.tools.text.documents import GIVEN
from fhir_adapter.chart import NOBODY, Chart

__all__ = [
    "INDEXED",
    "Differential",
    "choose_questions",
    "presented",
    "rank_conditions",
    "rank_diagnoses",
    "set_triage",
]

_LEADERS = 5


@cache
def _indexed() -> Conditions:
    conditions = CONDITIONS.load()
    engine.rank(
        engine.extract("A cough, and a temperature of 39 C", conditions, VOCABULARY.load()), conditions
    )
    return conditions


INDEXED = Asset(CONDITIONS.name, _indexed)
"""The knowledge base, shared by all tenants, with the indexes that a first complaint would wait for."""


@tool
def read_complaint(
    text: str, conditions: Conditions, vocabulary: Vocabulary, source: str, age: float | None, sex: Sex | None
) -> Presentation:
    """The findings that a text affirms and denies, and whom it is about."""
    return engine.extract(text, conditions, vocabulary, source, age=age, sex=sex)


@tool
def read_history(
    chart: Chart, conditions: Conditions, vocabulary: Vocabulary, gestations: Sequence[Gestation]
) -> Presentation:
    """The chart's age, sex, recent numbers, problems and drugs, as findings."""
    return engine.from_chart(chart, conditions, vocabulary, gestations)


@tool
def rank_conditions(presentation: Presentation, conditions: Conditions) -> Ranking:
    """The conditions that best explain the findings, and the dangerous ones that could."""
    return engine.rank(presentation, conditions)


@tool
def set_triage(presentation: Presentation, ranking: Ranking, conditions: Conditions) -> Triage:
    """How soon the patient should be seen."""
    return engine.triage(presentation, ranking, conditions)


@tool
def choose_questions(
    presentation: Presentation, ranking: Ranking, conditions: Conditions, most: int, signs: bool = False
) -> tuple[Question, ...]:
    """Those whose answers would best separate the leaders, after age and sex if they are missing."""
    return engine.questions(presentation, ranking, conditions, most, signs=signs)


def presented(
    run: Run, text: str, age: float | None = None, sex: Sex | None = None, source: str = GIVEN
) -> Presentation:
    """A text's findings with the chart's. A text that is given about someone else never gets the chart.

    An `age` or `sex` that is given overrules the text's, which overrules the chart's.
    """
    chart, conditions, vocabulary = run.chart, run.use(INDEXED), run.use(VOCABULARY)
    known = (chart.age() if age is None else age), sex or chart.patient.sex
    told = run.call(read_complaint, text, conditions, vocabulary, source, *known)
    if told.about and source == GIVEN:
        told = run.call(read_complaint, text, conditions, vocabulary, source, age, sex)
    elif chart.patient != NOBODY and not told.refusal:
        gestations = run.call(pregnancies, chart, run.use(STATES))
        told = engine.with_history(told, run.call(read_history, chart, conditions, vocabulary, gestations))
        if source != GIVEN:  # the chart's own words are about its patient, whoever brought them in
            age, sex = known
    return replace(told, age=told.age if age is None else age, sex=sex or told.sex)


class Differential(Struct, frozen=True):
    presentation: Presentation
    ranking: Ranking
    triage: Triage
    questions: tuple[Question, ...]

    def __str__(self) -> str:
        lines = [f"Triage: {self.triage.level or 'cannot be said'}. {' '.join(self.triage.reasons)}"]
        lines += [self.ranking.reason] * (self.ranking.reason not in lines[0])
        for place, own in enumerate(self.ranking.candidates[:_LEADERS], 1):
            sides = {"for": own.supporting, "against": own.against, "absent": own.lacking}
            why = (f"{side}: {', '.join(ids).replace('-', ' ')}" for side, ids in sides.items() if ids)
            lines.append(f"{place}. {own.name} ({own.icd10}), score {own.score:.2f}; {'; '.join(why)}")
        if dangers := self.ranking.must_not_miss:
            lines.append(f"Must not be missed: {'; '.join(own.name for own in dangers)}.")
        lines += (f"Ask: {question.text}" for question in self.questions)
        return "\n".join([*lines, "Scores are not probabilities, and come from a model-written table."])


@tool(group="differential", basis="reference", example={"text": "Fever and a cough for three days"})
def rank_diagnoses(
    run: Run,
    text: Annotated[str, Meta(description="The complaint, in lay or clinical words.")],
    age: Annotated[float, Meta(ge=0, le=120, description="In years.")] | None = None,
    sex: Sex | None = None,
) -> Differential:
    """Conditions that could explain a complaint, with those not to miss, a triage level and what to ask.

    It adds the chart's age, sex, recent results and problems, unless the text is about someone else.
    """
    presentation, conditions = presented(run, text, age, sex), run.use(INDEXED)
    if presentation.refusal and not presentation.alarms:
        raise NotApplicable(presentation.refusal)
    ranking = run.call(rank_conditions, presentation, conditions)
    return Differential(
        presentation,
        ranking,
        run.call(set_triage, presentation, ranking, conditions),
        run.call(choose_questions, presentation, ranking, conditions, 3),
    )
