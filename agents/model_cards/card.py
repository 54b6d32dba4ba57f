"""A model card, laid out as the source attributes of ONC's HTI-1 rule, 45 CFR 170.315(b)(11)(iv)(B)."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from itertools import count
from typing import Any, NamedTuple

from msgspec import Struct

__all__ = ["ATTRIBUTES", "NOT_KNOWN", "Attribute", "Category", "Facts", "ModelCard", "Table", "write_card"]

NOT_KNOWN = "Not known."

ATTRIBUTES: Mapping[str, Mapping[str, str]] = {
    "Details and output": {
        "developer": "Developer and contact",
        "funding": "Funding",
        "output": "Output",
        "output_type": "Kind of output",
    },
    "Purpose": {
        "use": "Intended use",
        "population": "Intended patients",
        "users": "Intended users",
        "role": "Role in decisions",
    },
    "Cautions": {"avoid": "Where not to use it", "risks": "Known risks and limits"},
    "Development": {
        "training": "Training data, and who was left out",
        "demographics": "Demographic inputs",
        "representativeness": "Whom the training data represent",
        "relevance": "Relevance to the place of use",
    },
    "Fairness": {"fairness": "Approach to fairness", "bias": "Management of bias"},
    "External validation": {
        "external_data": "Data",
        "external_tester": "Who tested it",
        "external_representativeness": "Whom those data represent",
        "external_process": "Process",
    },
    "Performance": {
        "validity": "Validity on data from the training source",
        "group_validity": "Fairness on data from the training source",
        "external_validity": "Validity on external data",
        "external_group_validity": "Fairness on external data",
        "outcome_studies": "Studies of its effect on outcomes",
    },
    "Maintenance": {
        "monitoring": "Monitoring of validity",
        "local_validity": "Validity in local data",
        "group_monitoring": "Monitoring of fairness",
        "local_group_validity": "Fairness in local data",
    },
    "Updates": {"updates": "How often it is updated", "corrections": "How often it is corrected"},
}


class Table(Struct, frozen=True):
    """The first column holds words, and the others figures."""

    caption: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]


class Attribute(Struct, frozen=True):
    number: int
    id: str
    title: str
    known: bool
    text: str
    table: Table | None


class Category(Struct, frozen=True):
    title: str
    attributes: tuple[Attribute, ...]


class ModelCard(Struct, frozen=True, kw_only=True):
    format: int = 1
    id: str
    title: str
    summary: str
    version: str | None
    """As trajectories name it; None where that depends on the site."""
    caution: str
    categories: tuple[Category, ...]
    credits: tuple[str, ...]
    record: Any
    """The model's own record, with its figures unrounded."""


class Facts(NamedTuple):
    """What a model's file says."""

    version: str | None = None
    values: Mapping[str, object] = {}
    """For the {places} in its words."""
    tables: Mapping[str, Table] = {}
    """By attribute."""
    credits: tuple[str, ...] = ()
    record: Any = None
    lacking: tuple[str, ...] = ()
    """Attributes that this fit has no figures for, whatever the words say."""


def write_card(id: str, facts: Facts) -> ModelCard:
    """An attribute that its words leave out is not known."""
    words = _words(id)
    numbers = count(1)

    def attribute(name: str, title: str) -> Attribute:
        text = NOT_KNOWN if name in facts.lacking else words.get(name, NOT_KNOWN).format_map(facts.values)
        known = not text.startswith(NOT_KNOWN[:-1])
        return Attribute(next(numbers), name, title, known, text, facts.tables.get(name) if known else None)

    return ModelCard(
        id=id,
        title=words["title"],
        summary=words["summary"].format_map(facts.values),
        version=facts.version,
        caution=words["caution"].format_map(facts.values),
        categories=tuple(
            Category(heading, tuple(attribute(*entry) for entry in entries.items()))
            for heading, entries in ATTRIBUTES.items()
        ),
        credits=facts.credits,
        record=facts.record,
    )


def _words(name: str) -> dict[str, str]:
    """A file's words, over those of the file that it `extends`."""
    own = tomllib.loads(files(__package__).joinpath("words", f"{name}.toml").read_text(encoding="utf-8"))
    known = {"extends", "title", "summary", "caution"}.union(*ATTRIBUTES.values())
    if unknown := own.keys() - known:
        raise ValueError(f"words/{name}.toml has {sorted(unknown)}, which are no attributes.")
    inherited = {} if name == "_all" else _words(own.pop("extends", "_all"))
    return inherited | {key: " ".join(text.split()) for key, text in own.items()}
