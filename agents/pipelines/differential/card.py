"""The differential of an open encounter's complaint, as one finding. No model and no search is used."""

import re
from collections.abc import Iterator, Sequence

from agents.core.errors import NotApplicable
from agents.core.finding import MAX_SUMMARY, Evidence, Finding, Guideline
from agents.core.run import Run
from agents.core.wording import capital, shortened, unseen
from agents.knowledge.conditions import Conditions
from agents.knowledge.text.vocabulary import VOCABULARY
from agents.pipelines.differential.complaints import Reason, is_complaint
from agents.pipelines.differential.explanation import LEADERS, Voice
from agents.pipelines.differential.names import by_name, key
from agents.pipelines.differential.report import Report
from agents.tools.diagnoses import INDEXED, choose_questions, presented, rank_conditions, set_triage
from agents.tools.differential import LEVELS, Candidate, Ranking, Triage
from fhir_adapter.codes import ICD10CM, Code
from fhir_adapter.timeline import Encounter

__all__ = ["finding", "of_report"]

_BASIS = Guideline("Chartside's table of conditions, model-written and not clinically reviewed")
_MOST_NAMED = 4


def finding(run: Run, encounter: Encounter, reasons: Sequence[Reason]) -> Finding:
    """Raises NotApplicable if there is no complaint, or it has been explained."""
    conditions, vocabulary = run.use(INDEXED), run.use(VOCABULARY)
    complaints = [own for own in reasons if run.call(is_complaint, own, conditions, vocabulary)]
    if not complaints:
        raise NotApplicable(
            "The reason for this visit is a diagnosis, a routine, or no symptom that is known."
        )
    text = ". ".join(own.text.rstrip(".") for own in complaints)
    presentation = presented(run, text, source=complaints[0].source)
    ranking = run.call(rank_conditions, presentation, conditions)
    if not ranking.candidates:
        raise NotApplicable(ranking.reason)
    if _is_explained(run, encounter, ranking, complaints):
        raise NotApplicable("This visit already has a confirmed diagnosis that explains its complaint.")
    triage = run.call(set_triage, presentation, ranking, conditions)
    voice, leaders = Voice(presentation, conditions, plain=False), ranking.candidates[:LEADERS]
    questions = run.call(choose_questions, presentation, ranking, conditions, 3, True)
    separating = voice.names(own.id for own in questions if own.id in conditions.findings)
    dangers = sorted(ranking.must_not_miss, key=lambda own: own.urgency != "emergency")
    used = {name for own in (*leaders, *dangers) for name in own.supporting} | set(triage.red_flags)
    charted = [
        own for own in presentation.present if own.finding in used and own.source != complaints[0].source
    ]
    lines = [_leader(own, voice) for own in leaders]
    if dangers:
        missed = f"Must not miss: {'; '.join(own.name for own in dangers)}"
        lines.insert(0 if _is_flagged(triage) else len(lines), missed)
    if charted:
        facts = (own.quote if own.measured else conditions.findings[own.finding].name for own in charted)
        lines.append(f"From the chart: {'; '.join(facts)}")
    evidence = [Evidence(complaints[0].source, line) for line in lines]
    evidence += (
        Evidence(source) for source in (*(o.source for o in complaints), *(o.source for o in charted))
    )
    options = [f"To tell them apart, check for: {'; '.join(separating)}."] * bool(separating)
    return Finding(
        id="differential",
        key="differential",
        summary=_summary(text, ranking, dangers, _is_flagged(triage)),
        severity="warning" if _is_flagged(triage) else "info",
        evidence=tuple(evidence),
        guideline=_BASIS,
        options=(*options, *_tests(leaders, dangers, _is_flagged(triage), conditions)),
        notes=(*_notes(ranking, triage), *unseen(run.chart, ("vitals", "labs", "conditions"))),
        codes=tuple(Code(ICD10CM, own.icd10, own.name) for own in leaders),
        grade=LEVELS.index(triage.level or "routine"),
        episode=f"{encounter.source} {text}",
    )


def _is_explained(run: Run, encounter: Encounter, ranking: Ranking, complaints: Sequence[Reason]) -> bool:
    names = by_name(run.use(INDEXED))
    return any(
        names.get(key(own.code.label)) == candidate.condition
        or any(code.system == ICD10CM and code.code[:3] == candidate.icd10[:3] for code in own.code.codes)
        for own in run.chart.conditions
        if own.encounter == encounter.source and own.active and own.verification == "confirmed"
        if "encounter-diagnosis" in own.categories and all(own.source != c.source for c in complaints)
        for candidate in (*ranking.candidates, *ranking.must_not_miss)
    )


def _summary(text: str, ranking: Ranking, dangers: Sequence[Candidate], flagged: bool) -> str:
    """When nothing stands out, or a harmless leader meets a red flag, the dangers say more."""
    vague = dangers and (ranking.nothing_fits or (flagged and not ranking.candidates[0].must_not_miss))
    opening = f"{capital(shortened(text, 45))} – {'do not miss' if vague else 'consider'}:"
    names = [own.name for own in (dangers if vague else ranking.candidates)]
    whole = (f"{opening} {'; '.join(names[:most])}" for most in range(LEADERS, 0, -1))
    return next(
        (own for own in whole if len(own) <= MAX_SUMMARY), shortened(f"{opening} {names[0]}", MAX_SUMMARY)
    )


def _tests(
    leaders: Sequence[Candidate], dangers: Sequence[Candidate], flagged: bool, conditions: Conditions
) -> Iterator[str]:
    """With no red flag a test is tied to its suspicion: not every headache needs a scan."""
    gravest = [own for own in dangers if own.urgency == "emergency"][:2]
    if flagged:
        if tests := _first_tests([*gravest, *(own for own in leaders if own.must_not_miss)], conditions):
            yield f"First tests to consider: {'; '.join(tests)}."
        return
    doubts = {own.name: own for own in (*(own for own in leaders if own.urgency != "self-care"), *gravest)}
    tied = [
        f"{name} ({test})" for name, own in doubts.items() for test in _first_tests([own], conditions)[:1]
    ]
    if tied:
        yield f"A first test, only if it is suspected: {'; '.join(tied[:_MOST_NAMED])}."


def _first_tests(candidates: Sequence[Candidate], conditions: Conditions) -> list[str]:
    """One of each kind: "ECG" adds nothing to "ECG within ten minutes"."""
    kept: list[str] = []
    lists = [conditions.conditions[own.condition].tests for own in candidates]
    at_once = [test for tests in lists for test in tests if test.startswith("Immediate")]
    for test in (*at_once[:1], *(test for tests in lists for test in tests[:1])):
        stem = test.partition(" if ")[0].lower()
        if not re.match(r"(?:usually )?none", stem) and not any(stem in other.lower() for other in kept):
            kept.append(test)
    return kept[:_MOST_NAMED]


def _leader(own: Candidate, voice: Voice) -> str:
    against = [*voice.names(own.against), *(f"no {name}" for name in voice.names(voice.lacking(own)))]
    line = f"{own.name} ({own.icd10}). For: {', '.join(voice.names(own.supporting)[:_MOST_NAMED])}"
    return f"{line}. Against: {', '.join(against[:_MOST_NAMED])}" if against else line


def _is_flagged(triage: Triage) -> bool:
    """A few words leave many conditions open, so a dangerous one among them is not enough for a warning."""
    return triage.level == "emergency" and bool(triage.alarms or triage.red_flags)


def _notes(ranking: Ranking, triage: Triage) -> Iterator[str]:
    if triage.alarms or triage.red_flags:
        yield f"Triage: {triage.level}. {triage.reasons[0]}"
    if ranking.nothing_fits:
        yield "Nothing stands out yet, so these are only the nearest."
    yield "Ranked from the complaint and the chart alone. What is not listed is not ruled out."


def of_report(report: Report) -> Finding:
    """What the record lists for a differential that was asked for. It gets no card."""
    leaders = (report.diagnoses or ())[:LEADERS]
    summary = f"Triage {report.triage}: {'; '.join(own.name for own in leaders)}"
    return Finding(
        id="differential",
        key="differential",
        summary=shortened(summary.rstrip(": "), MAX_SUMMARY),
        severity="none",
        evidence=tuple(Evidence(own.source) for own in report.findings if "/" in own.source),
        guideline=_BASIS,
        codes=tuple(Code(ICD10CM, own.icd10, own.name) for own in leaders),
    )
