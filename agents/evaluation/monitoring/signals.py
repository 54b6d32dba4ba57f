"""What monitoring says, and the thresholds past which it says so."""

from datetime import date
from typing import Literal

from msgspec import Struct

__all__ = ["Signal", "Thresholds"]


class Thresholds(Struct, frozen=True):
    """A signal needs a change that is both this large and unlikely to be chance."""

    shift: float = 0.75
    """The chance that a later value lies to one side of an earlier one. Unchanged, it is 0.5."""
    missing: float = 0.5
    """The fall in how often an input is there, as a share of what it was."""
    unusable: float = 0.1
    """The rise in the share of an input's results that cannot be used, or that are far out."""
    miscalibration: float = 1.5
    """The ratio of observed to predicted odds, either way."""
    auroc: float = 0.65
    overridden: float = 0.8
    complete: float = 0.9
    """The share of a period's predictions that need an outcome before it is judged."""
    significance: float = 1e-6
    """For inputs. It is so small because every input is tried at every point in time."""


class Signal(Struct, frozen=True, omit_defaults=True):
    level: Literal["alarm", "notice", "unknown"]
    """Past a threshold; changed, but seemingly without harm; or too little data to tell."""
    kind: str
    subject: str
    """A concept, a code, a section or a finding's id."""
    message: str
    since: date | None = None
    charts: int | None = None
    """When it seems to have begun, and how many charts there have been from then on."""
