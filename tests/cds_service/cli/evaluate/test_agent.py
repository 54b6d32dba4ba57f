import json
from itertools import count
from pathlib import Path

import pytest
from click.testing import CliRunner

from agents.evaluation.hops import benchmark
from cds_service.cli import main
from tests.benchmark_charts import history, solver
from tests.builders import bundle, observation, patient
from tests.servers.scripted_llm import call, raw
from tests.workups import answer, fact


@pytest.fixture(autouse=True)
def chart(own_settings):
    Path("chart.json").write_text(json.dumps(bundle(*history())))


def evaluate(*arguments, per_hop=1):
    line = ["evaluate", "agent", "chart.json", "--per-hop", str(per_hop), *map(str, arguments)]
    return CliRunner().invoke(main, line, catch_exceptions=False)


def questions(*arguments, **options):
    return [
        json.loads(line) for line in evaluate("--list", "--json", *arguments, **options).stdout.splitlines()
    ]


def rows(done):
    return {row["group"]: row for row in json.loads(done.stdout)["figures"]}


@pytest.mark.server
def test_a_model_that_follows_the_reference_calls_is_right_every_time(llm, monkeypatch):
    asked = questions(per_hop=12)
    used = {made["tool"] for question in asked for made in question["calls"]}
    assert used == {"lab_results", "examination", "run_sql", "calculate", "drug_options", "check_drugs"}
    llm.script(solver(asked))
    llm.use(monkeypatch)
    done = evaluate("--trajectories", 1, "--json", "--answers", "answers.ndjson", per_hop=12)
    marked = [json.loads(line) for line in Path("answers.ndjson").read_text().splitlines()]
    assert [one for one in marked if not one["chosen"]["right"]] == []
    assert (done.exit_code, [one["question"] for one in marked]) == (0, asked)
    assert [row["questions"] for row in rows(done).values()][:5] == [12] * 5
    for row in rows(done).values():
        assert (row["accuracy"], row["tool_choice"], row["withheld"], row["failed"]) == (1, 1, 0, 0)
    assert rows(done)["all"]["commonest"] < 0.2


@pytest.mark.imaging
def test_questions_can_turn_on_what_the_chest_model_makes_of_a_paired_radiograph(llm, monkeypatch, tmp_path):
    from tests.imaging.radiographs import encoder_file, write_dataset

    encoder_file(tmp_path / "weights")
    images = ("--images", write_dataset(tmp_path / "images", 6))
    asked = questions(*images)
    llm.script(solver(asked))
    llm.use(monkeypatch)
    pictured = rows(evaluate(*images, "--trajectories", 1, "--json"))["image"]
    assert (pictured["accuracy"], pictured["tool_choice"]) == (1, 1)
    assert pictured["questions"] == sum(question["image"] is not None for question in asked)
    assert "scored by the stand-in" in json.dumps(llm.requests)
    assert "labels.csv cannot be read" in evaluate("--images", tmp_path).stderr


@pytest.mark.server
def test_a_guess_scores_nothing_even_when_it_is_right(llm, monkeypatch):
    first = questions()[0]
    llm.script(answer(claims=[fact(f"It is {first['answer']}", "R1")], result=first["answer"]))
    llm.use(monkeypatch)
    whole = rows(evaluate("--trajectories", 1, "--json"))["all"]
    assert (whole["best_at_k"], whole["tool_choice"], whole["withheld"]) == (0, 0, 1)
    assert whole["commonest"] >= 0.2


@pytest.mark.server
def test_one_good_trajectory_in_three_counts_for_best_and_not_for_the_majority(llm, monkeypatch):
    solve = solver(questions())
    beside_the_point = answer(claims=[fact("Height is 165 cm", "R1")], result="165 cm")

    def reply(request):
        if request["seed"] == 1:
            return solve(request)
        return call("examination", about=["height"]) if len(request["messages"]) == 2 else beside_the_point

    llm.script(reply)
    llm.use(monkeypatch)
    monkeypatch.setattr(benchmark, "monotonic", count(step=25).__next__)
    done = evaluate("--minutes", 1.5, "--json")
    assert list(rows(done)) == ["1 hop", "calculation", "all"]
    whole = rows(done)["all"]
    assert (whole["best_at_1"], whole["majority_at_k"], whole["best_at_k"]) == (1, 0, 1)
    assert (whole["accuracy"], whole["wrong"]) == (0.3333, 0.6667)


def test_an_endpoint_that_goes_down_ends_the_run_and_keeps_the_figures_so_far(llm, monkeypatch):
    llm.script(*["Hello."] * 4, raw(401))
    llm.use(monkeypatch)
    done = evaluate("--trajectories", 1)
    assert done.exit_code == 1
    assert "1 × The language model reached no answer" in done.stdout
    assert "2 hops" not in done.stdout
    assert "Error: The language model" in done.stderr


def test_with_no_model_it_says_what_to_set():
    done = evaluate()
    assert (done.exit_code, "[llm]" in done.stderr) == (2, True)


def test_an_unreadable_file_is_named_and_the_rest_are_used():
    Path("broken.json").write_text("{")
    done = evaluate("broken.json", "--list")
    assert (done.exit_code, len(done.stdout.splitlines()), "broken.json" in done.stderr) == (1, 5, True)


def test_charts_that_are_too_thin_are_refused():
    Path("chart.json").write_text(json.dumps(bundle(patient(), observation("sodium", 140))))
    done = evaluate("--list")
    assert (done.exit_code, "no 2-hop question" in done.stderr) == (1, True)
