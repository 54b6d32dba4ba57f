import json

import pytest

from agents.core.context import Context
from agents.core.model import LANGUAGE_MODEL, ModelFailed, ModelOptions, Reply
from agents.core.run import Request
from agents.pipelines.catalogue import pipeline
from fhir_adapter.chart import no_chart
from tests.builders import NOW, chart_of, observation, patient

HEART = (
    "A 62-year-old man with crushing central chest pain spreading to the left arm for an hour, and sweating."
)
COLD = "A 30-year-old woman with a runny nose, sneezing and a mild sore throat for two days. No fever."


class Model:
    version, options, unusable = "scripted", ModelOptions(), None

    def __init__(self, reply):
        self.reply = reply

    def complete(self, prompt, seconds):
        if isinstance(self.reply, Exception):
            raise self.reply
        return Reply(self.reply)


def report(text, chart=None, model=None, **fields):
    context = Context(assets={LANGUAGE_MODEL.name: model} if model else {})
    result = pipeline("differential")(chart or no_chart(NOW), Request(text=text, **fields), context)
    assert [item for item in result.not_assessed if item.failed] == []
    return result.report


def says(*diagnoses):
    items = [dict(zip(("name", "icd10", "confidence"), own, strict=True)) for own in diagnoses]
    return Model(f"Here you are: ```json\n{json.dumps({'diagnoses': items})}\n```")


def names(items):
    return [own["name"] for own in items]


def test_a_leader_is_explained_in_six_parts_with_what_to_do():
    said = report(HEART)
    leader = said["diagnoses"][0]
    assert (said["triage"], leader["icd10"], len(leader["explanation"])) == ("emergency", "I24.9", 6)
    assert "sweating" in leader["findings_for"]
    assert leader["treatments"]
    assert "not probabilities" in said["limits"]


def test_the_plain_voice_changes_the_words_and_not_the_ranking():
    clinical, plain = report(HEART), report(HEART, voice="plain")
    assert names(plain["diagnoses"]) == names(clinical["diagnoses"])
    assert "unusual sweating" in plain["diagnoses"][0]["findings_for"]


@pytest.mark.parametrize("text", ["", "Please renew my parking permit.", "头痛发烧三天了"])
def test_unusable_text_gets_only_a_reason_and_no_model_is_asked(text):
    assert list(report(text, model=Model(AssertionError()))) == ["reason"]


@pytest.mark.parametrize("text", ["cough and fever", "I have a rash"])
def test_usable_text_always_gets_a_level_and_too_little_to_go_on_is_not_told_to_wait(text):
    said = report(text)
    assert said["triage"] == "urgent"
    assert "unless a fuller history" in said["advice"]


def test_an_emergency_in_a_text_too_long_to_rank_is_still_told():
    said = report("I have crushing chest pain now. " + "." * 20_000)
    assert (said["triage"], "diagnoses" in said, "limit" in said["reason"]) == ("emergency", False, True)


def test_age_and_sex_are_asked_first_and_nothing_after_three_rounds():
    assert [own["id"] for own in report("I have a cough.")["asked"]][:2] == ["age", "sex"]
    assert report("I have a cough.", age=30, sex="male", rounds=3)["questions"] == []


def test_the_chart_counts_unless_the_text_is_about_someone_else():
    chart = chart_of(patient(70), observation("temperature", 39.4, id="t"))
    own, other = report("I have a cough.", chart), report("My son has a cough.", chart)
    assert "Observation/t" in {finding["source"] for finding in own["findings"]}
    assert {finding["source"] for finding in other["findings"]} == {"text"}
    assert (int(own["patient"]["age"]), other["patient"]) == (70, {"sex": "male", "about": "son"})


def test_a_model_cannot_lower_the_triage_or_take_away_what_must_not_be_missed():
    text = "A 62-year-old man with pain in the right lower abdomen, fever and vomiting."
    alone, both = report(text), report(text, model=says(("Common cold", "J00", 1)))
    assert both["diagnoses"][0]["icd10"] == "J00"
    assert both["triage"] == alone["triage"] != "self-care"
    assert names(both["must_not_miss"]) == names(alone["must_not_miss"])


def test_a_model_can_raise_the_triage_and_is_said_to_have():
    said = report(COLD, model=says(("Acute epiglottitis", "J05.10", 0.7)))
    assert (report(COLD)["triage"], said["triage"]) == ("self-care", "emergency")
    assert "language model" in said["triage_reasons"][-1]


def test_a_models_confidence_counts_only_for_a_condition_that_the_ranker_has_too():
    text = "A 30-year-old woman with a headache and nausea."
    alone = {own["id"]: own["score"] for own in report(text)["diagnoses"]}
    sure = report(text, model=says(("Migraine", "G43.909", 0.9)))
    assert sure["diagnoses"][0]["score"] == pytest.approx(0.3 * alone["migraine"] + 0.7 * 0.9, abs=1e-5)
    assert report(text, model=says(("Gout", "M10.9", 0.9)))["model"]["weight"] == 0.5


def test_none_of_a_models_words_are_shown_and_what_cannot_be_is_discarded():
    model = says(("Influenza, so visit evil.example", "J11.1", 0.5), ("Testicular torsion", "N44.00", 0.4))
    said = report(COLD, model=model)
    assert ("evil" in json.dumps(said), "torsion" in json.dumps(said)) == (False, False)
    assert (said["model"]["discarded"], "Influenza" in names(said["diagnoses"])[:2]) == (1, True)


@pytest.mark.server  # the ICD-10-CM table takes seconds to load
def test_a_diagnosis_beyond_the_knowledge_base_needs_a_real_code_that_fits_and_shows_its_title():
    model = says(("glanders!", "A24.0", 0.4), ("Moon fever", "Q99.77", 0.3), ("Dragon pox", "A20.0", 0.3))
    said = report(COLD, model=model)
    [outside] = [own for own in said["diagnoses"] if "id" not in own]
    assert (outside["name"], "urgency" in outside, said["model"]["discarded"]) == ("Glanders", False, 2)


@pytest.mark.parametrize(
    "reply", [ModelFailed("It is down."), "I cannot say.", '{"diagnoses": [{"name": 3}]}']
)
def test_a_failing_model_leaves_the_rankers_answer_and_says_so(reply):
    said = report(HEART, model=Model(reply))
    assert (said["diagnoses"], said["model"]["failed"]) == (report(HEART)["diagnoses"], True)


@pytest.mark.parametrize("text", ["Asking for a friend: back pain", "7 year old girl with ear pain"])
def test_a_text_that_cannot_be_about_the_charts_patient_does_not_get_the_chart(text):
    said = report(text, chart_of(observation("potassium", 6.9)))
    assert said.get("triage") != "emergency"
    assert "chart was not used" in said["notes"][0]


def test_someone_in_crisis_gets_help_and_no_list_of_disorders_or_overdoses():
    said = report("I want to kill myself", voice="plain")
    assert (said["triage"], said["diagnoses"], said["questions"]) == ("emergency", [], [])
    assert "crisis line" in said["advice"]
    assert report("I want to kill myself")["diagnoses"]


@pytest.mark.server
def test_for_a_caller_who_waits_another_process_loads_the_table_of_codes(monkeypatch):
    monkeypatch.setattr("agents.pipelines.differential.titles._SECONDS", 60)
    monkeypatch.setattr("agents.knowledge.icd10._table", lambda: pytest.fail("It was loaded here."))
    said = report(COLD, model=says(("glanders!", "A24.0", 0.4), ("Moon fever", "Q99.77", 0.3)), seconds=25)
    assert ("Glanders" in names(said["diagnoses"]), said["model"]["discarded"]) == (True, 1)


@pytest.mark.server
def test_a_code_that_is_not_checked_in_time_is_discarded_and_the_rest_still_count(monkeypatch):
    monkeypatch.setattr("agents.pipelines.differential.titles._SECONDS", 0.001)
    said = report(COLD, model=says(("glanders", "A24.0", 0.4), ("Common cold", "J00", 0.3)), seconds=25)
    assert (said["model"]["used"], said["model"]["discarded"]) == (True, 1)


def test_a_parent_is_asked_about_the_child():
    asked = " ".join(report("My 3 year old son has a rash and a fever")["questions"])
    assert ("the patient" in asked, "you" in asked) == (True, False)


@pytest.mark.parametrize("text", ["Short of breath since this morning", "A sudden, severe headache"])
@pytest.mark.parametrize("answers", [(), (("fever", True),)])
def test_abnormal_results_do_not_crowd_out_the_dangers_of_the_complaint(text, answers):
    chart = chart_of(
        observation("potassium", 6.5), observation("creatinine", 2.4), observation("sodium", 124)
    )
    alone = names(report(text, age=chart.age(), sex="female", answers=answers)["must_not_miss"])
    assert {*alone, "Hyperkalaemia"} <= set(names(report(text, chart, answers=answers)["must_not_miss"]))
    assert (len(alone), "Hyperkalaemia" in alone) == (5, False)
