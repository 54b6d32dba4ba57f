import json
import threading
from pathlib import Path

import pytest
from click.testing import CliRunner

from cds_service.cli import main
from tests.servers.scripted_speech import scripted_speech
from tests.servers.scripted_web import ScriptedWeb

TEXT = "A 55-year-old man woke with a red, hot, swollen and very painful big toe."
WAV = b"RIFF\0\0\0\0WAVEfmt "
ARTICLE = """<PubmedArticleSet><PubmedArticle><MedlineCitation><PMID>7</PMID><Article>
<ArticleTitle>On gout</ArticleTitle><Abstract><AbstractText>Urate falls.</AbstractText></Abstract>
</Article></MedlineCitation></PubmedArticle></PubmedArticleSet>"""


def run(*arguments, input=None):
    return CliRunner().invoke(main, arguments, input=input, catch_exceptions=False)


def replayed(result):
    return json.loads(run("audit", "replay", json.loads(result.stdout)["trajectory"], "--json").stdout)


@pytest.fixture
def web():
    with ScriptedWeb() as server:
        threading.Thread(target=server.serve_forever, args=(0.002,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def speech(monkeypatch):
    with scripted_speech(TEXT) as server:
        monkeypatch.setenv("CHARTSIDE_SPEECH__BASE_URL", server.url)
        Path("jane-doe.wav").write_bytes(WAV)
        yield server


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_batch_keeps_its_order_and_reports_its_bad_lines(encoding):
    lines = [
        json.dumps({"Text": TEXT, "sex": "F"}),
        "oops",
        "",
        '{"text": "cough", "age": 400}',
        '{"text": ""}',
    ]
    Path("in.jsonl").write_bytes("\r\n".join(lines).encode(encoding))
    result = run("differential", "--batch", "in.jsonl", "--json", "--no-audit")
    said = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(own["line"], "failed" in own) for own in said] == [(1, False), (2, True), (4, True), (5, False)]
    assert (said[0]["patient"]["sex"], result.exit_code, "line 4" in result.stderr) == ("female", 1, True)


def test_an_interview_that_is_cut_short_still_gives_its_result():
    result = run("differential", "--no-audit", input="My big toe is red and swollen\n55\nm\n")
    assert ("How old" in result.stderr, "Gout" in result.stdout, result.exit_code) == (True, True, 0)


@pytest.mark.server
def test_a_run_with_a_model_and_passages_is_repeated_without_either(llm, web, monkeypatch):
    monkeypatch.setenv("CHARTSIDE_KNOWLEDGE__EMBEDDINGS", "false")
    Path("gout.md").write_text("# Gout\nGive colchicine for a flare.")
    run("knowledge", "import", "gout.md")
    web.routes |= {
        "/esearch.fcgi": {"esearchresult": {"count": "1", "idlist": ["7"]}},
        "/efetch.fcgi": ARTICLE,
    }
    llm.script('{"diagnoses": [{"name": "gout", "icd10": "M10.9", "confidence": 0.9}]}')
    with monkeypatch.context() as configured:
        llm.use(configured)
        configured.setenv("CHARTSIDE_OUTSIDE__PUBMED__ENABLED", "true")
        configured.setenv("CHARTSIDE_OUTSIDE__PUBMED__BASE_URL", web.url)
        result = run("differential", TEXT, "--json")
        web.routes.clear()
        configured.setenv("CHARTSIDE_OUTSIDE__PUBMED__CACHE_HOURS", "0")
        down = json.loads(run("differential", TEXT, "--json").stdout)
    said, calls = json.loads(result.stdout), (len(llm.requests), len(web.seen))
    assert [own["source"] for own in said["diagnoses"][0]["passages"]] == ["guidelines", "pubmed"]
    assert "55" not in str([own.query for own in web.seen])
    assert [own["source"] for own in down["diagnoses"][0]["passages"]] == ["guidelines"]
    assert down["notes"][0].startswith("The search of PubMed failed.")
    assert (said["model"]["used"], replayed(result)["differences"]) == (True, [])
    assert (len(llm.requests), len(web.seen)) == calls
    monkeypatch.setattr("agents.pipelines.differential.explanation._LIMITS", ("Other.", "Other."))
    assert "limits" in replayed(result)["differences"][-1]


@pytest.mark.server
def test_a_messages_model_turns_are_served_again(llm, monkeypatch):
    llm.script("{}")
    with monkeypatch.context() as configured:
        llm.use(configured)
        result = run("message", "I have had a cough for a week. What should I eat?", "--json")
    assert (bool(llm.requests), replayed(result)["differences"]) == (True, [])


@pytest.mark.server
def test_speech_goes_as_a_form_without_its_files_name(speech):
    result = run("differential", "--audio", "jane-doe.wav", "--json", "--no-audit")
    [(path, kind, body)] = speech.seen
    assert (path, kind.startswith("multipart/form-data; boundary=")) == ("/v1/audio/transcriptions", True)
    assert (WAV in body, b"whisper-1" in body, b"jane" in body) == (True, True, False)
    assert json.loads(result.stdout)["diagnoses"][0]["name"] == "Gout"
    speech.status = 401
    refused = run("differential", "--audio", "jane-doe.wav")
    assert (refused.exit_code, "did not accept the key" in refused.stderr) == (1, True)


def test_what_is_no_recording_is_not_sent(speech):
    Path("notes.wav").write_text("Dear doctor")
    result = run("differential", "--audio", "notes.wav")
    assert (result.exit_code, "not a recording" in result.stderr, speech.seen) == (1, True, [])


def test_speech_that_would_leave_the_machine_needs_allow_phi(speech, monkeypatch):
    monkeypatch.setattr("cds_service.language_model.is_loopback_url", lambda url: False)
    result = run("differential", "--audio", "jane-doe.wav")
    assert (result.exit_code, "allow_phi" in result.stderr, speech.seen) == (2, True, [])


def test_someone_in_crisis_is_never_told_that_they_said_nothing():
    talk = "I want to kill myself\nwhat have I told you?\n"
    done = CliRunner().invoke(main, ["differential", "--no-audit"], input=talk)
    assert ("Nothing has been told" in done.stderr, "crisis line" in done.stderr) == (False, True)
