"""What is said later about a complaint corrects what was said before."""

from msgspec.structs import replace

from agents.core.context import Context
from agents.core.run import Request
from agents.knowledge.text.vocabulary import VOCABULARY
from agents.pipelines.differential.report import Report
from agents.tools.diagnoses import INDEXED
from agents.tools.differential import extract
from agents.tools.differential.presentation import Presentation

__all__ = ["answers_in", "told_more"]


def answers_in(told: Presentation) -> dict[str, bool]:
    """Whether each finding that it names is there. A normal measurement denies none."""
    denied = {own.finding: False for own in told.absent if not own.measured}
    return denied | {own.finding: True for own in told.present}


def told_more(request: Request, report: Report, text: str, context: Context) -> Request:
    """A differential's next request, where no conversation is kept."""
    if not text:
        return request
    said = answers_in(extract(text, context.get(INDEXED), context.get(VOCABULARY)))
    answers = dict(request.answers)
    earlier = {*answers, *(own.id for own in report.findings)}
    answers |= {name: there for name, there in said.items() if name in earlier}
    whole = f"{(request.text or '').rstrip('. ')}.\n{text}"
    return replace(request, text=whole, answers=tuple(answers.items()))
