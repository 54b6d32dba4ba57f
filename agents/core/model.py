"""A language model as pipelines and tools see it."""

from typing import Any, Literal, Protocol

from msgspec import Struct

from agents.core.context import Asset, Context
from agents.core.errors import CheckFailed, NotAssessed

WireProtocol = Literal["tools", "tokens", "react", "compact"]

NO_MODEL = "No language model is configured. Set base_url and model under [llm]."


class NoModel(NotAssessed):
    """None is configured, or it may not be sent patient data. The message says what to set."""


class ModelFailed(CheckFailed):
    """The model gave no reply. The message is for a clinician, and never quotes the endpoint."""


class TooLong(ModelFailed):
    """The prompt does not fit in the model's context."""


class ToolRequest(Struct, frozen=True):
    id: str
    name: str
    arguments: str
    """As the model wrote them, which may not be JSON."""


class Message(Struct, frozen=True, omit_defaults=True):
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    calls: tuple[ToolRequest, ...] = ()
    """An assistant's native tool calls."""
    call_id: str | None = None
    """The call that a tool message answers."""
    images: tuple[bytes, ...] = ()
    """PNGs, in a user's message."""


class ToolOffer(Struct, frozen=True):
    name: str
    description: str
    schema: dict[str, Any]


class Prompt(Struct, frozen=True):
    messages: tuple[Message, ...]
    tools: tuple[ToolOffer, ...] = ()
    """For native tool calls."""
    stop: tuple[str, ...] = ()
    """A wish, like the settings below: an endpoint that refuses one is asked again without it."""
    schema: dict[str, Any] | None = None
    """The JSON Schema that the reply should follow."""
    temperature: float = 0.0
    seed: int | None = None
    logprobs: bool = False
    alternatives: int = 0
    """With `logprobs`: how many of the likeliest tokens to report at each place."""
    max_tokens: int | None = None
    """A limit below the endpoint's own. It is lifted for a model that would spend it all on thinking."""


def object_of(**properties: Any) -> dict[str, Any]:
    """For a prompt: the JSON Schema of an object with just these keys."""
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


class Reply(Struct, frozen=True, omit_defaults=True):
    text: str = ""
    calls: tuple[ToolRequest, ...] = ()
    reasoning: str = ""
    """What a reasoning model thought first. It is recorded, and never acted on or shown."""
    cut: bool = False
    """Whether it ran into the limit on a reply's tokens."""
    tokens_in: int = 0
    tokens_out: int = 0
    """Estimated, like `tokens_in`, where the endpoint does not count."""
    model: str = ""
    """As the endpoint names it."""
    logprobs: tuple[tuple[str, float], ...] | None = None
    """Each token with its log-probability. None unless they were asked for and given."""
    alternatives: tuple[dict[str, float], ...] = ()
    """For each of those, the likeliest tokens in its place. Empty unless they were asked for and given."""


class ModelOptions(Struct, frozen=True):
    protocol: WireProtocol = "tools"
    trajectories: int = 1
    max_steps: int = 12
    """Model turns in one trajectory."""
    max_tokens: int = 200_000
    """In and out, over a whole run, like `max_seconds`."""
    max_seconds: float = 240
    max_result_characters: int = 6000
    """Of one tool's result, as the model is shown it."""


class LanguageModel(Protocol):
    @property
    def version(self) -> str: ...

    @property
    def options(self) -> ModelOptions: ...

    @property
    def unusable(self) -> str | None:
        """Why it may not be asked, as a sentence that says what to set. Calls nothing."""

    def complete(self, prompt: Prompt, seconds: float) -> Reply:
        """One reply within that time, retries included. Raises NoModel, TooLong or ModelFailed."""


class AbsentModel:
    version = "none"
    options = ModelOptions()

    def __init__(self, why: str = NO_MODEL) -> None:
        self.unusable = why

    def complete(self, prompt: Prompt, seconds: float) -> Reply:
        raise NoModel(self.unusable)


LANGUAGE_MODEL: Asset[LanguageModel] = Asset("language-model", AbsentModel)
VISION_MODEL: Asset[LanguageModel] = Asset(
    "vision-model", lambda: AbsentModel("No vision model is configured. Set vision_model under [llm].")
)


def has_model(context: Context) -> bool:
    return context.get(LANGUAGE_MODEL).unusable is None
