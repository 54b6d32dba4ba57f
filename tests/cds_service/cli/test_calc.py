import json
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from agents.tools.calculators.catalogue import all_calculators
from cds_service.cli import main
from tests.builders import bundle, observation, patient

PAGE = (Path(__file__).parents[3] / "docs/findings/calculators.md").read_text()


def calc(text):
    return CliRunner().invoke(main, ["calc", *shlex.split(text)], catch_exceptions=False)


def test_json_has_the_contracts_fields():
    answer = json.loads(calc('egfr age=60 sex=female creatinine="97 µmol/L" --json').stdout)
    assert answer.items() >= {"calculator": "egfr", "value": 57.7, "unit": "mL/min/1.73m2"}.items()


def test_a_range_has_no_value_and_a_zero_has_one():
    assert json.loads(calc("feverpain fever=no --rest-no --json").stdout)["value"] == 0
    answer = json.loads(calc("feverpain fever=no --json").stdout)
    assert (answer["low"], answer["high"], "value" in answer) == (0, 4, False)


def test_no_name_lists_them_and_a_name_alone_describes_one():
    assert all(name in calc("").stdout for name in all_calculators())
    assert len(calc("--json").stdout.splitlines()) == len(all_calculators())
    assert "weight: 0.3 to 650 kg; give the unit" in calc("bmi").stdout


@pytest.mark.parametrize(
    ("text", "status", "words"),
    [
        ("egfr age=60 sex=female creatinine=97", 2, "needs its unit"),
        ("egfr age=60", 2, "needs sex and creatinine"),
        ("efgr", 2, "Did you mean 'egfr'"),
        ("bmi weight=70 kg", 2, "Put quotes"),
        ("map systolic=120 diastolic=80 --unit kg", 2, "cannot be given in"),
        ("egfr age=6 sex=male creatinine=0.4mg/dL", 1, "18 and over"),
    ],
)
def test_a_refusal_names_its_cause_and_prints_no_result(text, status, words):
    result = calc(f"{text} --json")
    assert (result.exit_code, result.stdout) == (status, "")
    assert words in result.stderr


def test_a_chart_fills_in_the_inputs_or_says_what_it_lacks():
    Path("chart.json").write_text(json.dumps(bundle(patient(), observation("creatinine", 1.1, id="cr"))))
    assert "Observation/cr" in calc("egfr --chart chart.json --at latest").stdout
    lacking = calc("bmi --chart chart.json --at latest")
    assert lacking.exit_code == 1
    assert "No height in the chart" in lacking.stderr


def test_the_manual_counts_the_calculators_and_shows_what_is_printed():
    assert f"{len(all_calculators())} clinical scores" in PAGE
    examples = re.findall(r"^\$ chartside calc (.*?)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
    assert examples
    assert [calc(text).stdout for text, _ in examples] == [printed for _, printed in examples]
