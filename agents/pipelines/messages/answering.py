"""One message from start to end: screen it, split it, plan, consult the specialists, decide."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from agents.core.model import has_model
from agents.core.run import Run
from agents.core.tool import tool
from agents.core.wording import listed, shortened
from agents.knowledge.search.keywords import keywords
from agents.knowledge.text.vocabulary import VOCABULARY
from agents.pipelines.differential.whose import is_anothers
from agents.pipelines.messages.assistance import further_questions, reworded
from agents.pipelines.messages.case import Case
from agents.pipelines.messages.decision import compose, examples, settle_points
from agents.pipelines.messages.medicines import Medicines
from agents.pipelines.messages.parts import SPECIALIST, Point, Replan, Report, SubQuestion, ToDo
from agents.pipelines.messages.planning import plan_steps
from agents.pipelines.messages.questions import split_message, validate_questions
from agents.pipelines.messages.references import passages
from agents.pipelines.messages.specialists import SPECIALISTS
from agents.pipelines.messages.specialists.lifestyle import emergency
from agents.pipelines.messages.specialists.telling import called
from agents.pipelines.messages.watching import Found, watch
from agents.tools.messages.emergencies import Emergency, about_someone_else
from agents.tools.messages.intents import Intent
from agents.tools.messages.safety_net import message_emergencies
from agents.tools.text import documents
from fhir_adapter.chart import NOBODY

__all__ = ["MOST_CHARACTERS", "answer_message"]

log = logging.getLogger(__name__)

MOST_CHARACTERS = 20_000
_FORMAT = 1
_READ_IT = "Read the message yourself: it has not been shown that it can wait."
_LONGEST_QUOTE = 200
_SURE = 0.5
_PLAIN_QUESTION = 12
"""A question with more keywords has a particular point, which the tables' general words may have missed."""
_ANIMAL = re.compile(r"dog|cat|puppy|kitten|pet|horse|rabbit")
_HARMED = re.compile(r"\b(?:i|me|bit|bitten|bite|scratch\w*|allerg\w+|s?he)\b", re.I)


@dataclass
class _Work:
    plan: list[Intent] = field(default_factory=list)
    replans: list[Replan] = field(default_factory=list)
    points: list[tuple[Intent, Point]] = field(default_factory=list)
    tasks: list[ToDo] = field(default_factory=list)


@tool
def screen_message(run: Run) -> tuple[tuple[Emergency, ...], str]:
    """The emergencies in the request's text, and who else it may be about."""
    text, vocabulary = (run.request.text or "")[: documents.MOST_CHARACTERS], run.use(VOCABULARY)
    return message_emergencies(text, vocabulary), about_someone_else(text[:MOST_CHARACTERS], vocabulary)


def answer_message(run: Run) -> Report:
    """Whatever else goes wrong, an emergency that the rules have found is reported."""
    text = run.request.text or ""
    if not any(character.isalnum() for character in text):
        return _unread(None, "The message is empty.")
    alarms, about = run.call(screen_message, run)
    case = Case(run, text, about or next((own.about for own in alarms if own.about), ""), alarms)
    if len(text) > MOST_CHARACTERS:
        return _unread(
            case, f"The message has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}."
        )
    if not documents.is_english(text):
        return _unread(case, "The message does not seem to be in English, and only English is read.")
    if _ANIMAL.fullmatch(about) and not _HARMED.search(text):
        return _unread(case, "The message seems to be about an animal.")
    try:
        if not case.about and is_anothers(run, text):
            case = Case(run, text, "someone else", alarms)
        report = _answered(case)
    except Exception as error:
        if not alarms:
            raise
        log.error("A message with an emergency could not be answered in full: %s", type(error).__name__)
        return _unread(case, "Only the emergency rules could be run.")
    if case.about and run.chart.patient != NOBODY:
        note = f"The message may be about someone else ({case.about}), so the sender's chart was not used."
        report = replace(report, to_do=(*report.to_do, note))
    return report


def _unread(case: Case | None, reason: str, notes: Sequence[str] = ()) -> Report:
    report = Report(version=_FORMAT, reason=reason, chart_used=False, intents=(), plan=(), model=tuple(notes))
    if case is None:
        return report
    if not case.emergencies:
        return replace(report, reply=case.replies.lines["unread"], to_do=(_READ_IT,))
    return replace(
        report,
        emergency=True,
        about=case.about,
        intents=(SubQuestion("emergency", 1.0, case.emergencies[0].quote),),
        plan=("emergency",),
        reply="\n\n".join(point.text for point in emergency(case)),
        to_do=(*(task.text for task in _calls(case)), _READ_IT),
        emergencies=case.emergencies,
    )


def _answered(case: Case) -> Report:
    run, work, notes = case.run, _Work(), list[str]()
    asked = run.call(split_message, run, case.text)
    if not case.entities:  # with nothing medical in it, a guess at the intent is no ground for a reply
        asked = tuple(q for q in asked if q.confidence >= _SURE)
    assisted = has_model(run.context) and not case.emergencies  # an emergency waits for no model
    if assisted:
        added, alarm = further_questions(run, case.text, asked, notes)
        asked += added
        work.tasks += [
            ToDo(f'The language model, but no rule, sees an emergency in: "{alarm}"', True)
        ] * bool(alarm)
    if not asked:
        report = _unread(case, "No question about health was recognised in the message.", notes)
        return replace(report, to_do=(*(task.text for task in work.tasks), *report.to_do))
    valid = run.call(validate_questions, run, case.text, asked)
    medicines = Medicines(case)
    _carry_out(case, medicines, valid.questions, work)
    decision = run.call(settle_points, tuple(work.points))
    pressing = {point.kind for _, point in decision.points}
    is_emergency = "emergency" in pressing
    left = [q for q in valid.questions if not _is_answered(case, q, work, decision.points)]
    topics = {q.intent: _topic(case, medicines, q) for q in left}
    paragraphs, shown = compose(decision.points, topics, case.replies), examples(case)
    if assisted and not is_emergency:
        paragraphs = reworded(run, paragraphs, shown, notes)
    tasks = [*_calls(case), *(task for task in work.tasks if task.pressing)]
    for query in dict.fromkeys(q.query for q in left):
        intents = ", ".join(q.intent for q in left if q.query == query)
        state = "Held until the emergency is dealt with" if is_emergency else "Still to answer"
        tasks.append(ToDo(f'{state} ({intents}): "{shortened(query, _LONGEST_QUOTE)}"'))
    tasks += (ToDo(f'Also asked: "{shortened(own, _LONGEST_QUOTE)}"') for own in valid.validation.unplaced)
    tasks += (ToDo(f'Left out: "{c.dropped}", because of: {c.kept}') for c in decision.conflicts)
    tasks += (task for task in work.tasks if not task.pressing)
    if medicines.named and not is_emergency:
        unchecked = [item.reason for item in medicines.screening.unchecked]
        tasks += map(
            ToDo, unchecked if case.has_chart else ["No chart was used: check other drugs and allergies."]
        )
    if medicines.named and medicines.unscreened:
        tasks.append(ToDo(medicines.unscreened))
    return Report(
        version=_FORMAT,
        emergency=is_emergency,
        urgent=not is_emergency and any(task.pressing for task in work.tasks),
        about=case.about,
        chart_used=case.has_chart,
        intents=valid.questions,
        plan=tuple(work.plan),
        reply="\n\n".join(paragraph.text for paragraph in paragraphs),
        unanswered=tuple(q.intent for q in left),
        to_do=tuple(dict.fromkeys(task.text.strip() for task in tasks)),
        sources=tuple(dict.fromkeys(point.source for _, point in decision.points)),
        emergencies=case.emergencies,
        validation=valid.validation,
        replans=tuple(work.replans),
        conflicts=decision.conflicts,
        examples=shown,
        model=tuple(notes),
    )


def _carry_out(case: Case, medicines: Medicines, questions: tuple[SubQuestion, ...], work: _Work) -> None:
    """After the first step the complaint, the drugs and the chart are screened, and the rest replanned."""
    run, asked = case.run, {q.intent: q for q in questions}
    steps = [step.intent for step in run.call(plan_steps, questions)]
    found: list[Found] | None = None
    while steps:
        intent = steps.pop(0)
        work.plan.append(intent)
        said: list[Point | ToDo] = []
        if question := asked.get(intent):
            said += SPECIALISTS[SPECIALIST[intent]](case, medicines, question)
            answered = any(isinstance(own, Point) and own.kind == "answer" for own in said)
            may_quote = not answered and not medicines.named  # a quotation's drugs are not checked
            said += () if case.emergencies else passages(case, medicines, question, may_quote)
        if found is None:
            found = list(watch(case, medicines))
            if news := tuple(own.discovery for own in found):
                steps = [step.intent for step in run.call(plan_steps, questions, news, (intent,))]
                work.replans.append(Replan(intent, news, tuple(steps)))
        said += (item for own in found if own.discovery.intent == intent for item in own.said)
        work.points += ((intent, item) for item in said if isinstance(item, Point))
        work.tasks += (item for item in said if isinstance(item, ToDo))
    work.plan.sort(key=lambda intent: intent != "emergency")


def _is_answered(
    case: Case, question: SubQuestion, work: _Work, kept: Sequence[tuple[Intent, Point]]
) -> bool:
    """A point that two specialists made is kept once, and answers both."""
    if question.intent == "psychological-support" and any(own.self_harm for own in case.emergencies):
        return True
    sent = {point.text for _, point in kept}
    drugs = question.intent == "medication-advice"
    is_plain = len(keywords(question.query)) <= _PLAIN_QUESTION or question.intent == "psychological-support"
    return any(
        point.text in sent
        and (point.kind in ("emergency", "urgent", "hazard") or (point.kind == "answer" and is_plain))
        and (intent == question.intent or (drugs and point.kind == "hazard"))
        for intent, point in work.points
    )


def _topic(case: Case, medicines: Medicines, question: SubQuestion) -> str:
    only_denies = bool(case.entities) and all(entity.negated for entity in case.entities)
    if "?" not in case.text and (only_denies or question.confidence < _SURE):  # it may have asked nothing
        return ""
    if question.intent.startswith("medication") and (drugs := medicines.asked(question)):
        return listed([medicines.said(name) for name in drugs[:3]])
    if question.intent in ("symptom-analysis", "cause") and (subjects := case.subjects(question)):
        return called(case, subjects[0])
    if question.intent == "symptom-analysis" and not case.weighed.complaints:
        return ""
    return case.replies.topics[question.intent]


def _calls(case: Case) -> list[ToDo]:
    names = listed([own.name for own in case.emergencies])
    return [
        ToDo(f'Phone now, as a reply may not be read in time. {names.capitalize()}: "{own.quote}"')
        for own in case.emergencies[:1]
    ]
