"""A question runs as a job, shows its progress, and ends in a checked answer or an honest failure."""

from contextlib import closing

import pytest
from sqlalchemy import func, select

from cds_service.replay import replay
from cds_service.settings import Settings
from cds_service.store.database import Database
from cds_service.store.job_queue import MOST_QUESTIONS
from cds_service.store.migrate import upgrade
from cds_service.store.schema import job_steps, jobs
from cds_service.store.sealing import JOB_INPUT
from tests.builders import coded, observation
from tests.consultations import MARKUP, TOKEN, latest_run, link, other_patients, words
from tests.servers.scripted_fhir import Answer
from tests.servers.scripted_llm import call, raw
from tests.service import hook, ids
from tests.workups import AKI, HIGH, KIDNEY, answer, fact

FALSE = fact("Lactate is 9.4 mmol/L", "Observation/lac")


@pytest.fixture
def app(open_app, llm):
    return open_app(llm=llm.settings())


def ask(app, question="What is the potassium?", **form):
    response = app.post("/ask", question=question, **{"once": "1"} | form)
    assert response.status_code == 303, words(response)
    return response.location


def stored_lines(app):
    with app.service.store.database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(job_steps))


def test_progress_shows_while_the_model_works_and_then_only_what_passed_the_checks(
    open_app, llm, database_url
):
    with closing(Database(Settings(database_url=database_url))) as database:
        upgrade(database)
    app, seen = open_app(llm=llm.settings(), database_url=database_url), []
    page = ask(app, f"What is the potassium? {MARKUP}")
    queued = app.get(page)
    assert ("Waiting to start" in words(queued), MARKUP in words(queued)) == (True, True)
    assert '<noscript><meta http-equiv="refresh"' in queued.text
    assert "potassium" not in page
    reply = answer(claims=[HIGH, FALSE], result="6.8 mmol/L")
    llm.script(
        [call("lab_results", about=["potassium"]), call("invented_tool")],
        reply,
        lambda _: seen.append(app.get(f"{page}/outcome")) or reply,
    )
    app.service.work()
    progress = words(seen[0])
    assert "Laboratory results: read Sent back a request" in progress
    assert "Checked 3 statements against the chart: 1 withheld" in progress
    assert [word for word in ("invented", "9.4", "6.8") if word in progress] == []
    assert ("data-refresh" in seen[0].text, stored_lines(app)) == (True, 0)
    done = app.get(page)
    assert "6.8 mmol/L Facts, checked against their sources Potassium is 6.8 mmol/L" in words(done)
    assert ("9.4" in done.text, "refresh" in done.text) == (False, False)
    assert "Critical, by the rules: Potassium 6.8" in words(done)
    assert "Observation/k2" in words(app.get(link(done, "Potassium 6.8 mmol/L, 1 Mar")))
    assert replay(latest_run(app), app.service.runtime.settings, "local").differences == []


def test_a_job_holds_no_token_and_results_that_no_rule_reads(app, ehr):
    rare = observation("sodium", 7, id="rare") | {"code": coded("http://loinc.org", "0000-0", "Rare assay")}
    ehr.add(
        rare
        | {"category": [coded("http://terminology.hl7.org/CodeSystem/observation-category", "laboratory")]}
    )
    ask(app)
    with app.service.store.database.reading() as connection:
        body = JOB_INPUT.read(app.service.store.key, connection.execute(select(jobs)).mappings().first())
    assert (b"Rare assay" in body, TOKEN.encode() in body) == (True, False)


def test_questions_go_first_replace_nothing_and_never_become_a_hooks_card(app, llm, ehr):
    service = app.service
    service.cards(hook(*KIDNEY, fhirServer=ehr.url))
    service.wait(seconds=1)
    first, twice, second = ask(app), ask(app), ask(app, once="2")
    due = service.store.jobs.due(["agents"], service.now, 9)
    assert first == twice != second
    assert [service.store.jobs.get("local", own).pipeline for own in due] == ["ask", "ask", "workup"]
    for number in range(MOST_QUESTIONS - 2):
        ask(app, f"Question {number}")
    refused = app.post("/ask", question="One more")
    assert (refused.status_code, ">One more</textarea>" in refused.text) == (503, True)
    assert service.store.jobs.get("local", due[-1]).state == "queued"
    assert "workup" not in ids(service.cards(hook(*KIDNEY, fhirServer=ehr.url)))


def test_another_patients_job_is_not_found_and_a_waiting_question_is_audited(app, ehr):
    page, other = ask(app), other_patients(app, ehr)
    theirs = page.replace(app.root, other.root)
    assert [other.get(path).status_code for path in (theirs, f"{theirs}/outcome", "/ask/none")] == [404] * 3
    assert "potassium" not in other.get("/ask").text
    assert link(app.get("/ask"), "What is the potassium?") == page
    app.get(page)
    assert "question" in [view.page for view in app.service.store.views.latest("local", 99)]


def test_a_failure_is_told_and_the_question_can_be_asked_again_at_once(app, llm):
    llm.script(raw(401), answer(diagnoses=[AKI]))
    page = ask(app, workflow="general")
    app.service.work()
    assert "There is no answer The workup failed." in words(app.get(page))
    again = ask(app, workflow="general", once="2")
    app.service.work()
    assert "Acute kidney failure, unspecified (N17.9) Creatinine rose from 88" in words(app.get(again))


def test_a_lost_worker_leaves_no_progress_behind_and_is_told_in_the_end(open_app, llm):
    app = open_app(llm=llm.settings(), jobs={"max_attempts": 2})
    page, service, store = ask(app), app.service, app.service.store.jobs
    service.wait(minutes=16)
    assert "most likely no worker is running" in words(app.get(page))
    for expected in ("The last attempt failed", "There is no answer The worker stopped"):
        claim = store.claim(page.rpartition("/")[2], service.now)
        store.note_progress(claim, 1, "Read the chart", service.now)
        assert "Read the chart" in words(app.get(page))
        service.wait(seconds=30)
        store.sweep(service.now)
        store.note_progress(claim, 2, "Too late", service.now)
        assert (stored_lines(app), expected in words(app.get(page))) == (0, True)
        service.wait(seconds=30)


@pytest.mark.parametrize(
    ("form", "said"),
    [
        ({"question": " \n"}, "Type a question"),
        ({"question": "x" * 2001}, "2,001 characters"),
        ({"question": "Why?", "workflow": "none"}, "Choose one"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(app, form, said):
    response = app.post("/ask", **form)
    assert (response.status_code, said in words(response)) == (422, True)


def test_without_the_chart_nothing_is_asked_and_the_question_is_kept(app, ehr):
    ehr.on("Patient", Answer(403))
    response = app.post("/ask", question="Why?")
    assert (response.status_code, "was not asked" in response.text, ">Why?<" in response.text) == (
        502,
        True,
        True,
    )


def test_without_a_model_it_says_what_to_set(open_app):
    app = open_app()
    assert "Set base_url and model under [llm]" in words(app.get("/ask"))
    assert app.post("/ask", question="Why?").status_code == 409


def test_a_silent_finding_reaches_neither_the_model_nor_the_answer(open_app, llm):
    app = open_app(llm=llm.settings(), findings={"aki": {"mode": "silent"}})
    llm.script(answer(claims=[HIGH]))
    page = ask(app, workflow="general")
    app.service.work()
    told = llm.requests[0]["messages"][-1]["content"]
    assert ("critically high" in told, "injury, stage" in told) == (True, False)
    assert "injury, stage" not in app.get(page).text
