"""Scoring a site's labelled patients for `chartside calibrate`, with the code that serves them."""

import dataclasses
import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from agents.core.context import Context
from agents.core.errors import CheckFailed, NotAssessed, TryLater
from agents.core.run import Run
from agents.core.wording import counted
from agents.evaluation.cohorts import LabelledCohort, Member
from agents.evaluation.journal import Journal, Reached
from agents.pipelines.catalogue import pipeline
from agents.pipelines.checks.icu_risk import MODEL, dated_stay
from agents.pipelines.fusion.sources import Reading, agent_version, first_days, is_agent, read_source
from agents.risk.curves import Refused
from agents.risk.features import features
from agents.risk.grid import read_grid
from agents.risk.heads import Features
from agents.risk.recalibration import Sample
from agents.risk.variables import WINDOW_HOURS
from fhir_adapter.tables import BadTable, read_table
from imaging.chest.reading import LABELS, Backend

Progress = Callable[[str], None]

_OUTAGE = 10
"""Failures of one source in a row, after which it is taken to be down."""


class Stay(NamedTuple):
    """One stay at one hour."""

    member: Member
    admitted: datetime
    hour: int
    risks: dict[str, float]
    """The shipped model's."""


def score_stays(
    cohort: LabelledCohort, hours: Sequence[int], context: Context, left_out: Counter[str], progress: Progress
) -> list[Stay]:
    """Each stay at each of the hours when a hook would have given a risk. One with none is `left_out`."""
    stays: list[Stay] = []
    seen = set()
    for number, member in enumerate(cohort.members):
        if number % 250 == 0:
            progress(f"Scoring stays: {number:,} of {len(cohort.members):,}")
        try:
            first = Run(member.chart(), context=context)
            admitted = dated_stay(first)[1]
            if (member.case.id, admitted) in seen:
                raise NotAssessed("Another row is about the same ICU stay.")
            seen.add((member.case.id, admitted))
            stays += _at_hours(member, first, admitted, hours)
        except (NotAssessed, CheckFailed) as reason:
            left_out[str(reason)] += 1
    return stays


def _at_hours(member: Member, first: Run, admitted: datetime, hours: Sequence[int]) -> list[Stay]:
    found, reasons = [], []
    for hour in hours:
        if member.case.icu_hours is not None and member.case.icu_hours < hour:
            break
        then = dataclasses.replace(member, at=admitted + timedelta(hours=hour))
        run = first if then.at == member.at else Run(then.chart(), context=first.context)
        try:
            pipeline("review").gate(run)
            if dated_stay(run)[1] != admitted:
                break
            grid = read_grid(run.chart, admitted)
        except NotAssessed as reason:
            reasons.append(reason)
            continue
        _, x = features(grid.values[None], np.array([grid.age], dtype=float), np.array([grid.male]))
        estimates = run.context.get(MODEL).predictor.predict(x)
        found.append(
            Stay(then, admitted, hour, {id: round(float(e.value[0]), 4) for id, e in estimates.items()})
        )
    if not found:
        raise reasons[0] if reasons else NotAssessed(f"No longer in an ICU at hour {hours[0]}.")
    return found


def sample_of(stays: Sequence[Stay], outcome: str) -> tuple[list[Stay], Sample]:
    """Those whose outcome is known, in an order that does not depend on the files'."""
    known = [stay for stay in stays if outcome in stay.member.case.labels]
    known.sort(key=lambda stay: (stay.member.case.id, stay.admitted, stay.hour))
    return known, Sample(
        np.array([stay.member.case.person for stay in known], dtype=str),
        np.array([stay.member.case.labels[outcome] for stay in known], dtype=float),
        np.array([stay.risks[outcome] for stay in known]),
        np.array([stay.hour for stay in known], dtype=float),
    )


def _agents_reading(run: Run, source: str, outcome: str, journal: Journal) -> Reading:
    """Its score is written down, so that a fit that is interrupted or repeated does not ask again."""
    models = agent_version(run.context)
    question = msgspec.msgpack.encode((models, source, outcome, run.chart), order="deterministic")
    if (known := journal.get(key := hashlib.sha256(question).hexdigest())) and known.score is not None:
        return Reading({"score": known.score}, models, ())
    reading = read_source(run, source, outcome)
    journal.add(key, Reached(reading.features["score"]))
    return reading


def read_sources(
    stays: Sequence[Stay],
    sources: Sequence[str],
    outcome: str,
    context: Context,
    journal: Journal,
    progress: Progress,
) -> tuple[dict[str, list[Features | None]], dict[str, str], list[str]]:
    """Each source's features for each stay at hour 48; its version; and notes on failures. Raises Refused."""
    given: dict[str, list[Features | None]] = {source: [] for source in sources}
    versions: dict[str, set[str]] = defaultdict(set)
    failed: Counter[tuple[str, str]] = Counter()
    in_a_row: Counter[str] = Counter()
    for number, stay in enumerate(stays):
        if number % (25 if any(map(is_agent, sources)) else 250) == 0:
            progress(f"Reading sources for {outcome} at hour {WINDOW_HOURS}: {number:,} of {len(stays):,}")
        chart = first_days(stay.member.chart(), stay.admitted)
        for source in sources:
            given[source].append(None)
            read = partial(_agents_reading, journal=journal) if is_agent(source) else read_source
            try:
                reading = read(Run(chart, context=context), source, outcome)
            except NotAssessed:
                continue
            except (CheckFailed, TryLater) as reason:
                failed[source, str(reason)] += 1
                in_a_row[source] += 1
                if in_a_row[source] == _OUTAGE:
                    raise Refused(f"{source} failed on {_OUTAGE} stays in a row. {reason}") from None
                continue
            given[source][-1], in_a_row[source] = reading.features, 0
            versions[source].add(reading.version)
    if mixed := [source for source in versions if len(versions[source]) > 1]:
        raise Refused(f"The model behind {mixed[0]} changed during the run. Run it again.")
    notes = [f"{source} failed on {counted(n, 'stay')}: {why}" for (source, why), n in failed.items()]
    return given, {source: found.pop() for source, found in versions.items()}, notes


class Radiograph(NamedTuple):
    patient: str
    labels: tuple[bool | None, ...]
    """In the order of LABELS."""


def read_radiographs(folder: Path) -> dict[str, Radiograph]:
    """By file name, from the folder's labels.csv. Raises BadTable."""
    found: dict[str, Radiograph] = {}
    for row in read_table(
        folder / "labels.csv", ("file", "patient_id", LABELS), (), {"patient": "patient_id"}
    ):
        if not (row.cells["file"] and row.cells["patient_id"]):
            raise BadTable(f"{row.where}: each row needs a file and a patient_id.")
        one = Radiograph(row.cells["patient_id"], tuple(row.truth(label) for label in LABELS))
        if found.setdefault(row.cells["file"], one) != one:
            raise BadTable(f"{row.where} repeats an earlier row's file, with another patient or label.")
    if not found:
        raise BadTable(f"{folder / 'labels.csv'} has a header and no rows.")
    return found


def score_radiographs(
    folder: Path, table: dict[str, Radiograph], backend: Backend, left_out: Counter[str], progress: Progress
) -> dict[str, Sample]:
    """By label, NaN where it is not known. What the service would refuse is `left_out`. Raises BadDataset."""
    from imaging.chest.dataset import image_files
    from imaging.chest.reader import read_chests

    names: list[str] = []

    def files() -> Iterator[bytes]:
        for name, data in image_files(folder, list(table)):
            if len(names) % 100 == 0:
                progress(f"Scoring images: {len(names):,} of {len(table):,}")
            names.append(name)
            yield data

    scores = {}
    for number, reading in enumerate(read_chests(files(), backend, pictures=False)):
        if isinstance(reading, Exception):
            left_out["The service would refuse the image."] += 1
        else:
            scores[names[number]] = reading.scores
    left_out["The file was not found."] += len(table.keys() - set(names))
    rows = [table[name] for name in sorted(scores)]
    patients = np.array([row.patient for row in rows], dtype=str)
    truth = np.array([row.labels for row in rows], dtype=float).reshape(-1, len(LABELS))
    return {
        label: Sample(patients, truth[:, n], np.array([scores[name][label] for name in sorted(scores)]))
        for n, label in enumerate(LABELS)
        if label in backend.operating_points and not np.isnan(truth[:, n]).all()
    }
