"""The answer that a model is asked for, and what is left of it once each part has been checked."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from agents.core.errors import BadCall
from agents.core.model import object_of
from agents.core.run import Run
from agents.core.trajectory import AnswerChecked, Objection, ToolAnswered
from agents.core.wording import shortened
from agents.knowledge import icd10
from agents.knowledge.drugs.formulary import FORMULARY
from agents.knowledge.text.vocabulary import VOCABULARY
from agents.pipelines.grounding.claims import Claim, check_claim
from agents.pipelines.grounding.proposals import Treatment, check_result, check_test, check_treatment
from agents.pipelines.grounding.quantities import read
from agents.pipelines.grounding.readings import check_named
from agents.pipelines.grounding.sources import Sources
from agents.pipelines.grounding.terms import Terms
from agents.pipelines.grounding.wording import Unfounded
from agents.pipelines.workflows import Part

__all__ = ["Answer", "Diagnosis", "Grounding"]

T = TypeVar("T")

_MOST_ITEMS = 12
_MOST_STARTS = 200
_TEXT = {"type": "string"}


def _list(item: Any) -> dict[str, Any]:
    return {"type": "array", "items": item}


_CLAIM = object_of(text=_TEXT, cites=_list(_TEXT))
_ONE_FACT = '{"text": "one fact", "cites": ["the result or resource that shows it, such as R1"]}'
_PARTS: dict[Part, tuple[str, dict[str, Any]]] = {
    "claims": (f"[{_ONE_FACT}]", _list(_CLAIM)),
    "result": ('"the short answer: a number with its unit, a name, yes or no"', _TEXT),
    "diagnoses": (
        f'[{{"name": "the likeliest first", "icd10": "its ICD-10-CM code", "reasons": [{_ONE_FACT}]}}]',
        _list(object_of(name=_TEXT, icd10=_TEXT, reasons=_list(_CLAIM))),
    ),
    "tests": ('["the name of a test to consider next"]', _list(_TEXT)),
    "treatments": ('["the name of a drug to consider, with no dose"]', _list(_TEXT)),
}


class Diagnosis(NamedTuple):
    code: str
    name: str
    """ICD-10-CM's own title, and never the model's words."""
    reasons: tuple[Claim, ...]


@dataclass
class Answer:
    claims: list[Claim] = field(default_factory=list)
    result: str | None = None
    diagnoses: list[Diagnosis] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)
    treatments: list[Treatment] = field(default_factory=list)
    claimed: int = 0
    withheld: list[Objection] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not (self.claims or self.diagnoses)


class Grounding:
    """The loop's judge for a workflow's answer. Each check of one is a step in the trajectory."""

    def __init__(self, run: Run, parts: Sequence[Part], question: str = "") -> None:
        self._run, self._question = run, question
        self._parts = [part for part in _PARTS if part in parts]
        self.shape = "{" + ",\n ".join(f'"{part}": {_PARTS[part][0]}' for part in self._parts) + "}"
        self.schema = object_of(**{part: _PARTS[part][1] for part in self._parts})

    def read(self, text: str, results: Sequence[ToolAnswered]) -> Answer:
        found = next((found for found in _objects(text) if found.keys() & set(self._parts)), None)
        if found is None:
            raise BadCall(f"An answer is a JSON object with {', '.join(self._parts)}.")
        written = {part: found.get(part) for part in self._parts}
        answer = _Checker(self._run, Sources(self._run.chart, results, self._question)).check(written)
        self._run.trajectory.append(AnswerChecked(answer.claimed, tuple(answer.withheld)))
        return answer

    def problems(self, answer: Answer) -> list[str]:
        return [f'"{shortened(item.text, 120)}": {item.why}' for item in answer.withheld[:_MOST_ITEMS]]

    def is_void(self, answer: Answer) -> bool:
        return answer.is_empty and bool(answer.withheld)


class _Checker:
    def __init__(self, run: Run, sources: Sources) -> None:
        self.run, self.sources, self.vocabulary = run, sources, run.use(VOCABULARY)
        self.terms = Terms(run.chart, self.vocabulary, run.use(FORMULARY).classes)
        self.answer = Answer()

    def check(self, written: dict[Part, Any]) -> Answer:
        answer = self.answer
        answer.claims = self._each(written.get("claims"), self._claim)
        diagnoses = self._each(written.get("diagnoses"), self._diagnosis)
        answer.diagnoses = [
            d for n, d in enumerate(diagnoses) if all(d.code != e.code for e in diagnoses[:n])
        ]
        results = self._each(written.get("result"), lambda item: check_result(_text(item), answer.claims))
        answer.result = ", ".join(results) or None
        answer.tests = self._each(
            written.get("tests"), lambda item: check_test(self._proposed(item), self.vocabulary)
        )
        self._each(written.get("treatments"), self._treatment)
        return answer

    def _each(self, items: Any, check: Callable[[Any], T]) -> list[T]:
        kept: list[T] = []
        for place, item in enumerate(
            i for i in (items if isinstance(items, list) else [items]) if i not in (None, "")
        ):
            self.answer.claimed += 1
            try:
                if place >= _MOST_ITEMS:
                    raise Unfounded(f"Only the first {_MOST_ITEMS} are read.")
                if (checked := check(item)) not in kept:
                    kept.append(checked)
            except Unfounded as why:
                self.answer.withheld.append(Objection(_text(item), str(why)))
        return kept

    def _claim(self, item: Any) -> Claim:
        cites = item.get("cites") or [] if isinstance(item, dict) else []
        named = (
            part
            for cite in (cites if isinstance(cites, list) else [cites])
            for part in _text(cite).split(",")
        )
        cited = [bare for part in named if (bare := part.strip(" []").partition(" (")[0])]
        return check_claim(_text(item), cited, self.sources, self.terms)

    def _diagnosis(self, item: Any) -> Diagnosis:
        if not isinstance(item, dict):
            raise Unfounded("A diagnosis needs a name, an icd10 code and reasons.")
        reasons = self._each(item.get("reasons"), self._claim)
        written = _text(item.get("icd10") or "")
        if (code := icd10.normal_form(written)) is None:
            raise Unfounded(f"{written[:20]!r} is no ICD-10-CM code.")
        if not icd10.fits(_text(item), code):
            raise Unfounded(f'{code} means "{icd10.describe(code)}".')
        check_named(read(icd10.describe(code)), self.run.chart)
        if not any(reason.about_patient for reason in reasons):
            raise Unfounded("No reason from this patient's chart is left for it.")
        return Diagnosis(code, icd10.describe(code), tuple(reasons))

    def _proposed(self, item: Any) -> str:
        if self.answer.is_empty:
            raise Unfounded("No checked claim or diagnosis leads to it.")
        return _text(item)

    def _treatment(self, item: Any) -> None:
        self.answer.treatments.append(check_treatment(self.run, self._proposed(item), self.answer.treatments))


def _objects(text: str) -> Iterator[dict[str, Any]]:
    """The outermost JSON objects in a text, the last first."""
    found: list[dict[str, Any]] = []
    end = 0
    for start in [brace.start() for brace in re.finditer(r"\{", text)][:_MOST_STARTS]:
        if start >= end:
            try:
                value, end = json.JSONDecoder(strict=False).raw_decode(text, start)
            except (ValueError, RecursionError):
                continue
            found.append({key.lower(): item for key, item in value.items()})
    yield from reversed(found)


def _text(item: Any) -> str:
    """What an item says, whichever of the likely shapes it came in."""
    if isinstance(item, dict):
        item = next((item[key] for key in ("text", "name", "drug", "test", "claim") if key in item), item)
    if isinstance(item, bool):
        return "yes" if item else "no"
    text = item if isinstance(item, str) else json.dumps(item)
    return text[:2000].encode(errors="replace").decode().strip()
