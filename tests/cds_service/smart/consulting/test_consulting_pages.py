"""The differential's interview, and the reply to a message."""

import re

import pytest

from tests.builders import patient
from tests.consultations import MARKUP, TOKEN, latest_run, link, other_patients, words
from tests.launches import launched
from tests.servers.scripted_fhir import Answer
from tests.servers.scripted_speech import scripted_speech

WEBM = b"\x1aE\xdf\xa3 a recording"


@pytest.fixture
def app(open_app):
    return open_app()


def sent(app, path, **form):
    response = app.post(path, **form)
    assert response.status_code == 303, words(response)
    return response.location, app.get(response.location)


def asked(page):
    return list(dict.fromkeys(re.findall(r'name="(answer-[^"]+)"', page.text)))


def test_the_differential_uses_the_chart_and_is_this_patients_alone(app, ehr):
    url, page = sent(app, "/differential", text=f"Vomiting and weakness for two days {MARKUP}")
    said = words(page)
    assert re.search(
        r"Emergency Consider .* Could be .*Acute kidney injury .*For .*Against .*Must not miss", said
    )
    assert MARKUP in said
    assert "Observation/k2" in words(app.get(link(page, "Potassium 6.8")))
    assert "Rank conditions" in words(app.get(link(page, "See every step")))
    other = other_patients(app, ehr)
    theirs = url.replace(app.root, other.root)
    wrong_kind = url.replace("differential", "message")
    assert [r.status_code for r in (other.get(theirs), other.post(theirs), app.get(wrong_kind))] == [404] * 3


def test_results_that_outweigh_the_complaint_can_be_left_out(app):
    url, page = sent(app, "/differential", text="Short of breath since this morning, with sharp chest pain")
    assert ("Leave out results" in page.text, "Potassium 6.8" in page.text) == (True, True)
    url, page = sent(app, url, **{"without-results": "on"})
    assert ("were left out" in page.text, "Potassium 6.8" in page.text) == (True, False)
    assert "Pulmonary embolism" in page.text
    assert "Potassium 6.8" in sent(app, url)[1].text


def test_each_round_keeps_what_was_told_and_later_words_correct_earlier_ones(app, ehr):
    app = other_patients(app, ehr)
    url, page = sent(app, "/differential", text="Headache since yesterday, no fever")
    first, *others = asked(page)
    assert "Answer a question" in words(app.post(url))
    url, page = sent(app, url, **{first: "yes", "answer-made-up": "yes"}, **dict.fromkeys(others, "unknown"))
    request, name = latest_run(app).request, first.removeprefix("answer-")
    assert (request.rounds, len(request.answers), dict(request.answers)[name]) == (1, len(others) + 1, True)
    url, page = sent(app, url, text="She has a fever now", **{first: "no"})
    request = latest_run(app).request
    assert (request.rounds, dict(request.answers)[name]) == (1, False)
    assert re.search("Read as present[^.]*fever[^.]*Read as absent", words(page), re.I)


def test_an_age_that_the_chart_lacks_is_asked_for_and_checked(app, ehr):
    ehr.add({key: value for key, value in patient(id="p3").items() if key not in ("birthDate", "gender")})
    app = launched(app.service, ehr.url, patient="p3", token=TOKEN)
    url, page = sent(app, "/differential", text="Belly pain")
    assert "Age in years" in words(page)
    for age in ("nan", "200", "old"):
        refused = app.post(url, age=age, text="Kept")
        assert (refused.status_code, "from 0 to 120" in refused.text, ">Kept<" in refused.text) == (
            422,
            True,
            True,
        )
    _, page = sent(app, url, age="0,5", sex="male")
    request = latest_run(app).request
    assert (request.age, request.sex, request.rounds, "Age in years" in page.text) == (0.5, "male", 0, False)


def test_text_that_cannot_be_used_comes_back_with_the_reason(app):
    assert [app.post(path, text=" ").status_code for path in ("/differential", "/message")] == [422, 422]
    _, page = sent(app, "/differential", text="asdf qwer")
    assert (">asdf qwer</textarea>" in page.text, 'role="alert"' in page.text) == (True, True)
    _, page = sent(app, "/message", text="Bonjour, est-ce que je peux prendre ce médicament avec du vin ?")
    assert "Not read, so an emergency is not ruled out" in words(page)


@pytest.mark.parametrize("path", ["/differential", "/message"])
def test_an_emergency_does_not_wait_for_an_ehr_that_is_down(app, ehr, path):
    ehr.on("", Answer(403))
    _, page = sent(app, path, text="I have crushing chest pain going down my left arm")
    assert re.search(
        "Emergency .*The EHR did not give the chart, so this rests on the text alone", words(page)
    )
    assert ("Name not available" in page.text, "not recorded" in page.text) == (True, False)


def test_a_message_leads_with_what_makes_it_an_emergency_even_if_that_is_the_chart(app):
    _, page = sent(app, "/message", text=f"Can I take ibuprofen for my knee? </textarea>{MARKUP}")
    assert "Emergency In the chart: Potassium 6.8 mmol/L" in words(page)
    assert (f"</textarea>{MARKUP}" in words(page), "Medication advice" in words(page)) == (True, True)
    assert latest_run(app).result.report["reply"].split("\n")[0] in words(page)


def test_a_calm_message_is_never_called_safe_and_takes_a_verdict(app, ehr):
    app = other_patients(app, ehr)
    url, page = sent(app, "/message", text="What should I eat to lower my blood pressure?")
    assert "No emergency found That is no proof that it can wait" in words(page)
    action = re.search(r'class="verdict"[^>]*action="([^"]+)"', page.text)[1]
    assert "You agreed" in words(app.post(action, follow_redirects=True, outcome="agreed", next=url))


def test_speech_comes_back_as_text_and_nothing_is_stored(open_app):
    with scripted_speech("No fever") as speech:
        app = open_app(speech={"base_url": speech.url}, max_body_mb=0.01)

        def post(audio, token=app.csrf_token):
            return app.service.http.post(app.url("/speech"), data=audio, headers={"X-CSRF-Token": token})

        assert post(WEBM).json == {"text": "No fever"}
        assert "not a recording" in post(b"Dear doctor").json["problem"]
        assert "too long" in post(WEBM * 1000).json["problem"]
        assert (post(WEBM, "wrong").status_code, len(speech.seen)) == (403, 1)
    assert app.service.store.runs.latest("local", 1) == []
    assert "Dictate" in app.get("/differential").text


def test_there_is_no_dictation_without_an_endpoint_that_may_hear_it(app, open_app):
    assert ("Dictate" in app.get("/differential").text, app.post("/speech").status_code) == (False, 404)
    elsewhere = open_app(speech={"base_url": "https://speech.example.org/v1"})
    assert "Dictate" not in elsewhere.get("/differential").text
