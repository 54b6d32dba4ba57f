"""In Chromium, from the sample EHR to a card, the app, its evidence and feedback."""

import re

import pytest
from playwright.sync_api import expect

from cds_service.demo.chest import archive_of, chest_sample
from tests.browser import axe_problems, overflows
from tests.builders import observation

pytestmark = pytest.mark.server


def card(page, words):
    return page.get_by_role("article", name=words).first


def in_the_panel(page, link):
    link.click()
    frame = page.get_by_title("Chartside", exact=True).element_handle().content_frame()
    frame.wait_for_url("**/app/**")
    return frame


def in_a_window(page, link):
    with page.context.expect_page() as opened:
        link.click()
    opened.value.wait_for_url("**/app/**")
    return opened.value


def tab_to(page, target, key="Tab"):
    for _ in range(40):
        if target.evaluate("element => element === document.activeElement && document.hasFocus()"):
            assert target.evaluate("element => getComputedStyle(element).outlineStyle") != "none"
            return
        page.keyboard.press(key)
    pytest.fail("The Tab key never reached it.")


def test_a_card_leads_to_its_evidence_in_a_window_and_a_disagreement_is_stored(stage):
    ehr = stage.visit(stage.ehr.url)
    assert axe_problems(ehr) == []
    ehr.get_by_role("link", name="Kenji Sample").click()
    app = in_a_window(ehr, card(ehr, "Acute kidney injury").get_by_label("See why, in a new window"))
    expect(app.get_by_role("heading", level=1)).to_contain_text("Acute kidney injury, stage 2")
    expect(app.get_by_role("img", name="Creatinine over time")).to_be_visible()
    assert axe_problems(ehr) + axe_problems(app) == []

    app.locator("summary", has_text="Disagree").click()
    app.get_by_label("The data is wrong").check()
    app.get_by_label("Comment").fill("<b>Drawn</b> above a drip")
    app.get_by_role("button", name="Save disagreement").click()
    expect(app.locator("q")).to_have_text("<b>Drawn</b> above a drip")
    assert [(item.outcome, item.reason.code) for item in stage.feedback()] == [("disagreed", "wrong-data")]

    app.get_by_role("link", name="Source of Creatinine 212").click()
    expect(app.get_by_role("main")).to_contain_text("Observation/demo-kidney-creatinine-3")
    views = stage.store.views.latest(stage.runtime.tenants[0].name, 10)
    assert {(view.user, view.page) for view in views} >= {
        (stage.ehr.user, page) for page in ("finding", "source")
    }


def test_the_app_works_in_a_cross_site_frame_where_ordinary_cookies_are_blocked(stage):
    ehr = stage.chart("icu")
    app = in_the_panel(ehr, card(ehr, "Risk of death").get_by_role("link", name="See why", exact=True))
    expect(app.get_by_role("main")).to_contain_text("in 100")
    assert ehr.url.startswith("http://localhost:")
    assert app.url.startswith("http://127.0.0.1:")
    assert app.evaluate("document.cookie = 'probe=1; SameSite=None; Secure', document.cookie") == ""
    assert (axe_problems(app), overflows(app), overflows(ehr)) == ([], False, False)

    app.get_by_role("button", name="Agree").click()
    expect(app.get_by_role("main")).to_contain_text("You agreed")
    assert [item.outcome for item in stage.feedback()] == ["agreed"]


def test_two_launches_in_one_browser_keep_their_own_patients(stage):
    apps = {}
    for patient, name in (("ward", "Wanda"), ("clinic", "Clara")):
        ehr = stage.chart(patient)
        apps[name] = in_the_panel(ehr, ehr.get_by_role("link", name="See why", exact=True).first)
    for name, other in (("Wanda", "Clara"), ("Clara", "Wanda")):
        apps[name].goto(apps[name].url)
        expect(apps[name].get_by_role("banner")).to_contain_text(name)
        assert other not in apps[name].content()

    stage.expect_error("status of 404")
    wandas_launch, claras_record = apps["Wanda"].url.split("/runs/")[0], apps["Clara"].url.split("/runs/")[1]
    apps["Wanda"].goto(f"{wandas_launch}/runs/{claras_record}")
    expect(apps["Wanda"].get_by_role("heading", level=1)).to_have_text("This page is not available")
    assert not re.search("Clara|diabetes", apps["Wanda"].content())


def test_a_standalone_launch_asks_for_a_patient_and_can_be_denied(stage):
    app = stage.visit(stage.ehr.launch_url(), width=400)
    assert (axe_problems(app), overflows(app)) == ([], False)
    app.get_by_role("button", name="Mabel Dummy").click()
    expect(app.get_by_role("main")).to_contain_text("mild cognitive impairment")

    stage.expect_error("status of 403")
    app.goto(stage.ehr.launch_url())
    app.get_by_role("button", name="Deny access").click()
    expect(app.get_by_role("heading", level=1)).to_have_text("The EHR did not allow access")


def test_an_order_is_swapped_by_a_suggestion_overridden_and_signed(stage):
    ehr = stage.visit(f"{stage.ehr.url}/patients/demo-kidney/orders", width=400)
    ehr.get_by_role("button", name="Ibuprofen 600 mg").click()
    ehr.get_by_role("button", name="Replace Ibuprofen").first.click()
    ehr.get_by_label("Acetaminophen: dose").fill("500 mg four times daily")
    ehr.get_by_role("button", name="Metformin 1000 mg").click()
    expect(card(ehr, "metformin")).to_contain_text("Critical")
    ehr.get_by_role("button", name="Sign", exact=True).dblclick()
    expect(ehr.get_by_role("status")).to_have_text("Not signed yet. Chartside raised 1 card.")

    card(ehr, "metformin").get_by_text("Override", exact=True).click()
    assert (axe_problems(ehr), overflows(ehr)) == ([], False)
    ehr.get_by_label("Already known").check()
    ehr.get_by_role("button", name="Override this card").click()
    expect(card(ehr, "metformin")).to_contain_text("Overridden")
    ehr.get_by_role("button", name="Sign", exact=True).click()
    record = ehr.get_by_role("region", name="Chart", exact=True)
    expect(record).to_contain_text("Acetaminophen 500 mg four times daily")
    expect(record).not_to_contain_text("Ibuprofen 600")
    assert sorted(item.outcome for item in stage.feedback()) == ["accepted", "overridden"]


def test_the_keyboard_alone_goes_from_a_card_to_a_verdict_and_back(stage):
    ehr = stage.chart("clinic")
    diabetes = card(ehr, "diabetes")
    see_why = diabetes.get_by_role("link", name="See why", exact=True)
    tab_to(ehr, see_why)
    ehr.keyboard.press("Enter")
    app = ehr.frame_locator("iframe")
    tab_to(ehr, app.get_by_role("button", name="Agree"))
    ehr.keyboard.press("Enter")
    expect(app.get_by_role("main")).to_contain_text("You agreed")

    tab_to(ehr, ehr.get_by_label("Close the panel"), "Shift+Tab")
    ehr.keyboard.press("Escape")
    expect(see_why).to_be_focused()
    ehr.keyboard.press("Shift+Tab")
    ehr.keyboard.press("Enter")
    expect(diabetes).to_contain_text("Accepted")
    expect(diabetes).to_be_focused()
    assert sorted(item.outcome for item in stage.feedback()) == ["accepted", "agreed"]


def test_a_pending_card_gives_way_when_its_job_ends_and_a_critical_one_stays_critical(start_stage):
    potassium = observation("potassium", 7.1) | {"subject": {"reference": "Patient/demo-chest"}}
    with archive_of(b"not an image") as archive:
        stage = start_stage(samples=[chest_sample(archive)], resources=[potassium], jobs=False)
        ehr = stage.chart("chest")
        cards = ehr.get_by_role("article")
        with ehr.expect_response(lambda response: response.status == 204):
            expect(cards.last).to_contain_text("Still working on the chest")
        stage.run_jobs()
        expect(ehr.get_by_text("The cards will refresh")).to_have_count(0)
    expect(cards.last).to_contain_text(re.compile("not .*radiograph|radiograph.* not", re.I | re.S))
    expect(cards.first.locator(".indicator")).to_have_text("Critical")
