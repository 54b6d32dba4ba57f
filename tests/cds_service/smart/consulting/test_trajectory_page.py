"""Every step can be read, citations lead to their sources, and nothing silent or another patient's shows."""

import json
import re
from pathlib import Path

import pytest
from msgspec import Struct
from msgspec.structs import replace

from agents.core.trajectory import ToolCalled
from cds_service.demo import SAMPLES
from cds_service.smart.visit import Visit
from tests.builders import NOW, blood_pressure, observation, patient
from tests.consultations import MARKUP, latest_run, link, other_patients, words
from tests.launches import launched
from tests.servers.scripted_llm import call, completion
from tests.service import hook
from tests.workups import AKI, HIGH, KIDNEY, answer, diagnosis, fact, note


def reviewed(app, ehr, *resources):
    app.service.cards(hook(*resources, fhirServer=ehr.url))
    return f"/runs/{latest_run(app).id}"


def with_steps(monkeypatch, *steps):
    def run(self, run_id, own=Visit.run):
        found = own(self, run_id)
        return replace(found, result=replace(found.result, steps=steps))

    monkeypatch.setattr(Visit, "run", run)


def test_a_rules_working_is_in_the_ehrs_units_and_leads_to_its_sources(open_app, ehr):
    app = open_app(timezone="Europe/Paris")
    who = patient(identifier=[{"system": "http://hl7.org/fhir/sid/us-ssn", "value": "999-00-1234"}])
    more = (
        who,
        note(f"Seen. {MARKUP}"),
        blood_pressure(120, 80, id="bp"),
        observation("0000-0", "<5", "U/L", id="odd"),
    )
    run = reviewed(app, ehr, *KIDNEY, *more)
    page = app.get(f"{run}/trajectory")
    assert "Baseline Creatinine 88 µmol/L, 26 Feb 2026, 09:00" in words(page)
    assert "ICU mortality risk Not assessed Not in an ICU." in words(page)
    source = app.get(link(page, "Creatinine 88 µmol/L, 26 Feb"))
    assert "88 µmol/L Collected 26 Feb 2026, 09:00" in words(source)
    assert app.get(link(source, "Acute kidney injury")).status_code == 200
    items = [item.source for item in latest_run(app).chart.items()]
    pages = {name: words(app.get(f"{run}/sources/{place}")) for place, name in enumerate(items)}
    assert f"Seen. {MARKUP}" in pages["DocumentReference/n1"]
    assert ("Value <5 U/L" in pages["Observation/odd"], "999-00" in pages["Patient/p1"]) == (True, False)
    assert "20 mg once a day" in pages["MedicationRequest/m1"]
    assert ("120 mmHg" in pages["Observation/bp"], "80 mmHg" in pages["Observation/bp"]) == (True, True)
    other = other_patients(app, ehr)
    refused = [other.get(f"{run}/{rest}") for rest in ("trajectory", "sources/0", "steps/0")]
    refused += [app.get(f"{run}/sources/{len(items)}"), app.get(f"{run}/steps/9999")]
    assert {response.status_code for response in refused} == {404}


def test_parallel_trajectories_show_their_vote_and_what_was_withheld_but_no_thoughts(open_app, ehr, llm):
    app = open_app(llm=llm.settings(trajectories=3))
    wrong = answer(diagnoses=[AKI], claims=[fact(f"Sodium is 110 mmol/L {MARKUP}", "Observation/na")])
    dissent = answer(diagnoses=[diagnosis("Hyperkalemia", "E87.5", HIGH)])
    thought = completion({"content": dissent, "reasoning_content": "A private musing"})
    llm.script(call("notes"), wrong, wrong, thought, dissent, wrong)
    hooks = reviewed(app, ehr, *KIDNEY, note(MARKUP))
    assert "Workup Under way" in words(app.get(f"{hooks}/trajectory"))
    app.service.wait(minutes=1)
    app.service.work()
    before = app.get(f"{hooks}/trajectory")
    assert "Workup Done since" in words(before)
    page = app.get(link(before, "Its steps"))
    said = words(page)
    assert "Trajectory 1 Broad Shown Put first: Acute kidney failure, unspecified (N17.9)" in said
    assert "Trajectory 2 Dangerous first Put first: Hyperkalemia (E87.5)" in said
    assert f"Withheld: do not rely on it Sodium is 110 mmol/L {MARKUP} Why:" in said
    assert ("private musing" in said, "<img" in page.text) == (False, False)
    assert link(page, "The chart review of") == app.url(f"{hooks}/trajectory")
    assert "language-model scripted" in said


def test_a_strategys_agents_and_polls_are_steps_too(open_app, ehr, llm):
    Path("general.toml").write_text('strategy = "debate"')
    app = open_app(llm=llm.settings(), workflows=["general.toml"])
    llm.script(answer(diagnoses=[AKI]))
    reviewed(app, ehr, *KIDNEY)
    app.service.work()
    said = words(app.get(f"/runs/{latest_run(app).id}/trajectory"))
    assert re.search(r"Chose a strategy .*Language model \(\w.*Polled round 1 Agreed .*N17\.9", said)


def test_a_known_diagnosis_does_not_read_as_absent(open_app, ehr):
    app = open_app()
    run = reviewed(app, ehr, *SAMPLES["icu"].record(NOW).resources)
    page = launched(app.service, ehr.url, patient="demo-icu").get(f"{run}/trajectory")
    assert "Acute kidney injury No finding It is on the problem list already." in words(page)


def test_a_silent_risk_leaves_no_trace_in_the_tool_that_it_shares(open_app, ehr):
    app = open_app(findings={"long-stay": {"mode": "silent"}, "aki": {"mode": "silent"}})
    icu = SAMPLES["icu"].record(NOW).resources
    run, app = reviewed(app, ehr, *icu), launched(app.service, ehr.url, patient="demo-icu")
    steps = latest_run(app).result.steps
    place = {step.tool: n for n, step in enumerate(steps) if isinstance(step, ToolCalled)}
    assert "long-stay" in json.dumps(steps[place["icu_risks"]].result)
    page, whole = words(app.get(f"{run}/trajectory")), words(app.get(f"{run}/steps/{place['icu_risks']}"))
    assert ("ICU mortality risk" in page, "ICU mortality Probability" in whole) == (True, True)
    assert not re.search("long.stay|kidney injuries", page + whole, re.I)
    assert app.get(f"{run}/steps/{place['kidney_injuries']}").status_code == 404


@pytest.mark.parametrize("path", ["/ask", "/differential", "/message", "RUN/trajectory", "RUN/sources/0"])
def test_a_silent_site_shows_none_of_these_pages(open_app, ehr, path):
    app = open_app(silent=True)
    run = reviewed(app, ehr, *KIDNEY[:1]) if "RUN" in path else ""
    assert app.get(path.replace("RUN", run)).status_code == 403


def test_a_new_kind_of_step_and_a_long_odd_result_can_still_be_read(open_app, ehr, monkeypatch):
    class Consulted(Struct, tag="second-look", tag_field="step"):
        colleague_said: str

    app = open_app()
    run = reviewed(app, ehr, *KIDNEY[:1])
    odd = [{"n": n, "at": "9999-99-99T00:00:00Z", "of": ["a", "sodium", "never", 1]} for n in range(100)]
    with_steps(monkeypatch, Consulted(MARKUP), ToolCalled("their_tool", {}, 1.0, odd))
    page = app.get(f"{run}/trajectory")
    assert f"Second look Recorded Colleague said {MARKUP}" in words(page)
    assert "N 99" not in words(page)
    assert "N 99" in words(app.get(link(page, " more")))
