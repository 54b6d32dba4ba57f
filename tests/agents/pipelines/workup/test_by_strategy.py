import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from agents.core.trajectory import ModelTurn, Polled
from agents.pipelines.strategies import STRATEGIES
from agents.pipelines.workflows import load_workflows
from cds_service.cli import main
from tests.builders import NOW, bundle, patient, why_not
from tests.workups import AKI, HIGH, KIDNEY, answer, diagnosis, fact, last_told, steps, work

INVENTED = fact("Lactate is 9.4 mmol/L", "R1")
EXAMPLE = '[[examples]]\ncase = "Lactate is 9.4 mmol/L."\nanswer = "Sepsis."\n'


def served(llm, strategy, **options):
    Path("general.toml").write_text(f'strategy = "{strategy}"\n{EXAMPLE}')
    return work(llm, assets={"workflows": load_workflows([Path("general.toml")])}, **options)


def obliging(request):
    shape = json.dumps(request.get("response_format"))
    if "diagnoses" in shape:
        return answer(diagnoses=[AKI], claims=[INVENTED])
    chosen = '{"complexity": "moderate", "approve": "yes", "experts": ["nephrologist"]}'
    return chosen if "schema" in shape else "Unchecked musing."


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_serves_a_workflow_and_only_grounded_claims_are_shown(llm, strategy):
    llm.script(obliging)
    result = served(llm, strategy)
    assert result.answer.startswith("1. Acute kidney failure")
    assert f"Strategy: {STRATEGIES[strategy].title}.\n" in result.answer
    assert "9.4" not in result.answer
    assert "musing" not in result.answer
    assert ("9.4" in last_told(llm)) == (strategy == "few-shot")
    assert "212" in last_told(llm)
    assert not any("tools" in request for request in llm.requests)


def test_agents_who_disagree_are_said_to(llm):
    llm.script(answer(diagnoses=[AKI]), answer(diagnoses=[diagnosis("Hyperkalemia", "E87.5", HIGH)]))
    result = served(llm, "vote")
    assert steps(result, Polled) == [
        Polled(1, ("summary reader", "series reader"), ("N17.9", "E87.5"), False)
    ]
    assert "did not all agree (summary reader: N17.9; series reader: E87.5)" in result.answer


def test_several_trajectories_each_run_the_strategy_afresh(llm):
    llm.script(obliging)
    result = served(llm, "chain-of-thought", trajectories=2)
    assert len(steps(result, ModelTurn)) == 4
    assert [request["temperature"] for request in llm.requests[::2]] == [0, 0.7]
    assert "2 of 2 trajectories" in result.answer


def test_a_strategy_that_reaches_no_answer_is_a_failed_workup(llm):
    llm.script("It is hard to say.")
    assert "not in the form asked for" in why_not(served(llm, "vote"), "workup")


def test_ask_uses_a_workflows_strategy_and_its_run_is_shown_and_replayed(llm, monkeypatch, own_settings):
    def run(*arguments):
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    Path("chart.json").write_text(json.dumps(bundle(patient(), *KIDNEY)))
    Path("general.toml").write_text('strategy = "debate"')
    llm.script(obliging)
    with monkeypatch.context() as configured:
        llm.use(configured)
        configured.setenv("CHARTSIDE_WORKFLOWS", json.dumps([str(Path("general.toml").resolve())]))
        asked = run("ask", "chart.json", "Why?", "--at", NOW.isoformat(), "--workflow", "general", "--json")
    trajectory = json.loads(asked.stdout)["trajectory"]
    assert "summary reader: N17.9; series reader: N17.9" in asked.stderr
    assert "musing" not in asked.stdout + asked.stderr
    assert "debate, over summary, series" in run("audit", "show", trajectory).stdout
    assert json.loads(run("audit", "replay", trajectory, "--json").stdout)["same"]
    assert len(llm.requests) == 4
