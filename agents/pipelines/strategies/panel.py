"""The moves that every strategy is made of: an agent writes, chooses or answers, and agents are polled.

A strategy knows neither what is asked nor what an answer is, so the same one gives a forecast's score and a
workflow's checked claims.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar, get_args

from msgspec import Struct
from msgspec.structs import asdict, replace

from agents.core.asking import ask_model
from agents.core.errors import BadCall
from agents.core.model import LANGUAGE_MODEL, VISION_MODEL, Message, ModelFailed, Prompt, Reply, object_of
from agents.core.reasoning.loop import PURPOSE
from agents.core.reasoning.protocols import defused
from agents.core.run import Run
from agents.core.trajectory import Polled, StrategyBegan
from agents.pipelines.strategies import prompts

A = TypeVar("A")

Modality = Literal["summary", "series", "image", "reports"]
MODALITIES: tuple[Modality, ...] = get_args(Modality)

Notes = Mapping[str, str]
"""What agents wrote, under a heading each."""

_CHOICE_TOKENS = 64
_TAG = re.compile(r"<(?=\s*/?\s*(?:record|example|notes)\b)", re.IGNORECASE)


class Unparsable(ModelFailed):
    """A reply came, and held no answer."""

    def __init__(self) -> None:
        super().__init__("The language model's answer was not in the form asked for.")


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    steps: int = 500
    """A longer series keeps a fifth of this from its start, and the rest from its end."""
    reply_tokens: int = 400
    """Of each turn in free text."""
    rounds: int = 3
    paths: int = 3
    """Of self-consistency."""
    chunk_steps: int = 100
    """For each of Traj-CoA's workers."""
    report_characters: int = 12_000

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value < 1:
                raise BadCall(f"{name} must be at least 1.")


class Exhibit(NamedTuple):
    """One modality, as an agent is shown it."""

    lines: tuple[str, ...] = ()
    legend: str = ""
    """What is needed to read any of the lines."""
    png: bytes = b""


Record = Mapping[Modality, Exhibit]


class Solved(NamedTuple):
    record: Record
    answer: str


class Agent(NamedTuple):
    name: str
    """For the trajectory, so never a model's words."""
    sees: Record
    role: str = ""
    examples: Sequence[Solved] = ()
    sample: int = 0
    """If it is not 0, the agent's free text is drawn at random, with this in the seed."""


class Question(Protocol[A]):
    @property
    def text(self) -> str: ...

    @property
    def form(self) -> str:
        """How to answer."""

    @property
    def wishes(self) -> Prompt:
        """The settings of the turn that answers."""

    @property
    def cites(self) -> bool:
        """Whether an answer cites the record, which whoever gives the last one must therefore see."""

    def read(self, reply: Reply) -> A | None: ...

    def position(self, answer: A) -> float | str | None: ...

    def agree(self, answers: Sequence[A]) -> bool: ...

    def pool(self, answers: Sequence[A]) -> A: ...


@dataclass
class Panel(Generic[A]):
    """Its moves raise ModelFailed, of which Unparsable is a kind."""

    run: Run
    question: Question[A]
    record: Record
    limits: Limits = field(default_factory=Limits)
    examples: Sequence[Solved] = ()
    attempt: int = 1
    """After the first, all free text is drawn at random."""

    def begin(self, strategy: str, task: str, left_out: Mapping[str, str]) -> None:
        self.run.use(prompts.PROMPTS)
        began = StrategyBegan(strategy, task, tuple(self.record), asdict(self.limits), dict(left_out))
        self.run.trajectory.append(began)

    def write(self, agent: Agent, task: str, notes: Notes | None = None) -> str:
        briefly = prompts.BRIEFLY.format(words=max(self.limits.reply_tokens // 2, 1))
        wishes = Prompt((), max_tokens=self.limits.reply_tokens)
        if agent.sample or self.attempt > 1:
            wishes = replace(wishes, temperature=0.7, seed=1000 * self.attempt + agent.sample)
        if not (text := self._ask(agent, f"{task} {briefly}", notes, wishes).text.strip()):
            raise Unparsable
        return text

    def choose(
        self, agent: Agent, task: str, key: str, options: Sequence[str], notes: Notes | None = None
    ) -> str:
        wishes = _wanting(key, {"type": "string", "enum": list(options)})
        text, any_of = self._ask(agent, task, notes, wishes).text, "|".join(options)
        if not (found := re.search(rf"(?i)(?:\b{key}\W+|^\W*(?=\w+\W*$))({any_of})\b", text)):
            raise Unparsable
        return found[1].lower()

    def recruit(self, agent: Agent, task: str, most: int, least: int = 1) -> list[str]:
        """Kinds of specialist. They go into later prompts, so each is cut down to a few plain words."""
        name = {"type": "string", "minLength": 3, "maxLength": 30}
        wishes = _wanting("experts", {"type": "array", "items": name, "minItems": least, "maxItems": most})
        if not (
            found := re.search(r"(?i)experts\W+?\[([^\]]*)\]", self._ask(agent, task, None, wishes).text)
        ):
            raise Unparsable
        words = (re.findall(r"[^\W\d_]+", named.lower()) for named in found[1].split(","))
        roles = list(dict.fromkeys(" ".join(role[:4])[:40] for role in words if role))
        if len(roles) < least:
            raise Unparsable
        return roles[:most]

    def ballot(self, agent: Agent, notes: Notes | None = None) -> A | None:
        """None if its answer cannot be read."""
        return self.question.read(self._ask(agent, self.question.form, notes, self.question.wishes))

    def answer(self, agent: Agent, notes: Notes | None = None) -> A:
        if (answer := self.ballot(agent, notes)) is None:
            raise Unparsable
        return answer

    def poll(self, round: int, ballots: Mapping[str, A | None]) -> bool:
        """Whether nothing is left to discuss. An agent with no answer agrees with no one."""
        cast = [answer for answer in ballots.values() if answer is not None]
        positions = {name: a if a is None else self.question.position(a) for name, a in ballots.items()}
        return self.note_poll(round, positions, len(cast) == len(ballots) and self.question.agree(cast))

    def note_poll(self, round: int, positions: Mapping[str, float | str | None], agreed: bool) -> bool:
        alone = len(positions) < 2
        polled = Polled(round, tuple(positions), tuple(positions.values()), None if alone else agreed)
        self.run.trajectory.append(polled)
        return agreed or alone

    def pool(self, ballots: Mapping[str, A | None]) -> A:
        """One answer from several, provided that more than half could be read."""
        cast = [answer for answer in ballots.values() if answer is not None]
        if 2 * len(cast) <= len(ballots):
            raise Unparsable
        return self.question.pool(cast)

    def _ask(self, agent: Agent, task: str, notes: Notes | None, wishes: Prompt) -> Reply:
        """The record comes before all that varies, so that a server can reuse its work on it."""
        images: list[bytes] = []
        parts = [
            _fenced("example", f"{_shown(example.record, images)}\n\n{example.answer}")
            for example in agent.examples
        ]
        if agent.sees:
            parts.append(_fenced("record", _shown(agent.sees, images)))
        if notes:
            parts.append(_fenced("notes", "\n\n".join(f"From {who}: {text}" for who, text in notes.items())))
        parts.append("\n".join(filter(None, (agent.role, f"The question: {self.question.text}", task))))
        messages = Message("system", prompts.RULES), Message("user", "\n\n".join(parts), images=tuple(images))
        model = VISION_MODEL if images else LANGUAGE_MODEL
        return ask_model(self.run, replace(wishes, messages=messages), PURPOSE, model, agent.name)


def _wanting(key: str, shape: dict[str, Any]) -> Prompt:
    return Prompt((), schema=object_of(**{key: shape}), max_tokens=_CHOICE_TOKENS)


def _shown(record: Record, images: list[bytes]) -> str:
    """Its images are added to `images`."""
    sections = []
    for modality, exhibit in record.items():
        lines = [f"{prompts.TITLES[modality]}:", exhibit.legend, *exhibit.lines]
        if exhibit.png:
            images.append(exhibit.png)
            lines.append(prompts.ATTACHED.format(number=len(images)))
        sections.append("\n".join(filter(None, lines)))
    return "\n\n".join(sections)


def _fenced(tag: str, text: str) -> str:
    return f"<{tag}>\n{_TAG.sub('‹', defused(text).strip())}\n</{tag}>"
