"""What is known of a patient, in the knowledge base's terms."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from agents.knowledge.conditions import Conditions
from agents.tools.messages.emergencies import Emergency
from agents.tools.text.documents import GIVEN

__all__ = [
    "ANSWER",
    "Mention",
    "Presentation",
    "Sex",
    "implied",
    "merged",
    "specific",
    "told_alone",
    "with_answers",
    "with_history",
]

Sex = Literal["female", "male"]

ANSWER = "answer"
"""The source of what was said in answer to a question."""


class Mention(Struct, frozen=True, omit_defaults=True):
    finding: str
    """Its id in the knowledge base."""
    quote: str
    source: str = GIVEN
    """ "text", "answer", or a resource of the chart."""
    measured: bool = False
    """From a number. A normal one does not deny what was reported: a fever comes and goes."""


class Presentation(Struct, frozen=True, omit_defaults=True, kw_only=True):
    present: tuple[Mention, ...] = ()
    absent: tuple[Mention, ...] = ()
    """What is in neither is unknown."""
    age: float | None = None
    """In years."""
    sex: Sex | None = None
    severity: Literal["mild", "moderate", "severe"] | None = None
    sites: tuple[str, ...] = ()
    duration: float | None = None
    """In days."""
    about: str = ""
    """Who the patient is to the writer, such as "father". Empty for the writer, or a clinician's patient."""
    words: tuple[str, ...] = ()
    """What the text affirms, for retrieval."""
    alarms: tuple[Emergency, ...] = ()
    asked: tuple[str, ...] = ()
    """Ids of the questions that were answered or passed over."""
    refusal: str = ""
    """Why there is nothing to rank, as a sentence."""
    told: tuple[str, ...] = ()
    """Once a chart has joined them, the ids of the findings that were told or answered, in that order."""


def merged(*parts: Presentation) -> Presentation:
    """A later part corrects an earlier one, but the first duration stands. One complaint is enough."""
    known: dict[str, tuple[Mention, bool]] = {}
    for part in parts:
        for own in part.absent:
            if not (own.measured and own.finding in known):
                known[own.finding] = own, False
        for own in part.present:
            if not (own.finding in known and known[own.finding][1]):
                known[own.finding] = own, True
    latest = parts[::-1]
    return Presentation(
        present=tuple(own for own, there in known.values() if there),
        absent=tuple(own for own, there in known.values() if not there),
        age=next((part.age for part in latest if part.age is not None), None),
        sex=next((part.sex for part in latest if part.sex), None),
        severity=next((part.severity for part in latest if part.severity), None),
        sites=tuple(dict.fromkeys(site for part in parts for site in part.sites)),
        duration=next((part.duration for part in parts if part.duration is not None), None),
        about=next((part.about for part in parts if part.about), ""),
        words=tuple(dict.fromkeys(word for part in parts for word in part.words)),
        alarms=tuple({alarm.rule: alarm for part in parts for alarm in part.alarms}.values()),
        asked=tuple(dict.fromkeys(name for part in parts for name in part.asked)),
        refusal=parts[0].refusal if parts and all(part.refusal for part in parts) else "",
    )


def with_history(told: Presentation, history: Presentation) -> Presentation:
    """What was told, with what the chart holds."""
    return replace(merged(history, told), told=tuple(own.finding for own in (*told.present, *told.absent)))


def told_alone(presentation: Presentation) -> Presentation:
    """Without the findings that only the chart gave."""

    def kept(mentions: tuple[Mention, ...]) -> tuple[Mention, ...]:
        by_id = {own.finding: own for own in mentions}
        return tuple(by_id[name] for name in dict.fromkeys(presentation.told) if name in by_id)

    return replace(
        presentation, present=kept(presentation.present), absent=kept(presentation.absent), told=()
    )


def with_answers(presentation: Presentation, answers: Iterable[tuple[str, bool | None]]) -> Presentation:
    """None is "I don't know", which also passes over the questions "age" and "sex"."""
    given = dict(answers)
    answered = Presentation(
        present=tuple(Mention(name, "yes", ANSWER) for name, answer in given.items() if answer),
        absent=tuple(Mention(name, "no", ANSWER) for name, answer in given.items() if answer is False),
        asked=tuple(given),
    )
    told = presentation.told and (*presentation.told, *given)
    return replace(merged(presentation, answered), refusal=presentation.refusal, told=told)


def specific(presentation: Presentation, conditions: Conditions) -> list[str]:
    """The findings that are present and that no other implies, in the order in which they came up."""
    stated = [own.finding for own in presentation.present if own.finding in conditions.findings]
    order = {name: n for n, name in enumerate(stated)}
    leaves = set(stated).difference(*(conditions.ancestors[name] for name in stated))
    first = {
        name: min(order.get(n, len(order)) for n in (name, *conditions.ancestors[name])) for name in leaves
    }
    return sorted(leaves, key=lambda name: (first[name], order[name]))


def implied(presentation: Presentation, conditions: Conditions) -> tuple[dict[str, str], dict[str, str]]:
    """All findings that are present, and all that are absent, each with the stated one that implies it."""
    stated = [own.finding for own in presentation.present if own.finding in conditions.findings]
    present = {above: name for name in stated for above in sorted(conditions.ancestors[name])}
    present |= {name: name for name in stated}
    denied = [own.finding for own in presentation.absent if own.finding in conditions.findings]
    roots = {other: by for name, by in present.items() for other in sorted(conditions.opposites[name])}
    roots |= {name: name for name in denied}
    roots = {name: by for name, by in roots.items() if name not in present}
    absent = {below: by for name, by in roots.items() for below in sorted(conditions.descendants[name])}
    return present, absent | roots
