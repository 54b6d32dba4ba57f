import re
from datetime import timedelta

import pytest
from msgspec.structs import replace

from agents.pipelines.checks.icu_risk import MODEL
from agents.risk.calibration import Head
from cds_service.smart.pages.plots import Line, Plot, Point
from cds_service.store.calibrations import CalibrationStore
from tests.agents.pipelines.checks.test_icu_risk import SHOCKED, stay
from tests.builders import (
    NOW,
    ago,
    blood_pressure,
    bundle,
    draft,
    findings,
    medication,
    observation,
    patient,
    review,
)
from tests.calibrations import calibration, fusion
from tests.cds_service.smart.clinic import png, words
from tests.launches import launched
from tests.radiographs import imaging_study, radiology_report
from tests.service import about, hook


def series(concept, *values, unit=None, days=1):
    """Oldest first, `days` apart."""
    ages = reversed(range(len(values)))
    return [
        observation(concept, v, unit, at=ago(days=n * days, hours=1))
        for n, v in zip(ages, values, strict=True)
    ]


def activate(clinic, fitted):
    kept = CalibrationStore(clinic.service.store.database)
    kept.save("local", fitted, NOW)
    kept.activate("local", fitted.model, fitted.version, NOW)


@pytest.mark.parametrize(
    ("id", "resources", "thresholds", "limits"),
    [
        ("critical-lab", series("potassium", 5.8), {"limits": {"potassium": {"high": 5.5}}}, [(">=", 5.5)]),
        ("aki", series("creatinine", 1.0, 1.6), {"ratio": 1.4}, [(">=", v) for v in (1.3, 1.4, 2, 3)]),
        ("aki", series("creatinine", 2.0, 3.1, days=5), {}, [(">=", v) for v in (3, 4, 4)]),
        ("ckd", series("egfr", 35, 34, days=120), {"egfr": 45}, [("<", 45), ("<", 30), ("<", 15)]),
        ("diabetes", series("hba1c", 7.5, 7.6, days=90), {"hba1c": 7}, [(">=", 7)]),
        ("anaemia", series("haemoglobin", 10), {"women": 11.5}, [("<", 11.5), ("<", 11), ("<", 8)]),
        ("trend", series("platelets", 300, 290, 100), {"platelets_sudden": 0.6}, [("<=", 120)]),
        (
            "news2",
            series("respiratory-rate", 30),
            {},
            [("<=", 8), ("<=", 11), (">=", 21), (">=", 25)],
        ),
    ],
)
def test_a_finding_carries_the_limits_that_its_rule_used(id, resources, thresholds, limits):
    [found] = findings(review(*resources, thresholds={id: thresholds}), id)
    assert [(limit.beyond, round(limit.value, 6)) for limit in found.limits] == limits


def test_values_and_limits_are_in_the_unit_of_the_cited_result_and_lead_to_their_sources(open_clinic):
    clinic = open_clinic(
        observation("creatinine", 1.0, at=ago(days=3)), observation("creatinine", 212, "umol/L")
    )
    page = clinic.finding("Acute kidney injury")
    text = clinic.text(page)
    assert "1.5 × baseline: ≥ 133 µmol/L" in text
    assert "KDIGO" in text
    assert "88 µmol/L Cited by this finding; reported as 1.0 mg/dL" in text
    assert "212" in clinic.text(clinic.links("/sources/", page)[0])


def test_an_albumin_limit_in_mg_per_mmol_is_kdigos_and_not_the_converted_one(open_clinic):
    clinic = open_clinic(*series("urine-acr", 3.1, 3.2, unit="mg/mmol", days=120))
    assert re.search(r"Albuminuria: ≥ 3(\.0)? mg/mmol", clinic.text(clinic.finding("Chronic kidney")))


def test_news2_plots_the_pressure_that_it_scored_and_not_the_other(open_clinic):
    clinic = open_clinic(blood_pressure(120, 80, at=ago(hours=5)), blood_pressure(85, 50))
    page = clinic.app.get(clinic.finding("NEWS2"))
    assert re.findall(r'id="plot-([\w-]+)"', page.text) == ["systolic"]
    assert "Systolic pressure mmHg Scores 3" in words(page)


def test_a_finding_with_nothing_to_plot_has_its_evidence_and_options(open_clinic):
    clinic = open_clinic(medication("warfarin <script>"), medication("ibuprofen"))
    page = clinic.app.get(clinic.finding("(?i:warfarin)"))
    assert "<script>" not in page.text
    assert 'class="plot"' not in page.text
    assert page.text.count("/sources/") == 2
    assert "Options" in page.text


def test_an_order_check_has_its_overview_and_a_page_that_offers_the_change(open_clinic):
    clinic = open_clinic(medication("warfarin"))
    request = hook(*clinic.resources, hook="order-sign", fhirServer=clinic.fhir.url)
    request["context"]["draftOrders"] = bundle(draft("ibuprofen"), draft("zzqx"))
    card = clinic.service.cards(request, "/cds-services/order-check")[0]
    record = f"/runs/{about(card)['trajectory']}"
    assert re.search("Order check .* This review is incomplete.* .zzqx.", clinic.text(record))
    assert "Remove the draft order for ibuprofen" in clinic.text(f"{record}/findings/0")


def test_a_point_beyond_a_line_is_drawn_beyond_it_and_a_far_line_is_left_off():
    points = [Point(NOW - timedelta(hours=9), 5.0, "5"), Point(NOW, 6.5, "6.5")]
    high, far = Line(6, "High", "6", ">="), Line(2.5, "Low", "2.5", "<=")
    plot = Plot("k", "Potassium", "", points, "Asia/Kolkata", [high, far])
    assert 0 < plot.y(6.5) < plot.y(6) < plot.y(5) < 100
    assert plot.drawn_lines == [high]
    assert [tick.text for tick in plot.time_ticks] == ["06:00", "08:00", "10:00", "12:00"]


@pytest.mark.parametrize("span", [0, 1, 600, 86_400, 40 * 86_400, 90 * 365 * 86_400])
@pytest.mark.parametrize("values", [(0, 0), (7.41, 7.41), (-3, 20_000)])
def test_any_series_fits_its_plot_and_has_ticks(span, values):
    points = [Point(NOW - timedelta(seconds=span), values[0], ""), Point(NOW, values[1], "")]
    plot = Plot("x", "X", "", points, "Europe/London")
    assert all(0 <= plot.x(p.time) <= 100 and 0 <= plot.y(p.value) <= 100 for p in points)
    assert 1 <= len(plot.time_ticks) <= 5
    assert 2 <= len(plot.value_ticks) <= 7


@pytest.mark.parametrize("recalibrated", [False, True])
def test_a_risk_is_people_out_of_100_with_a_course_that_ends_at_the_recorded_figure(
    open_clinic, recalibrated
):
    clinic = open_clinic(*stay(SHOCKED, hours=18))
    if recalibrated:
        activate(clinic, calibration("icu-mortality"))
    page = clinic.finding("Risk of death")
    shown = clinic.app.get(page)
    text, people = words(shown), shown.text.count('class="affected"')
    assert ("recalibrated here" in text) == recalibrated
    assert f"Risk of death in hospital {people}%" in text
    assert f"{people} in 100 patients" in text
    assert f"08:00 {people}% As recorded" in text
    assert "1 Mar 2026, 02:00" in text
    targets = re.findall(r'href="#(plot-[\w-]+)"', shown.text)
    assert targets
    assert all(f'id="{target}"' in shown.text for target in targets)
    assert clinic.links("^/models/", page) == ["/models/icu-mortality"]


@pytest.mark.parametrize("change", ["version", "figure"])
def test_a_course_is_not_drawn_by_a_model_other_than_the_recorded_one(open_clinic, change):
    clinic = open_clinic(*stay(SHOCKED, hours=18))
    clinic.text()
    runs = clinic.service.store.runs
    run = runs.load("local", runs.latest("local", 1)[0].id).assessment
    [found] = findings(run.result, "icu-mortality")
    versions = run.result.versions | ({MODEL.name: "older"} if change == "version" else {})
    if change == "figure":
        found = replace(found, probability=replace(found.probability, value=found.probability.low))
    id = "00000000-0000-4000-8000-000000000000"
    runs.save(
        "local", replace(run, id=id, result=replace(run.result, findings=(found,), versions=versions)), NOW
    )
    text = clinic.text(f"/runs/{id}/findings/0")
    assert "has changed since this record" in text
    assert "As recorded" not in text
    assert f"{found.probability.value * 100:.0f} in 100" in text


@pytest.mark.parametrize("version", ["words 1", "another model"])
def test_a_combined_risk_takes_the_place_of_the_models_own_unless_it_fails(open_clinic, version):
    clinic = open_clinic(*stay(SHOCKED, until=14))
    activate(clinic, fusion({"summary": Head(-3, {}, 0.1, version)}, ("summary",)))
    assert "Still working: combined ICU risk" in clinic.text()
    clinic.work()
    overview, page = clinic.text(), clinic.text(clinic.finding("Risk of death"))
    fused = version == "words 1"
    assert (overview.count("Risk of death"), "Still working" in overview) == (1, False)
    assert ("check failed Combined ICU risk" in overview) != fused
    assert ("This is the ICU model alone" in page, "As recorded" in page) == (fused, not fused)


def test_cognition_and_dementia_risk_plot_the_scores(open_clinic):
    clinic = open_clinic(patient(80), *series("72106-8", 29, 27, 25, unit="{score}", days=365))
    assert "Mild impairment range: ≤ 26" in clinic.text(clinic.finding("MMSE 25"))
    text = clinic.text(clinic.finding("Risk of dementia"))
    assert "would develop dementia" in text
    assert text.count("95% interval") >= 5


def test_a_radiograph_is_beside_the_previous_one_and_its_report_and_is_this_patients_only(
    open_clinic, reader
):
    new = imaging_study(id="new")
    clinic = open_clinic(
        new, imaging_study(at=ago(days=40), id="old"), radiology_report(new, "<b>Clear</b>.")
    )
    clinic.text()
    clinic.work()
    late = clinic.finding("Chest radiograph")
    clinic.app.post("/review")
    for page in (late, clinic.finding("Chest radiograph")):
        images = clinic.links("/images/", page)
        assert [clinic.app.get(url).data for url in images] == [png("white"), png("orange"), png("black")]
        assert "<b>Clear</b>." in clinic.text(page)
        assert "effusion 0.71 0.50 0.33" in clinic.text(page)
    assert clinic.app.get(images[0].rpartition("/")[0] + "/9").status_code == 404
    other = launched(clinic.service, clinic.fhir.url, patient="p2")
    assert other.get(images[0].removeprefix(clinic.app.root)).status_code == 404
