"""All the figures of an evaluation, worked out once for the terminal, the JSON and the HTML."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from agents.core.wording import counted
from agents.evaluation.cohorts import LabelledCohort
from agents.evaluation.groups import AGE_BANDS, ATTRIBUTES
from agents.evaluation.performance import RESAMPLES, Difference, Estimate, Performance, difference, measure
from agents.evaluation.predictions import Prediction, Predictions

__all__ = [
    "FEWEST_EVENTS",
    "FEWEST_SHOWN",
    "FORMAT",
    "ModelReport",
    "Report",
    "Sample",
    "as_json",
    "build_report",
]

FORMAT = 1
FEWEST_EVENTS = 20
"""A group with fewer of either class is flagged as small."""
FEWEST_SHOWN = 11
"""A group with fewer answers has no figures: they would say more of its patients than of the model."""

_ENOUGH_EVENTS, _FEWEST_FOR_INTERVALS = 100, 10
_THRESHOLDS = (0.1, 0.2, 0.3, 0.5)
_NOT_RECORDED, _POOLED = "Not recorded", "Smaller groups"
_MOST_CELLS, _FEWEST_RESAMPLES = 20_000_000, 200


class Sample(Struct, frozen=True, omit_defaults=True):
    """Who was scored, and who was not."""

    source: str
    rows: int
    eligible: int
    drawn: int
    finished: int
    people: int
    timing: str
    seed: int
    left_out: dict[str, int] = {}
    balanced_on: str | None = None
    modalities: dict[str, int] = {}
    """How many of those drawn had each."""
    notes: tuple[str, ...] = ()
    credits: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, cohort: LabelledCohort, sets: Sequence[Predictions], source: str, seed: int, had: dict[str, int]
    ) -> "Sample":
        done = {(row.id, row.time): row.person for found in sets for row in found.rows}
        return cls(
            source,
            cohort.rows,
            len(cohort.eligible),
            len(cohort.members),
            len(done),
            len(set(done.values())),
            cohort.timing,
            seed,
            dict(cohort.left_out.most_common()),
            cohort.balanced_on,
            had,
            tuple(cohort.notes),
            tuple(cohort.credits),
        )


class Unanswered(Struct, frozen=True):
    status: str
    reason: str
    n: int
    events: int
    """How many of them had the outcome. A model that abstains on the sickest looks better than it is."""


class Group(Struct, frozen=True):
    attribute: str
    name: str
    asked: int
    small: bool
    performance: Performance | None


class Consensus(Struct, frozen=True):
    """Among the answers for which several agents were polled."""

    polled: int
    agreed_in_round: dict[int, int]
    never_agreed: int
    spread: float | None
    """The mean gap between the highest and lowest score of the last round."""
    auroc_if_agreed: Estimate | None
    auroc_if_not: Estimate | None


class Usage(Struct, frozen=True):
    calls: int
    tokens_in: int
    tokens_out: int
    read_from: dict[str, int]
    """Answers by where their score came from: "logprobs", "stated" or "mixed"."""
    seen: dict[str, int]
    """Answers by the modalities that were really shown, such as "summary+series"."""
    spoilt_ballots: int
    """Unreadable answers of single agents, in polls that still had a result."""


class Versus(Struct, frozen=True):
    model: str
    title: str
    difference: Difference


class ModelReport(Struct, frozen=True):
    predictions: Predictions
    title: str
    abstained: int
    failed: int
    unanswered: tuple[Unanswered, ...]
    performance: Performance | None
    uncalibrated: Performance | None
    groups: tuple[Group, ...]
    versus: Versus | None
    """An ablation is compared with its whole model, and any other with the outcome's first."""
    consensus: Consensus | None
    usage: Usage | None


class Report(Struct, frozen=True):
    models: tuple[ModelReport, ...]
    sample: Sample | None
    warnings: tuple[str, ...]
    resamples: int
    seed: int

    def by_outcome(self) -> dict[str, list[ModelReport]]:
        found = defaultdict(list)
        for model in self.models:
            found[model.predictions.outcome].append(model)
        return dict(found)


def build_report(
    sets: Sequence[Predictions],
    sample: Sample | None = None,
    thresholds: Sequence[float] = (),
    seed: int = 0,
    warnings: Sequence[str] = (),
) -> Report:
    """With no `thresholds`, alerts are counted at some usual ones and at those of the site's cards."""
    largest = max(1, *(len(found.rows) for found in sets))
    resamples = min(RESAMPLES, max(_FEWEST_RESAMPLES, _MOST_CELLS // largest))
    figures = _Figures(resamples, seed)
    models = tuple(figures.of_model(found, sets, thresholds) for found in sets)
    own = (warning for found in sets for warning in found.warnings)
    said = [*warnings, *own, *_on_sample(sample), *_on_models(models)]
    return Report(models, sample, tuple(dict.fromkeys(said)), resamples, seed)


def as_json(model: ModelReport) -> dict[str, Any]:
    """Flat, with each figure's interval under `intervals`. What has no value is left out."""
    found = model.predictions
    about = {"model": found.model, "outcome": found.outcome, "model_version": found.version or None}
    about |= {"calibration": found.calibration}
    rest = {
        name: v for name, v in asdict(model).items() if name not in ("predictions", "title", "performance")
    }
    more = {"modalities": found.modalities, "asked": len(found.rows), **rest, "warnings": found.warnings}
    return {"version": FORMAT, **_plain(about), **_plain(model.performance or {"n": 0}), **_plain(more)}


class _Figures(Struct):
    resamples: int
    seed: int

    def of_model(
        self, found: Predictions, sets: Sequence[Predictions], given: Sequence[float]
    ) -> ModelReport:
        peers = [other for other in sets if other.outcome == found.outcome]
        thresholds = sorted(set(given) or {*_THRESHOLDS, *(t for peer in peers for t in peer.thresholds)})
        whole = (p for p in peers if found.modalities and p.title == found.title and not p.modalities)
        reference = next(whole, peers[0])
        statuses = Counter(row.status for row in found.rows)
        in_groups = list(given or found.thresholds or peers[0].thresholds or (0.3,))[:1]
        return ModelReport(
            found,
            _title(found),
            statuses["abstained"],
            statuses["failed"],
            tuple(_unanswered(found.rows)),
            self.measured(found.rows, thresholds),
            self.measured(found.rows, raw=True) if found.calibration else None,
            tuple(group for by in ATTRIBUTES for group in self.groups(found.rows, by, in_groups)),
            None if reference is found else self.versus(found, reference),
            self.consensus(found.scored),
            _usage(found.rows) if any(row.calls for row in found.rows) else None,
        )

    def measured(
        self, rows: Sequence[Prediction], thresholds: Sequence[float] = (), raw: bool = False
    ) -> Performance | None:
        if not (rows := [row for row in rows if row.status == "scored"]):
            return None
        values = [(row.score if raw else row.probability) or 0.0 for row in rows]
        people, weights = [row.person for row in rows], [row.weight for row in rows]
        return measure(
            [row.label for row in rows], values, people, thresholds, self.resamples, self.seed, weights
        )

    def groups(self, rows: Sequence[Prediction], attribute: str, thresholds: list[float]) -> Iterator[Group]:
        for name, members in _divided(rows, attribute).items():
            labels = Counter(row.label for row in members if row.status == "scored")
            shown = self.measured(members, thresholds) if labels.total() >= FEWEST_SHOWN else None
            yield Group(
                attribute, name, len(members), min(labels[True], labels[False]) < FEWEST_EVENTS, shown
            )

    def versus(self, found: Predictions, reference: Predictions) -> Versus | None:
        """On those whom both answered. Rows are paired by id and time, so these must tell them apart."""
        ours, theirs = ({(row.id, row.time): row for row in side.scored} for side in (found, reference))
        if (len(ours), len(theirs)) != (len(found.scored), len(reference.scored)):
            return None
        pairs = [(row, theirs[key]) for key, row in ours.items() if key in theirs]
        if not pairs or any(row.label != other.label for row, other in pairs):
            return None
        rows = [row for row, _ in pairs]
        a, b = ([pair[side].probability or 0.0 for pair in pairs] for side in (0, 1))
        people, weights = [row.person for row in rows], [row.weight for row in rows]
        gap = difference([row.label for row in rows], a, b, people, self.resamples, self.seed, weights)
        return Versus(reference.model, _title(reference), gap)

    def consensus(self, rows: Sequence[Prediction]) -> Consensus | None:
        if not (polled := [row for row in rows if "agreed" in row.details]):
            return None
        agreed, split = ([row for row in polled if row.details["agreed"] is did] for did in (True, False))
        rounds = Counter(int(n) for row in agreed if isinstance(n := row.details.get("rounds"), int | float))
        ballots = [s for row in polled if isinstance(s := row.details.get("scores"), list) and s]
        spread = fmean(max(scores) - min(scores) for scores in ballots) if ballots else None
        first, second = (found.auroc if (found := self.measured(part)) else None for part in (agreed, split))
        return Consensus(len(polled), dict(sorted(rounds.items())), len(split), spread, first, second)


def _title(found: Predictions) -> str:
    return (found.title or found.model) + (
        f", {' + '.join(found.modalities)} only" if found.modalities else ""
    )


def _unanswered(rows: Sequence[Prediction]) -> Iterator[Unanswered]:
    missed = [row for row in rows if row.status != "scored"]
    events = Counter((row.status, row.reason) for row in missed if row.label)
    for (status, reason), n in Counter((row.status, row.reason) for row in missed).most_common():
        yield Unanswered(status, reason, n, events[status, reason])


def _usage(rows: Sequence[Prediction]) -> Usage:
    return Usage(
        sum(row.calls for row in rows),
        sum(row.tokens_in for row in rows),
        sum(row.tokens_out for row in rows),
        dict(Counter(str(basis) for row in rows if (basis := row.details.get("read_from")))),
        dict(Counter(str(seen) for row in rows if (seen := row.details.get("seen")))),
        sum(int(n) for row in rows if isinstance(n := row.details.get("spoilt"), int | float)),
    )


def _divided(rows: Sequence[Prediction], attribute: str) -> dict[str, list[Prediction]]:
    """Ages in order, and other groups largest first. Spellings that differ only in case are one group."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.groups.get(attribute, "").casefold()].append(row)
    unrecorded = groups.pop("", [])
    named = {min(row.groups[attribute] for row in members): members for members in groups.values()}
    bands = {band: place for place, band in enumerate(AGE_BANDS)}
    order = sorted(named, key=lambda name: (bands.get(name, len(bands)), -len(named[name]), name))
    tiny = [name for name in order if len(named[name]) < FEWEST_SHOWN and name not in bands]
    pooled = set(tiny) if len(tiny) > 2 else set()
    found = {name[0].upper() + name[1:]: named[name] for name in order if name not in pooled}
    found |= {_POOLED: [row for name in tiny for row in named[name]]} if pooled else {}
    return found | ({_NOT_RECORDED: unrecorded} if found and unrecorded else {})


def _on_sample(sample: Sample | None) -> Iterator[str]:
    if sample and sample.finished < sample.drawn:
        yield f"Unfinished: {sample.finished:,} of {sample.drawn:,} were scored. Run it again to go on."
    if sample and (absent := [name for name, count in sample.modalities.items() if not count]):
        yield f"None of these stays has the modality {' or '.join(absent)}, so no agent saw any."


def _on_models(models: Sequence[ModelReport]) -> Iterator[str]:
    firsts = {model.predictions.outcome: model for model in reversed(models)}
    for outcome, first in reversed(firsts.items()):
        labels = Counter(row.label for row in first.predictions.scored)
        if len(labels) == 1:
            yield f"Those scored for {outcome} are of one class only, so there is no AUROC. Score more."
        elif labels and min(labels[True], labels[False]) < _ENOUGH_EVENTS:
            yield (
                f"{'' if len(firsts) == 1 else f'For {outcome}: '}{labels[True]:,} had the outcome and "
                f"{labels[False]:,} did not. With under {_ENOUGH_EVENTS} of either, the figures are rough."
            ) + " Even the intervals are too narrow." * (min(labels.values()) < _FEWEST_FOR_INTERVALS)
    if any(row.weight != 1 for model in models for row in model.predictions.rows):
        yield "The sample was drawn half with the outcome and half without. Figures are weighted to undo it."
    for model in models:
        if not model.versus and model is not firsts[model.predictions.outcome] and model.performance:
            yield f"{model.title} has no paired difference: that needs unique ids and the same labels."
        wrong = sum(row.probability == (not row.label) for row in model.predictions.scored)
        if wrong and model.performance and model.performance.slope:
            yield (
                f"{model.title} was certain and wrong in {counted(wrong, 'case')}. A probability of 0 or 1 "
                "has no log odds, so its calibration slope means little."
            )
        if model.performance and model.performance.auroc and (model.performance.auroc.high or 1) < 0.5:
            yield f"{model.title} ranks worse than chance. Check that a label of 1 means the outcome."


def _plain(value: Any) -> Any:
    if isinstance(value, Struct):
        value = asdict(value)
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields: dict[str, Any] = {}
    intervals: dict[str, Any] = {}
    for name, item in value.items():
        if isinstance(item, Estimate):
            fields[name] = item.value
            intervals |= {} if item.low is None else {name: [item.low, item.high]}
        elif isinstance(item, Performance | Difference) and name in ("performance", "difference"):
            fields |= _plain(item)
        elif item is not None and item != ():
            fields[name] = _plain(item)
    return fields | ({"intervals": intervals} if intervals else {})
