import json
from datetime import timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from agents.training.agreed import read_lessons
from agents.training.recipe import CannotTrain
from cds_service.assessment import Caller
from cds_service.cli import main
from cds_service.configuration import load_settings
from cds_service.hooks.feedback import Feedback
from cds_service.settings import LOCAL
from cds_service.store import Store
from tests.builders import NOW, bundle, patient
from tests.servers.scripted_llm import call
from tests.workups import HIGH, KIDNEY, answer, fact

FINAL = answer(claims=[HIGH], result="6.8 mmol/L")


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def export():
    return run("train", "trajectories", "--out", "agreed.jsonl", "--json")


@pytest.fixture
def store(own_settings):
    yield (opened := Store.open(load_settings()))
    opened.close()


@pytest.fixture
def ask(llm, monkeypatch, store):
    """A stored workup by a model with native tool calls."""

    def asked(final=FINAL):
        Path("chart.json").write_text(json.dumps(bundle(patient(), *KIDNEY)))
        llm.use(monkeypatch)
        llm.script(call("nothing"), call("lab_results", about=["potassium"]), final)
        said = run(
            "ask", "chart.json", "Potassium?", "--workflow", "look-up", "--at", NOW.isoformat(), "--json"
        )
        return store.runs.load(LOCAL, json.loads(said.stdout)["trajectory"]).assessment

    return asked


def judge(store, stored, outcome, user="Practitioner/a", minute=0):
    finding = next(finding for finding in stored.result.findings if finding.id == "workup")
    when = NOW + timedelta(minutes=minute)
    store.cards.save_verdict(LOCAL, Caller("cli", user=user), stored, finding, Feedback("", outcome), when)


def test_only_what_was_agreed_with_is_exported_in_the_trained_protocol_and_without_slips(ask, store):
    stored = ask()
    assert (export().exit_code, list(Path().glob("agreed*"))) == (1, [])
    judge(store, stored, "agreed")
    assert json.loads(export().stdout)["exported"] == 1
    (lesson,) = read_lessons(Path("agreed.jsonl"))
    replies = [turn.reply for turn in lesson.turns]
    assert replies == ['Action: lab_results {"about": ["potassium"]}', *[f"Answer: {FINAL}"] * 2]
    assert "Potassium 6.8" in lesson.turns[1].prompt[-1].text
    assert Path("agreed.jsonl").stat().st_mode & 0o077 == 0
    assert export().exit_code == 2


def test_each_user_s_latest_word_counts_also_on_a_run_that_only_showed_the_workup(ask, store):
    slow = ask()
    findings = tuple(replace(finding, trajectory=slow.id) for finding in slow.result.findings)
    shown = replace(
        slow, id="another-run", cards=(), result=replace(slow.result, findings=findings, steps=())
    )
    store.runs.save(LOCAL, shown, NOW)
    judge(store, slow, "agreed")
    judge(store, slow, "disagreed", "Practitioner/b")
    assert export().exit_code == 1
    judge(store, shown, "agreed", "Practitioner/b", minute=1)
    assert json.loads(export().stdout)["exported"] == 1


def test_an_answer_of_which_part_was_withheld_is_left_out(ask, store):
    judge(store, ask(answer(claims=[HIGH, fact("Lactate is 9.4 mmol/L", "R1")])), "agreed")
    assert "Left out 1: part of its answer was withheld" in export().stderr


def test_a_file_that_holds_no_lessons_is_refused_without_quoting_it():
    Path("agreed.jsonl").write_text('\n{"secret": 1}\n')
    with pytest.raises(CannotTrain, match=r"line 2: not as `chartside train trajectories` writes\.$"):
        read_lessons(Path("agreed.jsonl"))
