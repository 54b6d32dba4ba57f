"""Ask, the trajectory, the interview and a message, as a clinician meets them in a side panel."""

import threading

import pytest

from tests.browser import problems
from tests.builders import patient
from tests.servers.scripted_llm import call
from tests.servers.scripted_speech import scripted_speech
from tests.workups import HIGH, KIDNEY, answer, fact

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.server

CHART = (patient(), *KIDNEY)


def test_a_question_goes_from_live_progress_to_its_answer_its_source_and_what_was_withheld(start_stage, llm):
    watched = threading.Event()
    reply = answer(claims=[HIGH, fact("Sodium is 110 mmol/L", "Observation/na")])
    llm.script(call("lab_results", about=["potassium"]), lambda _: watched.wait(60) and reply)
    stage = start_stage(resources=CHART, samples=(), llm=llm.settings(), jobs=False)
    page = stage.open("p1", path="/ask", width=400)
    assert problems(page) == []
    page.get_by_label("Your question").fill("What is the potassium?")
    page.get_by_role("button", name="Ask").click()
    expect(page.get_by_role("heading", name="Waiting to start")).to_be_visible()
    worker = threading.Thread(target=stage.run_jobs)
    worker.start()
    try:
        expect(page.locator("#announcer")).to_have_text("Laboratory results: read")
        assert problems(page) == []
    finally:
        watched.set()
        worker.join()
    expect(page.locator("#announcer")).to_have_text("The answer is ready.")
    page.get_by_role("button", name="Agree", exact=True).click()
    expect(page.locator(".verdict-given")).to_contain_text("You agreed")
    assert problems(page) == []
    page.get_by_role("link", name="Potassium 6.8 mmol/L, 1 Mar").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Potassium")
    assert problems(page) == []
    page.get_by_role("link", name="Back").click()
    page.get_by_role("link", name="See what was withheld").click()
    expect(page.locator(".withheld:visible")).to_contain_text("Sodium is 110")
    page.locator("summary", has_text="Laboratory results").first.press("Enter")
    expect(page.get_by_role("link", name="Observation/k2").locator("visible=true")).to_have_count(1)
    assert problems(page) == []


def test_a_complaint_is_dictated_checked_and_narrowed_and_a_draft_is_copied(start_stage):
    with scripted_speech("Headache since yesterday") as speech:
        stage = start_stage(resources=[patient()], samples=(), jobs=False, speech={"base_url": speech.url})
        stage.context.grant_permissions(["microphone", "clipboard-read"])
        page = stage.open("p1", path="/differential", width=400)
        page.get_by_role("button", name="Dictate").click()
        expect(page.get_by_text("Listening")).to_be_visible()
        page.wait_for_timeout(500)  # for there to be some sound
        page.get_by_role("button", name="Stop").click()
        expect(page.get_by_label("What is wrong")).to_have_value("Headache since yesterday")
    assert [b'filename="speech.webm"' in body for _, _, body in speech.seen] == [True]
    assert problems(page) == []

    # In a frame of another site's, which has not allowed the microphone.
    ehr = stage.visit(stage.ehr.url)
    launch = stage.ehr.launch_url(stage.ehr.context("p1"))
    ehr.evaluate(
        "src => document.body.prepend(Object.assign(document.createElement('iframe'), {src, height: 600}))",
        launch,
    )
    frame = ehr.frame_locator("iframe")
    frame.get_by_role("link", name="Differential", exact=True).click()
    frame.get_by_role("button", name="Dictate").click()
    expect(frame.get_by_text("does not allow the microphone here. Type instead.")).to_be_visible()
    ehr.close()

    page.get_by_role("button", name="Rank the causes").click()
    page.get_by_role("radio", name="No", exact=True).first.check()
    page.get_by_role("button", name="Update").click()
    expect(page.get_by_text("Change an earlier answer (1)")).to_be_visible()
    assert problems(page) == []

    page.get_by_role("link", name="Message", exact=True).click()
    page.get_by_label("The patient's message").fill("I have crushing chest pain going down my arm")
    page.get_by_role("button", name="Draft a reply").click()
    expect(page.get_by_role("heading", name="Emergency")).to_be_in_viewport()
    page.get_by_role("textbox", name="Draft reply").fill("Please call 999 now.")
    page.get_by_role("button", name="Copy").click()
    assert page.evaluate("navigator.clipboard.readText()") == "Please call 999 now."
    assert problems(page) == []
