"""A site's own calibration of a model: what is stored, and how it is applied. It needs no numpy."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Literal, Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agents.core.context import Asset, Context
from agents.core.errors import CheckFailed
from agents.core.finding import Driver, Probability
from agents.core.run import Request, Run
from agents.core.trajectory import AssetUsed, ToolCalled

__all__ = [
    *("CALIBRATIONS", "FORMAT", "Calibration", "Calibrations", "Combiner", "Comparison", "Curve", "Figure"),
    *("Head", "Held", "Verdict", "calibration_for", "calibration_used", "expit", "logit", "pinned"),
    *("provenance", "recalibrated", "spread", "terms_of", "versions_used"),
]

FORMAT = 1

Verdict = Literal["better", "unclear", "worse"]

_PREFIX = "calibration:"
_UNFIT = "unapplied-calibration:"
_Z_95 = 1.96
_LEAST = 0.0001


class Figure(Struct, frozen=True):
    """A measurement with its 95% interval."""

    value: float
    low: float
    high: float


class Comparison(Struct, frozen=True):
    """Before and after for one group, each patient scored by a fit that had not seen them."""

    group: str
    patients: int
    events: int
    """Patients with the outcome."""
    observed: float
    before: dict[str, Figure]
    after: dict[str, Figure]
    """Like `before`: auroc, ece, brier, and the mean probability."""
    gain: Figure
    """The fall in Brier score."""

    @property
    def verdict(self) -> Verdict:
        return "better" if self.gain.low > 0 else "worse" if self.gain.value < 0 else "unclear"


class Curve(Struct, frozen=True):
    """A logistic regression whose terms are an intercept, a model's log odds, and perhaps others."""

    weights: tuple[float, ...]
    covariance: tuple[tuple[float, ...], ...]
    base_rates: tuple[tuple[float, float], ...]
    """The share with the outcome at each ICU hour. For a model that knows no hour there is one."""

    @property
    def slope(self) -> float:
        return self.weights[1]

    def probability(self, terms: Sequence[float], spread: float = 0.0, hour: float = 0.0) -> Probability:
        """`spread` is the standard error of the model's own log odds. The interval adds the curve's."""
        centre = sum(weight * term for weight, term in zip(self.weights, terms, strict=True))
        variance = (self.slope * spread) ** 2 + sum(
            a * self.covariance[i][j] * b for i, a in enumerate(terms) for j, b in enumerate(terms)
        )
        margin = _Z_95 * math.sqrt(max(variance, 0))
        value, low, high = (_kept(round(expit(centre + side * margin), 4)) for side in (0, -1, 1))
        return Probability(value, low, high, self._base_rate(hour))

    def scaled(self, drivers: Iterable[Driver]) -> tuple[Driver, ...]:
        """The model's drivers, with their effects on this curve's log odds."""
        return tuple(replace(driver, effect=round(driver.effect * self.slope, 2)) for driver in drivers)

    def _base_rate(self, hour: float) -> float:
        for (start, first), (end, last) in pairwise(self.base_rates):
            if hour <= end:
                return round(first + (last - first) * max(hour - start, 0) / (end - start), 4)
        return self.base_rates[-1][1]


class Head(Struct, frozen=True):
    """From one source's features to calibrated log odds. For an agent's score, this is its calibrator."""

    intercept: float
    weights: dict[str, float]
    base_rate: float
    source_version: str = ""
    """Of the models and prompts that made the features."""

    def log_odds(self, features: Mapping[str, float]) -> float:
        return self.intercept + sum(self.weights.get(name, 0.0) * x for name, x in features.items())


class Combiner(Struct, frozen=True):
    """The fusion of the ICU model with one set of sources, for patients who have them all."""

    sources: tuple[str, ...]
    curve: Curve
    gain: Figure
    """The fall in Brier score from the ICU model alone, recalibrated on the same patients."""
    gains: dict[str, Figure]
    """For each source, the fall from the fusion without it."""

    @property
    def earned(self) -> bool:
        """Whether it, and every source in it, improved results on held-out patients beyond chance."""
        return self.gain.low > 0 and all(s in self.gains and self.gains[s].low > 0 for s in self.sources)


class Calibration(Struct, frozen=True, kw_only=True):
    """It holds no patient data."""

    model: str
    """A finding's id, or "fusion:" and one."""
    base: str
    """The version of the model that it corrects. It is applied to no other."""
    patients: int
    events: int
    method: str
    verdict: Verdict
    comparisons: tuple[Comparison, ...]
    notes: tuple[str, ...] = ()
    """Who and what was left out, and why."""
    curves: dict[str, Curve] = {}
    """By chest label; otherwise one, under the model's name."""
    heads: dict[str, Head] = {}
    combiners: tuple[Combiner, ...] = ()
    version: str = ""
    """A digest of all the rest."""

    def sealed(self) -> "Calibration":
        """With its version."""
        content = msgspec.json.encode(replace(self, version=""), order="sorted")
        return replace(self, version=hashlib.sha256(content).hexdigest()[:12])

    def apply(self, shipped: Probability, hour: float | None = None) -> Probability:
        """An ICU model's estimate needs the hours of the stay that it used."""
        return self.curves[self.model].probability(terms_of(shipped.value, hour), spread(shipped), hour or 0)


class Calibrations(Protocol):
    """One tenant's. Both methods raise CheckFailed if they cannot be read."""

    @property
    def version(self) -> str: ...

    def in_force(self) -> Mapping[str, str]:
        """Versions, by model."""

    def get(self, model: str, version: str) -> Calibration: ...


class Held:
    """Calibrations in memory, all of them in force."""

    version = "held"

    def __init__(self, *calibrations: Calibration) -> None:
        self._by_model = {calibration.model: calibration for calibration in calibrations}

    def in_force(self) -> Mapping[str, str]:
        return {model: calibration.version for model, calibration in self._by_model.items()}

    def get(self, model: str, version: str) -> Calibration:
        if self.in_force().get(model) != version:
            raise CheckFailed(f"The site's calibration {version} of {model} was not found.")
        return self._by_model[model]


CALIBRATIONS: Asset[Calibrations] = Asset("calibrations", Held)


def calibration_for(run: Run, model: str, base: str) -> Calibration | None:
    """The calibration that this run is to apply, noted in its versions. Raises CheckFailed."""
    found = _chosen(run, model)
    if found is None:
        return None
    if (name := (_PREFIX if found.base == base else _UNFIT) + model) not in run.versions:
        run.versions[name] = found.version
        run.trajectory.append(AssetUsed(name, found.version))
    return found if found.base == base else None


def pinned(run: Run, *models: str) -> Request:
    """For a slow run: a request that names the versions of these models that are in force now."""
    in_force = run.context.get(CALIBRATIONS).in_force()
    return Request(calibrations={model: in_force[model] for model in models if model in in_force})


def recalibrated(
    run: Run, calibration: Calibration, shipped: Probability, hour: float | None = None
) -> Probability:
    """Like `Calibration.apply`, as a step of the trajectory."""
    local = calibration.apply(shipped, hour)
    given = {"calibration": f"{calibration.model} {calibration.version}", "shipped": shipped.value}
    arguments = given | ({"hour": hour} if hour else {})
    run.trajectory.append(ToolCalled("recalibrate", arguments, 0.0, msgspec.to_builtins(local)))
    return local


def provenance(run: Run, model: str, base: str) -> list[str]:
    """What a card says of where its probability was calibrated and validated."""
    found, validated = _chosen(run, model), model in run.context.site.validated_models
    if found and found.base == base:
        note = f"Recalibrated at this site on {found.patients:,} patients (version {found.version})."
        return [note] if validated else [note, "This model is not validated at this site."]
    if found:
        return ["This model is not validated at this site: its calibration here was for another version."]
    return [] if validated else ["This model is not validated at this site."]


def versions_used(versions: Mapping[str, str]) -> dict[str, str]:
    """From a run's versions, what a Request needs to apply the same calibrations again."""
    return {name.partition(":")[2]: v for name, v in versions.items() if name.startswith((_PREFIX, _UNFIT))}


def calibration_used(context: Context, versions: Mapping[str, str], model: str) -> Calibration | None:
    """The one that a stored run applied, whatever is in force now. Raises CheckFailed."""
    version = versions.get(_PREFIX + model)
    return context.get(CALIBRATIONS).get(model, version) if version else None


def terms_of(score: float, hour: float | None = None) -> list[float]:
    """What a recalibration is linear in. Who is still in an ICU changes by the hour, so its level may too."""
    return [1.0, logit(score), *([] if hour is None else [(hour - 30) / 18])]


def spread(probability: Probability) -> float:
    """The standard error of its log odds."""
    return (logit(probability.high) - logit(probability.low)) / (2 * _Z_95)


def logit(probability: float) -> float:
    return math.log(_kept(probability) / (1 - _kept(probability)))


def expit(log_odds: float) -> float:
    return 1 / (1 + math.exp(-min(max(log_odds, -30), 30)))


def _kept(probability: float) -> float:
    return min(max(probability, _LEAST), 1 - _LEAST)


def _chosen(run: Run, model: str) -> Calibration | None:
    """What is in force is asked once, so that an activation cannot divide a run."""
    source = run.context.get(CALIBRATIONS)
    if (versions := run.request.calibrations) is None:
        run.request = replace(run.request, calibrations=(versions := dict(source.in_force())))
    return source.get(model, versions[model]) if model in versions else None
