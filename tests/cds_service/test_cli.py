import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from cds_service.cli import main
from tests.builders import NOW, ago, bundle, observation, patient
from tests.service import hook

AT = ("--at", NOW.isoformat())


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def write(name, content):
    Path(name).write_text(json.dumps(content))
    return name


@pytest.fixture
def chart():
    return write("chart.json", bundle(patient(), observation("potassium", 7.1, id="k")))


def test_assess_prints_one_json_object_for_each_patient_with_no_empty_field(chart):
    other = write("other.json", bundle(patient(id="p2")))
    result = run("assess", chart, other, *AT, "--json")
    first, second = sorted(lines(result), key=lambda line: line["patient"])
    assert (result.exit_code, first["as_of"], second["findings"]) == (0, "2026-03-01T08:00:00Z", [])
    expected = {
        "id": "critical-lab",
        "key": "potassium",
        "severity": "critical",
        "evidence": ["Observation/k"],
    }
    assert expected.items() <= first["findings"][0].items()
    assert "news2" in [item["id"] for item in first["not_assessed"]]
    assert "probability" not in first["findings"][0]


def test_audit_show_prints_what_assess_stored(chart):
    [assessed] = lines(run("assess", chart, *AT, "--json"))
    assert assessed.items() <= lines(run("audit", "show", assessed["trajectory"], "--json"))[0].items()
    text = run("audit", "show", assessed["trajectory"]).stdout
    assert all(part in text for part in ("CRITICAL", "critical-lab: found", "Observation/k"))
    assert assessed["trajectory"] in run("audit", "list", "--patient", "p1").stdout
    assert run("audit", "list", "--patient", "p2").stdout == ""


def test_an_unknown_trajectory_exits_1(chart):
    run("assess", chart, *AT)
    result = run("audit", "show", "nothing")
    assert (result.exit_code, "no trajectory" in result.stderr) == (1, True)


def test_no_audit_stores_nothing(chart):
    assert "trajectory" not in lines(run("assess", chart, *AT, "--no-audit", "--json"))[0]
    assert not Path("data").exists()


def test_a_bad_file_is_named_and_the_others_are_done(chart):
    Path("cut.json").write_text('{"resourceType": "Bun')
    result = run("assess", "cut.json", "absent.json", chart, *AT, "--json")
    assert (result.exit_code, len(lines(result))) == (1, 1)
    assert "cut.json" in result.stderr
    assert "absent.json" in result.stderr


def test_a_saved_request_runs_its_own_hook_with_its_own_gaps():
    saved = write("request.json", hook(prefetch={"labs": ...}, hook="encounter-discharge"))
    [result] = lines(run("assess", saved, *AT, "--json"))
    assert result["gaps"]["labs"]["state"] == "unavailable"
    assert "pending-results" in [item["id"] for item in result["not_assessed"]]


def test_old_data_gets_a_hint_and_latest_takes_the_newest_observation(chart):
    assert "--at latest" in run("assess", chart).stderr
    result = run("assess", chart, "--at", "latest", "--json")
    assert (lines(result)[0]["as_of"], result.stderr) == (ago(hours=1), "")


def test_a_time_without_a_zone_is_in_the_sites(chart):
    Path("site.toml").write_text('timezone = "America/Chicago"')
    for arguments in (("--config", "site.toml", "assess"), ("assess", "--config", "site.toml")):
        [result] = lines(run(*arguments, chart, "--at", "2026-03-01T02:00", "--json"))
        assert result["as_of"] == "2026-03-01T08:00:00Z"


def test_a_name_cannot_drive_the_terminal():
    named = write("named.json", bundle(patient(name=[{"family": "\x1b[2J[bold]Sample[/bold]"}])))
    text = run("assess", named).stdout
    assert "[bold]Sample[/bold]" in text
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["assess", "x", "--at", "01/02/2026"], "2026-03-01T08:00:00Z"),
        (["assess", "x", "--config", "absent.toml"], "absent.toml"),
        (["assess", "x", "--ehr", "general"], "no [[ehr]] named"),
        (["serve"], "--no-auth"),
        (["serve", "--no-auth", "--host", "0.0.0.0"], "loopback only"),
        (["serve", "--fhir-server", "https://ehr.example.org"], "go with --no-auth"),
        (["serve", "--no-auth", "--cors-origin", "https://ehr.example.org/app"], "no path"),
    ],
)
def test_wrong_usage_or_settings_exit_2_with_the_fix(arguments, named):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert named in result.stderr


def test_db_upgrade_can_be_run_again():
    assert "is now at" in run("db", "upgrade").stdout
    assert "is already at" in run("db", "upgrade").stdout


@pytest.mark.parametrize("name", main.list_commands(None))
def test_every_listed_command_loads(name):
    assert run(name, "--help").exit_code == 0


@pytest.mark.server
def test_an_ascii_locale_does_not_stop_a_card_from_being_printed(tmp_path):
    file = write(tmp_path / "chart.json", bundle(patient(), observation("creatinine", 900, "umol/L")))
    command = ["-c", "from cds_service.cli import main; main()", "assess", str(file), "--no-audit", *AT]
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([sys.executable, *command], env=env, capture_output=True)
    assert (done.returncode, "900 µmol/L" in done.stdout.decode()) == (0, True), done.stderr


def test_help_imports_nothing_but_click():
    script = (
        "import sys; known = set(sys.modules); from cds_service.cli import main; "
        "main(['--help'], standalone_mode=False); print(*set(sys.modules) - known)"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1].split()
    others = {name for name in imported if name.partition(".")[0] not in {"click", *sys.stdlib_module_names}}
    assert others == {"cds_service", "cds_service.cli", "cds_service.cli.options"}
