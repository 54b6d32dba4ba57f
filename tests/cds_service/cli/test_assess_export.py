"""`assess` on a bulk export, in several processes."""

import gzip
import json
import os
import re
import signal
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from cds_service.cli import assess, main
from cds_service.settings import LOCAL, Settings
from cds_service.store import Store, StoreUnavailable
from cds_service.store.runs import RunStore
from tests.builders import NOW, observation, patient
from tests.servers.chartside import COMMAND, environment, eventually, group_of
from tests.service import hook

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")

ASSESS = ("assess", "export", "--at", NOW.isoformat())
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def export(patients):
    """Their ids. Every other one has a critical potassium."""
    ids = [f"p{number}" for number in range(patients, 0, -1)]
    results = [
        observation("potassium", 7 if number % 2 else 4, subject={"reference": f"Patient/{id}"})
        for number, id in enumerate(sorted(ids))
    ]
    Path("export").mkdir()
    Path("export/Patient.ndjson").write_text("\n".join(json.dumps(patient(id=id)) for id in ids))
    Path("export/Observation.ndjson.gz").write_bytes(
        gzip.compress("\n".join(map(json.dumps, results)).encode())
    )
    return ids


def recorded(settings):
    with closing(Store.open(settings)) as store:
        return [header.id for header in store.runs.latest(LOCAL, 10_000)][::-1]


@pytest.mark.parametrize("form", [(), ("--json",)])
def test_several_processes_print_what_one_does(form):
    export(50)
    Path("export/request.json").write_text(json.dumps(hook(observation("sodium", 110))))
    Path("export/torn.json").write_text("<html>")
    one, three = (CliRunner().invoke(main, [*ASSESS, *form, "--no-audit", "--workers", n]) for n in "13")
    assert UUID.sub("", one.stdout) == UUID.sub("", three.stdout)
    assert (three.exit_code, three.stderr, "torn.json" in three.stderr) == (1, one.stderr, True)
    assert three.stdout.count('"indicator":"critical"' if form else "CRITICAL") == 26


def test_each_result_has_its_record_in_the_same_order(database_url, monkeypatch):
    monkeypatch.setenv("CHARTSIDE_DATABASE_URL", database_url)
    monkeypatch.setenv("CHARTSIDE_RECORD_KEY", "k" * 32)
    ids, run = export(50), CliRunner().invoke
    assert run(main, ["db", "upgrade"]).exit_code == 0
    printed = run(main, [*ASSESS, "--json", "--workers", "2"], catch_exceptions=False).stdout
    results = [json.loads(line) for line in printed.splitlines()]
    assert [result["patient"] for result in results] == ids
    assert [result["trajectory"] for result in results] == recorded(Settings())
    shown = json.loads(run(main, ["audit", "show", results[-1]["trajectory"], "--json"]).stdout)
    assert results[-1].items() <= shown.items()


def test_a_chart_that_cannot_be_reviewed_is_told_by_its_place_and_costs_no_other(monkeypatch):
    ids, chart_in = export(50), assess.chart_in

    def failing(item, *rest):
        if item.patient_id == ids[44]:
            raise ValueError(item.patient_id)
        return chart_in(item, *rest)

    monkeypatch.setattr(assess, "chart_in", failing)
    result = CliRunner().invoke(main, [*ASSESS, "--json", "--no-audit", "--workers", "2"])
    assert [json.loads(line)["patient"] for line in result.stdout.splitlines()] == ids[:44] + ids[45:]
    assert (result.exit_code, ids[44] in result.stderr) == (1, False)
    assert "Chart 45 of the run has no result." in result.stderr


def test_a_database_that_fails_midway_is_told_with_where_the_output_stops(monkeypatch):
    export(25)
    save = RunStore.save_prepared

    def once(*arguments):
        save(*arguments)
        monkeypatch.setattr(RunStore, "save_prepared", refuse)

    def refuse(*_):
        raise StoreUnavailable("The disk is full.")

    monkeypatch.setattr(RunStore, "save_prepared", once)
    result = CliRunner().invoke(main, [*ASSESS, "--json"])
    assert (result.exit_code, len(result.stdout.splitlines())) == (1, 20)
    assert "The disk is full. The output stops after 20 patients" in result.stderr


@pytest.fixture
def under_way(tmp_path):
    """The command, with two workers and more to print than its pipe holds, and what it has printed."""
    export(2000)
    (tmp_path / "scratch").mkdir()
    with subprocess.Popen(
        [COMMAND, *ASSESS, "--json", "--workers", "2"],
        env=environment() | {"TMPDIR": str(tmp_path / "scratch")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        try:
            printed = [process.stdout.readline() for _ in range(70)]
            assert (len(group_of(process)), len(list(Path("scratch").iterdir()))) == (3, 1)
            yield process, printed
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def a_worker(process):
    return max(group_of(process).keys() - {process.pid})


@pytest.mark.server
@pytest.mark.parametrize(
    ("stop", "status", "told"),
    [
        pytest.param(lambda p: os.killpg(p.pid, signal.SIGINT), 130, "Interrupted. The output", id="ctrl-c"),
        pytest.param(lambda p: p.terminate(), 130, "Interrupted. The output stops after", id="term"),
        pytest.param(lambda p: os.kill(a_worker(p), signal.SIGKILL), 1, "Try fewer --workers", id="death"),
        pytest.param(lambda p: p.stdout.close(), 1, "", id="closed-pipe"),
    ],
)
def test_a_stopped_run_says_so_keeps_its_records_and_leaves_nothing(under_way, stop, status, told):
    process, printed = under_way
    stop(process)
    printed += [] if process.stdout.closed else process.stdout.read().splitlines()
    complaint = process.stderr.read().decode().strip()
    assert (process.wait(60), told in complaint, len(complaint.splitlines())) == (status, True, bool(told))
    assert [json.loads(line)["trajectory"] for line in printed] == recorded(Settings())[: len(printed)]
    assert (group_of(process), list(Path("scratch").iterdir())) == ({}, [])


@pytest.mark.server
def test_the_workers_end_if_the_command_is_killed(under_way):
    process, _ = under_way
    process.kill()
    eventually(lambda: not group_of(process))
    assert process.stderr.read() == b""
