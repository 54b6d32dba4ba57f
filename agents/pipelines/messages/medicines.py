"""The drugs that a message names, put through the safety rules with the chart and what the writer says."""

import re
from collections.abc import Iterator
from functools import cached_property

from msgspec.structs import replace

from agents.core.run import Run
from agents.core.wording import capital
from agents.knowledge.drugs.formulary import FORMULARY
from agents.knowledge.replies import Medicine
from agents.pipelines.differential.whose import with_chart
from agents.pipelines.messages.case import Case
from agents.pipelines.messages.parts import Point, SubQuestion, ToDo
from agents.tools.drugs.case import Hazard
from agents.tools.drugs.identify import typed
from agents.tools.drugs.regimen import regimen
from agents.tools.drugs.safety import Screening, check_drugs, unscreened
from agents.tools.text.entities import Entity
from fhir_adapter.codes import SNOMED, Code, Coded
from fhir_adapter.timeline import Allergy, Condition

__all__ = ["Medicines", "is_allergy", "is_serious", "is_twin", "task"]

_SAID = "message"
_MOST_DRUGS = 20
_PREGNANT = Coded((Code(SNOMED, "77386006"),), "pregnancy")
_EXPECTING = re.compile(r"(?<!not )(?<!n't )\bpregnan(?:t|cy)\b", re.I)
_PAIR = re.compile(r"([^:\d]+? (?:with|in) [^:]+): ([^;]+)")
_MG = r"\d[\d,.]* ?(?:mg|mcg|g)\b"
_OFTEN = r"(?:once |twice |\w+ times )?(?:(?:a|per|every|each) (?:day|week)|daily|weekly)|every \w+ hours"
_COMPARING = re.compile(
    r"\b(?:differen\w+|same (?:as|things?)|versus|vs|compar\w+|better than|instead of)\b", re.I
)
_AMOUNT = re.compile(r"\d ?(?:mg|mcg|g|units?)\b")


def is_serious(hazard: Hazard) -> bool:
    return hazard.severity in ("warning", "critical")


def is_allergy(hazard: Hazard) -> bool:
    return any(item.source.startswith("AllergyIntolerance") for item in hazard.evidence)


def is_twin(hazard: Hazard) -> bool:
    """Two drugs of one class."""
    return hazard.summary.startswith("Two ")


def task(hazard: Hazard) -> ToDo:
    repeats = hazard.advice.lower().rstrip(".") in hazard.summary.lower()
    return ToDo(f"{hazard.summary}." + f" {hazard.advice}" * (not repeats), is_serious(hazard))


class Medicines:
    def __init__(self, case: Case) -> None:
        self.case, self.formulary = case, case.run.use(FORMULARY)
        self.unscreened = unscreened(case.run)

    @cached_property
    def named(self) -> dict[str, Entity]:
        """By their ingredients, such as "warfarin". A missed dose is of a drug that is still taken."""
        drugs = (e for e in self.case.entities if e.kind == "drug" and not e.allergy)
        found = {e.name: e for e in reversed(list(drugs)) if self.ingredients(e.name)}
        return dict(list(reversed(found.items()))[:_MOST_DRUGS])

    @cached_property
    def current(self) -> dict[str, str]:
        """The chart's ingredients, each with its source."""
        drugs = self.case.run.call(regimen, self.case.run) if self.case.has_chart else ()
        return {name: drug.source for drug in drugs if drug.role == "current" for name in drug.names}

    @cached_property
    def screening(self) -> Screening:
        """Of the drugs that are named, against one another and everything else that is known."""
        taken = [name for name in self.named if self._is_current(name)]
        new = [self._as_taken(e) for name, e in self.named.items() if name not in taken and not e.historical]
        parts = [self._run.call(check_drugs, self._run, tuple(new))] if new else []
        if taken:
            own = {self.current[part] for name in taken for part in self.ingredients(name)}
            whole = self._run.call(check_drugs, self._run)
            parts.append(replace(whole, hazards=tuple(h for h in whole.hazards if own.intersection(h.drugs))))
        hazards = {hazard.summary: hazard for part in parts for hazard in part.hazards}
        if _COMPARING.search(self.case.text):  # of two that are compared, only one is to be taken
            hazards |= {key: replace(own, severity="info") for key, own in hazards.items() if is_twin(own)}
        return Screening(tuple(hazards.values()), tuple(u for part in parts for u in part.unchecked))

    @property
    def compared(self) -> bool:
        return len(self.named) > 1 and _COMPARING.search(self.case.text) is not None

    def ingredients(self, name: str) -> tuple[str, ...]:
        return typed(self.formulary.names, name).names

    def asked(self, question: SubQuestion) -> list[str]:
        """Those that it names, or else the message's."""
        return [name for name, e in self.named.items() if e.text in question.query] or list(self.named)

    def said(self, name: str) -> str:
        """As the writer calls it."""
        written = self.named[name].text if name in self.named else name
        is_brand = not self.formulary.names.ingredient(written)
        return capital(written.lower()) if is_brand else written.lower()

    def facts(self, name: str) -> list[Medicine]:
        """What may be told of it. A product of several ingredients is no one kind of drug."""
        parts = self.ingredients(name)
        return [
            own if len(parts) == 1 else replace(own, kind="")
            for own in self.case.replies.medicines
            if any(self.is_among(part, own.drugs) for part in parts)
        ]

    def is_among(self, ingredient: str, listed: str) -> bool:
        classes = self.formulary.classes
        return any(
            ingredient in (classes.get(item[1:], ()) if item[0] == "@" else (item,))
            for item in listed.split(", ")
        )

    def against(self, option: str) -> Iterator[str]:
        """What speaks against a drug that the reply might mention. None is, unless every rule may run."""
        if self.unscreened:
            return iter([self.unscreened])
        beside = [name for name in self.named if name != option and not self._is_current(name)]
        if self._is_current(option):
            source, found = self.current[self.ingredients(option)[0]], self._run.call(check_drugs, self._run)
        else:
            source, found = f"typed/{option}", self._run.call(check_drugs, self._run, (option, *beside))
        return (own.summary for own in found.hazards if is_serious(own) and source in own.drugs)

    def warning(self, hazard: Hazard) -> Point:
        """In a patient's words, and with no dose."""
        names = [self._name(source) for source in hazard.drugs]
        pair = _PAIR.match(hazard.summary)
        if is_allergy(hazard):
            said = capital(self.said(names[0]))
            text = f"{said} could cause an allergic reaction, given the allergy that we know of."
        elif is_twin(hazard):
            both = capital(" and ".join(map(self.said, dict.fromkeys(names))))
            text = f"{both} are the same kind of medicine, and are not usually taken together."
        elif hazard.summary.endswith("is in two orders"):
            text = (
                f"More than one of these medicines holds {hazard.summary.split()[0].lower()}, so it adds up."
            )
        elif pair and not _AMOUNT.search(hazard.summary):
            text = f"There is a known risk from {pair[1][0].lower()}{pair[1][1:]}: "
            text += f"{self.case.replies.plain(pair[2])}."
        else:
            text = f"We need to check {self.said(names[0])}: it may not be the right medicine or amount."
        return Point("hazard", text, f"Drug tables: {hazard.summary}", opposes=tuple(names))

    def is_new(self, hazard: Hazard) -> bool:
        """Whether it is of a drug that the message names and the chart lacks."""
        return hazard.drugs[0].startswith("typed/")

    def _as_taken(self, drug: Entity) -> str:
        """With the amount and frequency that stand next to it."""
        before, after = self.case.text[max(0, drug.start - 20) : drug.start], self.case.text[drug.end :][:60]
        amount = re.search(rf"({_MG}) (?:of )?$", before) or re.match(rf" ({_MG})", after)
        often = re.match(rf"(?: {_MG})?,? ({_OFTEN})", after, re.I)
        return " ".join([drug.name, amount[1], often[1]]) if amount and often else drug.name

    def _name(self, source: str) -> str:
        if source.startswith("typed/"):
            return re.split(rf" {_MG}", source.removeprefix("typed/"))[0]
        return next((name for name, own in self.current.items() if own == source), "this medicine")

    def _is_a_brand(self, drug: Entity) -> bool:
        """As "Allegra Allergy" is, unless someone is said to have it."""
        text = self.case.text
        return (
            text[drug.end :].lower().startswith(" allergy")
            and not re.search(r"\b(?:an?|my|his|her|has|have|known)\b[^.?!]{0,20}$", text[: drug.start], re.I)
            and any("antihistamine" in own.kind for own in self.facts(drug.name))
        )

    def _is_current(self, name: str) -> bool:
        return bool(parts := self.ingredients(name)) and self.current.keys() >= set(parts)

    @cached_property
    def _run(self) -> Run:
        """Over the chart, with the illnesses and allergies that the message tells of."""
        chart, entities = self.case.run.chart, self.case.entities
        told = [
            Coded(text=e.name)
            for e in entities
            if e.kind == "disease" and not e.negated and not e.hypothetical
        ]
        told += [_PREGNANT] * bool(_EXPECTING.search(self.case.text))
        problems = (Condition(f"Condition/{_SAID}", code, True) for code in told)
        allergies = (
            Allergy(f"AllergyIntolerance/{_SAID}", Coded(text=e.text), True)
            for e in entities
            if e.kind == "drug" and e.allergy and not e.negated and not self._is_a_brand(e)
        )
        whole = replace(
            chart, conditions=(*chart.conditions, *problems), allergies=(*chart.allergies, *allergies)
        )
        return with_chart(self.case.run, whole)
