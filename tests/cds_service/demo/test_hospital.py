"""The sample EHR's pages, with a real Chartside behind them and no script."""

from contextlib import closing

import httpx
import pytest
from lxml import html

from cds_service.demo import SAMPLES, hook_request
from cds_service.demo.hospital.pages import markdown
from cds_service.store import StoreUnavailable
from tests.browser import Servers
from tests.builders import patient

pytestmark = pytest.mark.service


class Tab:
    def __init__(self, servers, http, path):
        self.servers, self.http, self.path = servers, http, f"/patients/{path}"

    def do(self, action, **form):
        response = self.http.post(
            self.path, data={"csrf_token": self.servers.ehr.csrf_token, "do": action} | form
        )
        assert response.status_code == 200
        self.page = html.fromstring(response.text)
        return self.page.get_element_by_id("notice").text

    def press(self, label, **fields):
        """The first button with such a label, in its form."""
        button = next(b for b in self.page.iter("button") if b.text_content().startswith(label))
        form = dict(next(button.iterancestors("form")).form_values())
        form |= ({button.get("name"): button.get("value", "")} if button.get("name") else {}) | fields
        return self.do(form.pop("do"), **form)

    def text(self, css_class):
        return [" ".join(element.text_content().split()) for element in self.page.find_class(css_class)]

    @property
    def cards(self):
        return [card.find("h3").text for card in self.page.find_class("card")]

    @property
    def record(self):
        return self.text("record")[0]


@pytest.fixture
def servers():
    with closing(Servers(jobs=False)) as servers:
        yield servers


@pytest.fixture
def tab(servers):
    with httpx.Client(base_url=servers.ehr.url, trust_env=False, timeout=60) as http:
        yield lambda path: Tab(servers, http, path)


def test_each_patient_gets_the_cards_that_the_terminal_shows(servers, tab):
    for sample in SAMPLES.values():
        chart = tab(sample.patient_id + "/discharge" * (sample.name == "discharge"))
        chart.do("open")
        body = hook_request(sample, servers.now())
        printed = chart.http.post(f"{servers.url}/cds-services/{sample.service}", json=body).json()
        assert chart.cards == [card["summary"] for card in printed["cards"]]


def test_an_accepted_diagnosis_joins_the_problem_list_once_and_its_card_is_gone_next_time(servers, tab):
    chart = tab("demo-clinic")
    chart.do("open")
    before = chart.page
    assert chart.press("Add to the problem list as provisional: Diabetes").endswith("Feedback sent.")
    chart.page = before
    assert "already answered" in chart.press("Add to the problem list as provisional: Diabetes")
    assert chart.record.count("Diabetes mellitus Provisional") == 1
    assert [(item.outcome, len(item.suggestions)) for item in servers.feedback()] == [("accepted", 1)]
    chart.do("open")
    assert (len(chart.cards), "diabetes" in str(chart.cards)) == (2, False)


def test_a_critical_card_is_explained_when_it_returns_as_a_warning_and_starting_again_restores_it(tab):
    chart = tab("demo-kidney")
    chart.do("open")
    assert (chart.text("indicator")[0], chart.text("aside")) == ("Critical", [])
    chart.press("Add to the problem list")
    chart.do("open")
    assert (chart.text("indicator")[0], len(chart.text("aside"))) == ("Warning", 1)
    chart.http.post("/reset", data={"csrf_token": chart.servers.ehr.csrf_token})
    chart.do("open")
    assert (chart.text("indicator")[0], "Provisional" in chart.record) == ("Critical", False)


def test_a_critical_card_stops_an_order_until_it_is_overridden_with_a_reason(servers, tab):
    orders = tab("demo-kidney/orders")
    orders.do("draft", drug="Metformin 1000 mg tablet")
    assert orders.do("sign", anyway="") == "Not signed yet. Chartside raised 1 card."
    assert "critical card" in orders.press("Sign anyway")
    assert orders.press("Override this card") == "Choose a reason for the override."
    orders.press("Override this card", reason="known", comment="Agreed with pharmacy")
    assert "Metformin" not in orders.record
    assert orders.press("Sign") == "Signed 1 order."
    assert "Metformin 1000 mg tablet 1000 mg twice daily" in orders.record
    assert [(item.reason.code, item.comment) for item in servers.feedback()] == [
        ("known", "Agreed with pharmacy")
    ]


def test_a_dose_changed_after_the_check_is_checked_again(tab):
    orders = tab("demo-clinic/orders")
    orders.do("draft", drug="Metformin 1000 mg tablet")
    orders.press("Sign")
    (dose,) = orders.page.xpath("//input[starts-with(@id, 'dose-')]/@name")
    assert (
        orders.press("Sign anyway", **{dose: " "}) == "Not signed. Give a dose for Metformin 1000 mg tablet."
    )
    assert orders.do("sign", anyway="", **{dose: "1000 mg three times daily"}).startswith("Not signed yet")
    assert "3,000 mg a day" in orders.cards[0]
    assert orders.press("Sign anyway") == "Signed 1 order."


def test_when_chartside_fails_the_page_says_that_nothing_was_checked(servers, tab, monkeypatch):
    def fail(*_):
        raise StoreUnavailable("The disk is full.")

    chart, orders = tab("demo-clinic"), tab("demo-healthy/orders")
    chart.do("open")
    monkeypatch.setattr(servers.store.runs, "save", fail)
    monkeypatch.setattr(servers.store.cards, "save_feedback", fail)
    assert chart.press("Add to the problem list").endswith("Chartside did not get the feedback.")
    orders.do("draft", drug="Warfarin 5 mg tablet")
    assert orders.press("Sign") == "Not signed. The orders could not be checked."
    assert orders.text("state")[0].startswith("Nothing was checked")
    assert "503: The database is not available" in orders.text("state")[0]


def test_markup_in_a_name_or_an_order_shows_as_text(servers, tab):
    servers.ehr.records.put(patient() | {"name": [{"family": "<i>Tag</i>"}]})
    orders = tab("p1/orders")
    orders.do("draft", drug="<img src=x> [a](javascript:b)")
    assert orders.page.findtext(".//h1") == "<i>Tag</i>"
    assert "<img src=x> [a](javascript:b)" in orders.text("card")[0]
    assert orders.page.xpath("//main//img | //main//i | //a[contains(@href, 'javascript')]") == []


def test_markdown_keeps_its_lists_and_loses_what_could_run_or_load():
    shown = html.fromstring(
        markdown("- **a** <script>b</script>\n- [c](javascript:d) ![e](data:text/html,f)")
    )
    assert [element.tag for element in shown.iter()] == ["ul", "li", "strong", "li"]


@pytest.mark.parametrize("path", ["nobody", "demo-healthy/discharge", "nobody/launch"])
def test_a_page_that_does_not_exist_leads_back_to_the_list(tab, path):
    missing = tab(path)
    response = missing.http.get(missing.path)
    assert (response.status_code, "Go to the patient list" in response.text) == (404, True)
