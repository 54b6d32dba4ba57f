"""The facts about a patient that change what every rule should say."""

from datetime import datetime, timedelta

from msgspec import Struct

from agents.core.run import Run
from agents.knowledge.code_sets import code_sets
from agents.tools.pregnancy import OBSERVATION_SETS, pregnancies
from agents.tools.stays import Stay, hospital_stay, icu_stay
from agents.tools.treatments import ORDER_LOOK_BACK, Treatment, comfort_care, current_dialysis, recent_surgery

__all__ = ["STATES", "STATE_NEEDS", "PatientState", "Pregnancy", "patient_state", "was_pregnant"]

STATES = code_sets("states.toml")

_PREGNANCY_LOOK_BACK = timedelta(days=4 * 365)
"""Long enough to tell whether the oldest result that a rule reads was drawn in pregnancy."""

STATE_NEEDS: dict[str, timedelta | None] = {
    "encounters": None,
    "conditions": None,
    "procedures": None,  # a kidney transplant, however long ago, ends dialysis
    "orders": ORDER_LOOK_BACK,
    **dict.fromkeys(STATES.load()["code-status"].observation_codes, ORDER_LOOK_BACK),
    **{code: _PREGNANCY_LOOK_BACK for n in OBSERVATION_SETS for code in STATES.load()[n].observation_codes},
}


class Pregnancy(Struct, frozen=True, omit_defaults=True):
    source: str
    since: datetime | None
    weeks: float | None = None
    """Of gestation at the as-of time, if a gestational age or due date is recorded."""


class PatientState(Struct, frozen=True, omit_defaults=True):
    hospital: Stay | None = None
    icu: Stay | None = None
    dialysis: Treatment | None = None
    pregnancy: Pregnancy | None = None
    surgery: Treatment | None = None
    comfort_care: Treatment | None = None


def patient_state(run: Run) -> PatientState:
    """Derived once a run, however many checks ask."""
    return run.once(_derived)


def _derived(run: Run) -> PatientState:
    chart, icu_codes, codes = run.chart, run.context.site.icu_codes, run.use(STATES)
    hospital = run.call(hospital_stay, chart, icu_codes)
    pregnancy = None
    if now := next((g for g in run.call(pregnancies, chart, codes) if g.end is None), None):
        weeks = round((chart.as_of - now.last_period) / timedelta(weeks=1), 2) if now.last_period else None
        pregnancy = Pregnancy(now.source, now.start, weeks)
    return PatientState(
        hospital,
        run.call(icu_stay, chart, icu_codes),
        run.call(current_dialysis, chart, codes),
        pregnancy,
        run.call(recent_surgery, chart, codes),
        run.call(comfort_care, chart, codes, hospital),
    )


def was_pregnant(run: Run, time: datetime) -> bool:
    """Whether the patient was pregnant at a past time. An undated pregnancy covers the last 40 weeks."""
    undated = run.chart.as_of - timedelta(weeks=40)
    return any(
        (g.start or undated) <= time and (g.end is None or time <= g.end)
        for g in run.call(pregnancies, run.chart, run.use(STATES))
    )
