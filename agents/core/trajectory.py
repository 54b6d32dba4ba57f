"""A Trajectory is the append-only list of typed steps that led to a run's findings."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

from msgspec import Struct

from agents.core.model import ModelOptions, Reply
from fhir_adapter.sections import Gap, Section

Outcome = Literal["found", "nothing-found", "not-assessed", "failed", "off"]
CallOutcome = Literal["result", "missing", "refused", "failed"]
"""`refused` is the caller's fault, and `failed` the tool's."""


class _Step(Struct, frozen=True, omit_defaults=True, tag_field="step"):
    pass


class ChartRead(_Step, frozen=True, tag="chart"):
    """What the run had to work on. The Chart itself is stored beside the trajectory."""

    counts: dict[str, int]
    gaps: dict[Section, Gap]
    set_aside: dict[str, int]


class AssetUsed(_Step, frozen=True, tag="asset"):
    """A model or table was used."""

    name: str
    version: str


class ToolCalled(_Step, frozen=True, tag="tool"):
    tool: str
    arguments: dict[str, Any]
    """All but the chart, and assets by their version."""
    milliseconds: float
    result: Any = None
    error: str | None = None


class CheckEnded(_Step, frozen=True, tag="check"):
    """It follows the steps that the check took."""

    check: str
    outcome: Outcome
    milliseconds: float = 0.0
    keys: tuple[str, ...] = ()
    reason: str | None = None


class SlowLaneAsked(_Step, frozen=True, tag="slow-lane"):
    """What a fast run learnt of a slow pipeline's work on this chart."""

    pipeline: str
    state: str
    job: str | None = None
    trajectory: str | None = None
    """The slow run whose findings were taken, which is an earlier one unless the state is "done"."""


class ModelTurn(_Step, frozen=True, tag="model"):
    purpose: str
    milliseconds: float
    told: tuple[str, ...]
    """The messages since the model last spoke, without images."""
    reply: Reply | None = None
    error: str | None = None
    too_long: bool = False
    agent: str = ""
    """In a strategy, whose turn it was, such as "judge". The name is never one that a model wrote."""


class WorkupBegan(_Step, frozen=True, tag="workup"):
    """With the turns that follow, it is all that a replay needs."""

    workflow: dict[str, Any]
    tools: tuple[str, ...]
    """Those of the workflow's that were available."""
    options: ModelOptions


class AttemptBegan(_Step, frozen=True, tag="attempt"):
    """One of a workup's several trajectories. The steps up to the next one are its own."""

    number: int
    strategy: str


class ToolAnswered(_Step, frozen=True, tag="result"):
    """A model's call, and what it was told."""

    tool: str
    arguments: dict[str, Any]
    outcome: CallOutcome
    text: str
    ref: str = ""
    """What a claim cites it as, such as "R2". Errors have none."""
    given: bool = False
    """Whether the workflow made the call, and not the model."""


class Objection(Struct, frozen=True):
    """Something that a model wrote, and why no clinician is shown it."""

    text: str
    why: str


class AnswerChecked(_Step, frozen=True, tag="grounding"):
    claimed: int
    withheld: tuple[Objection, ...]


class Voted(_Step, frozen=True, tag="vote"):
    ballots: tuple[str | None, ...]
    """Each trajectory's leading code or short answer; None if it had none."""
    chosen: int


class StrategyBegan(_Step, frozen=True, tag="strategy"):
    """One of AgentRx's ways to put a question to one agent or several."""

    strategy: str
    task: str
    """An outcome to forecast, or a workflow."""
    modalities: tuple[str, ...]
    limits: dict[str, int]
    left_out: dict[str, str] = {}
    """Why, for each modality that the chart has and no agent is shown."""


class Polled(_Step, frozen=True, tag="poll"):
    """Where a strategy's agents stood at the end of a round."""

    round: int
    agents: tuple[str, ...]
    positions: tuple[float | str | None, ...]
    """A score, a checked code or short answer, "approves" or "objects". None if the agent had none."""
    agreed: bool | None = None
    """None for a lone agent."""


Step = (
    ChartRead
    | AssetUsed
    | ToolCalled
    | CheckEnded
    | SlowLaneAsked
    | ModelTurn
    | WorkupBegan
    | AttemptBegan
    | ToolAnswered
    | AnswerChecked
    | Voted
    | StrategyBegan
    | Polled
)


class Trajectory:
    """Steps can be added and read, and nothing else. `watch` is told of each as it is added."""

    def __init__(self, watch: Callable[[Step], None] | None = None) -> None:
        self._watch = watch
        self._steps: list[Step] = []

    def append(self, step: Step) -> None:
        self._steps.append(step)
        if self._watch:
            self._watch(step)

    def __iter__(self) -> Iterator[Step]:
        return iter(self._steps)

    def __len__(self) -> int:
        return len(self._steps)
