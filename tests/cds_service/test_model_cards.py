import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from agents.model_cards import facts
from agents.model_cards.card import write_card
from agents.risk.model import load_model
from cds_service.model_cards import MODEL_IDS
from tests.browser import axe_problems, overflows
from tests.service import Client, cause

BROWSER = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}


def attributes(card):
    return {item["id"]: item for category in card["categories"] for item in category["attributes"]}


def test_every_model_has_a_public_card_of_31_attributes_that_names_no_tenant(start_service, tmp_path):
    ehr = Client(tmp_path, "st-elsewhere").entry(fhir_servers=["https://st-elsewhere.example.org/fhir"])
    llm = {"base_url": "http://127.0.0.1:9/v1", "model": "st-elsewhere-tuned"}
    http = start_service(ehr=[ehr], llm=llm).http
    listed = http.get("/models").json["models"]
    assert tuple(entry["id"] for entry in listed) == MODEL_IDS == tuple(facts.FACTS)
    for entry in listed:
        data, page = http.get(entry["url"]), http.get(entry["url"], headers=BROWSER)
        assert [item["number"] for item in attributes(data.json).values()] == list(range(1, 32))
        assert page.mimetype == "text/html"
        assert "`" not in page.text
        assert "&lt;code" not in page.text
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        assert "elsewhere." not in f"{page.headers}"
        assert "st-elsewhere" not in page.text + data.text


def test_figures_are_the_models_own_and_what_is_not_known_says_so(service):
    model = load_model()
    card = service.http.get("/models/long-stay?format=json", headers=BROWSER).json
    found = attributes(card)
    assert card["version"] == model.version
    scores = model.records["long-stay"].evaluations[-1].scores
    assert found["external_validity"]["table"]["rows"][-1][2].startswith(f"{scores.auroc:.3f}")
    assert "recalibrate it before use" in card["caution"]
    assert (found["funding"]["known"], found["funding"]["text"]) == (False, "Not known.")


def test_a_refitted_model_changes_its_card_and_claims_no_validation_that_it_lacks(monkeypatch):
    model = load_model()
    record = model.records["long-stay"]
    record = replace(record, stays=1234, evaluations=[], credits=record.credits[:1])
    monkeypatch.setattr(facts, "load_model", lambda: replace(model, records={"long-stay": record}))
    card = write_card("long-stay", facts.FACTS["long-stay"](facts.Installation()))
    found = {item.id: item for category in card.categories for item in category.attributes}
    assert found["training"].text.startswith("1,234 ")
    assert not any(found[name].known for name in ("validity", "external_data", "external_validity"))


def test_an_unknown_model_is_a_404_that_points_to_the_others(service):
    assert "icu-mortality" in cause(service.http.get("/models/icu-mortalty"))
    page = service.http.get("/models/<b>nothing", headers=BROWSER)
    assert (page.status_code, "<b>" in page.text, "/models/long-stay" in page.text) == (404, False, True)


def test_the_cards_need_no_torch():
    code = (
        "import sys\nfrom agents.model_cards.facts import FACTS, Installation\n"
        "FACTS['chest-stand-in'](Installation()), FACTS['chest-xray'](Installation())\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.server
def test_the_pages_are_accessible_and_fit_a_side_panel(stage):
    page = stage.context.new_page()
    page.set_viewport_size({"width": 400, "height": 800})
    for path in ("/models", "/models/icu-mortality"):
        page.goto(stage.url + path)
        assert axe_problems(page) == []
        assert not overflows(page)
