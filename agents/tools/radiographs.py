"""The studies in a chart that may be chest radiographs, and what reads them."""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

from msgspec import Struct

from agents.core.context import Asset, Context
from agents.core.errors import NotApplicable
from agents.core.run import Run
from agents.core.wording import day
from fhir_adapter.chart import Chart
from fhir_adapter.codes import SNOMED, Coded
from fhir_adapter.timeline import Patient, Series, Study
from imaging.screening.tags import ADULT

if TYPE_CHECKING:
    from imaging.chest.reading import ChestReading

__all__ = [
    "CHEST_READER",
    "MOST_STUDIES",
    "NO_ARCHIVE",
    "ChestReader",
    "ChestScores",
    "NoReader",
    "Pictures",
    "Read",
    "chest_series",
    "first_frontal",
    "has_archive",
    "may_be_chest",
    "model_name",
    "names_chest_radiograph",
    "newest_first",
    "of_date",
    "read_study",
    "require_readable",
    "was_child",
]

NO_ARCHIVE = "The radiograph is not on an image archive that Chartside may read."
MOST_STUDIES = 4
"""The latest and the previous chest, and two that turn out to be something else."""

_MODALITIES = {"CR", "DX", "DR", "RG"}
_CHEST_SITES = ("51185008", "816094009", "43799004", "39607008", "302551006")
_CHEST = re.compile(r"\b(?:chest|cxr|th?orax|tórax|torace|lungs?)\b")
_RADIOGRAPH = re.compile(r"\b(?:cxr|xr|x ?rays?|radiograph\w*|films?|views?|pa|ap|portable)\b")
_OTHER_METHOD = re.compile(r"\b(?:ct|cta|ctpa|hrct|mri?|pet|us|ultraso\w+|tomograph\w+|fluoro\w*)\b")
_ELSEWHERE = re.compile(
    r"\b(?:skull|head|face|facial|sinus\w*|mandible|dental|neck|\w*spine|cervical|lumbar|sacrum|abd\w*|kub"
    r"|pelvi[sc]|hips?|femur|thigh|knees?|legs?|tibia|fibula|ankles?|foot|feet|heel|toes?|shoulders?"
    r"|clavicle|humerus|arms?|elbows?|forearm|wrists?|scaphoid|hands?|fingers?|thumb|extremity|breasts?)\b"
)


class ChestScores(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a model made of a study's latest frontal image. Scores are not probabilities."""

    backend: str
    version: str
    weak: bool
    scores: dict[str, float]
    operating_points: dict[str, float]
    instance_uid: str | None = None
    view: str | None = None
    acquired: datetime | None = None
    unreadable: int = 0
    """How many images that would have been preferred could not be read."""

    @classmethod
    def of(cls, reading: "ChestReading", **image: Any) -> Self:
        """`image` holds the fields that say which image it was."""
        return cls(
            backend=reading.backend,
            version=reading.version,
            weak=reading.weak,
            scores=reading.scores,
            operating_points=reading.operating_points,
            **image,
        )

    @property
    def model(self) -> str:
        return model_name(self.backend, self.version)

    @property
    def flagged(self) -> list[str]:
        return [label for label, score in self.scores.items() if score > self.operating_points[label]]


class Pictures(Struct, frozen=True):
    """PNGs: what the model saw, and by label a heat map to lay over it."""

    image: bytes = b""
    heat_maps: dict[str, bytes] = {}
    whole: bytes = b""
    """The radiograph uncropped and larger, for a vision model."""


class Read(NamedTuple):
    study: Study
    scores: ChestScores
    pictures: Pictures


class ChestReader(Protocol):
    @property
    def version(self) -> str: ...

    def reaches(self, study: Study) -> bool:
        """Whether the study is on an archive that may be called. Calls nothing."""

    def read(self, study: Study, patient: Patient) -> tuple[ChestScores, Pictures]:
        """Fetch and score a study. Raises NotApplicable, CheckFailed or TryLater."""


class NoReader:
    """Where there is no archive."""

    version = "none"

    def reaches(self, study: Study) -> bool:
        return False

    def read(self, study: Study, patient: Patient) -> tuple[ChestScores, Pictures]:
        raise NotApplicable(NO_ARCHIVE)


CHEST_READER: Asset[ChestReader] = Asset("chest-reader", NoReader)


def model_name(backend: str, version: str) -> str:
    """What a calibration of a chest model's scores is tied to."""
    return f"{backend} {version[:12]}"


def has_archive(context: Context) -> bool:
    return not isinstance(context.get(CHEST_READER), NoReader)


def newest_first(studies: Iterable[Study]) -> list[tuple[datetime, Study]]:
    """The latest few of those that have a date."""
    dated = [(study.time, study) for study in studies if study.time]
    return sorted(dated, key=lambda row: (row[0], row[1].source), reverse=True)[:MOST_STUDIES]


def was_child(chart: Chart, study: Study) -> bool:
    age = chart.age(study.time)
    return age is not None and age < ADULT


def require_readable(run: Run, studies: Sequence[Study]) -> None:
    """Raises NotApplicable if the first is a child's, or none is within reach. Calls nothing."""
    if was_child(run.chart, studies[0]):
        raise NotApplicable(f"The patient is under {ADULT}, and the model is for adults.")
    if not any(map(run.use(CHEST_READER).reaches, studies)):
        raise NotApplicable(NO_ARCHIVE)


def read_study(run: Run, study: Study) -> Read:
    """Raises NotApplicable, CheckFailed or TryLater."""
    scores, pictures = run.use(CHEST_READER).read(study, run.chart.patient)
    run.versions[f"chest-model:{scores.backend}"] = scores.version
    return Read(study, scores, pictures)


def first_frontal(
    run: Run, studies: Sequence[Study], read: Callable[[Run, Study], Read] = read_study
) -> tuple[Read, list[tuple[Study, NotApplicable]]]:
    """The first study that holds a frontal chest, and those passed over, each with the reason.

    A study that fails is not passed over: an older image must not stand in for a damaged one.
    """
    passed_over: list[tuple[Study, NotApplicable]] = []
    for study in studies:
        try:
            return read(run, study), passed_over
        except NotApplicable as reason:
            passed_over.append((study, reason))
    raise passed_over[0][1]


def of_date(chart: Chart, study: Study, scores: ChestScores | None = None) -> str:
    """By its date, never its age: a card is shown long after it is written."""
    if study.time:
        return f"of {day(chart, study.time)}"
    if scores and scores.acquired:
        return f"of {scores.acquired.day} {scores.acquired:%b %Y}"
    return "of unknown date"


def may_be_chest(study: Study) -> bool:
    """Whether a study may hold a chest radiograph. Where it names no body part, the images decide."""
    if not study.modalities and not names_chest_radiograph(study.description):
        return False
    if study.modalities and not _MODALITIES & {modality.upper() for modality in study.modalities}:
        return False
    series = chest_series(study)
    if study.series and not series:
        return False
    named = any(_is_chest(s.body_site, s.description) for s in series)
    return named or _is_chest(Coded(), study.description) is not False


def chest_series(study: Study) -> tuple[Series, ...]:
    """Those of a study's series that may be chest radiographs."""
    return tuple(
        series
        for series in study.series
        if series.modality.upper() in {"", *_MODALITIES}
        and _is_chest(series.body_site, series.description) is not False
    )


def names_chest_radiograph(title: str) -> bool:
    words = _words(title)
    return bool(_CHEST.search(words) and _RADIOGRAPH.search(words) and not _OTHER_METHOD.search(words))


def _is_chest(site: Coded, description: str) -> bool | None:
    """None if nothing tells."""
    words = _words(" ".join((description, site.text, *(f"{c.code} {c.display}" for c in site.codes))))
    if site.has(SNOMED, *_CHEST_SITES) or _CHEST.search(words):
        return True
    return False if _ELSEWHERE.search(words) else None


def _words(text: str) -> str:
    return re.sub(r"[\W_]+", " ", text.lower())
