"""One pass over a tenant's record, for its calibration, its inputs and its cards."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from msgspec import Struct

from agents.evaluation.monitoring.calibration import CalibrationLog, Course
from agents.evaluation.monitoring.drift import Drift, drift
from agents.evaluation.monitoring.inputs import InputLog
from agents.evaluation.monitoring.joining import MODELS, Prediction, join
from agents.evaluation.monitoring.signals import Signal, Thresholds
from agents.evaluation.monitoring.training import training_inputs
from agents.pipelines.checks.icu_risk import MODEL as ICU_MODEL
from agents.risk.model import load_model
from agents.tools.stays import icu_stay
from cds_service.monitoring.usage import Usage, UsageLog
from cds_service.store import Store
from cds_service.store.calibrations import CalibrationStore
from cds_service.store.formats import Unreadable
from cds_service.store.outcomes import OutcomeStore
from cds_service.store.survey import Brief, Entry, Survey

__all__ = ["Report", "Window", "monitor"]

_CHART_PIPELINES = ("review", "discharge", "orders")
"""Each fetches other results, so only one is compared with itself: the first of these that ran."""
_QUIET = timedelta(days=7)
_LEVELS = ("alarm", "notice", "unknown")


class Window(NamedTuple):
    now: datetime
    since: datetime
    """Inputs and cards are of the runs recorded from then on. Calibration is of all."""
    split: datetime | None = None
    """The end of the reference period, in as-of time."""


class Report(Struct, frozen=True, kw_only=True):
    format: int = 1
    tenant: str
    status: Literal["alarm", "incomplete", "ok"]
    """`ok` only if all three parts had enough data to be judged."""
    since: datetime
    runs: int
    patients: int
    signals: list[Signal]
    calibration: list[Course]
    inputs: Drift
    cards: list[Usage]
    thresholds: Thresholds


def monitor(
    store: Store,
    tenant: str,
    window: Window,
    thresholds: Thresholds,
    progress: Callable[[int], None] = lambda patients: None,
) -> Report:
    """Raises StoreUnavailable."""
    outcomes, logs = OutcomeStore(store.database, store.key), _Logs(window)
    with store.database.reading() as connection:
        survey = Survey(connection, store.key, tenant)
        for number, patient_key in enumerate(survey.patients()):
            predictions = logs.read(survey, patient_key, number)
            try:
                known = outcomes.of(connection, tenant, patient_key) if predictions else []
            except Unreadable:
                known = []
                logs.counts["unreadable"] += 1
            for joined in join(predictions, known):
                logs.calibration.add(joined, number)
            progress(number + 1)

    fused = CalibrationStore(store.database).in_force(tenant)
    in_use = {
        (model, version)
        for (model, slow), (_, version) in logs.newest.items()
        if not slow or f"fusion:{model}" in fused
    }
    courses, on_models = logs.calibration.report(in_use, thresholds)
    log = next((logs.inputs[name] for name in _CHART_PIPELINES if name in logs.inputs), InputLog())
    charts = log.inputs(by_date=window.split is not None)
    inputs = drift(
        charts, thresholds, training_inputs(load_model()) if charts.in_icu.any() else {}, window.split
    )
    cards, on_cards = logs.usage.report(thresholds)
    signals = [*inputs.signals, *on_models, *on_cards, *_on_record(logs, bool(courses))]
    signals.sort(key=lambda signal: _LEVELS.index(signal.level))
    levels = {signal.level for signal in signals if signal.subject != "rare-inputs"}
    return Report(
        tenant=tenant,
        status="alarm" if "alarm" in levels else "incomplete" if "unknown" in levels else "ok",
        since=window.since,
        runs=logs.counts["runs"],
        patients=logs.counts["patients"],
        signals=signals,
        calibration=courses,
        inputs=Drift(inputs.charts, inputs.patients, inputs.inputs, [], inputs.first, inputs.last),
        cards=cards,
        thresholds=thresholds,
    )


class _Logs:
    def __init__(self, window: Window) -> None:
        self.window = window
        self.last_run = window.since
        self.calibration, self.usage = CalibrationLog(), UsageLog()
        self.inputs: dict[str, InputLog] = defaultdict(InputLog)
        self.counts: Counter[str] = Counter()
        self.newest: dict[tuple[str, bool], tuple[int, str]] = {}
        """The last run's sequence and version, by model and by whether it is a fusion."""

    def read(self, survey: Survey, patient_key: str, patient: int) -> list[Prediction]:
        """Log one patient's inputs and cards, and return their predictions."""
        predictions: list[Prediction] = []
        recent, silent, sampled = set(), set(), set()
        for run in survey.runs(patient_key):
            try:
                if (stored := survey.brief(run)) is None:
                    continue
                brief, snapshot = stored
                for prediction in _predictions(run, brief):
                    if run.pipeline == "fusion":  # a job makes no card: it is as silent as its review was
                        reviewed = (p.silent for p in reversed(predictions) if p.model == prediction.model)
                        prediction = prediction._replace(silent=next(reviewed, prediction.silent))
                    predictions.append(prediction)
                    kind, made = (
                        (prediction.model, run.pipeline == "fusion"),
                        (run.sequence, prediction.version),
                    )
                    self.newest[kind] = max(made, self.newest.get(kind, made))
                if run.sealed_at < self.window.since:
                    continue
                recent.add(run.id)
                self.last_run = max(self.last_run, run.sealed_at)
                episodes = {(f.id, f.key): f.episode for f in brief.result.findings}
                quiet = ((held.id, held.key) for held in brief.withheld if held.why == "silent")
                silent |= {(*which, episodes.get(which)) for which in quiet}
                # One chart a day, however often it is opened. A past day that is run again may have changed.
                day = run.pipeline, brief.as_of.date(), brief.live or snapshot
                if run.pipeline in _CHART_PIPELINES and day not in sampled:
                    sampled.add(day)
                    chart = survey.chart(patient_key, snapshot, brief.as_of)
                    in_icu = icu_stay(chart, brief.site.icu_codes) is not None and (chart.age() or 0) >= 18
                    self.inputs[run.pipeline].add(chart, patient, run.sequence, in_icu=in_icu)
            except Unreadable:
                self.counts["unreadable"] += 1
        if recent:
            self.counts.update(runs=len(recent), patients=1)
            try:
                cards = [card for card in survey.cards(patient_key) if card.run_id in recent]
            except Unreadable:
                cards = []
                self.counts["unreadable"] += 1
            self.usage.add(cards, [id for id, *_ in silent])
        return predictions


def _predictions(run: Entry, brief: Brief) -> Iterator[Prediction]:
    versions = brief.result.versions
    silent = {held.id for held in brief.withheld if held.why == "silent"}
    for finding in brief.result.findings:
        # One with a trajectory is a copy of a slow run's, which is counted there.
        if finding.id not in MODELS or finding.probability is None or finding.trajectory:
            continue
        of_a_stay = finding.id != "dementia-risk"
        version = versions.get(ICU_MODEL.name if of_a_stay else finding.id, "unknown")
        if run.pipeline == "fusion":
            version += f" + fusion {versions.get(f'calibration:fusion:{finding.id}', 'unknown')}"
        elif local := versions.get(f"calibration:{finding.id}"):
            version += f" + calibration {local}"
        yield Prediction(
            finding.id,
            version,
            finding.probability.value,
            brief.as_of,
            datetime.fromisoformat(finding.episode) if of_a_stay and finding.episode else None,
            next((source for source in finding.sources if source.startswith("Encounter/")), None),
            finding.id in silent or brief.site.of(finding.id).mode == "silent",
        )


def _on_record(logs: _Logs, predicted: bool) -> Iterator[Signal]:
    counts = logs.counts
    if counts["runs"] and logs.window.now - logs.last_run > _QUIET:
        message = f"No run has been recorded since {logs.last_run:%Y-%m-%d}, so nothing is known of today."
        yield Signal("unknown", "stale", "record", message)
    if counts["unreadable"]:
        message = f"Stored records that are damaged or changed, and were left out: {counts['unreadable']:,}."
        yield Signal("alarm", "unreadable", "record", message)
    if not predicted:
        yield Signal("unknown", "too-few", "models", "No risk has been predicted, so no model is judged.")
