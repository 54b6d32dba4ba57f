"""What the specialists know of one message: who it is about, and what it names."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, lru_cache
from math import inf

from msgspec import Struct

from agents.core.run import Run
from agents.core.tool import tool
from agents.knowledge.conditions import Condition, Conditions
from agents.knowledge.replies import REPLIES, Replies
from agents.knowledge.text.phrases import Phrases, folded
from agents.knowledge.text.vocabulary import VOCABULARY, Term
from agents.pipelines.differential.whose import with_chart
from agents.pipelines.messages.parts import SubQuestion
from agents.tools.diagnoses import INDEXED
from agents.tools.differential import (
    Presentation,
    Ranking,
    Triage,
    extract,
    from_chart,
    rank,
    triage,
    with_history,
)
from agents.tools.messages.emergencies import Emergency
from agents.tools.messages.features import clauses
from agents.tools.pregnancy import pregnancies
from agents.tools.state import STATES
from agents.tools.text.entities import Entity, entities_in, parse
from fhir_adapter.chart import NOBODY, no_chart

__all__ = ["Case", "Weighed"]

_FIRST_HAND = re.compile(
    r"\b(?:i['’]?m|i['’]?ve|(?<!\bif )i (?:have|am|feel|keep|had|got)|(?<!\bif )s?he (?:has|is|keeps)"
    r"|why (?:do|am|does|is|are) (?:i|my))\b",
    re.I,
)
_ONESELF = re.compile(r"\bi\b", re.I)
_ANOTHER = re.compile(r"\b(?:s?he|him|his|her|they|them|give|help)\b", re.I)
_SUBJECT = re.compile(r"subject:(?!.*(?:message:|\b(?:my|i)\b)).{0,60}\n\s*\S", re.I)
_ARTICLE = re.compile(r"^(?:an?|the) ")
_MOST_SUBJECTS, _STORY = 2, 250
_AMBIGUOUS = ("PCP", "ED", "PE")
_NO_ILLNESS = ("early-pregnancy",)


class Weighed(Struct, frozen=True):
    presentation: Presentation
    ranking: Ranking
    triage: Triage
    complaints: tuple[str, ...]
    """Ids of the symptoms and signs that the message tells of."""


@tool
def weigh_complaint(run: Run, text: str) -> Weighed:
    """The differential and triage of what a message tells, with the chart if there is one."""
    conditions, vocabulary, chart = run.use(INDEXED), run.use(VOCABULARY), run.chart
    told = whole = extract(text, conditions, vocabulary, age=chart.age(), sex=chart.patient.sex)
    if chart.patient != NOBODY and not told.refusal:
        gestations = run.call(pregnancies, chart, run.use(STATES))
        whole = with_history(told, from_chart(chart, conditions, vocabulary, gestations))
    ranking = rank(whole, conditions, 5)
    stated = [
        own.finding for own in told.present if conditions.findings[own.finding].kind in ("symptom", "sign")
    ]
    complaints = tuple(name for name in stated if conditions.descendants[name].isdisjoint(stated))
    return Weighed(whole, ranking, triage(whole, ranking, conditions), complaints)


class Case:
    def __init__(self, run: Run, text: str, about: str, emergencies: tuple[Emergency, ...]) -> None:
        """If it is `about` someone else, nothing here can reach the sender's chart."""
        self.run = with_chart(run, no_chart(run.chart.as_of)) if about else run
        self.text, self.about, self.emergencies = text, about, emergencies
        self.has_chart = self.run.chart.patient != NOBODY

    @cached_property
    def conditions(self) -> Conditions:
        return self.run.use(INDEXED)

    @cached_property
    def replies(self) -> Replies:
        return self.run.use(REPLIES)

    @cached_property
    def entities(self) -> list[Entity]:
        return entities_in(self.text, self.run.use(VOCABULARY))

    @cached_property
    def weighed(self) -> Weighed:
        """Of what someone has: "can it cause dizziness?" is no complaint."""
        told = (
            self.text[own.start : own.end]
            for own in clauses(self.text, self.run.use(VOCABULARY))
            if not _SUBJECT.match(self.text, own.start)
            if not own.asks
            or _FIRST_HAND.search(self.text, own.start, own.end)
            or self._tells(own.start, own.end)
        )
        return self.run.call(weigh_complaint, self.run, "\n\n".join(told))

    @cached_property
    def named(self) -> list[tuple[Condition, Entity]]:
        """The knowledge base's conditions that the message names and does not deny."""
        parsed = parse(self.text, self.run.use(VOCABULARY), sought=_names(self.conditions, self.replies))
        return [
            (self.conditions.conditions[entity.name[1:]], entity)
            for sentence in parsed
            for entity in sentence.entities
            if entity.name.startswith("#") and not entity.negated
            if not self.text[entity.end :].startswith(("-like", " like sym"))
        ]

    @cached_property
    def charted(self) -> list[tuple[Condition, str]]:
        """Those on the problem list, each with its source."""
        found: dict[str, tuple[Condition, str]] = {}
        for problem in self.run.chart.conditions:
            if problem.active and problem.verification not in ("refuted", "differential"):
                term = _names(self.conditions, self.replies).get(
                    problem.code.label.removesuffix(" (disorder)")
                )
                coded = (c for c in self.conditions.conditions.values() if c.icd10 == problem.code.first_code)
                if own := self.conditions.conditions[term.name[1:]] if term else next(coded, None):
                    found.setdefault(own.id, (own, problem.source))
        return list(found.values())

    def subjects(self, question: SubQuestion) -> list[Condition]:
        """The conditions that it names or, if it names no complaint, the one that the message opens with."""
        named = [pair for pair in self.named_for(question) if pair[0].id not in _NO_ILLNESS]
        own = [condition for condition, entity in named if entity.text in question.query]
        is_story = len(question.query) > _STORY  # which names much in passing
        if is_story or not (own or any(e.kind in ("disease", "symptom") for e in self.named_in(question))):
            first = min((e.end for e in self.entities if e.kind == "disease" and not e.negated), default=inf)
            own = [condition for condition, entity in named[:1] if entity.start < first]
        return list({condition.id: condition for condition in own}.values())[:_MOST_SUBJECTS]

    def named_for(self, question: SubQuestion) -> list[tuple[Condition, Entity]]:
        """Without a relative's illnesses, if the writer asks about themselves."""
        is_own = _ONESELF.search(question.query) and not _ANOTHER.search(question.query)
        return [
            (own, entity)
            for own, entity in self.named
            if not (is_own and entity.someone_else and entity.text not in question.query)
        ]

    def named_in(self, question: SubQuestion) -> Iterator[Entity]:
        return (e for e in self.entities if e.text in question.query and not e.negated)

    def _tells(self, start: int, end: int) -> bool:
        """Whether a clause that asks also tells, as in "fever and cough for a week, any advice?"."""
        return re.search(r"\b(?:since|for (?:\w+ ){1,2}(?:day|week|month))", self.text[start:end]) is not None


@lru_cache(maxsize=4)
def _names(conditions: Conditions, replies: Replies) -> Phrases[Term]:
    """Clinical names come first, and a lay name counts only if one condition has it."""
    every = conditions.conditions.values()
    lay = Counter(folded(own.lay) for own in every)
    names = Phrases(
        (listed, Term("disease", f"#{name}"))
        for name, listed in replies.also_called.items()
        if name in conditions.conditions
    )
    for own in every:
        for name in (name for name in (own.name, *own.other_names) if name not in _AMBIGUOUS):
            names.add(name if name.isupper() else name.lower(), Term("disease", f"#{own.id}"))
    for own in every:
        if lay[folded(own.lay)] == 1:
            names.add(_ARTICLE.sub("", own.lay), Term("disease", f"#{own.id}"))
    return names
