"""The settings of one hospital: its EHR, and how Chartside behaves there."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, Field, field_validator, model_validator

from cds_service.addresses import is_loopback_url
from cds_service.settings.fields import BaseUrl, DailyTokens, ModelName, Table, VariableName, origin, overlaid
from fhir_adapter.sections import Section

LOCAL = "local"
"""The tenant of the command line and of `--no-auth`."""

_SHARED_ISSUERS = ("https://cds-hooks.cerner.com",)

Hours = Annotated[float, Field(ge=0, le=24 * 3660)]
Rate = Annotated[float, Field(ge=0.001, le=10**6)]


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("it must be an IANA time zone, such as America/Chicago") from None


class FindingOptions(Table):
    mode: Literal["on", "silent", "off"] = "on"
    thresholds: dict[str, Any] = Field({})


class QuietHours(Table):
    """How long an answered card stays away, by the finding's severity."""

    critical: Hours = 24
    warning: Hours = 24
    info: Hours = 24 * 30


class RateLimits(Table):
    """What one tenant may ask of one server. Far above a hospital's needs: a refused hook shows no card."""

    hooks_per_second: Rate = 1000
    api_per_second: Rate = 500
    app_per_second: Rate = 200
    burst_seconds: float = Field(10, gt=0, le=3600)


class SiteOptions(Table):
    """Set at the top of the file for every site, or inside an [[ehr]] for that one."""

    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    silent: bool = False
    max_cards: int = Field(5, ge=1)
    quiet_hours: QuietHours = QuietHours()
    deadline_seconds: float = Field(2.0, gt=0, le=120)
    rate_limits: RateLimits = RateLimits()
    retention_days: int | None = Field(None, ge=1, le=36600)
    unsupported: tuple[Section, ...] = ()
    code_maps: tuple[Path, ...] = ()
    drug_tables: tuple[Path, ...] = ()
    workflows: tuple[Path, ...] = ()
    icu_codes: tuple[str, ...] = ()
    validated_models: tuple[str, ...] = ()
    findings: dict[str, FindingOptions] = Field({})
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


class DicomwebServer(Table):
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
