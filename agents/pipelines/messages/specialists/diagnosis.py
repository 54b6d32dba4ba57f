"""Diagnosis and assessment: symptoms, causes, results, second opinions, and whom to see."""

import re
from contextlib import suppress
from datetime import timedelta

from agents.core.errors import BadCall, NotAssessed
from agents.core.wording import capital, day, listed, quantity
from agents.knowledge.conditions import Condition
from agents.knowledge.text.phrases import Phrases
from agents.knowledge.text.vocabulary import VOCABULARY
from agents.pipelines.messages.case import Case
from agents.pipelines.messages.medicines import Medicines
from agents.pipelines.messages.parts import Point, SubQuestion, ToDo
from agents.pipelines.messages.specialists.telling import (
    TABLE,
    Said,
    called,
    cited,
    leaders,
    lower,
    safety_net,
)
from agents.tools.calculators.catalogue import calculate
from agents.tools.differential import extract, questions
from agents.tools.differential.measures import judged
from agents.tools.lookups.results import lab_results
from fhir_adapter.concepts import CONCEPTS

__all__ = ["diagnosis"]

_YEAR = timedelta(days=365)
_MOST_TESTS, _MOST_SYMPTOMS = 4, 5
_OVERVIEW = re.compile(
    r"\b(?:information|info|tell me about|learn|explain|know (?:more )?about"
    r"|what (?:\w+ ){0,3}(?:symptoms|signs)|(?:symptoms|signs) (?:of|i should|to)"
    r"|what(?: exactly)?(?: is|['’]s| are)(?: [\w'’-]+){1,4}\s*(?:[?.]|$))",
    re.I,
)
_COURSE = re.compile(
    r"\b(?:how long|go(?:es)? away|last|prognosis|outlook|get better|recover|permanent|cur(?:e|able))", re.I
)
_WHY = re.compile(
    r"\b(?:what (?:\w+ ){0,2}causes?|"
    r"(?:the|main|possible) causes? (?:of|for)|why|how (?:do|did|does) \w+ get)\b",
    re.I,
)
_WHICH_TEST = re.compile(
    r"\b(?:what|which|any|a) (?:\w+ ){0,2}tests?\b|\bdiagnosed\?|\btest(?:ed)? for\b", re.I
)
_CATCHING = re.compile(r"contagious|infectious|catching|\b(?:pass|give) it\b|transmi", re.I)
_COULD_BE = re.compile(
    r"\b(?:(?:could|can|might) (?:it|this|that|i) (?:be|have)|(?:it|this|that) (?:could|might|to) be"
    r"|do (?:you think )?i have|is (?:it|this)|(?:possible|think) (?:that )?(?:it['’]?s|it is|i have))"
    r" (?:(?:an?|just|signs? of) )*$",
    re.I,
)
_RESULTS = re.compile(r"\bmy (?:\w+ ){0,2}(?:results?|labs?|blood ?(?:tests?|work))\b", re.I)


def diagnosis(case: Case, medicines: Medicines, question: SubQuestion) -> Said:
    subjects = case.subjects(question)
    if question.intent == "test-interpretation":
        yield from _tests(case, question, subjects)
    elif question.intent == "department":
        yield from _department(case, subjects)
    elif question.intent == "second-opinion":
        yield Point("background", case.replies.lines["second-opinion"], TABLE)
        yield from (ToDo(f"{own.name} rests on: {lower(own.criteria)}") for own in subjects)
    else:
        for own in subjects:
            yield from _explained(case, own, question)
        if case.weighed.complaints:
            yield from _complaint(case, subjects, question)


def _explained(case: Case, condition: Condition, question: SubQuestion) -> Said:
    name, source = called(case, condition), cited(condition)
    if _CATCHING.search(question.query):
        for text, ids in case.replies.spreads.items():
            if condition.id in ids.split():
                yield Point("answer", f"{capital(name)} {text}.", TABLE)
        return
    course = _COURSE.search(question.query)
    asked = (_WHY if question.intent == "cause" else _OVERVIEW).search(question.query)
    if course:
        yield Point("answer", f"The usual course of {name}: {lower(condition.recovery)}", source)
    if asked:
        yield Point("answer", f"About {name}: {lower(condition.mechanism)}", source)
    findings = condition.findings
    symptoms = {
        name: band for name, band in findings.items() if case.conditions.findings[name].kind == "symptom"
    }
    usual = [name for name, band in symptoms.items() if band in ("always", "usually")][:_MOST_SYMPTOMS]
    written = next(entity.text for own, entity in case.named if own is condition)
    meant = extract(
        question.query.replace(written, "that"), case.conditions, case.run.use(VOCABULARY)
    ).present
    known = [own.finding for own in meant if symptoms.get(own.finding, "against") != "against"]
    known = [own for own in known if case.conditions.findings[own].lay not in name]
    suspected = _COULD_BE.search(question.query.partition(written)[0]) and written in question.query
    if suspected and usual and not asked:
        lines, pressing = case.replies.lines, condition.urgency in ("urgent", "emergency")
        text = lines["suspected"].format(name, _in_words(case, usual))
        yield Point(
            "background", f"{text} {lines[f'suspected-{condition.urgency}']}" if pressing else text, source
        )
        if pressing:
            yield ToDo(
                f"The writer suspects {condition.name}, which would need {condition.urgency} care.", True
            )
    elif asked and usual and question.intent != "cause":
        yield Point("answer", f"It usually brings {_in_words(case, usual)}.", source)
    elif known:
        text = f"{capital(_in_words(case, known))} can be part of {name}, though other causes are possible."
        yield Point("answer", text, source)
    if asked or course or known:
        yield from safety_net(condition)


def _in_words(case: Case, findings: list[str]) -> str:
    return listed([case.conditions.findings[name].lay for name in findings])


def _complaint(case: Case, subjects: list[Condition], question: SubQuestion) -> Said:
    weighed, likely = case.weighed, leaders(case)
    if likely:
        ranked = ", ".join(f"{own.name} ({own.score:.2f})" for own in weighed.ranking.candidates[:3])
        most = None if case.has_chart else 3  # the chart's dangers may all rank above the complaint's
        missed = ", ".join(own.name for own in weighed.ranking.must_not_miss[:most])
        yield ToDo(f"Differential, by score: {ranked}." + f" Not to be missed: {missed}." * bool(missed))
    # Nobody should first hear of a grave illness from a list of possibilities.
    mild = [own for own in likely if not own.must_not_miss and own.prevalence in ("very-common", "common")]
    if mild and mild[0] is likely[0] and (not subjects or mild[0] in subjects):
        names = listed([called(case, own) for own in mild], "or")
        text = (
            f"Symptoms like these can come from {names}, among other things. A message cannot settle which."
        )
        yield Point("answer", text, "Differential")
        yield from safety_net(mild[0])
    if not likely and (subjects or question.intent == "cause"):
        return
    is_minor = likely and weighed.triage.level == "self-care"
    yield Point("background", case.replies.lines["if-it-lasts" if is_minor else "appointment"], TABLE)
    if weighed.presentation.duration is None:
        yield Point("question", "When did it start?", "Differential")
    asked = questions(weighed.presentation, weighed.ranking, case.conditions, 5) if likely else ()
    further = [case.conditions.findings[own.id] for own in asked if own.id in case.conditions.findings]
    if symptoms := [own.lay for own in further if own.kind == "symptom" and not own.lay.startswith("no ")][
        :2
    ]:
        yield Point("question", f"Has there also been {listed(symptoms, 'or')}?", "Differential")


def _department(case: Case, subjects: list[Condition]) -> Said:
    for own in subjects:
        if own.department not in ("Emergency medicine", "Intensive care"):
            yield Point(
                "answer",
                f"{capital(called(case, own))} is usually looked after in {own.department.lower()}.",
                cited(own),
            )
    if not subjects and case.weighed.complaints:
        yield Point("answer", case.replies.lines["first-stop"], TABLE)
        yield from (ToDo(f"If it is {own.name}: {own.department}.") for own in leaders(case)[:1])


def _tests(case: Case, question: SubQuestion, subjects: list[Condition]) -> Said:
    table, chart = case.replies.tests, case.run.chart
    phrases = Phrases((own.words, name) for name, own in table.items())
    names = list(dict.fromkeys(phrases.within(question.query) or phrases.within(case.text)))
    if case.has_chart and _RESULTS.search(case.text):
        names += [name for name in table if name not in names and _charted_as(case, name)]
    quotes_a_figure = re.search(r"(?<!\w)\d+\.\d|\b(?:is|was|of|at) \d", case.text)
    for name in names[:_MOST_TESTS]:
        latest = chart.latest(name, _YEAR) if name in CONCEPTS else None
        given = re.search(r"\d|\b(?:my|high|low|raised|elevated)\b", case.text, re.I)
        told = [
            case.conditions.findings[own.finding]
            for own in case.weighed.presentation.present
            if own.measured and own.source == "text"
        ]
        shown = [own.lay for own in told if own.rule and own.rule.measure == name][-1:]
        yield Point("background" if given else "answer", table[name].meaning, TABLE)
        if shown:
            yield Point(
                "answer", f"The figure that you give points to {shown[0]}.", "Knowledge base: thresholds"
            )
        if latest and not quotes_a_figure:
            text = f"Your latest result with us was {quantity(latest)}, on {day(chart, latest.time)}"
            verdict = _charted_as(case, name)
            yield Point(
                "answer" if verdict else "background",
                f"{text}{f', which {verdict}' * bool(verdict)}.",
                latest.source,
            )

        if latest:
            yield from _for_the_clinician(case, name)
    for own in subjects if not names and _WHICH_TEST.search(question.query) else ():
        text = f"The usual tests for {called(case, own)} are: {'; '.join(map(lower, own.tests))}."
        yield Point("answer", text, cited(own))


def _charted_as(case: Case, name: str) -> str:
    """What a result shows. Being within our thresholds does not make it normal."""
    chart = case.run.chart
    if name not in CONCEPTS or not (latest := chart.latest(name, _YEAR)) or latest.comparator:
        return ""
    if latest.flag == "normal":
        return ""
    held = (
        own
        for own, holds in judged(name, latest.value, case.conditions, chart.age(), chart.patient.sex)
        if holds
    )
    if finding := next(held, None):
        return f"points to {case.conditions.findings[finding].lay}"
    return "is outside the laboratory's range" if latest.flag else ""


def _for_the_clinician(case: Case, name: str) -> Said:
    with suppress(NotAssessed):
        for line in case.run.call(lab_results, case.run.chart, (name,)).lines[:1]:
            yield ToDo(f"{line.text} [{', '.join(line.sources)}]")
    if name == "creatinine":
        with suppress(NotAssessed, BadCall):
            if (egfr := case.run.call(calculate, case.run, "egfr")).value is not None:
                yield ToDo(f"Calculated eGFR: {egfr.value} {egfr.unit}.")
