import pytest
from msgspec.structs import replace

from agents.core.context import Context
from agents.core.errors import CheckFailed, NotApplicable
from agents.pipelines.strategies import Case, Limits, case_of
from fhir_adapter.sections import Gap
from tests.agents.tools.test_images import Reader, Vision
from tests.builders import (
    ago,
    blood_pressure,
    chart_of,
    coded,
    encounter,
    icu_encounter,
    observation,
    patient,
    procedure,
    resource,
)
from tests.radiographs import imaging_study
from tests.workups import named, note

STAY = icu_encounter(ago(hours=60), id="icu")


def hour(n):
    return ago(hours=60 - n)


def case(*resources, **assets):
    context = Context(assets={name.replace("_", "-"): asset for name, asset in assets.items()})
    return case_of(chart_of(STAY, *resources), context)


def report(title, conclusion, at):
    fields = {"status": "final", "code": {"text": title}, "effectiveDateTime": at, "conclusion": conclusion}
    return resource("DiagnosticReport", **fields)


def test_the_series_is_the_first_48_hours_of_the_papers_variables_in_canonical_units():
    found = case(
        observation("heart-rate", 70, at=hour(-1)),
        observation("heart-rate", 110, at=hour(1.5)),
        blood_pressure(90, 50, at=hour(1.5)),
        observation("temperature", 102.2, "[degF]", at=hour(3)),
        observation("lactate", 6, at=hour(3)),
        observation("glucose", "<20", at=hour(48)),
        observation("heart-rate", 0, at=hour(49)),
    )
    assert found.series == ("[T0+1:30] HR=110 SBP=90 DBP=50", "[T0+3:00] Temp=39", "[T0+48:00] Glucose<20")
    assert (found.hours, found.modalities) == (48, ("summary", "series"))


@pytest.mark.parametrize(("steps", "kept"), [(500, range(500)), (700, [*range(100), *range(300, 700)])])
def test_a_long_series_keeps_its_first_100_steps_and_its_last_400(steps, kept):
    lines = Case(series=tuple(map(str, range(steps)))).record(Limits())["series"].lines
    assert [int(line.split("\n")[-1]) for line in lines] == list(kept)
    assert ("(200 steps left out)" in "".join(lines)) == (steps > 500)


def test_the_summary_holds_only_what_was_known_on_admission():
    here, before = {"reference": "Encounter/icu"}, {"reference": "Encounter/old"}
    billed = [coded("http://terminology.hl7.org/CodeSystem/condition-category", "encounter-diagnosis")]
    found = case(
        patient(81, "male", name=[{"family": "Specimen"}]),
        encounter(ago(days=90), ago(days=85), id="old"),
        named("Heart failure", recordedDate=ago(days=400)),
        named("Pneumonia", encounter=before),
        named("Cardiac arrest", recordedDate=hour(20)),
        named("Septic shock", onsetDateTime=hour(-5), encounter=here),
        named("Anoxic injury", recordedDate=hour(-1), encounter=here, category=billed),
        named("Same day", recordedDate=hour(0)[:10]),
        encounter(hour(-9), hour(-2), "EMER", id="ed", partOf=here),
        named("Coded with the admission", encounter={"reference": "Encounter/ed"}),
        named("Undated"),
        named("Refuted", recordedDate=ago(days=400), verification="refuted"),
        procedure("0", ago(days=88)) | {"code": {"text": "Bypass"}},
        procedure("5A1955Z", hour(-30), "http://www.cms.gov/Medicare/Coding/ICD10", encounter=here),
        procedure("0", hour(30)) | {"code": {"text": "Intubation"}},
        note("Family History:\r\nFather had gout.\r\nPlan:\r\nAdmit.") | {"date": hour(-3)},
        note("Past medical history: Died on day 9.", id="n2"),
    )
    age, conditions, *rest = found.summary.splitlines()
    assert age == "Age: 80. Sex: male."
    assert sorted(conditions.removeprefix("Conditions: ")[:-1].split("; ")) == ["Heart failure", "Pneumonia"]
    assert rest == ["Procedures: Bypass.", "Family history: Father had gout."]


def test_the_reports_are_radiologys_within_the_window_and_the_latest_outlast_a_cut():
    found = case(
        report("Chest X-ray", "Clear.", hour(-2)),
        report("Chest X-ray", "Effusion.", hour(2)),
        report("CT head", "Bleed of 125 mL.", hour(40)),
        report("Discharge summary", "Died.", hour(41)),
        report("CT head", "Herniation.", hour(50)),
    )
    assert found.reports == "[T0+2:00] Chest X-ray: Effusion.\n\n[T0+40:00] CT head: Bleed of 125 mL."
    assert found.record(Limits(report_characters=6))["reports"].lines == ("(earlier text left out) mL.",)


def test_the_image_is_the_latest_in_the_window_and_is_fetched_only_for_a_vision_model():
    studies = [imaging_study(f"1.{n}", hour(n), id=f"h{n}") for n in (2, 40, 55)]
    reader = Reader(h2=0.1, h40=0.1, h55=0.1)
    assert "vision_model" in case(*studies, chest_reader=reader).left_out["image"]
    assert reader.asked == []
    assert case(*studies, chest_reader=reader, vision_model=Vision()).image == b"all of h40"
    damaged = case(*studies, chest_reader=Reader(h2=0.1, h40=CheckFailed("Damaged.")), vision_model=Vision())
    assert (damaged.image, damaged.left_out, damaged.image_failed) == (b"", {"image": "Damaged."}, True)
    assert not damaged.only(["summary"]).image_failed
    assert not case(*studies, chest_reader=reader).image_failed


def test_agents_are_told_what_could_not_be_seen():
    chart = replace(chart_of(STAY), gaps={"conditions": Gap("unavailable", "timed out")})
    assert "Not all" in case_of(chart).record(Limits())["summary"].legend


def test_a_chart_with_no_stay_in_intensive_care_is_no_case():
    with pytest.raises(NotApplicable, match="no stay in intensive care"):
        case_of(chart_of(encounter(ago(hours=60))))
