import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from cds_service.cli import main
from tests.builders import NOW, bundle, medication, patient


def run(*arguments, **options):
    return CliRunner().invoke(main, arguments, catch_exceptions=False, **options)


def marks(*scores):
    return [json.dumps({"reason": "Because.", "score": score}) for score in scores]


def test_a_run_with_a_chart_is_recorded_and_can_be_replayed():
    Path("chart.json").write_text(json.dumps(bundle(patient(), medication("warfarin"))))
    done = run("message", "Can I take ibuprofen?", "--chart", "chart.json", "--at", NOW.isoformat(), "--json")
    report = json.loads(done.stdout)
    assert "warfarin" in report["reply"]
    assert {"intent", "confidence", "query"} <= report["intents"][0].keys()
    assert run("audit", "replay", report["trajectory"]).exit_code == 0


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_stdin_is_read_in_any_common_encoding(encoding):
    done = run("message", "-", "--no-audit", input="Hello,\r\nMy father’s face is drooping.".encode(encoding))
    assert done.stdout.startswith("EMERGENCY\nDraft reply, for a clinician to approve")
    assert "Trajectory" not in done.stdout


def test_an_empty_message_gets_a_reason_as_an_empty_complaint_does():
    done = run("message", "", "--no-audit")
    assert (done.exit_code, done.stdout) == (0, "Not read: The message is empty.\n")


def test_the_judge_marks_three_parts_and_leaves_out_what_it_could_not(llm, monkeypatch):
    llm.use(monkeypatch)
    rows = [{"message": "A?", "reply": "B.", "intents": ["diet"]}, {"text": "My father's face is drooping."}]
    lines = [*map(json.dumps, rows), "", "not json", json.dumps(rows[0])]
    Path("replies.jsonl").write_text("\r\n".join(lines), encoding="utf-16")
    llm.script(*marks(1, 2, 3, 5, 4, 4, 9))
    done = run("evaluate", "replies", "replies.jsonl", "--json")
    summary = json.loads(done.stdout.splitlines()[-1])
    assert [summary[key] for key in ("n", "failed", "comprehension", "planning", "quality")] == [
        2,
        2,
        3,
        3,
        3.5,
    ]
    assert done.exit_code == 1
    assert "line 4" in done.stderr
    assert len({request["messages"][0]["content"] for request in llm.requests}) == 3
    assert "This is an emergency" in llm.requests[3]["messages"][1]["content"]


def test_the_judge_needs_a_model():
    Path("replies.jsonl").write_text("{}")
    done = run("evaluate", "replies", "replies.jsonl")
    assert (done.exit_code, "No language model" in done.stderr) == (2, True)


def test_a_sites_guideline_is_cited_to_the_clinician_and_kept_out_of_the_reply(monkeypatch):
    monkeypatch.setenv("CHARTSIDE_KNOWLEDGE__DOWNLOAD", "false")
    Path("gout.md").write_text(
        "# Gout\n\nFor a flare of gout, the treatment is colchicine 500 micrograms twice daily.\n"
    )
    assert run("knowledge", "import", "gout.md").exit_code == 0
    report = json.loads(run("message", "What is the treatment for gout?", "--json", "--no-audit").stdout)
    assert any("Nearest passage" in task and "500 micrograms" in task for task in report["to_do"])
    assert "500" not in report["reply"]


def test_a_passage_on_the_very_point_is_quoted_with_its_source_and_leaves_the_question_open(monkeypatch):
    monkeypatch.setenv("CHARTSIDE_KNOWLEDGE__DOWNLOAD", "false")
    Path("zed.md").write_text("# Treatment of Zed fever\n\nZed fever is treated with rest.\n")
    assert run("knowledge", "import", "zed.md").exit_code == 0
    report = json.loads(run("message", "What is the treatment for Zed fever?", "--json").stdout)
    assert '"Zed fever is treated with rest." (Treatment of Zed fever)' in report["reply"]
    assert report["unanswered"] == ["treatment"]
    assert run("audit", "replay", report["trajectory"]).exit_code == 0


def test_colour_codes_from_a_terminal_hide_no_word():
    done = run("message", "I took an \x1b[31moverdose\x1b[0m", "--json", "--no-audit")
    assert json.loads(done.stdout)["intents"][0]["query"] == "I took an overdose"
