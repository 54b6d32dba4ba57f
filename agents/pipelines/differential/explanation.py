"""A ranking in words, clinical or plain. Every sentence is put together from the knowledge base."""

import re
from collections.abc import Iterable, Iterator, Sequence

from agents.core.wording import capital, counted, listed
from agents.knowledge.conditions import Conditions, Urgency
from agents.pipelines.differential.passages import Found
from agents.pipelines.differential.report import Danger, Diagnosis, Explanation, Read
from agents.pipelines.differential.second_opinion import CONFIDENT
from agents.tools.differential import Candidate, Presentation, Ranking, Triage
from agents.tools.differential.presentation import implied

__all__ = ["LEADERS", "Voice"]

LEADERS = 3
_MOST_NAMED = 4
_LIKELY = 0.4
_ANSWERS_ALONE = 12

# In each pair the clinical wording comes first, and then the plain.
_ADVICE: dict[Urgency | None, tuple[str, str]] = {
    "emergency": (
        "Consider emergency assessment now.",
        "Get emergency care now: call your emergency number, or go to an emergency department.",
    ),
    "urgent": (
        "Consider assessment today.",
        "See a clinician today. If it gets worse before then, get emergency care.",
    ),
    "routine": (
        "A routine appointment may do, with advice on when to return sooner.",
        "Book an appointment with a clinician. Go sooner if it gets worse or something new appears.",
    ),
    "self-care": (
        "Care at home may do, with advice on when to return.",
        "This can often be looked after at home. See a clinician if it gets worse, lasts, or worries you.",
    ),
    None: (
        "Consider assessment today, unless a fuller history shows that this can wait.",
        "Say more, or ask a clinician today. If it is severe, sudden or getting worse, get care now.",
    ),
}
_LIMITS = (
    "Scores only rank: they are not probabilities. The knowledge base is model-written, not clinically "
    "reviewed, and incomplete, and a condition that is not listed is not ruled out. Treatments are options "
    "for a confirmed diagnosis, and have not been checked against allergies or current drugs.",
    "This is not a diagnosis, and it can be wrong or miss something serious. The scores only put the list in "
    "order: they are not chances. It comes from a table that a computer model wrote and no clinician has "
    "reviewed. Talk to a clinician before you start or stop any treatment.",
)
_OUTSIDE = "Only the language model names it. The knowledge base lacks it, so its urgency is not known."
_UNSUPPORTED = "Only the language model names it. No finding that was read supports it."


class Voice:
    def __init__(self, presentation: Presentation, conditions: Conditions, plain: bool) -> None:
        self.presentation, self.conditions, self.plain = presentation, conditions, plain
        self.limits = _LIMITS[plain]
        present, absent = implied(presentation, conditions)
        self._known = {*present, *absent}
        self._degrees = {
            own.finding
            for own in presentation.absent
            if own.measured and not conditions.ancestors[own.finding].isdisjoint(present)
        }

    def advice(self, triage: Triage) -> str:
        own = dict.fromkeys(a.advice for a in triage.alarms if self.plain or a.self_harm)
        return " ".join(own) or _ADVICE[triage.level][self.plain]

    def asking(self, question: str) -> str:
        """Of the patient, if the one who answers is not the patient."""
        own = self.presentation
        if not own.about and (own.age is None or own.age >= _ANSWERS_ALONE):
            return question
        question = question.replace("Do you have", "Does the patient have")
        return re.sub(r"\byour\b", "their", question.replace("apply to you", "apply to the patient"))

    def names(self, findings: Iterable[str]) -> list[str]:
        every = (self.conditions.findings[name] for name in findings)
        return list(dict.fromkeys(own.lay if self.plain else own.name for own in every))

    def lacking(self, candidate: Candidate) -> list[str]:
        """Without mere degrees: "no high fever" is no argument in someone who has a fever."""
        return [name for name in candidate.lacking if name not in self._degrees]

    def findings(self) -> Iterator[Read]:
        for mentions, there in ((self.presentation.present, True), (self.presentation.absent, False)):
            for own in mentions:
                yield Read(own.finding, self.names([own.finding])[0], there, own.quote, own.source)

    def danger(self, candidate: Candidate) -> Danger:
        own = self.conditions.conditions[candidate.condition]
        return Danger(own.name, own.icd10, candidate.score, own.lay, own.tests)

    def diagnosis(self, candidate: Candidate, ranking: Ranking, found: Found) -> Diagnosis:
        if (own := self.conditions.conditions.get(candidate.condition)) is None:
            return Diagnosis(candidate.name, candidate.icd10, candidate.score, note=_OUTSIDE)
        leads = not ranking.nothing_fits and candidate in ranking.candidates[:LEADERS]
        return Diagnosis(
            own.name,
            own.icd10,
            candidate.score,
            own.id,
            own.lay,
            own.urgency,
            own.department,
            tuple(self.names(candidate.supporting)),
            (
                *self.names(candidate.against),
                *(f"{name} (absent)" for name in self.names(self.lacking(candidate))),
            ),
            "" if candidate.supporting else _UNSUPPORTED,
            self._explanation(candidate, ranking, found) if leads else None,
            *((found.passages.get(own.id, ()), own.tests, own.treatments, own.precautions) if leads else ()),
        )

    def _explanation(self, candidate: Candidate, ranking: Ranking, found: Found) -> Explanation:
        own = self.conditions.conditions[candidate.condition]
        rivals = [other for other in ranking.candidates[:LEADERS] if other is not candidate]
        return Explanation(
            own.mechanism,
            own.criteria,
            self._match(candidate),
            " ".join(self._contrast(candidate, other) for other in rivals)
            or "No other condition in the knowledge base comes near.",
            _evidence(len(found.passages.get(own.id, ())), found.searched),
            self._confidence(candidate, ranking),
        )

    def _match(self, candidate: Candidate) -> str:
        bands = self.conditions.conditions[candidate.condition].findings
        usual = [
            name
            for name, band in bands.items()
            if band in ("always", "usually")
            and name not in self._known
            and self.conditions.findings[name].kind != "course"
        ]
        parts: tuple[tuple[tuple[str, str], Sequence[str]], ...] = (
            (("For", "What fits"), candidate.supporting),
            (("Against", "What does not fit"), candidate.against),
            (("Expected but absent", "It often brings these, which are not there"), self.lacking(candidate)),
            (
                ("Usual, and not yet known", "It usually brings these, which are not known"),
                usual[:_MOST_NAMED],
            ),
            (("Red flags", "Warning signs"), candidate.red_flags),
        )
        said = (f"{labels[self.plain]}: {'; '.join(self.names(ids))}." for labels, ids in parts if ids)
        return " ".join(said) or _UNSUPPORTED

    def _contrast(self, candidate: Candidate, other: Candidate) -> str:
        own = self.conditions.conditions.get(other.condition)
        name = capital(own.lay) if own and self.plain else other.name
        if own is None:
            return f"{name} is the language model's suggestion."
        ours = self.names(n for n in candidate.supporting if n not in other.supporting)[:_MOST_NAMED]
        theirs = self.names(n for n in other.supporting if n not in candidate.supporting)[:_MOST_NAMED]
        lacks = self.names(self.lacking(other))[:_MOST_NAMED]
        parts = [f"also explains {listed(theirs)}"] * bool(theirs)
        parts += [f"does not explain {listed(ours, 'or')}"] * bool(ours)
        parts += [f"often has {listed(lacks)}, absent here"] * bool(lacks)
        return f"{name}: it {'; it '.join(parts) or 'explains the same findings'}."

    def _confidence(self, candidate: Candidate, ranking: Ranking) -> str:
        if candidate is not ranking.candidates[0]:
            judged = "It fits less well than the first."
        elif ranking.confidence >= CONFIDENT:
            judged = "It stands well clear of the rest, and still needs confirming."
        elif ranking.confidence >= _LIKELY:
            judged = "It leads, but the others remain open."
        else:
            judged = "It leads only weakly, so keep an open mind."
        return judged if self.plain else f"{judged} Its score, {candidate.score:.2f}, is not a probability."


def _evidence(passages: int, searched: Sequence[str]) -> str:
    own = "The account above is from the model-written knowledge base."
    if passages:
        return f"{own} {counted(passages, 'passage')} on it, found by its name and not appraised:"
    return f"{own} No passage on it was found in {listed(list(searched), 'or')}." if searched else own
