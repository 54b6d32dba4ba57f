"""Things to ask of a chart, each with its answer and the tool calls that reach it."""

import re
from collections.abc import Sequence
from datetime import timedelta
from random import Random
from typing import Any, TypeVar

from msgspec import Struct

from agents.core import toolbox
from agents.core.errors import BadCall, NotAssessed
from agents.core.run import Run
from agents.core.wording import listed, quantity
from agents.evaluation.hops.templates import BENCHMARK, Templates
from agents.knowledge.drugs.formulary import FORMULARY
from agents.knowledge.drugs.tables import items
from agents.tools.calculators.answer import span
from agents.tools.drugs.regimen import regimen
from fhir_adapter.concepts import CONCEPTS

__all__ = ["LONGEST_SCORE", "Call", "Fact", "Facts", "Unaskable"]

T = TypeVar("T")

LONGEST_SCORE = 3
"""The most calls that one calculation takes."""

_SCORES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    # calculator: what people call it, and the inputs that a question may take from the past
    "egfr": (("eGFR by CKD-EPI 2021", "calculated eGFR (CKD-EPI 2021)"), ("creatinine",)),
    "creatinine-clearance": (
        ("Cockcroft-Gault creatinine clearance", "creatinine clearance (Cockcroft-Gault)"),
        ("creatinine", "weight"),
    ),
    "bsa": (("body surface area", "BSA by Mosteller"), ("weight",)),
    "adjusted-weight": (("adjusted body weight",), ("weight",)),
    "map": (("calculated mean arterial pressure", "MAP from the blood pressure"), ("systolic",)),
    "anion-gap": (("anion gap", "serum anion gap"), ("chloride", "bicarbonate")),
    "osmolality": (("calculated serum osmolality",), ("sodium",)),
    "ldl": (("LDL by Friedewald", "Friedewald LDL cholesterol"), ("cholesterol", "triglycerides")),
    "fib-4": (("FIB-4", "FIB-4 index"), ("platelets", "ast")),
    "corrected-calcium": (("albumin-corrected calcium",), ("calcium",)),
}
_LOOK_UPS = {"labs": "lab_results", "vitals": "examination"}
_SPANS = (30, 365, 3650, 50_000)
_COUNTS = {3: "three", 4: "four", 5: "five"}
_GRAVE = ("warning", "critical")
_SHOWN = re.compile(r"(-?[\d.]+) ?(.*)")


class Unaskable(Exception):
    """This chart has no single answer to the question that was drawn."""


class Call(Struct, frozen=True):
    tool: str
    arguments: dict[str, Any]


class Fact(Struct, frozen=True):
    phrase: str
    """What is asked for, such as "the latest potassium"."""
    answer: str
    """A number as the tools write it, or one of `choices`."""
    calls: tuple[Call, ...]
    unit: str = ""
    choices: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()
    """What each call finds, where there are several."""

    @property
    def needs(self) -> tuple[str, ...]:
        return self.steps or (self.phrase,)


class Facts:
    """Draws facts of one chart at random. Every method may raise Unaskable."""

    def __init__(self, run: Run, random: Random, templates: Templates = BENCHMARK) -> None:
        self._run, self._chart, self._random, self._templates = run, run.chart, random, templates

    def reading(self, concept: str | None = None) -> Fact:
        """A result. One of a named concept is an earlier one, and differs from the latest."""
        known = sorted(name for name in self._chart.measurements if CONCEPTS[name].section in _LOOK_UPS)
        name = concept or self._one_of(known)
        which = self._one_of(["previous", "highest", "lowest", *["latest"] * (concept is None)])
        count = {"latest": 1, "previous": 2}.get(which) or self._one_of(list(_COUNTS))
        recent = self._chart.results(name)[::-1][: count + 1]
        results = recent[:count]
        if len(results) < count or len({result.time for result in recent}) < len(recent):
            raise Unaskable
        if any(result.comparator for result in results) or len({r.reported_unit for r in results}) > 1:
            raise Unaskable
        by_value = sorted(results, key=lambda result: result.value)
        meant = {"highest": by_value[-1], "lowest": by_value[0]}.get(which, results[-1])
        shown = _SHOWN.fullmatch(quantity(meant))
        if not shown or (which != "latest" and quantity(meant) == quantity(results[0])):
            raise Unaskable
        label = _lowered(CONCEPTS[name].label)
        templates = self._templates
        phrases = {"latest": templates.latest, "previous": templates.previous}.get(which, templates.extreme)
        age = self._chart.as_of - results[-1].time
        days = self._one_of([days for days in _SPANS if age <= timedelta(days=days)][:1])
        call = Call(_LOOK_UPS[CONCEPTS[name].section], {"about": [name], "days": days, "each": count})
        if meant.source not in str(self._make(call)):
            raise Unaskable
        phrase = self._one_of(phrases).format(label=label, which=which, count=_COUNTS.get(count))
        return Fact(phrase, shown[1], (call,), shown[2])

    def tally(self) -> Fact:
        """How many results of one test the chart holds."""
        name = self._one_of(sorted(n for n, results in self._chart.measurements.items() if len(results) > 1))
        label = _lowered(CONCEPTS[name].label)
        phrase = self._one_of(self._templates.tally).format(label=label)
        call = Call("run_sql", {"sql": f"SELECT name, count(*) AS count FROM results WHERE name = '{name}'"})
        return Fact(phrase, str(len(self._chart.results(name))), (call,))

    def score(self, hops: int, name: str | None = None) -> Fact:
        """A calculator's result. Each hop beyond the first fetches an input that changes it."""
        name = name or self._one_of(["creatinine-clearance", "bsa"] if hops > 2 else list(_SCORES))
        names, keys = _SCORES[name]
        if hops > 2 and name == "bsa":
            given = {"weight": self.score(hops - 1, "adjusted-weight")}
        else:
            given = {key: self.reading(key) for key in self._random.sample(keys, hops - 1)}
        inputs = {key: f"{fact.answer} {fact.unit}" for key, fact in given.items()}
        call = Call("calculate", {"name": name} | ({"inputs": inputs} if inputs else {}))
        result = self._make(call)
        for key in inputs:
            others = {other: value for other, value in inputs.items() if other != key}
            if self._make(Call("calculate", {"name": name, "inputs": others})).value == result.value:
                raise Unaskable
        if not isinstance(result.value, int | float):
            raise Unaskable
        phrase = f"the {self._one_of(names)}"
        steps = (*(need for fact in given.values() for need in fact.needs), phrase)
        if given:
            how = self._one_of(self._templates.using)
            phrase += f" {how} {listed([fact.phrase for fact in given.values()])}"
        calls = (*(call for fact in given.values() for call in fact.calls), call)
        unit = result.unit * (result.unit != "1")
        return Fact(phrase, span(result.value, result.value), calls, unit, steps=steps)

    def treatment(self) -> Fact:
        """Of three drugs for a diagnosis, the one that is ruled out, or the one that is not."""
        diagnosis = self._one_of(sorted(self._run.use(FORMULARY).tables.options)).replace("-", " ")
        call = Call("drug_options", {"diagnosis": diagnosis})
        found = self._make(call)
        fit = [option.drug for option in found.options if option.concern == "none" and "+" not in option.drug]
        unfit = [option.drug for option in found.ruled_out if "+" not in option.drug]
        odd, rest, phrases = self._one_of(
            [(fit, unfit, self._templates.fit), (unfit, fit, self._templates.unfit)]
        )
        if len(rest) < 2:
            raise Unaskable
        answer = self._one_of(odd)
        choices = sorted([answer, *self._random.sample(rest, 2)])
        phrase = self._one_of(phrases).format(diagnosis=diagnosis, drugs=listed(choices))
        return Fact(phrase, answer, (call,), choices=tuple(choices))

    def conflict(self) -> Fact:
        """The one current drug that speaks against starting another."""
        current = [drug for drug in self._run.call(regimen, self._run) if drug.role == "current"]
        choices = sorted({name for drug in current for name in drug.names})
        options = self._run.use(FORMULARY).tables.options
        new = self._one_of(list(items(options[self._one_of(sorted(options))].drugs)))
        if len(choices) < 3 or new in choices or "+" in new:
            raise Unaskable
        call = Call("check_drugs", {"drugs": [new]})
        hazards = self._make(call).hazards
        culprits = {d.names for d in current for hazard in hazards if d.source in hazard.drugs}
        grave = [h.summary.lower() for h in hazards if h.severity in _GRAVE]
        if len(culprits) != 1 or len(names := culprits.pop()) != 1 or not any(names[0] in s for s in grave):
            raise Unaskable
        phrase = self._one_of(self._templates.conflict).format(drug=new)
        return Fact(phrase, names[0], (call,), choices=tuple(choices))

    def _make(self, call: Call) -> Any:
        try:
            return toolbox.call(self._run, toolbox.find(call.tool), call.arguments)
        except (BadCall, NotAssessed):
            raise Unaskable from None

    def _one_of(self, options: Sequence[T]) -> T:
        if not options:
            raise Unaskable
        return self._random.choice(options)


def _lowered(label: str) -> str:
    """For the middle of a sentence: "potassium", but "HbA1c"."""
    return label.lower() if label[1:].islower() else label
