"""A tenant's calibrations as its pipelines see them. Every process follows the database by itself."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from agents.core.errors import BadSetting, CheckFailed
from agents.risk.calibration import Calibration
from cds_service.database_access import DatabaseAccess

if TYPE_CHECKING:
    from cds_service.store.calibrations import CalibrationStore

__all__ = ["FRESH_SECONDS", "SiteCalibrations"]

log = logging.getLogger(__name__)

T = TypeVar("T")

FRESH_SECONDS = 2.0
"""How long an answer about what is in force is used before the database is asked again."""


@dataclass(eq=False)
class SiteCalibrations:
    """Reads nothing until a model that can be calibrated has run, and never creates a database."""

    access: DatabaseAccess
    tenant: str
    clock: Callable[[], float] = time.monotonic
    version = "stored"
    _in_force: tuple[float, Mapping[str, str]] = (-math.inf, {})
    _loaded: dict[tuple[str, str], Calibration] = field(default_factory=dict)

    def in_force(self) -> Mapping[str, str]:
        if (now := self.clock()) - self._in_force[0] >= FRESH_SECONDS:
            self._in_force = now, self._read(lambda store: store.in_force(self.tenant)) or {}
        return self._in_force[1]

    def get(self, model: str, version: str) -> Calibration:
        if (model, version) not in self._loaded:
            if (found := self._read(lambda store: store.get(self.tenant, model, version))) is None:
                raise CheckFailed(f"The site's calibration {version} of {model} was not found.")
            self._loaded[model, version] = found
        return self._loaded[model, version]

    def _read(self, question: Callable[["CalibrationStore"], T]) -> T | None:
        """To fall back to the shipped model would show a probability that the site knows to be wrong."""
        settings, lent = self.access.settings, self.access.lent
        if not (lent or settings.database_url or (settings.data_dir / "chartside.db").exists()):
            return None
        from cds_service.store.calibrations import CalibrationStore
        from cds_service.store.database import StoreUnavailable
        from cds_service.store.formats import Unreadable

        try:
            with self.access.opened() as database:
                store = CalibrationStore(database)
                return question(store) if lent or store.exists() else None
        except (BadSetting, StoreUnavailable, Unreadable) as error:
            log.error("The calibrations of %s cannot be read. %s", self.tenant, error)
            raise CheckFailed(
                "No risk was given, because the site's calibration could not be read."
            ) from None
