import html
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from agents.core.finding import Driver, Evidence, Finding, Guideline, Probability
from cds_service.hooks.cards import finding_card, topic_code
from cds_service.hooks.conformance import response_problems
from cds_service.hooks.markdown import as_summary, escape, one_line
from fhir_adapter.codes import SNOMED, Code
from tests.builders import chart_of
from tests.service import about

GFM = MarkdownIt("gfm-like")
MARKUP = [
    "<b>",
    "</b>",
    "**",
    "_",
    "`",
    "[x](",
    ")",
    "![",
    "http://",
    "www.",
    "a@b.org",
    "a.org/",
    "&lt;",
    "\n",
]
MARKUP += ["# ", "- ", "1. ", "> ", "|", "~~", "\\", " ", "---", "x", "\u202e", "    "]


def card_for(**fields):
    usual = {"id": "anaemia", "key": "anaemia", "summary": "Anaemia", "severity": "info", "evidence": ()}
    finding = Finding(**usual | {"guideline": Guideline("WHO")} | fields)
    return finding_card(finding, finding.severity, chart_of(), "t1")


@given(st.lists(st.sampled_from(MARKUP), min_size=1, max_size=8).map("".join))
@example("[click](javascript:alert(1)) <img src=x onerror=alert(1)> https://evil.example")
def test_chart_text_renders_as_that_text_and_nothing_else(text):
    gfm = MarkdownIt("gfm-like")
    gfm.linkify.set({"fuzzy_link": False})  # GitHub links a bare domain only after "www."
    rendered = re.fullmatch(r"<ul>\n<li>([^<]*)</li>\n</ul>\n", gfm.render(f"- {escape(text)}"))
    assert html.unescape(rendered[1]).replace("\u2060", "") == one_line(text)
    assert "www." not in escape(text)


@given(st.text(max_size=400))
@example("x" * 140)
@example("😀" * 100)
def test_a_summary_never_passes_139_characters_however_a_client_counts(text):
    assert len(as_summary(text).encode("utf-16-le")) <= 2 * 139


def test_a_long_summary_is_not_cut_inside_a_number():
    assert as_summary("x" * 129 + " sodium 125 mmol/L").endswith("sodium…")
    assert as_summary("x" * 139) == "x" * 139


def test_a_summary_keeps_a_bound_and_cannot_open_a_tag():
    assert as_summary("Glucose <20 <script>") == "Glucose <20 < script>"


def test_an_unrecorded_diagnosis_is_offered_as_one_provisional_condition_in_the_form_that_epic_takes():
    card = card_for(unrecorded="Anaemia", codes=(Code(SNOMED, "271737000", "Anemia"),))
    [suggestion] = card["suggestions"]
    [action] = suggestion["actions"]
    condition = action["resource"]
    assert (card["selectionBehavior"], action["type"]) == ("any", "create")
    assert "Anaemia" in action["description"]
    assert condition["verificationStatus"]["coding"][0]["code"] == "provisional"
    assert (condition["subject"], condition["code"]["coding"][0]["code"]) == (
        {"reference": "Patient/p1"},
        "271737000",
    )


def test_a_risk_card_has_its_probability_and_its_drivers_in_both_directions():
    drivers = (Driver("Lactate 6 mmol/L", 0.8), Driver("Age 34", -0.4))
    card = card_for(
        probability=Probability(0.31, 0.2, 0.4, 0.14), drivers=drivers, evidence=(Evidence("x/1"),)
    )
    assert about(card)["probability"] == 0.31
    assert re.search(r"Raising.*Lactate 6.*Lowering.*Age 34", GFM.render(card["detail"]), re.DOTALL)


def test_a_card_that_would_be_invalid_still_delivers_its_summary():
    card = card_for(guideline=Guideline("WHO", "javascript:alert(1)"))
    assert (card["summary"], response_problems({"cards": [card]})) == ("Anaemia", [])
    assert "javascript" not in str(card)


def test_topic_codes_are_constant_and_as_fine_as_the_key():
    assert topic_code("critical-lab", "potassium") == "CriticalLabPotassium"
    assert topic_code("aki", "aki") == "Aki"
    awkward = ["a+b", "a/b", "a-b", "ab", "a-1", "a1", "é", "è", "x" * 200, "x" * 201]
    codes = {topic_code("trend", key) for key in awkward}
    assert len(codes) == len(awkward)
    assert all(re.fullmatch(r"[A-Za-z0-9]{1,100}", code) for code in codes)


def suggesting(**action):
    return {
        "selectionBehavior": "any",
        "suggestions": [{"label": "x", "actions": [{"description": "x"} | action]}],
    }


@pytest.mark.parametrize(
    "fault",
    [
        {"summary": "x" * 140},
        {"indicator": "hard-stop"},
        {"detail": ""},
        {"detail": None},
        {"links": []},
        {"source": {}},
        {"colour": "red"},
        {"extension": [{"url": "x"}]},
        {"suggestions": [{"label": "x"}]},
        {"selectionBehavior": "any", "suggestions": [{"label": "x", "actions": []}]},
        {"selectionBehavior": "at-most-one", "suggestions": [{"label": "x", "isRecommended": True}] * 2},
        suggesting(type="CREATE", resource={"resourceType": "Condition"}),
        suggesting(type="create", resource='{"resourceType": "Condition"}'),
        suggesting(type="delete"),
        {"overrideReasons": [{"system": "urn:x", "code": "y"}]},
        {"links": [{"label": "x", "url": "https://example.org", "type": "absolute", "appContext": "x"}]},
    ],
)
def test_the_strict_check_refuses_what_clients_let_pass(fault):
    good = {"summary": "x", "indicator": "info", "source": {"label": "x"}}
    assert response_problems({"cards": [good]}) == []
    assert response_problems({"cards": [good | fault]}) != []
