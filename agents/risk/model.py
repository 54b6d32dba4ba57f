"""The fitted ICU models: how they turn features into probabilities, and how they are stored."""

import gzip
import hashlib
import zlib
from array import array
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from agents.evaluation.metrics import Scores
from agents.risk.ensemble import Basis, Ensemble
from agents.risk.features import FEATURES_VERSION, Array

__all__ = [
    *("BadModel", "Calibrated", "Estimates", "Evaluation", "IcuModel", "Predictor", "Record"),
    *("calibration_terms", "load_model", "save_model"),
]

_FORMAT = 1
_Z_95 = 1.96


class BadModel(ValueError):
    """A model file cannot be used."""


class Estimates(NamedTuple):
    """One probability for each stay, with its 95% interval."""

    value: Array
    low: Array
    high: Array


def calibration_terms(scores: Array, hours: Array) -> list[Array]:
    """What calibration is linear in: both its slope and its intercept change with the hour."""
    lateness = (hours - 30) / 18 + np.zeros(scores.shape)
    return [scores, lateness, scores * lateness]


class Calibrated(Struct, frozen=True):
    ensemble: Ensemble
    calibration: list[float]
    """An intercept, then a weight for each of the calibration terms."""

    def log_odds(self, x: Array, expanded: Array) -> Array:
        """Calibrated log odds, stays by members. The first feature is the hour."""
        return self._calibrated(self.ensemble.scores(x, expanded), x[:, :1])

    def log_odds_and_variants(self, x: Array, expanded: Array, few: int) -> tuple[Array, Array]:
        """The first stay's `log_odds`, and the first few members' mean for each of the stays."""
        first, variants = self.ensemble.scores_and_variants(x, expanded, few)
        return self._calibrated(first, x[:1, :1]), self._calibrated(variants, x[:, :1]).mean(axis=1)

    def _calibrated(self, scores: Array, hours: Array) -> Array:
        intercept, *weights = self.calibration
        terms = zip(weights, calibration_terms(scores, hours), strict=True)
        return np.asarray(sum(weight * term for weight, term in terms) + intercept)


class Predictor(Struct, frozen=True):
    """Severe illness lengthens a survivor's stay and shortens the others', so the two are modelled apart."""

    basis: Basis
    death: Calibrated
    long_if_survives: Calibrated
    long_if_dies: Calibrated

    def predict(self, x: Array) -> dict[str, Estimates]:
        """By finding id."""
        expanded, parts = self.basis.expand(x), (self.death, self.long_if_survives, self.long_if_dies)
        return _by_finding(*(part.log_odds(x, expanded) for part in parts))

    def explain(self, x: Array, few: int) -> dict[str, tuple[Estimates, Array]]:
        """By finding id: `predict` of the first stay, and rough log odds of it and of the rest, its variants.

        Those of a long stay are a survivor's.
        """
        expanded = self.basis.expand(x)
        death, deaths = self.death.log_odds_and_variants(x, expanded, few)
        long, longs = self.long_if_survives.log_odds_and_variants(x, expanded, few)
        found = _by_finding(death, long, self.long_if_dies.log_odds(x[:1], expanded[:1]))
        return {"icu-mortality": (found["icu-mortality"], deaths), "long-stay": (found["long-stay"], longs)}


def _by_finding(*parts: Array) -> dict[str, Estimates]:
    """From the members' log odds of death, of a survivor's long stay, and of the others'."""
    means = [part.mean(axis=1) for part in parts]
    return {
        "icu-mortality": _estimates(means[0], parts[0]),
        "long-stay": _estimates(_long_stay(*means), _long_stay(*parts)),
    }


def _expit(log_odds: Array) -> Array:
    probability: Array = 1 / (1 + np.exp(-np.minimum(np.maximum(log_odds, -30), 30)))
    return probability


def _long_stay(death: Array, if_survives: Array, if_dies: Array) -> Array:
    dies = _expit(death)
    probability = dies * _expit(if_dies) + (1 - dies) * _expit(if_survives)
    return np.log(probability / (1 - probability))


def _estimates(log_odds: Array, members: Array) -> Estimates:
    # Fits to random halves of the stays scatter about as much as fits to fresh data sets of the full size.
    margin = _Z_95 * members.std(axis=1, ddof=1)
    return Estimates(_expit(log_odds), _expit(log_odds - margin), _expit(log_odds + margin))


class Evaluation(Struct, frozen=True):
    """How a model did at one hour on stays that it was not fitted on."""

    method: str
    hour: int
    scores: Scores
    auroc_interval: tuple[float, float]
    coverage: float
    """The share of the stays for which it did not abstain."""


class Record(Struct, frozen=True):
    """Where one model came from, and how well it did."""

    outcome: str
    stays: int
    base_rate: float
    credits: list[str]
    """Of the training data, then of any data used for validation."""
    settings: dict[str, Any]
    evaluations: list[Evaluation]


class IcuModel(Struct, frozen=True, kw_only=True):
    format: int = _FORMAT
    features_version: int = FEATURES_VERSION
    version: str = ""
    """A digest of the file, set on loading."""
    records: dict[str, Record]
    """By finding id."""
    features: list[str]
    predictor: Predictor


class _Versions(Struct):
    format: int
    features_version: int


def save_model(model: IcuModel, path: Path) -> None:
    """As gzipped JSON."""
    content = msgspec.json.encode(msgspec.structs.replace(model, version=""), enc_hook=array.tolist)
    partial = path.with_name(path.name + ".partial")
    partial.write_bytes(gzip.compress(content, mtime=0))
    partial.replace(path)


def load_model(path: Path | None = None) -> IcuModel:
    """The model in a file; by default the shipped one. Raises BadModel."""
    return _read(path) if path else _shipped()


@cache
def _shipped() -> IcuModel:
    """One copy serves all tenants."""
    return _read(files("agents.risk").joinpath("models", "icu.json.gz"))


def _packed(_: type, numbers: Any) -> Any:
    """As lists, the trees' 700,000 numbers would take 20 MB."""
    try:
        return array("i", numbers)
    except (TypeError, OverflowError):
        return array("d", numbers)


def _read(source: Traversable) -> IcuModel:
    try:
        content = gzip.decompress(source.read_bytes())
        found = msgspec.json.decode(content, type=_Versions)
        if (found.format, found.features_version) != (_FORMAT, FEATURES_VERSION):
            raise BadModel(f"{source} is for another version of Chartside. Run `chartside train icu` again.")
        model = msgspec.json.decode(content, type=IcuModel, dec_hook=_packed)
    except (OSError, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise BadModel(f"{source} cannot be read as an ICU model: {error}") from None
    model.predictor.predict(np.zeros((1, len(model.features))))  # builds its arrays before the first request
    return msgspec.structs.replace(model, version=hashlib.sha256(content).hexdigest()[:12])
