import json
from functools import partial

import pytest
from click.testing import CliRunner

from agents.risk import fitting
from agents.risk.model import load_model
from cds_service.cli import importing, train
from tests.agents.risk.invented import write_invented_stays


def run(module, *arguments):
    return CliRunner().invoke(module.command, list(map(str, arguments)), catch_exceptions=False)


def test_import_writes_bundles_and_credits_the_data(tmp_path):
    (tmp_path / "set-a").mkdir()
    (tmp_path / "set-a/1.txt").write_text("Time,Parameter,Value\n00:00,Age,40\n01:00,HR,80\n")
    reply = json.loads(run(importing, "physionet2012", tmp_path, "out", "--json").stdout)
    assert reply["stays"] == 1
    assert "Silva" in reply["credit"]
    assert sorted(f.name for f in (tmp_path / "out").iterdir()) == ["1.json.gz", "CREDIT.txt", "outcomes.csv"]


@pytest.mark.parametrize(
    ("module", "arguments", "code", "cause"),
    [
        (importing, ["physionet2012", ".", "out"], 1, "no set of the challenge"),
        (train, ["icu", "."], 1, "has no outcomes.csv"),
        (train, ["icu", ".", "--folds", 1], 2, "2 or more"),
        (train, ["icu", ".", "--out", "nowhere/icu.json.gz"], 2, "no folder nowhere"),
        (train, ["icu", ".", "--validate", "."], 2, "fitted on"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(tmp_path, module, arguments, code, cause):
    result = run(module, *arguments)
    assert (result.exit_code, list(tmp_path.iterdir())) == (code, [])
    assert cause in result.stderr


def test_train_writes_a_model_and_scores_it_on_other_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "Settings", partial(fitting.Settings, members=2, trees=4))
    ours, theirs = (
        write_invented_stays(tmp_path / "ours", 200),
        write_invented_stays(tmp_path / "theirs", 60, 1),
    )
    result = run(train, "icu", ours, "--validate", theirs, "--folds", 0, "--json")
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert [record["id"] for record in records] == list(load_model(tmp_path / "icu.json.gz").records)
    assert {(e["method"], e["scores"]["n"]) for e in records[0]["evaluations"]} == {("outside: theirs", 57)}
