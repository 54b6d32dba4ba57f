"""One turn of a differential, from a request to its report. The request brings all earlier answers."""

from msgspec.structs import replace

from agents.core.model import LANGUAGE_MODEL, ModelFailed, NoModel
from agents.core.run import Run
from agents.core.wording import unseen
from agents.pipelines.differential.explanation import LEADERS, Voice
from agents.pipelines.differential.passages import Found, find_passages
from agents.pipelines.differential.report import Asked, ModelUse, Patient, Report
from agents.pipelines.differential.second_opinion import (
    CONFIDENT,
    combine_rankings,
    never_lower,
    second_opinion,
)
from agents.pipelines.differential.whose import is_anothers, with_chart
from agents.tools.diagnoses import INDEXED, choose_questions, presented, rank_conditions, set_triage
from agents.tools.differential import Presentation, Question, Ranking, Triage, with_answers
from fhir_adapter.chart import NOBODY, no_chart

__all__ = ["MOST_ROUNDS", "PERSON", "consult"]

MOST_ROUNDS = 3
PERSON = ("age", "sex")
"""The questions that are about no finding, and use up no round."""

_NARROW = 0.5
"""From this confidence on, a round has one question and not three."""


def consult(run: Run) -> Report:
    request, conditions = run.request, run.use(INDEXED)
    answers = [(name, a if name in conditions.findings else None) for name, a in request.answers]
    text = request.text or ""
    apart = is_anothers(run, text)
    reading = with_chart(run, no_chart(run.chart.as_of)) if apart else run
    presentation = with_answers(presented(reading, text, request.age, request.sex), answers)
    voice = Voice(presentation, conditions, request.voice == "plain")
    ranking = run.call(rank_conditions, presentation, conditions)
    triage = run.call(set_triage, presentation, ranking, conditions)
    if presentation.refusal:
        if not presentation.alarms:
            return Report(reason=presentation.refusal)
        return Report(triage.level, presentation.refusal, voice.advice(triage), triage.reasons)
    if voice.plain and any(alarm.self_harm for alarm in presentation.alarms):
        # Someone in crisis is given help, and no list of disorders and overdoses.
        return Report(triage.level, advice=voice.advice(triage), diagnoses=(), questions=())
    ranking, triage, model = _with_model(run, presentation, ranking, triage)
    leaders = tuple(c.condition for c in ranking.candidates[:LEADERS] if c.condition in conditions.conditions)
    found = Found() if ranking.nothing_fits else run.call(find_passages, run, leaders)
    questions = _questions(run, presentation, ranking)
    names = {name: conditions.conditions[name].name for own in questions for name in own.favours}
    return Report(
        triage=triage.level or "urgent",  # a lower level would be a reassurance without grounds
        advice=voice.advice(triage),
        triage_reasons=triage.reasons,
        nothing_fits=ranking.reason if ranking.nothing_fits else "",
        diagnoses=tuple(voice.diagnosis(own, ranking, found) for own in ranking.candidates),
        must_not_miss=tuple(voice.danger(own) for own in ranking.must_not_miss),
        questions=tuple(voice.asking(own.text) for own in questions),
        asked=tuple(
            Asked(own.id, voice.asking(own.text), tuple(names[n] for n in own.favours)) for own in questions
        ),
        confident=ranking.confidence >= CONFIDENT,
        rounds_left=max(0, MOST_ROUNDS - request.rounds),
        patient=_patient(presentation),
        findings=tuple(voice.findings()),
        unexplained=tuple(voice.names(ranking.unexplained)),
        model=model,
        notes=(*_about_the_chart(run, presentation, apart), *found.notes),
        limits=voice.limits,
    )


def _with_model(
    run: Run, presentation: Presentation, ranking: Ranking, triage: Triage
) -> tuple[Ranking, Triage, ModelUse]:
    if why := run.context.get(LANGUAGE_MODEL).unusable:
        return ranking, triage, ModelUse(False, reason=why)
    try:
        opinion = second_opinion(run, run.request.text or "", presentation)
    except (ModelFailed, NoModel) as error:
        return (
            ranking,
            triage,
            ModelUse(False, reason=f"{error} This is the ranker's answer alone.", failed=True),
        )
    conditions = run.use(INDEXED)
    combined = run.call(combine_rankings, presentation, ranking, opinion, conditions)
    triage = never_lower(
        triage, run.call(set_triage, presentation, _known(run, combined.ranking), conditions)
    )
    return combined.ranking, triage, ModelUse(True, combined.weight, opinion.discarded)


def _questions(run: Run, presentation: Presentation, ranking: Ranking) -> tuple[Question, ...]:
    settled = ranking.confidence >= CONFIDENT or run.request.rounds >= MOST_ROUNDS
    most = 0 if settled else 1 if ranking.confidence >= _NARROW else 3
    most += sum(getattr(presentation, name) is None and name not in presentation.asked for name in PERSON)
    return (
        run.call(choose_questions, presentation, _known(run, ranking), run.use(INDEXED), most) if most else ()
    )


def _known(run: Run, ranking: Ranking) -> Ranking:
    """Without the model's diagnoses that the knowledge base lacks."""
    known = run.use(INDEXED).conditions
    return replace(ranking, candidates=tuple(own for own in ranking.candidates if own.condition in known))


def _patient(own: Presentation) -> Patient:
    age = None if own.age is None else round(own.age, 2)
    return Patient(age, own.sex, own.about, own.severity, own.sites, own.duration)


def _about_the_chart(run: Run, presentation: Presentation, apart: bool) -> tuple[str, ...]:
    if run.chart.patient == NOBODY:
        return ()
    if presentation.about:
        return (f"The text is about the writer's {presentation.about}, so the chart was not used.",)
    if apart:
        return (
            "The text seems to be about someone other than the chart's patient, so the chart was not used.",
        )
    return unseen(run.chart, ("vitals", "labs", "conditions", "medications"))
