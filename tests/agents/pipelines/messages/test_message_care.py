import pytest

from agents.core.context import FindingSettings, Site
from agents.knowledge.search.library import Hit
from agents.pipelines.messages.parts import SubQuestion
from agents.pipelines.messages.quoting import quotation
from tests.builders import medication
from tests.messages import answer, run_of


@pytest.mark.parametrize(
    ("text", "used"),
    [
        ("Is ibuprofen ok for a 6 year old?", False),
        ("Writing about Tom, 8, who has a cough. Is ibuprofen ok?", False),
        ("I am 60 years old. Can I take ibuprofen?", True),
        ("I got arthritis when I was 30. Can I take ibuprofen?", True),
    ],
)
def test_an_age_that_is_not_the_senders_keeps_their_chart_out(text, used):
    report = answer(text, medication("warfarin 5 mg"))
    assert (report["chart_used"], "warfarin" in report["reply"]) == (used, used)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Can I give my 2 year old aspirin for fever?", "Do not give aspirin to anyone under 16"),
        ("Can my wife take ibuprofen?", "best avoided with kidney disease"),
        ("What time of day should I take furosemide?", "early in the day"),
        ("How long does sertraline take to work?", "two to four weeks"),
        ("What is the difference between cetirizine and fluticasone?", "is a steroid"),
        ("I have an Allegra allergy. Can I take fexofenadine?", "allergic reaction"),
        ("Could this be appendicitis?", "emergency department now"),
        ("I'm allergic to ampicillin, is the Augmentin still ok?", "do not take Augmentin"),
        ("I am pregnant. What is the treatment for migraine?", "may not suit"),
    ],
)
def test_a_draft_says(text, said):
    assert said in answer(text)["reply"]


@pytest.mark.parametrize(
    ("text", "unsaid"),
    [
        ("Can I take baby aspirin? I am 70 years old.", "under 16"),
        ("I am pregnant. What is the treatment for migraine?", "usual treatments"),
        ("I am not pregnant. What is the treatment for migraine?", "may not suit"),
        ("Are sertraline and Lexapro for the same things?", "call us today"),
        ("I found a lump in my breast. Should I worry?", "been no "),
        ("My dog has itchy ears", "appointment"),
        ("Should I take Allegra or Allegra Allergy?", "allergic reaction"),
        ("Is there anything I can do to prevent future UTIs?", "antibiotics"),
        ("Do I stop omeprazole when I take Protonix?", "works best"),
        ("Are upper respiratory infections contagious?", "infections is"),
        ("No chest pain", "your question about"),
    ],
)
def test_a_draft_does_not_say(text, unsaid):
    assert unsaid not in answer(text)["reply"]


def test_general_words_do_not_close_a_question_with_a_particular_point():
    report = answer(
        "What is the treatment for gout of the left big toe joint in a long-distance lorry driver working "
        "night shifts far from home?"
    )
    assert "usual treatments" in report["reply"]
    assert "treatment" in report["unanswered"]


def quoted(asked, title, text):
    hit = Hit(citation="c", title=title, file="f", score=1, text=text)
    return quotation(hit, SubQuestion("treatment", 1, asked), asked)


def test_a_passage_is_quoted_up_to_its_first_dose():
    text = "How is Zed fever treated? Zed fever is treated with rest. Give 5 mg daily. Most recover."
    asked = "Is there a treatment for zed fever?"
    assert quoted(asked, "Treatment of Zed fever", text) == "Zed fever is treated with rest."


@pytest.mark.parametrize(
    ("title", "text"),
    [
        ("Treatment of juvenile Zed fever", "Juvenile Zed fever is treated with rest."),
        ("Treatment of fever", "Fever is treated with fluids."),
        ("What causes Zed fever?", "Zed fever comes from a virus."),
        ("Treatment of Zed fever", "Trials are under way for many diseases."),
        ("Treatment of Zed fever", "Zed fever is often fatal."),
    ],
)
def test_a_passage_that_is_beside_the_point_or_grave_is_not_quoted(title, text):
    assert quoted("Is there a treatment for zed fever?", title, text) == ""


@pytest.mark.parametrize("mode", ["silent", "off"])
def test_a_drug_check_that_is_not_on_says_nothing_and_is_named_as_not_done(mode):
    asked = "Is it safe to take ibuprofen with my warfarin?", medication("warfarin 5 mg")
    site = Site({"drug-interaction": FindingSettings(mode=mode)})
    assert "ibuprofen with warfarin" in str(run_of(*asked)).lower()
    result = run_of(*asked, site=site)
    assert "ibuprofen with warfarin" not in str(result).lower()
    assert "Not checked, by this site's choice: drug interaction." in result.report["to_do"]
    assert "no hazard" not in str(result.report)
    treating = "How is gout treated?", medication("warfarin 5 mg")
    assert "colchicine" in answer(treating[0])["reply"].lower()
    assert "colchicine" not in answer(*treating, site=site)["reply"].lower()
