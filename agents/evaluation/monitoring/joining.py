"""One patient's predictions, each with the outcome of its own stay."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from agents.evaluation.outcomes import LONG_STAY_DAYS
from agents.risk.dementia import YEARS

__all__ = ["MODELS", "Joined", "Outcome", "Prediction", "State", "join"]

MODELS = ("icu-mortality", "long-stay", "dementia-risk")

State = Literal["known", "waiting", "too-late", "ambiguous"]
"""With an outcome; with none yet; made when the outcome had happened; of a stay that no outcome names."""

_REGISTERED_LATE = timedelta(hours=12)
"""An admission may be dated this long after the ICU stay began."""
_SAME_ADMISSION = timedelta(days=1)
"""An outcome with an admission time and no end is for an ICU stay that began within this."""
_SAME_STAY = timedelta(days=90)
"""A later discharge that names no stay may as well end another one, which had no prediction."""
_HORIZON = timedelta(days=YEARS * 365.25)


class Outcome(Struct, frozen=True, omit_defaults=True):
    """What became of one stay or, for dementia, of one patient. It is stored."""

    model: str
    happened: bool | None = None
    """None for a long stay that is to be worked out from the times."""
    encounter: str | None = None
    admitted: datetime | None = None
    ended: datetime | None = None
    """Discharge or death; for dementia, the diagnosis or the last contact. A bare date is its start."""
    ended_by: datetime | None = None
    """The end of that day, for a bare date."""
    days: float | None = None
    """From ICU admission to discharge or death."""
    received: datetime | None = None

    @property
    def stay(self) -> tuple[str, ...]:
        """A later outcome with the same model, patient and `stay` corrects this one."""
        named = self.encounter or (self.admitted and self.admitted.isoformat())
        return (named,) if named else ()

    def of(self, model: str, happened: bool | None) -> "Outcome":
        return replace(self, model=model, happened=happened)


class Prediction(NamedTuple):
    model: str
    version: str
    probability: float
    at: datetime
    """The as-of time: it saw nothing later."""
    began: datetime | None = None
    """The start of the ICU stay."""
    encounter: str | None = None
    silent: bool = False


class Joined(NamedTuple):
    prediction: Prediction
    state: State
    label: bool | None = None
    timed: bool = True
    """False if the outcome says nothing of when it happened."""


def join(predictions: Iterable[Prediction], outcomes: Sequence[Outcome]) -> Iterator[Joined]:
    """The first prediction of each stay by each version of a model.

    A later one would flatter the model, because charts are opened more often as patients get worse.
    """
    firsts: dict[tuple[str, str, datetime | None], Prediction] = {}
    for prediction in sorted(predictions, key=lambda p: p.at):
        firsts.setdefault((prediction.model, prediction.version, prediction.began), prediction)
    counted = set()
    for prediction in firsts.values():
        stays = [p for p in firsts.values() if p.model == prediction.model]
        fitting = [o for o in outcomes if o.model == prediction.model and _is_for(o, prediction)]
        if not fitting:
            yield Joined(prediction, "waiting")
            continue
        outcome = max(fitting, key=lambda o: (bool(o.stay), o.received or prediction.at))
        several = len({p.began for p in stays if _is_for(outcome, p)}) > 1
        distant = prediction.began and outcome.ended and outcome.ended - prediction.began > _SAME_STAY
        if not outcome.stay and (several or distant):
            yield Joined(prediction, "ambiguous")
        elif (prediction.version, outcome) not in counted:  # a return to the ICU is the same hospital stay
            counted.add((prediction.version, outcome))
            yield _labelled(prediction, outcome)


def _is_for(outcome: Outcome, prediction: Prediction) -> bool:
    began, end = prediction.began, outcome.ended_by or outcome.ended
    if began is None:
        return True
    if end and began > end:
        return False
    if outcome.encounter and outcome.encounter == prediction.encounter and not outcome.admitted:
        return True
    if outcome.admitted:
        by = end or outcome.admitted + _SAME_ADMISSION + _REGISTERED_LATE
        same = outcome.encounter is not None and outcome.encounter == prediction.encounter
        return outcome.admitted - _REGISTERED_LATE <= began and (began <= by or same)
    return not outcome.encounter and (outcome.received is None or began <= outcome.received)


def _labelled(prediction: Prediction, outcome: Outcome) -> Joined:
    began, ended, label = prediction.began, outcome.ended, outcome.happened
    if began and outcome.days is not None and (ended is None or outcome.ended_by):
        ended = began + timedelta(days=outcome.days)
    if any(time and prediction.at >= time for time in (ended, outcome.received)):
        # A last contact before the prediction only means that nobody has looked since.
        return Joined(prediction, "waiting" if began is None and not label else "too-late")
    if began is None and ended:
        within = ended - prediction.at <= _HORIZON
        label = False if not within else True if label else None
    elif began and label is None and ended:
        if outcome.ended_by and outcome.days is None:  # some time that day: take noon
            ended += (outcome.ended_by - ended) / 2
        label = ended - began > timedelta(days=LONG_STAY_DAYS)
    return Joined(prediction, "waiting" if label is None else "known", label, ended is not None)
