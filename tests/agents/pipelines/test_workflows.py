import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from agents.core.errors import BadSetting
from agents.pipelines.workflows import check_names, load_workflows
from tests.builders import NOW, ago, bundle, observation, patient, review
from tests.servers.scripted_llm import call
from tests.workups import KIDNEY, answer, fact

EXAMPLE = Path(__file__).parents[3] / "docs" / "extend" / "example-site"
OWN = 'title = "fall review"\ngoal = "Why did they fall?"\ntools = ["medications"]\n'


def loaded(text, name="falls.toml", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return load_workflows([Path(name)])


def test_the_shipped_workflows_name_only_real_tools_and_findings():
    shipped = load_workflows().by_name
    assert shipped.keys() >= {"general", "treatment", "chest", "medication-review", "cognition", "question"}
    for workflow in shipped.values():
        check_names(workflow)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(encoding):
    assert loaded(OWN.replace("\n", "\r\n"), "Falls.TOML", encoding) == loaded(OWN)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (OWN.replace("medications", "medication"), "no tool 'medication'. Did you mean 'medications'"),
        (OWN + 'oder = ["medications"]', "no key 'oder'. Did you mean 'order'"),
        (OWN + 'order = ["notes"]', "must be in tools too"),
        (OWN + 'given = ["calculate"]', "needs arguments"),
        (OWN + 'answer = ["tests"]', "must hold claims or diagnoses"),
        (OWN + '[start]\nfindings = ["akin"]', "no finding 'akin'"),
        (OWN + 'strategy = "debat"', "no strategy 'debat'. Did you mean 'debate'"),
        (OWN + 'strategy = "few-shot"', "needs ..examples"),
        (OWN.replace("medications", "calculate") + 'strategy = "vote"', "name what they are to read"),
        (OWN.replace('"]', '", "calculate"]') + 'strategy = "vote"\norder = ["calculate"]', "be in order"),
        (OWN + "format = 2", "format"),
        ('title = "x"', "goal"),
        ("title = ", "Invalid value"),
    ],
)
def test_a_slip_in_a_file_is_named_with_the_file(text, why):
    with pytest.raises(BadSetting, match=f"falls.toml cannot be used.*{why}"):
        loaded(text)


def test_a_file_named_like_a_shipped_workflow_changes_only_its_own_keys():
    found, shipped = review(*KIDNEY).findings, load_workflows()
    changed = loaded("[start]\nfindings = []", "general.toml")
    assert shipped.started_by(found).name == "general"
    assert changed.started_by(found) is None
    assert changed.find("general").tools == shipped.find("general").tools
    assert changed.version != shipped.version


@pytest.mark.server
def test_the_example_package_adds_a_tool_and_a_workflow(llm, monkeypatch, tmp_path):
    declared = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    (installed := tmp_path / "ward_tools-1.0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: ward-tools\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text(
        "".join(f"[{group}]\nward = {entries['ward']}\n" for group, entries in declared.items())
    )
    weights = (observation("weight", 70, at=ago(days=5)), observation("weight", 73.5))
    Path("chart.json").write_text(json.dumps(bundle(patient(), *weights)))
    llm.use(monkeypatch)
    llm.script(call("weight_change"), answer(claims=[fact("Weight rose by 3.5 kg", "R2")]))
    arguments = [
        "ask",
        "chart.json",
        "Fluid?",
        "--workflow",
        "fluid-status",
        "--at",
        NOW.isoformat(),
        "--json",
    ]
    done = subprocess.run(
        [Path(sys.executable).with_name("chartside"), *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (tmp_path, EXAMPLE)))},
        capture_output=True,
        check=True,
    )
    assert json.loads(done.stdout)["answer"].startswith("- Weight rose by 3.5 kg")
