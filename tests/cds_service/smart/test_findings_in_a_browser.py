import pytest
from playwright.sync_api import expect

from tests.browser import problems
from tests.builders import ago, patient
from tests.radiographs import imaging_study

pytestmark = pytest.mark.server


def test_a_rule_can_be_opened_and_disputed_by_keyboard_in_a_side_panel(stage):
    page = stage.open("kidney", width=400)
    assert problems(page) == []
    page.get_by_role("link", name="Acute kidney injury, stage 2").press("Enter")
    page.get_by_text("Values and limits as a table").press("Enter")
    page.get_by_text("Disagree", exact=True).press("Enter")
    assert problems(page) == []
    page.get_by_label("The data is wrong").press("Space")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("You disagreed")
    expect(page.locator(".verdict")).to_be_focused()


def test_a_driver_leads_to_its_values(stage):
    page = stage.open("icu", width=400)
    page.get_by_role("link", name="Risk of death").click()
    page.get_by_role("link", name="High heart rate").click()
    expect(page.locator(".plot:target")).to_contain_text("Heart rate")
    assert problems(page) == []


def test_a_radiograph_appears_when_it_is_ready_and_its_heat_map_can_be_switched_off(start_stage, reader):
    resources = [patient(), imaging_study(id="new"), imaging_study(at=ago(days=40), id="old")]
    stage = start_stage(resources=resources, jobs=False)
    page = stage.open("p1")
    expect(page.get_by_text("Still working")).to_be_visible()
    stage.run_jobs()
    page.get_by_role("link", name="model flags pleural effusion").click()
    expect(page.locator(".heat")).to_be_visible()
    assert page.locator(".heat").bounding_box() == page.get_by_alt_text("This study").bounding_box()
    assert problems(page) == []
    page.get_by_label("Off", exact=True).check()
    expect(page.locator(".heat")).to_be_hidden()
