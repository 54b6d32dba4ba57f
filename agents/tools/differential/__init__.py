"""From a complaint to a ranked differential, with no language model. See docs/agents/differential.md."""

from agents.tools.differential.charted import from_chart
from agents.tools.differential.extraction import MOST_CHARACTERS, extract
from agents.tools.differential.presentation import (
    ANSWER,
    Mention,
    Presentation,
    merged,
    with_answers,
    with_history,
)
from agents.tools.differential.questions import Question, questions
from agents.tools.differential.ranking import Candidate, Ranking, rank
from agents.tools.differential.triage import LEVELS, Triage, triage

__all__ = [
    "ANSWER",
    "LEVELS",
    "MOST_CHARACTERS",
    "Candidate",
    "Mention",
    "Presentation",
    "Question",
    "Ranking",
    "Triage",
    "extract",
    "from_chart",
    "merged",
    "questions",
    "rank",
    "triage",
    "with_answers",
    "with_history",
]
