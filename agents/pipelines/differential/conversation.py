"""An interview: it remembers what was said, and asks until the leader is clear or three rounds are over."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from msgspec.structs import replace

from agents.core.context import Context
from agents.core.run import Request
from agents.core.wording import capital, listed, number
from agents.knowledge.text.vocabulary import VOCABULARY
from agents.pipelines.differential.consulting import PERSON
from agents.pipelines.differential.corrections import answers_in
from agents.pipelines.differential.explanation import LEADERS
from agents.pipelines.differential.names import named_in
from agents.pipelines.differential.report import Asked, Diagnosis, Report
from agents.pipelines.differential.turns import route, short_answer
from agents.tools.diagnoses import INDEXED
from agents.tools.differential import Presentation, extract

__all__ = ["OPENING", "Conversation", "Said"]

OPENING = "What is wrong, and since when?"

_CHAT = "I am a program that lists what symptoms could mean, and I can help only with that."
_UNCLEAR = "I did not understand that. Answer yes, no or don't know, or describe a symptom."
_NOTHING_NEW = "I read no new symptom in that."
_SEXES: dict[Literal["female", "male"], str] = {"female": "f|female|woman|girl", "male": "m|male|man|boy"}
_TOPICS = {
    "treatments": r"treat|medic|cure|take|therapy|help",
    "tests": r"test|confirm|investig|scan",
    "precautions": r"avoid|precaution|careful|watch",
    "dangers": r"miss|worst|dangerous",
    "urgency": r"urgen|serious|worr|hospital|doctor|emergency|should|\bdo now|triage",
}


class Said(NamedTuple):
    """The interviewer's turn."""

    remark: str = ""
    report: Report | None = None
    """Given when the questions are over, and again whenever more is told."""
    ended: bool = False


class Conversation:
    """`consult` answers a request, and is called again whenever a round ends or something new is told."""

    def __init__(self, consult: Callable[[Request], Report], request: Request, context: Context) -> None:
        self.request = request
        self.report: Report | None = None
        self._consult, self._context = consult, context
        self._open: list[Asked] = []
        self._counts = self._changed = False

    @property
    def question(self) -> str | None:
        """None once there is nothing more to ask."""
        return self._open[0].text if self._open else None if self.report else OPENING

    def hear(self, text: str) -> Said:
        if not text.strip():
            return Said()
        told = self._read(text)
        if self._open and self._open[0].id in PERSON and self._takes_person(text, told):
            return self._moved_on(told)
        match route(text, told, bool(self._open)):
            case "stop":
                return self.finish()._replace(ended=True)
            case "answer" if self._open[0].id not in PERSON or (short_answer(text) or (True,))[0] is None:
                answer, rest = short_answer(text) or (None, "")
                self._answer(self._open.pop(0).id, answer)
                self._note(rest, told := self._read(rest))
                return self._moved_on(told)
            case "symptoms":
                self._note(text, told)
                return self._moved_on(told)
            case "history":
                return Said(self._history())
            case "result" if self.report:
                return Said(self._result(text, self.report))
            case "small-talk":
                return Said(_CHAT)
        if self.report is None and not told.refusal:
            self._note(text, told)
            return self._moved_on(told)
        return Said(_UNCLEAR if self._open else _NOTHING_NEW if self.report else told.refusal)

    def finish(self) -> Said:
        """With the result so far, if it has not been given."""
        if self._changed:
            self._update()
        waiting, self._open = bool(self._open), []
        return Said(report=self.report if waiting else None)

    def _read(self, text: str) -> Presentation:
        return extract(text, self._context.get(INDEXED), self._context.get(VOCABULARY))

    def _takes_person(self, text: str, told: Presentation) -> bool:
        age = told.age
        if age is None and self._open[0].id == "age":
            age = next((own.age for own in map(self._read, (f"aged {text}", f"{text} old")) if own.age), None)
        named = (s for s, words in _SEXES.items() if re.search(rf"(?<![a-z'’])(?:{words})\b", text, re.I))
        sex = next(named, told.sex)
        if (age if self._open[0].id == "age" else sex) is None:
            return False
        self.request = replace(
            self.request, age=self.request.age if age is None else age, sex=sex or self.request.sex
        )
        self._changed = True
        self._open = [
            own for own in self._open if own.id not in PERSON or getattr(self.request, own.id) is None
        ]
        if told.present or told.absent or told.alarms:
            self._note(text, told)
        return True

    def _answer(self, name: str, answer: bool | None) -> None:
        self.request = replace(
            self.request, answers=tuple((dict(self.request.answers) | {name: answer}).items())
        )
        self._counts, self._changed = self._counts or name not in PERSON, True

    def _note(self, text: str, told: Presentation) -> None:
        """What is said later corrects what was said before, and may answer the open questions."""
        if not text:
            return
        said = answers_in(told)
        earlier = {name for name, _ in self.request.answers} | {own.id for own in self._open}
        earlier |= {own.id for own in self.report.findings} if self.report else set()
        for name in sorted(earlier.intersection(said)):
            self._answer(name, said[name])
        self._open = [own for own in self._open if own.id not in said]
        if self.report and told.age is not None and self.request.age is not None:
            self.request = replace(self.request, age=told.age)
        whole = f"{self.request.text.rstrip('. ')}.\n{text}" if self.request.text else text
        self.request, self._changed = replace(self.request, text=whole), True

    def _moved_on(self, told: Presentation) -> Said:
        """A round's questions are asked one by one, but something new does not wait for its end."""
        if self._open and not (told.present or told.alarms):
            return Said()
        was = self.report.triage if self.report else None
        report = self._update()
        if report.reason:
            return Said(" ".join(filter(None, [report.advice, report.reason])))
        if report.triage == "emergency" and self.request.voice == "plain" and told.alarms:
            self._open = []  # a patient who tells of an emergency is not kept answering
        if not self._open:
            return Said(report=report)
        return Said(
            report.advice if report.triage == "emergency" and (was != "emergency" or told.alarms) else ""
        )

    def _update(self) -> Report:
        self.request = replace(self.request, rounds=self.request.rounds + self._counts)
        self._counts = self._changed = False
        report = self._consult(self.request)
        if report.reason and self.report is None:
            return report
        self.report = report
        # Age and sex change what is best to ask, so the rest waits for them.
        self._open = [own for own in report.asked if own.id in PERSON] or list(report.asked)
        return report

    def _history(self) -> str:
        if self.report is None:
            return "Nothing has been told yet."
        if self.report.patient is None:  # in a crisis, the advice is all that there is
            return self.report.advice or self.report.reason
        conditions, patient = self._context.get(INDEXED), self.report.patient
        known = {own.id: (own.name, own.present) for own in self.report.findings}
        for name, answer in self.request.answers:
            if answer is not None:
                finding = conditions.findings[name]
                known[name] = finding.lay if self.request.voice == "plain" else finding.name, answer
        age, sex = self.request.age or patient.age, self.request.sex or patient.sex
        parts = {
            "Age": "" if age is None else number(age, 2 if age < 2 else 0),
            "Sex": sex,
            "Present": "; ".join(name for name, there in known.values() if there),
            "Absent": "; ".join(name for name, there in known.values() if not there),
        }
        return " ".join(f"{label}: {words}." for label, words in parts.items() if words)

    def _result(self, text: str, report: Report) -> str:
        conditions, diagnoses = self._context.get(INDEXED), report.diagnoses or ()
        if self._open and re.search(r"\bask|\bquestion", text, re.I):
            raised = listed(list(self._open[0].favours[:LEADERS]), "or")
            return f"A yes would point towards {raised}." if raised else "It changes what is likely."
        named = list(named_in(text, conditions).values())
        meant = next((own for name in named for own in diagnoses if own.id == name), None)
        if named and meant is None:
            other = conditions.conditions[named[0]]
            return f"{other.name} is not among the leaders, which does not rule it out. {other.criteria}"
        topic = next((name for name, words in _TOPICS.items() if re.search(words, text, re.I)), "")
        if topic == "dangers" and report.must_not_miss:
            return f"Not to be missed: {'; '.join(own.name for own in report.must_not_miss)}."
        if topic in ("urgency", "dangers") or not diagnoses:
            return " ".join((report.advice, *report.triage_reasons))
        meant = meant or diagnoses[0]
        if topic and meant.id:
            options = "; ".join(getattr(conditions.conditions[meant.id], topic))
            return f"{capital(topic)} that a clinician may consider, if it is {meant.name}: {options}."
        return " ".join(filter(None, [report.nothing_fits, _why(meant)]))


def _why(own: Diagnosis) -> str:
    if told := own.explanation:
        return f"{own.name}: {own.lay}. {told.mechanism} {told.match} {told.confidence}"
    return f"{own.name}. {own.note or 'It would explain: ' + '; '.join(own.findings_for) + '.'}"
