"""Diabetes mellitus, by the ADA's laboratory criteria."""

from collections.abc import Iterator
from datetime import timedelta

from agents.core.check import check
from agents.core.errors import MissingData, NotApplicable
from agents.core.finding import Evidence, Finding, Guideline, Limit, Severity
from agents.core.run import Run
from agents.core.wording import cite, quantity
from agents.pipelines.diagnosis import (
    against_problem_list,
    drawn_in_pregnancy,
    entries_for,
    require_latest_usable,
)
from agents.tools.glycaemia import DiabetesLimits, Glycaemia, Sample, glycaemia
from agents.tools.problems import DIAGNOSES
from fhir_adapter.chart import Chart
from fhir_adapter.codes import ICD10CM, SNOMED, Code

LOOK_BACK = timedelta(days=3 * 365)
GUIDELINE = Guideline("ADA Standards of Care, 2025: diagnosis", "https://doi.org/10.2337/dc25-S002")

_NAME = "Diabetes mellitus"
_SNOMED = Code(SNOMED, "73211009", _NAME)
# ICD-10-CM has no code for an unknown type, and indexes "diabetes" alone here. The display claims no type.
_ICD = Code(ICD10CM, "E11.9")
_TESTS = {
    "hba1c": "HbA1c",
    "fasting": "fasting glucose",
    "ogtt-2h": "2-hour glucose",
    "random": "random glucose",
}
_MARKED = {"hba1c": 9.0, "glucose": 300.0}
_LONG_STANDING = timedelta(days=365)


@check(
    "diabetes",
    "diabetes",
    needs={"hba1c": LOOK_BACK, "glucose": LOOK_BACK, "conditions": None, "encounters": None},
    pipelines=("review", "discharge"),
    assets=(DIAGNOSES,),
    rank=60,
)
def diabetes(run: Run, limits: DiabetesLimits) -> Iterator[Finding]:
    """Two results of HbA1c or glucose are in the diabetic range."""
    chart = run.chart
    results = (*chart.results("hba1c", LOOK_BACK), *chart.results("glucose", LOOK_BACK))
    if not results:
        require_latest_usable(chart, "hba1c", LOOK_BACK)
        raise MissingData("No HbA1c or glucose in the last 3 years.")
    pregnant = drawn_in_pregnancy(run, results)
    found = run.call(glycaemia, chart, LOOK_BACK, limits, pregnant, run.context.site.icu_codes)
    if not found.usable:
        if pregnant:
            raise NotApplicable("These criteria do not apply to results from pregnancy.")
        raise MissingData("No HbA1c, and no laboratory glucose known to be from outside hospital.")
    if found.unconfirmed:
        raise MissingData(f"One result is in the diabetic range ({_named(found.unconfirmed)}); it takes two.")
    if not found.confirmed:
        require_latest_usable(chart, "hba1c", LOOK_BACK)
        return
    latest, other = found.confirmed[-1], found.confirmed[-2]
    second = quantity(other.result) if other.test == latest.test else _named(other)
    child = (chart.age() or 18) < 18
    finding = Finding(
        id="diabetes",
        key="diabetes",
        summary=f"Results meet the criteria for diabetes: {_named(latest)} and {second}",
        severity=_severity(found, child),
        evidence=tuple(_cite(chart, s) for s in (found.since_lower, *reversed(found.confirmed)) if s),
        guideline=GUIDELINE,
        notes=_notes(found),
        options=_options(found, child),
        codes=(_SNOMED,) if child else (_SNOMED, _ICD),
        value=latest.result.value,
        unit="%" if latest.test == "hba1c" else "mg/dL",
        limits=_limits(found, limits),
        grade=1 + _is_marked(found),
    )
    yield against_problem_list(run, finding, _NAME, [e for e in entries_for(run, "diabetes") if e.active])


def _limits(found: Glycaemia, limits: DiabetesLimits) -> tuple[Limit, ...]:
    """Of the tests that it cites."""
    by_test = {
        "hba1c": Limit("hba1c", ">=", limits.hba1c, "Diabetic range"),
        "fasting": Limit("glucose", ">=", limits.fasting_glucose, "Diabetic, if fasting"),
        "ogtt-2h": Limit("glucose", ">=", limits.ogtt_glucose, "Diabetic, at 2 hours"),
        "random": Limit("glucose", ">=", limits.random_glucose, "Diabetic, if random"),
    }
    cited = {sample.test for sample in (*found.confirmed, found.since_lower) if sample}
    return tuple(limit for test, limit in by_test.items() if test in cited)


def _named(sample: Sample) -> str:
    return f"{_TESTS[sample.test]} {quantity(sample.result)}"


def _cite(chart: Chart, sample: Sample) -> Evidence:
    return cite(chart, sample.result, "" if sample.test == "hba1c" else _TESTS[sample.test].split()[0])


def _is_marked(found: Glycaemia) -> bool:
    latest = found.confirmed[-1].result
    same_time = (s.result for s in found.confirmed if s.result.time == latest.time)
    return not found.since_lower and any(m.value >= _MARKED[m.concept] for m in same_time)


def _severity(found: Glycaemia, child: bool) -> Severity:
    first, latest = found.confirmed[0].result, found.confirmed[-1].result
    stable = latest.concept == first.concept and latest.value < first.value * 1.1
    if found.since_lower or (stable and latest.time - first.time >= _LONG_STANDING):
        return "info"
    return "warning" if child or _is_marked(found) else "info"


def _notes(found: Glycaemia) -> tuple[str, ...]:
    notes = []
    if found.since_lower:
        notes.append("A later result is below the diabetic range, which may reflect treatment or remission.")
    if sum(sample.test != "random" for sample in found.confirmed) < 2:
        notes.append("A random glucose is diagnostic only with symptoms of hyperglycaemia.")
    return (*notes, "These results do not tell the type of diabetes.")


def _options(found: Glycaemia, child: bool) -> tuple[str, ...]:
    if child and not found.since_lower:
        return ("Check ketones and seek same-day paediatric advice: this may be type 1.",)
    if all(sample.test == "random" for sample in found.confirmed):
        return ("Confirm with HbA1c or a fasting glucose.",)
    return ("Establish the type, and screen kidneys, eyes and feet.",)
