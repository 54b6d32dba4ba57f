"""Logs, metrics and limits of a real server with several processes, and the alert rules under promtool."""

import json
import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import make_url, text

from cds_service.health import Health
from cds_service.settings import Settings
from cds_service.store import migrate
from cds_service.store.database import Database
from tests.builders import NOW
from tests.servers.chartside import environment, eventually, serving
from tests.servers.programs import require
from tests.service import PUBLIC_URL, REVIEW, Client, hook
from tests.watching import AS_PROMETHEUS, TOKEN, Scrape

pytestmark = pytest.mark.server

ROOT = Path(__file__).parents[2]


def promtool(*arguments, given=None):
    unpacked = ROOT / ".cache/prometheus/usr/bin"
    program = require("promtool", "sudo apt-get install prometheus", also_in=[unpacked])
    folder = ROOT / "docker/prometheus"
    done = subprocess.run([program, *arguments], cwd=folder, input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    general, county = Client(folder), Client(folder, "county", "https://county.example.org")
    limits = {"hooks_per_second": 0.005, "burst_seconds": 2000}
    entries = [
        general.entry(jwks_file=str(general.jwks_file)),
        county.entry(jwks_file=str(county.jwks_file), rate_limits=limits),
    ]
    env = environment(data_dir=str(folder), public_url=PUBLIC_URL, ehr=entries, metrics_token=TOKEN)
    with serving(folder / "serve.log", env, "--workers", "2") as http:
        http.headers["Connection"] = "close"  # so that any worker may get the next request
        http.general, http.county, http.log = general, county, folder / "serve.log"
        yield http


def lines(site):
    return [json.loads(line) for line in site.log.read_text().split("\n")[:-1]]


def send(site, client):
    """The status, and the process that answered."""
    request = hook()
    status = site.post(REVIEW, json=request, headers=client.headers()).status_code
    [line] = (line for line in lines(site) if line.get("hookInstance") == request["hookInstance"])
    return status, line["pid"]


def test_counts_and_limits_are_the_servers_whichever_worker_answers_or_dies(site):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: send(site, site.general), range(24)))
    for _ in range(2):
        answers += [send(site, site.county) for _ in range(6)]
        os.kill(answers[-1][1], signal.SIGKILL)
    assert [status for status, _ in answers] == [200] * 34 + [429] * 2
    assert len({pid for _, pid in answers[24:]}) > 1
    eventually(lambda: sum("SIGKILL" in line["message"] for line in lines(site)) == 2)
    assert send(site, site.county)[0] == 429
    for _ in range(4):
        value = Scrape(site, AS_PROMETHEUS)
        assert value("hooks_total", tenant="general") == value("hook_seconds_count", tenant="general") == 24
        assert [value("hooks_total", tenant="county", status=status) for status in ("200", "429")] == [10, 3]


def test_gunicorn_logs_a_malformed_request_as_json_and_without_its_text(site):
    with socket.create_connection((site.base_url.host, site.base_url.port), timeout=60) as connection:
        connection.sendall(b"GET /Patient/Plantedname with spaces\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 400")
    said = [line["message"] for line in lines(site) if line["logger"] == "gunicorn.error"]
    assert any(each.startswith("Booting worker with pid: ") for each in said)
    assert "Plantedname" not in site.log.read_text()
    assert "gunicorn.workers" in said[-1]


def test_promtool_finds_no_fault_with_the_metrics(site):
    promtool("check", "metrics", given=Scrape(site, AS_PROMETHEUS).text)


def test_each_alert_fires_when_it_should_and_only_then():
    promtool("check", "config", "--syntax-only", "prometheus.yaml")
    promtool("test", "rules", "alerts.test.yaml")


def test_a_postgresql_that_takes_no_writes_is_not_ready(postgres_url):
    with closing(Database(Settings(database_url=postgres_url))) as database:
        migrate.upgrade(database)
        health = Health(database)
        assert (health.trouble(), health.queues(NOW)) == (None, {})
        with database.writing() as connection:
            name = make_url(postgres_url).database
            connection.execute(text(f"ALTER DATABASE {name} SET default_transaction_read_only = on"))
        database.close()
        assert health.trouble() == "read-only"
