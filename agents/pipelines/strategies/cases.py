"""AgentRx's four modalities, from the first 48 hours of a chart's stay in intensive care."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from agents.core.context import Context
from agents.core.errors import BadCall, CheckFailed, NotApplicable, NotAssessed, TryLater, nearest
from agents.core.model import VISION_MODEL
from agents.core.run import Run
from agents.core.wording import counted, number, unseen
from agents.pipelines.strategies.history import summary_at
from agents.pipelines.strategies.panel import MODALITIES, Exhibit, Limits, Modality, Record
from agents.tools.lookups.writings import is_radiology
from agents.tools.radiographs import first_frontal, may_be_chest, newest_first, require_readable
from agents.tools.stays import icu_stay
from agents.tools.text.documents import is_written, of_report
from fhir_adapter.chart import Chart
from fhir_adapter.concepts import CONCEPTS
from fhir_adapter.sections import Section

WINDOW = timedelta(hours=48)

_VARIABLES = {
    "heart-rate": "HR",
    "systolic": "SBP",
    "diastolic": "DBP",
    "mean-pressure": "MAP",
    "respiratory-rate": "RR",
    "oxygen-saturation": "SpO2",
    "fio2": "FiO2",
    "temperature": "Temp",
    "gcs": "GCS",
    "gcs-eye": "GCS-eye",
    "gcs-verbal": "GCS-verbal",
    "gcs-motor": "GCS-motor",
    "glucose": "Glucose",
    "ph": "pH",
    "weight": "Weight",
    "height": "Height",
}
"""The paper's, less capillary refill, for which a Chart has no concept."""
_LEGEND = (
    "T0 is admission to intensive care, and times are hours:minutes. Pressures are in mmHg, Temp in °C, "
    "Glucose in mg/dL, Weight in kg, Height in cm, SpO2 and FiO2 in %."
)
_SECTIONS: dict[Modality, tuple[Section, ...]] = {
    "summary": ("conditions", "procedures", "notes"),
    "series": ("vitals", "labs", "assessments"),
    "reports": ("reports",),
}


class Case(Struct, frozen=True, omit_defaults=True):
    """What an agent may be told of one stay. A modality that is empty is missing."""

    summary: str = ""
    series: tuple[str, ...] = ()
    """A line for each minute with a measurement, before any cut."""
    image: bytes = b""
    """A PNG."""
    reports: str = ""
    hours: float = 48.0
    """How much of the stay it covers."""
    gaps: dict[Modality, str] = {}
    """A sentence on each modality of which not all could be seen."""
    left_out: dict[str, str] = {}
    """Why, for a modality that the chart has and the case lacks."""
    image_failed: bool = False
    """Whether there is an image to show, and it could not be fetched or read. `left_out` says why."""

    @property
    def modalities(self) -> tuple[Modality, ...]:
        return tuple(modality for modality in MODALITIES if getattr(self, modality))

    def only(self, modalities: Iterable[str]) -> "Case":
        """Without the other modalities. Raises BadCall."""
        kept = set(modalities)
        for name in sorted(kept - set(MODALITIES)):
            raise BadCall(f"There is no modality {name!r}. {nearest(name, MODALITIES)}")
        emptied = {modality: getattr(Case(), modality) for modality in MODALITIES if modality not in kept}
        left_out = {modality: why for modality, why in self.left_out.items() if modality in kept}
        return replace(self, **emptied, left_out=left_out, image_failed=self.image_failed and "image" in kept)

    def record(self, limits: Limits) -> Record:
        """As agents are shown it, cut to the limits."""
        exhibits: dict[Modality, Exhibit] = {
            "summary": Exhibit((self.summary,)),
            "series": Exhibit(_cut(self.series, limits.steps), f"First {self.hours:g} hours. {_LEGEND}"),
            "image": Exhibit(png=self.image),
            "reports": Exhibit((_latest(self.reports, limits.report_characters),)),
        }
        return {
            m: exhibits[m]._replace(legend=f"{exhibits[m].legend} {self.gaps.get(m, '')}".strip())
            for m in self.modalities
        }


def case_of(chart: Chart, context: Context | None = None) -> Case:
    """The stay that covers the chart's as-of time, up to then or to hour 48. Raises NotApplicable.

    An image is fetched only if the context has a vision model to show it to.
    """
    context = context or Context()
    stay = icu_stay(chart, context.site.icu_codes)
    if stay is None or stay.start is None:
        raise NotApplicable("The chart has no stay in intensive care, with a start, at its as-of time.")
    start, end = stay.start, min(stay.start + WINDOW, chart.as_of)
    image, left_out, failed = b"", {}, False
    try:
        image = _image(Run(chart, context=context), start, end)
    except (NotAssessed, CheckFailed, TryLater) as why:
        left_out["image"], failed = str(why), not isinstance(why, NotAssessed)
    return Case(
        summary_at(chart, start),
        tuple(_series(chart, start, end)),
        image,
        "\n\n".join(_reports(chart, start, end)),
        round((end - start) / timedelta(hours=1), 1),
        {modality: gap for modality, sections in _SECTIONS.items() for gap in unseen(chart, sections)},
        left_out,
        failed,
    )


def _stamp(since: timedelta) -> str:
    hours, minutes = divmod(since // timedelta(minutes=1), 60)
    return f"[T0+{hours}:{minutes:02}]"


def _series(chart: Chart, start: datetime, end: datetime) -> Iterator[str]:
    steps: dict[int, list[str]] = defaultdict(list)
    for concept, name in _VARIABLES.items():
        for result in chart.results(concept):
            # One that is dated only by its day has no place in the order, and may be from after the end.
            if start <= result.time <= end and result.precision == "time":
                value = number(result.value, CONCEPTS[concept].decimals)
                minute = (result.time - start) // timedelta(minutes=1)
                steps[minute].append(f"{name}{result.comparator or '='}{value}")
    for minute in sorted(steps):
        yield " ".join((_stamp(timedelta(minutes=minute)), *dict.fromkeys(steps[minute])))


def _cut(steps: tuple[str, ...], most: int) -> tuple[str, ...]:
    """The state on admission and the latest course: of 500 steps, the first 100 and the last 400."""
    if len(steps) <= most:
        return steps
    first, *last = steps[most // 5 - most :]
    return (*steps[: most // 5], f"({counted(len(steps) - most, 'step')} left out)\n{first}", *last)


def _latest(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    words = text[-most - 1 :].split(" ", 1)  # never inside a word: half of "125" is a different value
    return f"(earlier text left out) {words[-1] if len(words) > 1 else ''}"


def _reports(chart: Chart, start: datetime, end: datetime) -> Iterator[str]:
    results = {observation.source: observation for observation in chart.observations}
    for report in chart.reports:
        if report.time and start <= report.time <= end and is_written(report) and is_radiology(report):
            read = of_report(report, results)
            if text := " ".join(read.text.split()):
                partly = "" if read.whole else " (Not all of it could be read.)"
                yield f"{_stamp(report.time - start)} {read.title or 'Report'}: {text}{partly}"


def _image(run: Run, start: datetime, end: datetime) -> bytes:
    within = (s for s in run.chart.studies if s.time and start <= s.time <= end and may_be_chest(s))
    if not (studies := [study for _, study in newest_first(within)]):
        return b""
    if why := run.context.get(VISION_MODEL).unusable:
        raise NotApplicable(why)
    require_readable(run, studies)
    pictures = first_frontal(run, studies)[0].pictures
    return pictures.whole or pictures.image
