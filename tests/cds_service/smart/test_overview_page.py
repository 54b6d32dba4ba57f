import re

import pytest

from agents.pipelines.checks import aki
from tests.builders import ago, observation, patient
from tests.consultations import words
from tests.launches import launched
from tests.radiographs import imaging_study
from tests.servers.scripted_fhir import Answer
from tests.workups import AKI, HIGH, KIDNEY, answer

POTASSIUM = observation("potassium", 6.8)
CREATININES = (observation("creatinine", 1.0, at=ago(days=1)), observation("creatinine", 1.6))
VITALS = {
    "respiratory-rate": 14,
    "oxygen-saturation": 98,
    "systolic": 120,
    "heart-rate": 70,
    "temperature": 37,
}


def records(clinic):
    return len(clinic.service.store.runs.latest("local", 99))


def test_findings_come_by_severity_and_those_with_no_alert_are_there_too(open_clinic):
    text = open_clinic(*(observation(*vital) for vital in VITALS.items()), *CREATININES, POTASSIUM).text()
    places = [text.index(part) for part in ("Potassium 6.8", "injury, stage 1", "with no alert", "NEWS2 0")]
    assert places == sorted(places)


def test_failed_unseen_and_not_assessed_are_kept_apart_and_none_looks_clear(open_clinic, monkeypatch):
    clinic = open_clinic(*CREATININES)
    clinic.fhir.on("AllergyIntolerance", Answer(403))
    monkeypatch.setattr(aki, "entries_for", lambda *_: 1 / 0)
    text = clinic.text()
    assert "1 check failed Acute kidney injury" in text
    assert "This review is incomplete" in text
    assert "Not seen: allergies" in text
    assert "No haemoglobin in the last year" in text.partition("Not assessed")[2]
    assert "not a clean bill of health" in text


def test_reloading_makes_no_new_record_but_time_another_user_or_asking_does(open_clinic):
    clinic = open_clinic(POTASSIUM)
    clinic.text(), clinic.text()
    assert records(clinic) == 1
    clinic.fhir.add(observation("sodium", 112))
    assert "Sodium 112" in clinic.app.post("/review", follow_redirects=True).text
    clinic.service.wait(minutes=3)
    clinic.text()
    launched(clinic.service, clinic.fhir.url, user="Practitioner/u2").get("/")
    assert records(clinic) == 4


def test_an_old_record_says_so_in_the_sites_zone(open_clinic):
    clinic = open_clinic(POTASSIUM, timezone="Asia/Tokyo")
    [record] = clinic.links(r"/runs/[^/]+$")
    assert "hidden data-show-after" in clinic.app.get(record).text
    clinic.service.wait(hours=5)
    assert "As of 1 Mar 2026, 17:00 JST This record is 5 h old" in clinic.text(record)


def test_when_the_ehr_fails_the_page_says_so_and_still_lists_the_records(open_clinic):
    clinic = open_clinic(patient(name=[{"text": "Ada Test"}]), POTASSIUM)
    clinic.cards()
    clinic.service.wait(hours=1)
    clinic.fhir.on(".", Answer(403))
    text = clinic.text()
    assert "could not be reviewed" in text
    assert "Ada Test" in text
    assert "Potassium" not in text
    assert "Potassium 6.8" in clinic.text(*clinic.links(r"/runs/[^/]+$"))


def test_a_silent_finding_is_named_as_silent_and_cannot_be_opened_or_judged(open_clinic):
    clinic = open_clinic(POTASSIUM, findings={"critical-lab": {"mode": "silent"}})
    text, [record] = clinic.text(), clinic.links(r"/runs/[^/]+$")
    assert "6.8" not in text
    assert "Running silently at this site Critical laboratory value" in text
    assert clinic.app.get(f"{record}/findings/0").status_code == 404
    assert clinic.app.post(f"{record}/findings/0/verdict", outcome="agreed").status_code == 404


def test_a_silent_site_shows_nothing_and_says_why(open_clinic):
    clinic = open_clinic(POTASSIUM, silent=True)
    clinic.cards()
    [header] = clinic.service.store.runs.latest("local", 9)
    for path in ("/", f"/runs/{header.id}", f"/runs/{header.id}/findings/0"):
        text = words(clinic.app.get(path))
        assert "runs silently" in text
        assert "6.8" not in text


def test_the_banner_has_the_record_number_and_a_name_with_markup_as_text(open_clinic):
    numbers = [{"system": "urn:oid:1.2", "value": "123-45-6789"}, {"type": {"text": "MRN"}, "value": "n1"}]
    clinic = open_clinic(patient(name=[{"text": "<b>Ada</b>"}], identifier=numbers))
    assert "<b>Ada</b> 60 years Female Born 27 Feb 1966 MRN n1 " in clinic.text()
    [steps] = clinic.links("/trajectory")
    assert "6789" not in clinic.text(steps) + clinic.text(steps.replace("trajectory", "sources/0"))


def test_a_setting_to_change_is_folded_away_from_what_a_clinician_reads(open_clinic):
    page = open_clinic(POTASSIUM).app.get()
    assert "No language model is configured. For your support team Set base_url" in words(page)
    assert "[llm]" not in re.sub("<details.*?</details>", "", page.text, flags=re.S)


def test_the_records_of_a_silent_check_are_not_listed(open_clinic, reader):
    clinic = open_clinic(imaging_study(id="new"), findings={"chest-xray": {"mode": "silent"}})
    clinic.text()
    clinic.work()
    assert (records(clinic), "Radiograph reading" in clinic.text()) == (2, False)


def test_another_patients_job_cannot_be_watched(open_clinic, reader):
    clinic = open_clinic(imaging_study(id="new"))
    [poll] = clinic.links("waiting=")
    other = launched(clinic.service, clinic.fhir.url, patient="p2")
    assert other.get(poll.replace(clinic.app.root, other.root)).status_code == 404


def test_a_slow_result_joins_the_page_without_a_new_review(open_clinic, reader):
    clinic = open_clinic(imaging_study(id="new"))
    assert "Still working: chest radiograph" in clinic.text()
    [poll] = clinic.links("waiting=")
    assert clinic.app.get(poll).status_code == 204
    clinic.work()
    text = clinic.text(poll)
    assert "model flags pleural effusion" in text
    assert "Still working" not in text
    assert (clinic.links("waiting=", poll), records(clinic)) == ([], 2)


@pytest.mark.parametrize(("worked", "why"), [(True, "archive did not answer"), (False, "long overdue")])
def test_slow_work_that_fails_or_never_runs_stops_looking_pending(open_clinic, reader, worked, why):
    clinic = open_clinic(imaging_study(id="down"), jobs={"max_attempts": 1})
    [poll] = clinic.links("waiting=")
    clinic.work() if worked else clinic.service.wait(minutes=16)
    text = clinic.text(poll)
    assert "1 check failed" in text
    assert why in text
    assert "Still working" not in text


def test_a_new_workup_takes_the_place_of_the_outdated_one_and_a_question_leads_to_its_answer(
    open_clinic, llm
):
    llm.script(answer(diagnoses=[AKI], claims=[HIGH]))
    clinic = open_clinic(*KIDNEY, llm=llm.settings())
    clinic.text()
    clinic.work()
    clinic.fhir.add(observation("lactate", 1))
    assert "Outdated: Language model" in clinic.app.post("/review", follow_redirects=True).text
    asked = clinic.app.post("/ask", question="What is the potassium?", once="1").location
    clinic.work()
    assert (clinic.text().count("model's workup"), "Outdated" in clinic.text()) == (1, False)
    workup = clinic.text(clinic.finding("Language model"))
    assert re.search(
        "Diagnoses to consider.* Acute kidney failure.* Facts, checked.* Potassium is 6.8", workup
    )
    assert any(asked in clinic.links("/ask/", record) for record in clinic.links(r"/runs/[^/]+$"))
