"""Results in the diabetic range, and whether they confirm each other, by the ADA's criteria."""

from datetime import timedelta
from typing import Literal

from msgspec import Struct

from agents.core.tool import tool
from agents.tools.circumstances import HospitalTimes
from fhir_adapter.chart import Chart
from fhir_adapter.timeline import Measurement

__all__ = ["DiabetesLimits", "Glycaemia", "Sample", "glycaemia"]

Test = Literal["hba1c", "fasting", "ogtt-2h", "random"]
_NORMAL_BELOW: dict[Test, float] = {"hba1c": 5.7, "fasting": 100, "ogtt-2h": 140}
_SI_SLACK = 0.05
"""In mg/dL: 11.1 mmol/L is 199.98."""
_ONE_SAMPLE = {"time": timedelta(hours=12), "day": timedelta(days=1)}
_ONE_SAMPLE |= {"month": timedelta(days=31), "year": timedelta(days=366)}


class DiabetesLimits(Struct, frozen=True):
    """HbA1c in %, glucose in mg/dL. A result at or above its limit is in the diabetic range."""

    hba1c: float = 6.5
    fasting_glucose: float = 126
    ogtt_glucose: float = 200
    random_glucose: float = 200


class Sample(Struct, frozen=True):
    result: Measurement
    test: Test


class Glycaemia(Struct, frozen=True, omit_defaults=True):
    usable: int
    """How many results could be judged."""
    confirmed: tuple[Sample, ...] = ()
    """The two results that first confirmed diabetes, then the latest high one if it is a third."""
    since_lower: Sample | None = None
    """A later result that is below the diabetic range, though not normal."""
    unconfirmed: Sample | None = None
    """A result in the diabetic range that has been neither confirmed nor overturned."""


@tool
def glycaemia(
    chart: Chart,
    within: timedelta,
    limits: DiabetesLimits,
    leave_out: tuple[str, ...] = (),
    site_codes: tuple[str, ...] = (),
) -> Glycaemia:
    """Whether two results in the diabetic range confirm each other, and still stand.

    Glucose from a meter or from a hospital stay is not used, nor are the results named in `leave_out`.
    """
    limit_of: dict[Test, float] = {
        "hba1c": limits.hba1c,
        "fasting": limits.fasting_glucose - _SI_SLACK,
        "ogtt-2h": limits.ogtt_glucose - _SI_SLACK,
        "random": limits.random_glucose - _SI_SLACK,
    }
    skipped = set(leave_out)
    samples = [Sample(m, "hba1c") for m in chart.results("hba1c", within)]
    samples += _glucose_samples(chart, within, site_codes)
    samples = [s for s in samples if s.result.source not in skipped]
    samples.sort(key=lambda s: (s.result.time, s.result.is_at_least(limit_of[s.test]), s.test == "hba1c"))

    high: list[Sample] = []
    high_tests: set[Test] = set()
    pair: tuple[Sample, Sample] | None = None
    lower = None
    for sample in samples:
        if sample.result.is_at_least(limit_of[sample.test]):
            if pair is None and (other := next((s for s in high if _independent(s, sample)), None)):
                pair = (other, sample)
            high.append(sample)
            high_tests.add(sample.test)
            lower = None
        elif sample.test != "random" and sample.result.is_below(limit_of[sample.test]):
            # A test is overturned by its own repeat; a random glucose also by a better test.
            overturned = high_tests & {sample.test, "random"}
            if not overturned:
                continue
            only_random = high_tests == {"random"}
            if pair and not only_random and not sample.result.is_below(_NORMAL_BELOW[sample.test]):
                lower = sample
            else:
                high, lower = [s for s in high if s.test not in overturned], None
                high_tests -= overturned
                pair = next(((high[0], s) for s in high[1:] if _independent(high[0], s)), None)
    if pair is None:
        return Glycaemia(len(samples), unconfirmed=high[-1] if high else None)
    return Glycaemia(len(samples), pair if high[-1] in pair else (*pair, high[-1]), lower)


def _glucose_samples(chart: Chart, within: timedelta, site_codes: tuple[str, ...]) -> list[Sample]:
    """Where the encounters could not be seen, a random glucose may be from a stay, and is not used."""
    hospital = HospitalTimes(chart, site_codes)
    samples = []
    for result in chart.results("glucose", within):
        test: Test = (
            "ogtt-2h" if "ogtt-2h" in result.tags else "fasting" if "fasting" in result.tags else "random"
        )
        unplaced = test == "random" and "encounters" in chart.gaps
        if not ("meter" in result.tags or "arterial" in result.tags or unplaced or hospital.cover(result)):
            samples.append(Sample(result, test))
    return samples


def _independent(earlier: Sample, later: Sample) -> bool:
    """Two different tests may share a sample. One test, however it is coded, needs two occasions."""
    if earlier.result.concept != later.result.concept or {earlier.test, later.test} == {"fasting", "ogtt-2h"}:
        return True
    return later.result.time - earlier.result.time >= _ONE_SAMPLE[earlier.result.precision]
