"""Falling eGFR, haemoglobin, platelets and weight."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import asdict

from agents.core.check import check
from agents.core.errors import MissingData, NotApplicable, NotAssessed
from agents.core.finding import Finding, Guideline, Limit, Severity, Unassessed
from agents.core.run import Run
from agents.core.wording import cite, duration, in_unit_of, listed, quantity, when
from agents.pipelines.diagnosis import require_latest_usable
from agents.tools.calculators.library.body_size import bmi
from agents.tools.kidney import ADULT
from agents.tools.kidney_injury import kidney_injuries
from agents.tools.pregnancy import pregnancies
from agents.tools.state import STATES, PatientState, patient_state
from agents.tools.trends.declines import Decline, Pattern, Span, find_decline
from fhir_adapter.chart import CLOCK_SKEW
from fhir_adapter.concepts import CONCEPTS

_DAY = timedelta(days=1)
LOOK_BACKS = {"egfr": 1095 * _DAY, "haemoglobin": 365 * _DAY, "platelets": 365 * _DAY, "weight": 548 * _DAY}
_GUIDELINES = {
    "egfr": Guideline(
        "KDIGO chronic kidney disease, 2012: progression",
        "https://kdigo.org/guidelines/ckd-evaluation-and-management/",
    ),
    "haemoglobin": Guideline("A 2 g/dL fall, after the ISTH definition of major bleeding, 2005"),
    "platelets": Guideline("The platelet fall of the 4Ts score, Lo et al., 2006"),
    "weight": Guideline("GLIM criteria for malnutrition, 2019"),
}
_PUERPERIUM = 42 * _DAY
_Share = Annotated[float, Meta(gt=0, lt=1)]


class Thresholds(Struct, frozen=True):
    """The least falls that count: haemoglobin in g/dL, the others as shares of the baseline."""

    egfr: _Share = 0.25
    haemoglobin: Annotated[float, Meta(gt=0)] = 2.0
    platelets_sudden: _Share = 0.5
    platelets: _Share = 0.3
    weight_6_months: _Share = 0.05
    weight_12_months: _Share = 0.1


class _Fall(Decline, frozen=True):
    limit: Limit
    """The level that the pattern asks it to fall to."""


class _Verdict(NamedTuple):
    decline: _Fall
    severity: Severity
    note: str
    option: str


@check(
    "trend",
    "trend",
    needs={
        **LOOK_BACKS,
        "creatinine": LOOK_BACKS["egfr"],
        "height": LOOK_BACKS["weight"],
        "encounters": None,
    },
    rank=75,  # after the rules whose cards it must not repeat
)
def trend(run: Run, thresholds: Thresholds) -> Iterator[Finding | Unassessed]:
    """eGFR, haemoglobin, platelets or weight has fallen by more than chance, and has not recovered."""
    state = patient_state(run)
    too_few, reasons = [], []
    for key, judge in _JUDGES.items():
        verdict = None
        try:
            verdict = judge(run, state, thresholds)
        except MissingData:
            too_few.append(key.replace("egfr", "eGFR"))
        except NotApplicable as reason:
            reasons.append(str(reason))
            continue
        if verdict:
            yield _finding(run, key, verdict)
        try:
            require_latest_usable(run.chart, "creatinine" if key == "egfr" else key, LOOK_BACKS[key])
        except NotAssessed as reason:
            reasons.append(str(reason))
    if too_few:
        reasons.insert(0, f"Too few comparable recent results for a trend in {listed(too_few, 'or')}.")
    if len(too_few) == len(_JUDGES):
        raise MissingData(" ".join(reasons))
    if reasons:
        yield Unassessed("trend", " ".join(reasons))


def _egfr(run: Run, state: PatientState, thresholds: Thresholds) -> _Verdict | None:
    if state.dialysis or state.pregnancy or _is_under(run, ADULT):
        why = "on dialysis" if state.dialysis else "in pregnancy" if state.pregnancy else "in children"
        raise NotApplicable(f"The eGFR trend is not judged {why}.")
    injuries = run.call(kidney_injuries, run.chart, LOOK_BACKS["egfr"]) if _has(run, "creatinine") else ()
    # A rise against an old baseline may be this very decline.
    acute = tuple(injury.span for injury in injuries if injury.basis != "older")
    pattern = Pattern(
        name="slow", days=(1095, 730, 365), fresh_days=365, share=thresholds.egfr, below=90, noise=0.1,
        least_results=3, least_days=90, confirmed=True, yearly=5,
    )  # fmt: skip
    if not (decline := _decline(run, "egfr", (pattern,), acute + _pregnant(run, _PUERPERIUM), True)):
        return None
    note = f"That is about {decline.yearly:.0f} mL/min/1.73m² a year; over 5 is rapid."
    option = "Repeat with urine albumin, and review blood pressure, nephrotoxic drugs and renal doses."
    if _shown(run, "aki"):
        return _Verdict(decline, "none", "The acute kidney injury card covers it.", option)
    pressing = decline.latest.value < 60 and not state.hospital and _shown(run, "ckd") != "warning"
    return _Verdict(decline, "none" if state.icu else "warning" if pressing else "info", note, option)


def _haemoglobin(run: Run, state: PatientState, thresholds: Thresholds) -> _Verdict | None:
    if _is_under(run, 1):
        raise NotApplicable("The haemoglobin trend is not judged in infants, in whom a fall is normal.")
    fall, pregnant = thresholds.haemoglobin, _pregnant(run, _PUERPERIUM)
    # A high haemoglobin that comes down to the middle of the range is no loss.
    ceiling = 13.5 if run.chart.patient.sex == "female" else 14.5
    sudden = Pattern(
        name="sudden", days=(14,), fresh_days=30, amount=fall, below=ceiling, noise=0.06, sudden=True
    )
    slow = Pattern(
        name="slow", days=(365, 120), fresh_days=180, amount=fall, below=ceiling, noise=0.06, least_results=3
    )
    large = Pattern(name="slow", days=(365,), fresh_days=180, amount=1.5 * fall, below=ceiling, noise=0.06)
    childbearing = _covers_latest(run, "haemoglobin", pregnant)
    if not (decline := _decline(run, "haemoglobin", (sudden,) if childbearing else (sudden, slow, large))):
        return None
    option = "Repeat the count, and look for bleeding, haemolysis or iron deficiency."
    if _shown(run, "anaemia") or _shown(run, "critical-lab", "haemoglobin"):
        return _Verdict(decline, "none", "Another card covers this result.", option)
    if state.icu or _operated(state, decline) or (childbearing and not state.pregnancy):
        return _Verdict(
            decline, "none", "A fall is usual in intensive care, and after surgery or birth.", option
        )
    quick, deep = decline.pattern == "sudden", decline.amount >= 1.5 * fall or decline.latest.value < 8
    pressing = (deep or not state.hospital) if quick else decline.latest.value < 8 and not state.hospital
    note = "Intravenous fluids may account for some of it." if quick and state.hospital else ""
    return _Verdict(decline, "warning" if pressing else "info", note, option)


def _platelets(run: Run, state: PatientState, thresholds: Thresholds) -> _Verdict | None:
    halved, share = thresholds.platelets_sudden, thresholds.platelets
    patterns = (
        Pattern(name="halved", days=(14,), fresh_days=30, share=halved, below=200, noise=0.2, sudden=True),
        Pattern(name="sudden", days=(14,), fresh_days=30, share=share, below=150, noise=0.2, sudden=True),
        Pattern(
            name="slow", days=(365, 120), fresh_days=180, share=share, below=150, noise=0.2, least_results=3
        ),
        Pattern(name="slow", days=(365,), fresh_days=180, share=halved, below=150, noise=0.2),
    )
    if not (decline := _decline(run, "platelets", patterns)):
        return None
    count, childbearing = decline.latest.value, _covers_latest(run, "platelets", _pregnant(run, _PUERPERIUM))
    option = "Repeat with a blood film, and review drugs, infection and liver disease."
    if childbearing:
        option = "Check blood pressure, urine protein and liver enzymes, for pre-eclampsia and HELLP."
    elif decline.pattern != "slow":
        option = (
            "Repeat with a blood film, and review drugs and sepsis. After heparin, work out the 4Ts score."
        )
    if _shown(run, "critical-lab", "platelets"):
        return _Verdict(decline, "none", "The critical result's card covers it.", option)
    # Counts fall for some days after surgery or admission to intensive care. A later fall matters more.
    began = [event.since for event in (state.surgery, state.icu) if event and event.since]
    early = any(timedelta(0) <= decline.latest.time - time <= 4 * _DAY for time in began)
    if early and count >= 50:
        note = "Some fall is usual in the first days after surgery or in intensive care."
        return _Verdict(
            decline, "info" if decline.pattern == "halved" and count < 100 else "none", note, option
        )
    if decline.pattern == "halved" or (count < 100 and childbearing) or (count < 50 and not state.icu):
        return _Verdict(decline, "warning", "", option)
    usual = state.icu or (childbearing and decline.pattern == "slow")
    return _Verdict(
        decline, "none" if usual else "info", "A fall of this size is usual here." if usual else "", option
    )


def _weight(run: Run, state: PatientState, thresholds: Thresholds) -> _Verdict | None:
    for barred, why in (
        (state.dialysis, "on dialysis"),
        (state.icu, "in intensive care"),
        (state.pregnancy, "in pregnancy"),
        (_is_under(run, 2), "under 2 years of age"),
    ):
        if barred:
            raise NotApplicable(f"The weight trend is not judged {why}.")
    patterns = tuple(
        Pattern(name=name, days=days, fresh_days=180, share=share, noise=0.025, least_days=14)
        for name, days, share in (
            ("fast", (190, 95), thresholds.weight_12_months),
            ("slow", (400,), thresholds.weight_12_months),
            ("slight", (190, 95), thresholds.weight_6_months),
        )
    )
    if not (decline := _decline(run, "weight", patterns, _pregnant(run, 183 * _DAY), True)):
        return None
    if decline.share > 0.35 and all(m.value < 1.05 * decline.latest.value for m in decline.between):
        return _Verdict(
            decline, "info", "So large a step may be pounds charted as kilograms.", "Weigh again."
        )
    option = "If it was not intended and is not fluid, look for a cause and assess nutrition."
    if _is_under(run, ADULT):
        return _Verdict(decline, "warning", "A child should be gaining weight.", option)
    heights = run.chart.values("height", LOOK_BACKS["weight"])
    index = bmi(decline.latest.value, heights[-1].value) if heights and heights[-1].value > 100 else None
    note = f"Body mass index is now {index:.1f}." if index else ""
    if index and index >= 30:  # most such loss is intended, and the chart seldom says so
        return _Verdict(decline, "info" if decline.pattern != "slight" else "none", note, option)
    thin = index and index < (20 if (run.chart.age() or 0) < 70 else 22)
    return _Verdict(decline, "warning" if thin or decline.pattern == "fast" else "info", note, option)


_JUDGES: dict[str, Callable[[Run, PatientState, Thresholds], _Verdict | None]] = {
    "egfr": _egfr,
    "haemoglobin": _haemoglobin,
    "platelets": _platelets,
    "weight": _weight,
}


def _decline(
    run: Run,
    key: str,
    patterns: tuple[Pattern, ...],
    leave_out: tuple[Span, ...] = (),
    admissions_only: bool = False,
) -> _Fall | None:
    if not (_has(run, key) or (key == "egfr" and _has(run, "creatinine"))):
        raise MissingData("no results")
    codes = run.context.site.icu_codes
    found = run.call(
        find_decline, run.chart, key, LOOK_BACKS[key], patterns, leave_out, admissions_only, codes
    )
    if found is None:
        return None
    met = next(p for p in patterns if p.name == found.pattern and found.results >= p.least_results)
    fall = in_unit_of(found.latest, met.amount) if met.amount else f"{met.share:.0%}"
    level = found.baseline.value * (1 - met.share) - met.amount
    return _Fall(**asdict(found), limit=Limit(key, "<=", level, f"Down {fall} from baseline"))


def _finding(run: Run, key: str, verdict: _Verdict) -> Finding:
    chart, decline, concept = run.chart, verdict.decline, CONCEPTS[key]
    baseline, latest = decline.baseline, decline.latest
    summary = f"{concept.label} fell {decline.share:.0%} in {duration(decline.span)}: "
    summary += f"from {quantity(baseline)} to {quantity(latest)}"
    if chart.as_of - latest.time > 30 * _DAY:
        summary += f" {when(chart, latest.time, latest.precision)}"
    cited = [(latest, ""), *((m, "") for m in reversed(decline.between)), (baseline, "baseline")]
    derived = "eGFR is from creatinine, by CKD-EPI 2021." * ("from-creatinine" in latest.tags)
    single = "It rests on two results." * (decline.results == 2)
    return Finding(
        id="trend",
        key=key,
        summary=summary,
        severity=verdict.severity,
        evidence=tuple(cite(chart, result, remark) for result, remark in cited),
        guideline=_GUIDELINES[key],
        notes=tuple(filter(None, (verdict.note, derived, single))),
        options=(verdict.option,) if verdict.severity != "none" else (),
        codes=(concept.code,),
        value=latest.value,
        unit="mL/min/1.73m2" if key == "egfr" else concept.unit,
        limits=(decline.limit,),
        grade=int(decline.share * (20 if key == "weight" else 10)),
    )


def _has(run: Run, concept: str) -> bool:
    return len(run.chart.measurements.get(concept, ())) > 1


def _is_under(run: Run, years: float) -> bool:
    return (age := run.chart.age()) is not None and age < years


def _shown(run: Run, finding_id: str, key: str | None = None) -> Severity | None:
    """The severity of an earlier rule's card, if there is one."""
    if run.context.site.of(finding_id).mode != "on":
        return None
    own = (f for f in run.findings if f.id == finding_id and key in (None, f.key))
    return next((f.severity for f in own if f.severity != "none"), None)


def _pregnant(run: Run, after: timedelta) -> tuple[Span, ...]:
    """Each pregnancy, and the time `after` it in which the body returns to its usual state."""
    now = run.chart.as_of + CLOCK_SKEW
    return tuple(
        (g.start or now - 280 * _DAY, g.end + after if g.end else now)
        for g in run.call(pregnancies, run.chart, run.use(STATES))
    )


def _covers_latest(run: Run, concept: str, spans: tuple[Span, ...]) -> bool:
    latest = run.chart.latest(concept)
    return latest is not None and any(start <= latest.time <= end for start, end in spans)


def _operated(state: PatientState, decline: Decline) -> bool:
    """Whether surgery in the last 30 days came before the latest result, and not long before the fall."""
    time = state.surgery.since if state.surgery else None
    return time is not None and decline.baseline.time - 2 * _DAY <= time <= decline.latest.time
