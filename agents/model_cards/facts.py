"""What each model's own file says of it. Nothing here loads torch, or knows of a tenant."""

import hashlib
import tomllib
from collections.abc import Callable, Mapping
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from agents.core.wording import listed
from agents.knowledge.chest_labels import CHEST_LABELS
from agents.knowledge.conditions.loading import CONDITIONS
from agents.knowledge.messages import emergency_model, intent_model
from agents.model_cards.card import Facts, Table
from agents.risk import dementia
from agents.risk.model import Evaluation, load_model
from agents.risk.variables import FIRST_HOUR, LAST_HOUR, VARIABLES, WINDOW_HOURS
from fhir_adapter.concepts import CONCEPTS
from imaging.chest import weights
from imaging.chest.heads import Heads
from imaging.screening.appearance import SHIPPED, Screen

__all__ = ["FACTS", "Installation"]

_OUTSIDE = "outside: "
_EXTERNAL = ("external_data", "external_tester", "external_process", "external_validity")
_MISCALIBRATED = 0.1
"""An ECE from which a card warns that the probability does not travel."""


class Installation(NamedTuple):
    """The settings that choose a model, and that are the same for all tenants."""

    chest_backend: str = "torchxrayvision"
    weights_dir: Path | None = None


def _icu(id: str, _: Installation) -> Facts:
    model = load_model()
    record = model.records[id]
    outside = [e for e in record.evaluations if e.method.startswith(_OUTSIDE)]
    inside = [e for e in record.evaluations if e not in outside]
    worst = max(outside, key=lambda e: e.scores.ece, default=None)
    travel = ""
    if worst and worst.scores.ece >= _MISCALIBRATED:
        predicted, observed = worst.scores.mean_probability, worst.scores.events / worst.scores.n
        travel = (
            f" At other hospitals it predicted {predicted:.0%} where {observed:.0%} happened (hour "
            f"{worst.hour}): recalibrate it before use."
        )
    values = {
        "outcome": record.outcome,
        "stays": record.stays,
        "base_rate": record.base_rate,
        "members": record.settings["members"],
        "first": FIRST_HOUR,
        "last": LAST_HOUR,
        "window": WINDOW_HOURS,
        "inputs": "; ".join(CONCEPTS[variable.name].label for variable in VARIABLES),
        "method": inside[0].method if inside else "",
        "outside": listed([credit.partition(",")[0] for credit in record.credits[1:]]),
        "travel": travel,
    }
    tables = {
        "validity": _icu_table("On stays that it was not fitted on", inside),
        "external_validity": _icu_table("At other hospitals", outside),
    }
    lacking = (*(() if inside else ("validity",)), *(() if outside else _EXTERNAL))
    return Facts(model.version, values, tables, tuple(record.credits), record, lacking)


def _icu_table(caption: str, evaluations: list[Evaluation]) -> Table:
    columns = ("Hour", "Stays", "AUROC (95% interval)", "AUPRC", "ECE", "Brier", "Predicted", "Observed")
    rows = (
        (
            f"{e.hour}",
            f"{e.scores.n:,}",
            _with_interval(e.scores.auroc, e.auroc_interval),
            *(f"{figure:.3f}" for figure in (e.scores.auprc, e.scores.ece, e.scores.brier)),
            f"{e.scores.mean_probability:.1%}",
            f"{e.scores.events / e.scores.n:.1%}",
            f"{e.coverage:.1%}",
        )
        for e in evaluations
    )
    return Table(caption, (*columns, "Answered"), tuple(rows))


def _dementia(_: Installation) -> Facts:
    model = dementia.load_model()
    names = ("cohort", "people", "cases", "visits", "base_rate", "ages", "lowest_mmse", "evaluation")
    record = {name: getattr(model, name) for name in names}
    values = record | {"years": dementia.YEARS}
    if (found := model.evaluation) is None:
        return Facts(model.version, values, {}, (model.credit,), record, ("validity", "group_validity"))

    def table(caption: str, groups: list[dementia.Calibration]) -> Table:
        rows = (
            (g.group, f"{g.visits:,}", f"{g.predicted:.1%}", f"{g.observed:.1%}", _or_dash(g.auroc))
            for g in groups
        )
        return Table(caption, ("Group", "Visits", "Predicted", "Observed", "AUROC"), tuple(rows))

    people = [g for g in found.calibration[1:] if g.auroc is not None]
    tables = {
        "validity": table("By predicted risk", [g for g in found.calibration if g not in people]),
        "group_validity": table("By sex and age", people),
    }
    values["auroc"] = _with_interval(found.auroc, found.auroc_interval)
    return Facts(model.version, values, tables, (model.credit,), record)


def _chest(installed: Installation) -> Facts:
    values = {"backend": installed.chest_backend, "network": weights.DENSENET, "labels": len(CHEST_LABELS)}
    return Facts(None, values)


def _stand_in(installed: Installation) -> Facts:
    """A site's own heads are fitted on its own images, so the card is always of those that ship."""
    path = weights.heads_path(None)
    record = Heads.load(path).record
    rows = (
        (
            CHEST_LABELS[label].name.capitalize(),
            f"{own.positives:,}",
            f"{own.auc:.2f}",
            *(("never flagged", "–") if own.operating_point >= 1 else ()),
            *((f"{own.sensitivity:.0%}", f"{own.false_flag_rate:.1%}") if own.operating_point < 1 else ()),
        )
        for label, own in record.labels.items()
    )
    replaced = weights.heads_path(installed.weights_dir) != path
    values = {
        "record": record,
        "encoder": weights.ENCODER,
        "labels": len(record.labels),
        "replaced": " This installation has heads of its own, which this card is not about." * replaced,
    }
    table = Table("By label", ("Label", "Positives", "AUC", "Found", "False flags"), tuple(rows))
    credit = (
        "ChestX-ray14, provided by the NIH Clinical Center. Its labels were mined from reports by Wang, "
        "Peng, Lu, Lu, Bagheri and Summers (CVPR 2017)."
    )
    return Facts(weights.stand_in_version(path), values, {"validity": table}, (credit,), record)


def _screen(_: Installation) -> Facts:
    return Facts(_digest(SHIPPED.read_bytes()), record=Screen.load(SHIPPED).limits)


def _intents(_: Installation) -> Facts:
    model = intent_model.shipped_model()
    record = {"intents": list(model.bias), "features": len(model.weights)}
    values = record | {"intents": listed(list(model.bias)), "count": len(model.bias), "credit": model.credit}
    return Facts(_digest(intent_model.MODEL_FILE.read_bytes()), values, record=record)


def _emergencies(_: Installation) -> Facts:
    model = emergency_model.shipped_model()
    record = {"threshold": model.threshold, "features": len(model.urgent.weights)}
    values = record | {"credit": model.credit}
    return Facts(_digest(emergency_model.MODEL_FILE.read_bytes()), values, record=record)


def _differential(_: Installation) -> Facts:
    known = CONDITIONS.load()
    record = {"conditions": len(known.conditions), "findings": len(known.findings)}
    return Facts(known.version, record, record=record)


def _clinical_text(_: Installation) -> Facts:
    content = files("agents.knowledge.text").joinpath("fitted.toml").read_bytes()
    record = {"terms": len(tomllib.loads(content.decode())["terms"])}
    return Facts(_digest(content), record, record=record)


def _no_record(_: Installation) -> Facts:
    return Facts()


def _with_interval(value: float, interval: tuple[float, float]) -> str:
    return f"{value:.3f} ({interval[0]:.3f}–{interval[1]:.3f})"


def _or_dash(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


FACTS: Mapping[str, Callable[[Installation], Facts]] = {
    "icu-mortality": partial(_icu, "icu-mortality"),
    "long-stay": partial(_icu, "long-stay"),
    "fusion": _no_record,
    "dementia-risk": _dementia,
    "chest-xray": _chest,
    "chest-stand-in": _stand_in,
    "chest-screen": _screen,
    "differential": _differential,
    "intents": _intents,
    "emergencies": _emergencies,
    "clinical-text": _clinical_text,
    "guideline-search": _no_record,
    "workup": _no_record,
}
