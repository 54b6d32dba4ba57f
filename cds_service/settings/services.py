"""The settings of the models and services that Chartside calls."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from agents.core.model import ModelOptions, WireProtocol
from cds_service.addresses import is_loopback_url
from cds_service.settings.fields import BaseUrl, DailyTokens, ModelName, Table, VariableName

_MODEL = ModelOptions()
_OWN_FIELDS = {"model", "messages", "tools", "stream", "n", "max_tokens", "max_completion_tokens"} | {
    "truncate_prompt_tokens"  # with which vLLM would cut a prompt silently
}


class Llm(Table):
    base_url: BaseUrl
    model: ModelName
    api_key_env: VariableName | None = None
    api_version: str | None = Field(None, pattern=r"^[\w.-]+$")
    protocol: WireProtocol = _MODEL.protocol
    allow_phi: bool = False
    trajectories: int = Field(_MODEL.trajectories, ge=1, le=32)
    max_steps: int = Field(_MODEL.max_steps, ge=1)
    max_tokens: int = Field(_MODEL.max_tokens, ge=1)
    max_seconds: float = Field(_MODEL.max_seconds, gt=0, le=24 * 3600)
    max_result_characters: int = Field(_MODEL.max_result_characters, ge=200)
    max_reply_tokens: int = Field(4096, ge=1, le=10**6)
    context_tokens: int | None = Field(None, ge=512)
    daily_tokens: DailyTokens = 5_000_000
    extra_body: dict[str, JsonValue] = Field({})
    vision_model: ModelName | None = None
    vision_base_url: BaseUrl | None = None
    vision_api_key_env: VariableName | None = None

    @field_validator("base_url", "vision_base_url", mode="before")
    @classmethod
    def _is_not_a_whole_request(cls, url: Any) -> Any:
        """Providers' pages show the URL of a request, and that is what gets pasted."""
        if isinstance(url, str) and "api-version=" in url:
            raise ValueError("end it before /chat/completions, and give the version as api_version")
        return url.strip().rstrip("/").removesuffix("/chat/completions") if isinstance(url, str) else url

    @field_validator("extra_body")
    @classmethod
    def _leaves_the_request_alone(cls, extra: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := sorted(extra.keys() & _OWN_FIELDS):
            raise ValueError(f"it cannot set {', '.join(taken)}")
        return extra

    @model_validator(mode="after")
    def _vision_is_named(self) -> Self:
        if not self.vision_model and (self.vision_base_url or self.vision_api_key_env):
            raise ValueError("set vision_model too")
        return self


class Speech(Table):
    base_url: BaseUrl
    model: ModelName = "whisper-1"
    api_key_env: VariableName | None = None
    api_version: str | None = Field(None, pattern=r"^[\w.-]+$")
    allow_phi: bool = False
    timeout_seconds: float = Field(120, gt=0, le=3600)

    @field_validator("base_url", mode="before")
    @classmethod
    def _is_not_a_whole_request(cls, url: Any) -> Any:
        return url.strip().rstrip("/").removesuffix("/audio/transcriptions") if isinstance(url, str) else url


class Mcp(Table):
    allow_phi: bool = False


class Imaging(Table):
    backend: Literal["torchxrayvision", "stand-in"] = "torchxrayvision"
    allow_stand_in: bool = False
    weights_dir: Path | None = None
    weights_sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$")
    download: bool = True


class Knowledge(Table):
    embeddings: bool = True
    embedding_model: str = Field("Xenova/all-MiniLM-L6-v2", pattern=r"^\w[\w.-]*/\w[\w.-]*$")
    model_dir: Path | None = None
    download: bool = True


class OutsideService(Table):
    enabled: bool = False
    base_url: BaseUrl | None = None
    timeout_seconds: float = Field(10, gt=0, le=120)
    cache_hours: float = Field(24, ge=0, le=24 * 7)  # the NHS allows no longer
    max_mb: float = Field(16, gt=0, le=100)
    requests_per_minute: int | None = Field(None, ge=1)


class KeyedService(OutsideService):
    api_key_env: str | None = None

    @model_validator(mode="after")
    def _key_is_not_exposed(self) -> Self:
        url = self.base_url or ""
        if self.api_key_env and url.startswith("http:") and not is_loopback_url(url):
            raise ValueError("its key would be sent in the clear, so base_url must be https")
        return self


class PubMed(KeyedService):
    email: str | None = None


class Searxng(OutsideService):
    sites: tuple[Annotated[str, Field(pattern=r"^[a-z0-9-]+(\.[a-z0-9-]+)*$")], ...] = ()
    fetch_pages: bool = True

    @model_validator(mode="after")
    def _has_an_address(self) -> Self:
        if self.enabled and not self.base_url:
            raise ValueError("set base_url to your own SearXNG; there is no default")
        return self


class OutsideServices(Table):
    pubmed: PubMed = PubMed()
    openfda: KeyedService = KeyedService()
    medlineplus: OutsideService = OutsideService()
    nhs: KeyedService = KeyedService()
    searxng: Searxng = Searxng()
    rxnav: OutsideService = OutsideService()
