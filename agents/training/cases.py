"""A table of descriptions and diagnoses, its split, and the bag-of-words model to beat."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fhir_adapter.tables import BadTable, read_table

__all__ = ["Described", "Split", "bag_of_words", "read_cases", "split"]

_HEADINGS = {"diagnosis": "label", "disease": "label", "description": "text", "symptoms": "text"}
_HELD_OUT = 0.2
_ALIKE = 0.7
"""The cosine of two texts' TF-IDF vectors from which they count as one text, reworded."""
_SMOOTHING = 0.1
_BLOCK = 500


class Described(NamedTuple):
    label: str
    text: str
    patient: str = ""


class Split(Struct, frozen=True):
    train: list[Described]
    test: list[Described]
    groups: list[int]
    """For each row of the test, its group of near-duplicates."""
    alike: int
    """Rows that share a group with another."""


def read_cases(path: Path) -> list[Described]:
    """Without repeats, and with each label in its first spelling. Raises BadTable."""
    spellings: dict[str, str] = {}
    cases: dict[Described, None] = {}
    for row in read_table(path, ("label", "text"), ("patient",), _HEADINGS | {"patient_id": "patient"}):
        label, text = (" ".join(row.cells[column].split()) for column in ("label", "text"))
        if not label or not re.search(r"\w", text):
            raise BadTable(f"{row.where}: {'text' if label else 'label'} is empty.")
        cases[Described(spellings.setdefault(label.casefold(), label), text, row.cells["patient"])] = None
    if len(spellings) < 2:
        raise BadTable(f"{path}: at least two different labels are needed.")
    if len(spellings) == len(cases):
        raise BadTable(f"{path}: no label comes twice. Are the columns label and text the right way round?")
    return list(cases)


def split(cases: Sequence[Described], seed: int) -> Split:
    """About a fifth of each label is held out. Near-duplicates, and one patient's rows, stay on one side."""
    groups, random = _groups(cases), Random(seed)
    members: dict[int, list[Described]] = {}
    for group, case in zip(groups, cases, strict=True):
        members.setdefault(group, []).append(case)
    room = {label: round(count * _HELD_OUT) for label, count in Counter(c.label for c in cases).items()}
    held_out = []
    for group in random.sample(sorted(members), len(members)):
        counts = Counter(case.label for case in members[group])
        if all(count <= room[label] for label, count in counts.items()):
            held_out.append(group)
            room |= {label: room[label] - count for label, count in counts.items()}
    if not held_out:
        raise BadTable("The rows are too few, or too alike, to hold any out for a test.")
    test = [(group, case) for group in held_out for case in members.pop(group)]
    return Split(
        [case for rows in members.values() for case in rows],
        [case for _, case in test],
        [group for group, _ in test],
        sum(count for count in Counter(groups).values() if count > 1),
    )


def bag_of_words(data: Split, labels: Sequence[str]) -> Any:
    """Each test row's score for each label, by multinomial naive Bayes on TF-IDF."""
    train, test = _vectors([case.text for case in data.train], [case.text for case in data.test])
    member = np.array([[case.label == label for case in data.train] for label in labels], dtype=float)
    weights = member @ train + _SMOOTHING
    return test @ np.log(weights / weights.sum(1, keepdims=True)).T + np.log(member.mean(1))


def _groups(cases: Sequence[Described]) -> list[int]:
    vectors, _ = _vectors([case.text for case in cases], [])
    links = sparse.vstack(
        [vectors[n : n + _BLOCK] @ vectors.T >= _ALIKE for n in range(0, len(cases), _BLOCK)]
    )
    first: dict[str, int] = {}
    same = [first.setdefault(case.patient, n) if case.patient else n for n, case in enumerate(cases)]
    links += sparse.csr_array(([True] * len(same), (range(len(same)), same)), shape=links.shape)
    return list(connected_components(links, directed=False)[1].tolist())


def _vectors(fitted: Sequence[str], others: Sequence[str]) -> tuple[Any, Any]:
    """Of length 1. The words and their weights come from the first texts alone."""
    bags = [Counter(re.findall(r"\w+", text.casefold())) for text in (*fitted, *others)]
    texts_with = Counter(word for bag in bags[: len(fitted)] for word in bag)
    columns = {word: n for n, word in enumerate(texts_with)}
    counts, rows, places = zip(
        *((count, n, columns[w]) for n, bag in enumerate(bags) for w, count in bag.items() if w in columns),
        strict=True,
    )
    rarity = 1 + np.log((1 + len(fitted)) / (1 + np.array(list(texts_with.values()))))
    vectors = sparse.csr_array((counts, (rows, places)), shape=(len(bags), len(columns))) * rarity
    vectors = (vectors / np.maximum(np.sqrt((vectors**2).sum(1)), 1e-12)[:, None]).tocsr()
    return vectors[: len(fitted)], vectors[len(fitted) :]
