"""What a pipeline may know beyond the chart: the site's choices, and versioned models and tables."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, Protocol, TypeVar, cast

from msgspec import Struct


class Versioned(Protocol):
    @property
    def version(self) -> str: ...


V = TypeVar("V", bound=Versioned)


@dataclass(frozen=True)
class Asset(Generic[V]):
    """A model or table, and how to load the shipped one. A check gets it with `Run.use`."""

    name: str
    load: Callable[[], V]


class FindingSettings(Struct, frozen=True, omit_defaults=True):
    mode: Literal["on", "silent", "off"] = "on"
    """`silent` is run and recorded, but gets no card."""
    thresholds: dict[str, Any] = {}
    """Overrides for the fields of the check's thresholds."""


_DEFAULTS = FindingSettings()


class Site(Struct, frozen=True, omit_defaults=True):
    """One site's clinical settings. They are stored with every run, so that it can be repeated."""

    findings: dict[str, FindingSettings] = {}
    icu_codes: tuple[str, ...] = ()
    """Further marks of an ICU: "system|code", a bare code, or a reference such as "Location/micu"."""
    validated_models: tuple[str, ...] = ()
    """Finding ids whose model the site has validated on its own patients."""

    def of(self, finding_id: str) -> FindingSettings:
        return self.findings.get(finding_id) or _DEFAULTS


class Context:
    """Safe to share between threads. `assets` replaces shipped assets, by name."""

    def __init__(self, site: Site | None = None, assets: Mapping[str, Versioned] | None = None) -> None:
        self.site = site or Site()
        self._assets = dict(assets or {})
        self._lock = threading.Lock()

    def get(self, asset: Asset[V]) -> V:
        with self._lock:
            if asset.name not in self._assets:
                self._assets[asset.name] = asset.load()
            return cast(V, self._assets[asset.name])
