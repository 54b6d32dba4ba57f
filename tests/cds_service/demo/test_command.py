import json
import re
import signal
import socket
import subprocess
import time
import tomllib
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest

from cds_service.cli import demo
from cds_service.demo import SAMPLES
from cds_service.demo.service import model_settings
from cds_service.settings import Settings
from tests.cds_service.demo.running import CHARTSIDE, answering, in_a_terminal, open_chart, run
from tests.servers.programs import free_port
from tests.service import ids


def is_free(port):
    """Soon: each of the service's processes holds the port until it has ended."""
    for _ in range(300):
        with suppress(OSError):
            return free_port(port) == port
        time.sleep(0.1)
    return False


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where the demo's temporary folder goes."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.mark.server
def test_the_demo_ignores_the_users_settings_and_leaves_nothing_behind(tmp_path, scratch, monkeypatch):
    Path("chartside.toml").write_text("silent = true\ndata_dir = 'real'\n")
    monkeypatch.setenv("CHARTSIDE_CONFIG", str(tmp_path / "chartside.toml"))
    monkeypatch.setenv("CHARTSIDE_DATABASE_URL", f"sqlite:///{tmp_path / 'real.db'}")
    done = subprocess.run([CHARTSIDE, "demo", "--port", "0", "--json"], capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
    answers = {answer["name"]: answer for answer in map(json.loads, done.stdout.splitlines())}
    assert list(answers) == list(SAMPLES)
    assert (ids(answers["kidney"]["cards"])[:2], answers["healthy"]["cards"]) == (["critical-lab", "aki"], [])
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["chartside.toml", "scratch"]
    assert is_free(int(re.search(rb"127.0.0.1:(\d+)", done.stderr)[1]))


@pytest.mark.server
def test_in_a_terminal_it_serves_until_ctrl_c_and_the_steps_it_offers_work(scratch):
    with in_a_terminal() as (process, printed):
        assert all(part in printed for part in ("CRITICAL", "No cards", "Add to the problem list"))
        steps = re.findall(r"^  # .*\n  (.*?)\r", printed, re.MULTILINE)
        listing, hook, audit = (subprocess.check_output(step, shell=True, text=True) for step in steps)
        assert "patient-review" in listing
        assert json.loads(hook)["cards"][0]["indicator"] == "critical"
        assert "critical-lab: found" in audit
        ehr_url = re.search(r"in a browser: (http://localhost:\d+)", printed)[1]
        with httpx.Client(base_url=ehr_url, follow_redirects=True, trust_env=False, timeout=60) as ehr:
            chart, app = open_chart(ehr, "demo-kidney")
        assert "card critical" in chart.text
        assert "Potassium 6.5" in app.text
        assert app.headers["Content-Security-Policy"].endswith(f"frame-ancestors {ehr_url}")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
    assert list(scratch.iterdir()) == []
    assert is_free(int(re.search(r"127.0.0.1:(\d+)", printed)[1]))


@pytest.mark.server
def test_the_service_ends_even_if_the_demo_is_killed(scratch):
    with in_a_terminal() as (process, printed):
        process.kill()
        assert is_free(int(re.search(r"127.0.0.1:(\d+)", printed)[1]))


def test_a_taken_port_is_passed_over_unless_it_was_asked_for(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setattr(demo, "_USUAL_PORT", port)
        with demo._listener(None) as listener:
            assert listener.getsockname()[1] != port
        monkeypatch.setattr(demo, "_USUAL_EHR_PORT", port)
        with demo._ehr_listener(None) as listener:
            assert listener.getsockname()[1] != port
        for option in ("--port", "--ehr-port"):
            result = run("--port", "0", option, str(port))
            assert (result.exit_code, f"Choose another {option}" in result.stderr) == (2, True)


def test_the_users_models_reach_the_demo_unchanged_and_nothing_else_does():
    extra = {"stop": ["\n", 'é"'], "a.b": {"on": False}}
    endpoint = {"base_url": "http://127.0.0.1:8080/v1", "model": "m"}
    users = Settings(llm=endpoint | {"extra_body": extra}, speech=endpoint, silent=True)
    copied = Settings(**tomllib.loads(model_settings(users)))
    assert (copied.llm, copied.speech, copied.silent) == (users.llm, users.speech, False)


@pytest.mark.parametrize("name", ["ward", "WARD", "demo-ward"])
def test_a_printed_request_gets_its_card(service, name):
    body = json.loads(run("request", name).stdout)
    service.now = datetime.now(UTC)
    assert ids(service.cards(body)) == ["news2", "differential"]


def test_a_request_can_be_for_another_service_and_have_no_prefetch():
    options = (
        "--service",
        "discharge-review",
        "--no-prefetch",
        "--fhir-server",
        "http://localhost:8080/fhir/",
    )
    body = json.loads(run("request", "kidney", *options).stdout)
    assert (body["hook"], body["fhirServer"]) == ("encounter-discharge", "http://localhost:8080/fhir")
    assert "encounterId" in body["context"]
    assert "prefetch" not in body


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("request", "nobody"), "The sample patients are: kidney, ward"),
        (("request", "ward", "--no-prefetch"), "needs --fhir-server"),
        (("request", "chest"), "needs --dicomweb"),
        (
            ("call", "http://127.0.0.1:1", "--fhir-server", "http://127.0.0.1:1", "--keys", "."),
            "no private.jwk",
        ),
        (("--llm", "--json"), "does not go with --json"),
        (("--llm",), "needs an [llm] table"),
        (("load", "localhost:8080"), "must begin with https:// or http://"),
    ],
)
def test_wrong_usage_says_what_is_right(arguments, said):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert said in result.stderr


def test_a_patient_whom_the_server_rejects_does_not_stop_the_others():
    def respond(bundle):
        if "demo-ward" not in json.dumps(bundle):
            return {"resourceType": "Bundle", "type": "transaction-response"}
        issues = [
            {"severity": "warning", "diagnostics": "No narrative"},
            {"severity": "error", "diagnostics": "Bad unit"},
        ]
        return {"resourceType": "OperationOutcome", "issue": issues}, 422

    with answering(respond) as url:
        result = run("load", url, "--json")
    assert (result.exit_code, len(result.stdout.splitlines())) == (1, len(SAMPLES) - 1)
    assert f"Patient/demo-ward was not loaded. {url} answered 422: Bad unit" in result.stderr


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (("<html>Welcome</html>", 200), "Is that the FHIR base URL?"),
        (({"resourceType": "OperationOutcome"}, 404), "Is that the FHIR base URL?"),
        (("", 401), "open test server"),
        (("", 301, {"Location": "/r4"}), "points to /r4"),
    ],
)
def test_loading_stops_at_once_at_what_is_no_open_fhir_server(answer, said):
    calls = []
    with answering(lambda bundle: calls.append(bundle) or answer) as url:
        result = run("load", url)
    assert (result.exit_code, result.stdout, len(calls)) == (1, "", 1)
    assert said in result.stderr


def test_loading_says_so_when_the_server_has_stopped():
    with answering(dict) as url:
        pass
    result = run("load", url)
    assert (result.exit_code, "Is the server running?" in result.stderr) == (1, True)


def test_keys_are_made_once_and_the_public_half_holds_no_secret():
    assert run("keys", "ehr").exit_code == 0
    first = Path("ehr/public/jwks.json").read_text()
    assert (run("keys", "ehr").exit_code, Path("ehr/public/jwks.json").read_text()) == (0, first)
    assert "d" not in json.loads(first)["keys"][0]
    assert Path("ehr/private.jwk").stat().st_mode & 0o077 == 0


def test_calling_what_is_not_chartside_says_what_it_answered():
    with answering(dict) as url:
        result = run("call", url, "--fhir-server", url)
    assert (result.exit_code, "answered /readyz with 404" in result.stderr) == (1, True)
