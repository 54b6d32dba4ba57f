"""The whole settings file, and what holds for every tenant of an installation."""

from pathlib import Path
from typing import Annotated, Literal

import platformdirs
from pydantic import AfterValidator, Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from cds_service.settings.fields import BaseUrl, Table, overlaid
from cds_service.settings.services import Imaging, Knowledge, Llm, Mcp, OutsideServices, Speech
from cds_service.settings.site import Ehr, SiteOptions

QUEUES = ("agents", "imaging")


class Jobs(Table):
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
    next_record_key: SecretStr | None = Field(None, min_length=32)
    metrics_token: SecretStr | None = Field(None, min_length=16)
    log_format: Literal["auto", "json", "text"] = "auto"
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
