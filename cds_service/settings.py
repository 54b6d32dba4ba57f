"""What an operator can set. docs/configure/README.md describes each."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import platformdirs
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    SecretStr,
    StringConstraints,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from agents.core.model import ModelOptions, WireProtocol
from cds_service.addresses import base_url, is_loopback_url
from fhir_adapter.sections import Section

LOCAL = "local"
"""The tenant of the command line and of `--no-auth`."""

QUEUES = ("agents", "imaging")

_SHARED_ISSUERS = ("https://cds-hooks.cerner.com",)
_MODEL = ModelOptions()
_OWN_FIELDS = {"model", "messages", "tools", "stream", "n", "max_tokens", "max_completion_tokens"} | {
    "truncate_prompt_tokens"  # with which vLLM would cut a prompt silently
}


def origin(url: str) -> str:
    """A browser origin, as browsers spell it. Raises ValueError."""
    if urlsplit(normal := base_url(url)).path:
        raise ValueError("an origin has no path, as in https://ehr.example.org")
    return normal


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("it must be an IANA time zone, such as America/Chicago") from None


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("it must be the name of the variable that holds the key, not the key")
    return name


BaseUrl = Annotated[str, AfterValidator(base_url)]
Hours = Annotated[float, Field(ge=0, le=24 * 3660)]
DailyTokens = Annotated[int, Field(ge=0, le=10**15)]
ModelName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
VariableName = Annotated[str, AfterValidator(_variable)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class FindingOptions(_Table):
    mode: Literal["on", "silent", "off"] = "on"
    thresholds: dict[str, Any] = {}


class QuietHours(_Table):
    """How long an answered card stays away, by the finding's severity."""

    critical: Hours = 24
    warning: Hours = 24
    info: Hours = 24 * 30


class SiteOptions(_Table):
    """Set at the top of the file for every site, or inside an [[ehr]] for that one."""

    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    silent: bool = False
    max_cards: int = Field(5, ge=1)
    quiet_hours: QuietHours = QuietHours()
    deadline_seconds: float = Field(2.0, gt=0, le=120)
    unsupported: tuple[Section, ...] = ()
    code_maps: tuple[Path, ...] = ()
    drug_tables: tuple[Path, ...] = ()
    workflows: tuple[Path, ...] = ()
    icu_codes: tuple[str, ...] = ()
    validated_models: tuple[str, ...] = ()
    findings: dict[str, FindingOptions] = {}
    smart_client_id: ModelName | None = None
    smart_client_secret_env: VariableName | None = None
    smart_key_file: Path | None = None
    smart_scopes: tuple[str, ...] = ()
    smart_minutes: float = Field(30, ge=1, le=12 * 60)
    frame_ancestors: tuple[Annotated[str, AfterValidator(origin)], ...] = ()

    @field_validator("findings", mode="before")
    @classmethod
    def _ids_have_hyphens(cls, findings: Any) -> Any:
        """Environment variables can only spell critical-lab as CRITICAL_LAB."""
        if not isinstance(findings, dict):
            return findings
        merged: dict[str, Any] = {}
        for name in sorted(findings, key=lambda name: "_" in name):
            merged = overlaid(merged, {name.replace("_", "-"): findings[name]})
        return merged

    @field_validator("unsupported")
    @classmethod
    def _patient_is_essential(cls, sections: tuple[Section, ...]) -> tuple[Section, ...]:
        if "patient" in sections or {"vitals", "labs"} <= set(sections):
            raise ValueError("nothing can be assessed without the patient, and vitals or labs")
        return sections


class DicomwebServer(_Table):
    url: BaseUrl
    token_env: str | None = None


class Ehr(SiteOptions):
    """One trusted client, and one tenant."""

    name: str
    issuer: str = Field(min_length=1)
    tenant: str | None = None
    jwks_url: str | None = None
    jwks_file: Path | None = None
    fhir_servers: tuple[BaseUrl, ...] = ()
    allow_http: bool = False
    cors_origins: tuple[Annotated[str, AfterValidator(origin)], ...] = ()
    audiences: tuple[str, ...] = ()
    api_key_env: str | None = None
    fhir_token_env: str | None = None
    dicomweb_servers: tuple[DicomwebServer, ...] = ()
    daily_tokens: DailyTokens | None = None

    @field_validator("name")
    @classmethod
    def _name_is_plain(cls, name: str) -> str:
        if name == LOCAL or not re.fullmatch(r"\w[\w .-]{0,63}", name):
            raise ValueError(
                f"it must be up to 64 letters, digits, spaces, dots or hyphens, and not {LOCAL!r}"
            )
        return name

    @model_validator(mode="after")
    def _can_be_trusted(self) -> Self:
        if (self.jwks_url is None) == (self.jwks_file is None):
            raise ValueError("give its public keys as either jwks_url or jwks_file")
        if self.issuer.rstrip("/") in _SHARED_ISSUERS and self.tenant is None:
            raise ValueError("many hospitals share that issuer, so set tenant to this one's id")
        for url in filter(None, (self.jwks_url, *self.fhir_servers)):
            scheme = urlsplit(url).scheme
            if scheme != "https" and not (scheme == "http" and (self.allow_http or is_loopback_url(url))):
                raise ValueError(f"{url} is not https; on a private network, set allow_http = true")
        return self


class Llm(_Table):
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
    extra_body: dict[str, JsonValue] = {}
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


class Speech(_Table):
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


class Mcp(_Table):
    allow_phi: bool = False


class Imaging(_Table):
    backend: Literal["torchxrayvision", "stand-in"] = "torchxrayvision"
    allow_stand_in: bool = False
    weights_dir: Path | None = None
    weights_sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$")
    download: bool = True


class Knowledge(_Table):
    embeddings: bool = True
    embedding_model: str = Field("Xenova/all-MiniLM-L6-v2", pattern=r"^\w[\w.-]*/\w[\w.-]*$")
    model_dir: Path | None = None
    download: bool = True


class OutsideService(_Table):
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


class OutsideServices(_Table):
    pubmed: PubMed = PubMed()
    openfda: KeyedService = KeyedService()
    medlineplus: OutsideService = OutsideService()
    nhs: KeyedService = KeyedService()
    searxng: Searxng = Searxng()
    rxnav: OutsideService = OutsideService()


class Jobs(_Table):
    max_queued: int = Field(1000, ge=1)
    max_attempts: int = Field(3, ge=1)
    time_limit_seconds: float = Field(300, gt=0)
    lease_seconds: float = Field(20, ge=1)
    retry_seconds: float = Field(5, gt=0)


class Settings(BaseSettings, SiteOptions):
    model_config = SettingsConfigDict(
        env_prefix="CHARTSIDE_", env_nested_delimiter="__", env_ignore_empty=True, extra="forbid", frozen=True
    )

    data_dir: Annotated[Path, AfterValidator(Path.expanduser)] = Field(
        default_factory=lambda: platformdirs.user_data_path("chartside")
    )
    public_url: BaseUrl | None = None
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    record_key: SecretStr | None = Field(None, min_length=32)
    max_body_mb: float = Field(64, gt=0)
    max_resources: int = Field(100_000, ge=1)
    max_calls_per_server: int = Field(32, ge=1)
    ehr: tuple[Ehr, ...] = ()
    imaging: Imaging = Imaging()
    jobs: Jobs = Jobs()
    knowledge: Knowledge = Knowledge()
    outside: OutsideServices = OutsideServices()
    llm: Llm | None = None
    speech: Speech | None = None
    mcp: Mcp = Mcp()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @field_validator("broker_url")
    @classmethod
    def _broker_is_redis(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("redis://", "rediss://")):
            raise ValueError("it must be a Redis URL, such as redis://127.0.0.1:6379/0")
        return url

    @field_validator("ehr")
    @classmethod
    def _tenants_are_distinct(cls, entries: tuple[Ehr, ...]) -> tuple[Ehr, ...]:
        for index, entry in enumerate(entries):
            for other in entries[:index]:
                if entry.name == other.name:
                    raise ValueError(f"two entries are named {entry.name!r}")
                if (entry.issuer, entry.tenant) == (other.issuer, other.tenant):
                    raise ValueError(
                        f"{other.name!r} and {entry.name!r} share an issuer; give each its tenant"
                    )
        return entries

    @property
    def weights_dir(self) -> Path:
        return self.imaging.weights_dir or self.data_dir / "weights"

    def daily_tokens_of(self, tenant: str) -> int:
        own = next((ehr.daily_tokens for ehr in self.ehr if ehr.name == tenant), None)
        return own if own is not None else self.llm.daily_tokens if self.llm else 0

    def options_of(self, ehr: Ehr | None) -> SiteOptions:
        """The site options at the top of the file, overlaid with an [[ehr]]'s own."""
        names = set(SiteOptions.model_fields)
        own = ehr.model_dump(include=names, exclude_unset=True) if ehr else {}
        return SiteOptions.model_validate(overlaid(self.model_dump(include=names), own))


def overlaid(under: Any, over: Any) -> Any:
    """Tables merge key by key; anything else is replaced."""
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: overlaid(under.get(key), value) for key, value in over.items()}
