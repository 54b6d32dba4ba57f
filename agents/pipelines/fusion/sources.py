"""What each source of a fusion says of a stay. Fitting and serving both read a chart through this."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from agents.core.context import Asset, Context
from agents.core.errors import CheckFailed, MissingData, NotAssessed
from agents.core.model import LANGUAGE_MODEL, VISION_MODEL
from agents.core.run import Run
from agents.pipelines.checks.icu_risk import NEEDS
from agents.risk.calibration import logit
from agents.risk.variables import BODY_SIZE_LEAD, WINDOW_HOURS
from agents.tools.radiographs import first_frontal, may_be_chest, newest_first, require_readable
from fhir_adapter.chart import Chart
from fhir_adapter.timeline import Item

if TYPE_CHECKING:
    from agents.knowledge.search.embeddings import Embedder

__all__ = [
    "ENCODED",
    "ENCODER",
    "TEXTS",
    "Encoder",
    "Reading",
    "agent_version",
    "first_days",
    "is_agent",
    "label",
    "read_source",
]

TEXTS = ("summary", "reports")
ENCODED = ":encoder"
"""After a text's name: it is read by the frozen embedding model, and not as words."""

_WORDS_VERSION = "words 1"
_HISTORY = timedelta(days=27)
"""What a hook, which fetches 30 days of notes, still sees at hour 72."""


class Reading(NamedTuple):
    features: dict[str, float]
    version: str
    """Of whatever made the features. A head is applied to no other."""
    evidence: tuple[str, ...]


class Encoder:
    """The site's embedding model, loaded when it is first needed."""

    version = "on demand"

    def __init__(self, load: "Callable[[], Embedder] | None" = None) -> None:
        self._load = load

    @cached_property
    def model(self) -> "Embedder":
        from agents.knowledge.search.embeddings import NoModel

        if self._load is None:
            raise CheckFailed("There is no embedding model.")
        try:
            return self._load()
        except NoModel:
            raise CheckFailed("The embedding model is not available.") from None


ENCODER = Asset("text-encoder", Encoder)


def is_agent(source: str) -> bool:
    return source.removesuffix(ENCODED) not in (*TEXTS, "image")


def agent_version(context: Context) -> str:
    """Another model or prompt scores on another scale, and needs its own calibrator."""
    from agents.pipelines.strategies import prompts_version

    return f"{context.get(LANGUAGE_MODEL).version} {context.get(VISION_MODEL).version} {prompts_version()}"


def label(source: str) -> str:
    """For a card."""
    names = {"summary": "history on admission", "reports": "radiology reports", "image": "chest radiograph"}
    return names.get(source.removesuffix(ENCODED), f"language model's score ({source})")


def first_days(chart: Chart, admitted: datetime) -> Chart:
    """All that a fusion may read. It stops at hour 48, so later charting neither leaks in nor outdates it."""
    end = admitted + timedelta(hours=WINDOW_HOURS)

    def between(first: datetime, time: datetime | None, last: datetime) -> bool:
        return time is not None and first <= time <= last

    reports = tuple(report for report in chart.reports if between(admitted, report.time, end))
    results = {source for report in reports for source in report.results}
    series = {
        name: tuple(m for m in chart.measurements[name] if between(admitted - BODY_SIZE_LEAD, m.time, end))
        for name in sorted(chart.measurements.keys() & NEEDS.keys())
    }
    return Chart(
        patient=chart.patient,
        as_of=chart.as_of,
        timezone=chart.timezone,
        measurements={name: found for name, found in series.items() if found},
        observations=tuple(o for o in chart.observations if o.source in results),
        encounters=chart.encounters,
        conditions=tuple(c for c in chart.conditions if c.recorded is None or c.recorded <= admitted),
        procedures=tuple(p for p in chart.procedures if p.start and p.start <= admitted),
        notes=tuple(note for note in chart.notes if between(admitted - _HISTORY, note.time, admitted)),
        reports=reports,
        studies=tuple(s for s in chart.studies if between(admitted, s.time, end) and may_be_chest(s)),
        gaps=chart.gaps,
    )


def read_source(run: Run, source: str, outcome: str) -> Reading:
    """The run's chart is `first_days`. Raises NotAssessed if it lacks this, CheckFailed or TryLater."""
    if source == "image":
        return _image(run)
    return _agent(run, source, outcome) if is_agent(source) else _text(run, source)


def _text(run: Run, source: str) -> Reading:
    from agents.pipelines.strategies import case_of
    from agents.risk.heads import word_features

    chart, name = run.chart, source.removesuffix(ENCODED)
    case = case_of(replace(chart, measurements={}, studies=()), Context(run.context.site))
    text, evidence = (
        (case.summary, _history(chart)) if name == "summary" else (case.reports, _cited(chart.reports))
    )
    if name in case.gaps:  # what is out of sight would pass for a clean history
        raise MissingData(f"Not all of the {label(source)} could be seen.")
    if not text:
        raise MissingData(f"No {label(source)} in the first {WINDOW_HOURS} h.")
    if name == source:
        return Reading(word_features(text), _WORDS_VERSION, evidence)
    model = run.context.get(ENCODER).model
    return Reading({str(n): x for n, x in enumerate(model(text).tolist())}, model.name, evidence)


def _image(run: Run) -> Reading:
    if not (studies := [study for _, study in newest_first(run.chart.studies)]):
        raise MissingData(f"No chest radiograph in the first {WINDOW_HOURS} h.")
    require_readable(run, studies)
    study, scores, _ = first_frontal(run, studies)[0]
    return Reading({name: logit(x) for name, x in scores.scores.items()}, scores.model, (study.source,))


def _agent(run: Run, strategy: str, outcome: str) -> Reading:
    from agents.pipelines.strategies import case_of, forecast

    run.use(LANGUAGE_MODEL)
    try:
        made = forecast(case_of(run.chart, run.context), strategy, outcome, run.context)
    except NotAssessed as reason:  # no model may be asked, which the site must hear of
        raise CheckFailed(str(reason)) from None
    for step in made.steps:
        run.trajectory.append(step)
    if made.score is None:
        raise CheckFailed(made.reason or "The language model gave no score.")
    evidence = (*_history(run.chart), *_cited(run.chart.reports))
    return Reading({"score": logit(made.score)}, agent_version(run.context), evidence)


def _history(chart: Chart) -> tuple[str, ...]:
    return _cited((chart.patient, *chart.conditions, *chart.procedures, *chart.notes))


def _cited(items: Iterable[Item]) -> tuple[str, ...]:
    return tuple(item.source for item in items)
