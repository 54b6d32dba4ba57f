"""A workup in words: its finding, and its answer in full. All but the checked claims is our own wording."""

from collections import Counter
from collections.abc import Iterator, Sequence

from agents.core.errors import CheckFailed, MissingData
from agents.core.finding import MAX_SUMMARY, Evidence, Finding, Guideline
from agents.core.model import LANGUAGE_MODEL
from agents.core.run import Run
from agents.core.wording import capital, counted, listed, shortened, unseen
from agents.pipelines.grounding.answer import Answer
from agents.pipelines.grounding.claims import Claim
from agents.pipelines.strategies import find_strategy
from agents.pipelines.workflows import Workflow
from agents.pipelines.workup.attempts import Workup
from agents.pipelines.workup.voting import agrees, ballot
from fhir_adapter.codes import ICD10CM, Code

__all__ = ["written"]


def written(run: Run, workflow: Workflow, workup: Workup) -> tuple[Finding, str]:
    """The finding is `info`, whatever the model wrote. Raises CheckFailed or MissingData."""
    answer = workup.chosen.answer
    if answer is None:
        raise CheckFailed(f"The workup failed. {workup.chosen.failure}")
    if answer.is_empty and answer.withheld:
        raise CheckFailed("The workup failed. Nothing that the language model wrote passed the checks.")
    if answer.is_empty:
        raise MissingData("The language model reached no conclusion, which rules nothing out.")
    leading = answer.diagnoses[0].code[:3] if answer.diagnoses else None
    found = Finding(
        id="workup",
        key=workflow.name,
        summary=_summary(workflow, answer),
        severity="info",
        evidence=tuple(_evidence(answer)),
        guideline=Guideline(f"language model {shortened(run.use(LANGUAGE_MODEL).version, 60)}"),
        notes=(*_strategy(workflow, workup), *_votes(workup), *_limits(run, workflow, workup, answer)),
        options=tuple(_options(answer)),
        codes=tuple(Code(ICD10CM, diagnosis.code, diagnosis.name) for diagnosis in answer.diagnoses),
        episode=leading or " ".join(sorted({source for claim in answer.claims for source in claim.sources})),
    )
    return found, _in_full(found, answer)


def _in_full(found: Finding, answer: Answer) -> str:
    lines = [capital(answer.result)] if answer.result else []
    for rank, diagnosis in enumerate(answer.diagnoses, 1):
        lines += [
            f"{rank}. {diagnosis.name} ({diagnosis.code})",
            *(f"   {_cited(c)}" for c in diagnosis.reasons),
        ]
    lines += map(_cited, answer.claims)
    return "\n".join([*lines, *found.options, *found.notes])


def _cited(claim: Claim) -> str:
    return f"- {claim.text} [{', '.join(claim.sources[:4])}{', …' * (len(claim.sources) > 4)}]"


def _summary(workflow: Workflow, answer: Answer) -> str:
    opening = f"Language model's {shortened(workflow.title, 40)}: "
    if not answer.diagnoses:
        return opening + (answer.result or counted(len(answer.claims), "point") + " to read")[:100]
    first, others = answer.diagnoses[0], len(answer.diagnoses) - 1
    closing = f" ({first.code})" + f", or {counted(others, 'other')}" * bool(others)
    opening += "consider "
    return opening + shortened(first.name, MAX_SUMMARY - len(opening + closing)) + closing


def _evidence(answer: Answer) -> Iterator[Evidence]:
    def rests_on(text: str, claims: Sequence[Claim]) -> Iterator[Evidence]:
        first, *others = dict.fromkeys(source for claim in claims for source in claim.sources)
        yield Evidence(first, text)
        yield from map(Evidence, others)

    for diagnosis in answer.diagnoses:
        reasons = ". ".join(capital(reason.text) for reason in diagnosis.reasons)
        yield from rests_on(f"{diagnosis.name} ({diagnosis.code}): {reasons}", diagnosis.reasons)
    for claim in answer.claims:
        yield from rests_on(claim.text, [claim])


def _options(answer: Answer) -> Iterator[str]:
    if answer.tests:
        yield f"Tests to consider: {'; '.join(answer.tests)}."
    if answer.treatments:
        drugs = "; ".join(treatment.drug for treatment in answer.treatments)
        yield f"Drugs to consider: {drugs}. The safety rules found no serious hazard, and no dose was chosen."
        yield from dict.fromkeys(caution for treatment in answer.treatments for caution in treatment.cautions)


def _strategy(workflow: Workflow, workup: Workup) -> Iterator[str]:
    if workflow.strategy:
        yield f"Strategy: {find_strategy(workflow.strategy).title}."
    if (poll := workup.chosen.poll) and poll.agreed is False:
        stands = (f"{a}: {p or 'no conclusion'}" for a, p in zip(poll.agents, poll.positions, strict=True))
        yield f"Its agents did not all agree ({'; '.join(stands)})."


def _votes(workup: Workup) -> Iterator[str]:
    answers, chosen = [attempt.answer for attempt in workup.attempts], workup.chosen.answer
    if len(answers) == 1:
        return
    if ballot(chosen) is None:
        yield f"This is one of {len(answers)} trajectories, which had no diagnosis or result to vote on."
        return
    dissent = Counter(_stance(answer) for answer in answers if not agrees(answer, chosen))
    others = listed([f"{count} {stance}" for stance, count in dissent.most_common()])
    yield (
        f"{len(answers) - dissent.total()} of {len(answers)} trajectories put this first"
        f"{'; ' * bool(others)}{others}. They share one model, so agreement is no probability."
    )


def _stance(answer: Answer | None) -> str:
    if answer and answer.diagnoses:
        return f"chose {answer.diagnoses[0].name} ({answer.diagnoses[0].code})"
    return f"answered {answer.result}" if answer and answer.result else "gave none that passed the checks"


def _limits(run: Run, workflow: Workflow, workup: Workup, answer: Answer) -> Iterator[str]:
    if answer.withheld:
        yield f"{len(answer.withheld)} of its {answer.claimed} statements failed the checks and are withheld."
    if workup.chosen.failure:
        yield "It did not finish its reflection."
    yield from unseen(run.chart, workflow.sections)
    if not run.request.question:
        yield (
            f"Written on {run.chart.local(run.chart.as_of):%Y-%m-%d at %H:%M}, from the results that "
            "Chartside fetches, which are not all of the record."
        )
    yield "Code checked its facts against what they cite. Nothing checked its reasoning."
