"""Brain volumes from FreeSurfer's `aseg.stats`, and the arithmetic on them. Needs no extra."""

import codecs
import math
import re
from collections.abc import Sequence
from itertools import dropwhile
from typing import Literal

from msgspec import Struct

from imaging.errors import Refused

__all__ = [
    "MAX_BYTES",
    "BrainVolumes",
    "Measure",
    "Norm",
    "is_aseg",
    "read_aseg",
    "yearly_change",
    "z_scores",
]

Measure = Literal["hippocampus", "ventricles", "brain"]

MAX_BYTES = 2**20
"""A real file has 9 kB."""

_CUT_SHORT = "The aseg.stats file is damaged or cut short."
_HIPPOCAMPI = ("Left-Hippocampus", "Right-Hippocampus")
_VENTRICLES = ("Left-Lateral-Ventricle", "Right-Lateral-Ventricle", "Left-Inf-Lat-Vent", "Right-Inf-Lat-Vent")
_POSSIBLE: dict[Measure, tuple[float, float]] = {
    "hippocampus": (0.05, 1.5),
    "ventricles": (0.05, 50),
    "brain": (30, 100),
}
"""In percent of intracranial volume. Far wider than health: they catch a failed run or a wrong unit."""
_SAME_SKULL = 0.05


class BrainVolumes(Struct, frozen=True, kw_only=True):
    """In mL."""

    intracranial: float
    left_hippocampus: float
    right_hippocampus: float
    ventricles: float
    """Both lateral ventricles, with their temporal horns."""
    brain: float | None
    """Without the ventricles. Some old releases do not state it."""
    software: str = ""
    """What tells one FreeSurfer release from another; empty if the file does not say."""

    @property
    def millilitres(self) -> dict[Measure, float]:
        volumes: dict[Measure, float] = {
            "hippocampus": self.left_hippocampus + self.right_hippocampus,
            "ventricles": self.ventricles,
        }
        if self.brain is not None:
            volumes["brain"] = self.brain
        return volumes

    @property
    def percents(self) -> dict[Measure, float]:
        """Of intracranial volume."""
        return {measure: 100 * volume / self.intracranial for measure, volume in self.millilitres.items()}

    @property
    def asymmetry(self) -> float:
        """The left hippocampus less the right, in percent of their mean."""
        return 200 * (self.left_hippocampus - self.right_hippocampus) / self.millilitres["hippocampus"]


class Norm(Struct, frozen=True, forbid_unknown_fields=True):
    """A measure's spread in healthy people of some ages, in percent of intracranial volume."""

    measure: Measure
    ages: tuple[int, int]
    """In whole years, both included."""
    mean: float
    sd: float
    sex: Literal["female", "male"] | None = None

    def __post_init__(self) -> None:
        low, high = _POSSIBLE[self.measure]
        if not (low <= self.mean <= high and 0 < self.sd < 2 * self.mean):
            raise ValueError(
                f"the mean and sd of {self.measure} must be in percent of intracranial volume, "
                f"with a mean from {low:g} to {high:g} and an sd above 0"
            )
        if self.ages[0] > self.ages[1]:
            raise ValueError("ages must run from the lower to the higher")


def is_aseg(text: str) -> bool:
    """Whether a text starts as an aseg.stats does. FreeSurfer's other tables share its layout."""
    start = text[:2000].lower()
    if "mri_segstats" not in start and not re.search(
        r"#\s*(title segmentation stat|measure brainseg)", start
    ):
        return False
    written_to = re.search(r"--sum\s+(\S+)\s", start)
    return "aseg" in written_to[1] if written_to else "wmparc" not in start and "aparc" not in start


def read_aseg(content: bytes | str) -> BrainVolumes:
    """Raises Refused."""
    if len(content) > MAX_BYTES:
        raise Refused("The file is too large for an aseg.stats.")
    text = content if isinstance(content, str) else _decoded(content)
    if not text.strip():
        raise Refused("The file is empty.")
    lines = [line.strip() for line in text.lower().removeprefix("\ufeff").splitlines()]
    header = [line[1:].strip() for line in lines if line.startswith("#")]
    stated = {words[0]: words[1] for line in header if len(words := line.split(None, 1)) == 2}
    columns = stated.get("colheaders", "").split()
    if not {"structname", "volume_mm3"} <= set(columns):
        raise Refused(_CUT_SHORT if is_aseg(text) else "This is not a FreeSurfer aseg.stats file.")
    body = dropwhile(lambda line: not line.startswith("#"), lines)
    rows = [line.split() for line in body if line[:1].isdigit()]
    if any(len(row) != len(columns) for row in rows) or stated.get("nrows", str(len(rows))) != str(len(rows)):
        raise Refused(_CUT_SHORT)
    table = {row[columns.index("structname")]: row[columns.index("volume_mm3")] for row in rows}
    if missing := [name for name in (*_HIPPOCAMPI, *_VENTRICLES) if name.lower() not in table]:
        raise Refused(f"The file has no row for {missing[0]}, so it is not a whole aseg.stats.")
    fields = (line.split(",") for line in header if line.startswith("measure"))
    measures = {parts[1].strip(): parts[3] for parts in fields if len(parts) == 5}
    if not (intracranial := measures.get("etiv") or measures.get("icv")):
        raise Refused("The file states no intracranial volume (eTIV).")
    left, right, *ventricles = (_millilitres(table[name.lower()]) for name in (*_HIPPOCAMPI, *_VENTRICLES))
    release = re.search(r"\d+(\.\d+)+", stated.get("cvs_version", "")[:200])
    volumes = BrainVolumes(
        intracranial=_millilitres(intracranial),
        left_hippocampus=left,
        right_hippocampus=right,
        ventricles=sum(ventricles),
        brain=_millilitres(measures["brainsegvolnotvent"]) if "brainsegvolnotvent" in measures else None,
        software=release[0][:20] if release else "",
    )
    _check_possible(volumes)
    return volumes


def _decoded(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    if b"\0" in data[:2]:
        return data.decode("utf-16-le" if data[0] else "utf-16-be", "replace")
    return data.decode("utf-8", "replace")


def _millilitres(cubic_millimetres: str) -> float:
    try:
        volume = float(cubic_millimetres) / 1000
    except ValueError:
        volume = math.nan
    if not 0 <= volume < math.inf:
        raise Refused("The file has a volume that is negative or not a number.")
    return volume


def _check_possible(volumes: BrainVolumes) -> None:
    failed = "The segmentation has probably failed"
    if not 500 <= volumes.intracranial <= 3000:
        raise Refused(f"{failed}: the intracranial volume is not between 500 and 3,000 mL.")
    for measure, percent in volumes.percents.items():
        low, high = _POSSIBLE[measure]
        if not low <= percent <= high:
            raise Refused(f"{failed}: the volume of the {measure} does not fit the intracranial volume.")


def z_scores(
    volumes: BrainVolumes, norms: Sequence[Norm], age: float | None, sex: str | None
) -> dict[Measure, float]:
    """For each measure that has a norm for this age. A norm for the sex goes before one for both."""
    percents, scores = volumes.percents, {}
    for norm in sorted(norms, key=lambda norm: norm.sex is not None):
        fits = age is not None and norm.ages[0] <= age < norm.ages[1] + 1 and norm.sex in (None, sex)
        if fits and norm.measure in percents:
            scores[norm.measure] = (percents[norm.measure] - norm.mean) / norm.sd
    return scores


def yearly_change(
    earlier: BrainVolumes, later: BrainVolumes, days: float, min_days: float
) -> dict[Measure, float]:
    """In percent of the earlier volume. Raises Refused if the two scans cannot be compared.

    Volumes are compared as they are: a skull does not change, and its estimate would only add noise.
    """
    if days < min_days or days <= 0:
        raise Refused(f"The scans are under {min_days:g} days apart, too close to tell change from noise.")
    if earlier.software != later.software:
        raise Refused("The scans were measured by different FreeSurfer releases.")
    if abs(later.intracranial / earlier.intracranial - 1) > _SAME_SKULL:
        raise Refused(
            f"The scans' intracranial volumes differ by over {_SAME_SKULL:.0%}, so one may be wrong."
        )
    before = earlier.millilitres
    return {
        measure: 100 * (volume / before[measure] - 1) * 365.25 / days
        for measure, volume in later.millilitres.items()
        if measure in before
    }
