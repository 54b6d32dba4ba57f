import re
import threading
from contextvars import copy_context
from datetime import timedelta
from pathlib import Path

import pytest
import yaml
from sqlalchemy import text

from agents.core.check import Check
from cds_service import health
from cds_service.store.database import Database
from cds_service.store.schema import jobs
from cds_service.web import THREAD_WAIT
from tests.builders import NOW, observation
from tests.servers.scripted_fhir import Answer, ScriptedFhir
from tests.service import REVIEW, Client, cause, hook
from tests.watching import AS_PROMETHEUS, TOKEN, Scrape

ROOT = Path(__file__).parents[3]


@pytest.fixture
def clients(tmp_path):
    return Client(tmp_path), Client(tmp_path, "county", "https://county.example.org")


def test_each_tenants_hooks_cards_and_refusals_are_counted(start_service, clients):
    general, county = clients
    service = start_service(ehr=[general.entry(), county.entry()], metrics_token=TOKEN)
    service.cards(hook(observation("potassium", 7.1)), client=general)
    service.cards(hook(), client=general)
    service.cards(hook(prefetch={"allergies": ...}), client=county)
    service.post(hook(prefetch={"patient": ...}), client=county)
    service.http.post(REVIEW, headers=county.headers(now=NOW - timedelta(hours=1)))
    service.http.get("/api/v1/jobs/1")
    value = Scrape(service.http, AS_PROMETHEUS)
    assert value("hooks_total") == 5
    assert value("hooks_total", tenant="general", service="patient-review", status="200") == 2
    assert value("hooks_total", tenant="county", status="412") == 1
    assert value("hooks_total", tenant="", status="401") == 1  # a name that is only claimed is not charged
    assert value("hook_seconds_count", tenant="general") == 2
    assert value("hook_seconds_bucket", le="+Inf") == 3
    assert value("hook_seconds_sum") > 0
    assert value("cards_total", indicator="critical") == value("cards_total", tenant="general") == 1
    assert [value("incomplete_cards_total", tenant=name) for name in ("general", "county")] == [0, 1]
    assert value("ehr_gaps_total") == value("ehr_gaps_total", tenant="county", cause="not-sent") == 1
    assert value("unauthenticated_total", tenant="county", cause="expired") == 1
    assert value("unauthenticated_total", cause="api-key") == value("requests_total", area="api") == 1


def test_a_hooks_time_includes_its_wait_for_a_thread(service):
    context = copy_context()
    context.run(THREAD_WAIT.set, 60)
    context.run(service.cards, hook())
    value = Scrape(service.http)
    assert [value("hook_seconds_bucket", le=bound) for bound in ("10.0", "+Inf")] == [0, 1]


def test_a_failed_check_and_a_failed_fetch_are_counted(service, monkeypatch):
    working = Check.__call__
    monkeypatch.setattr(Check, "__call__", lambda c, run: 1 / 0 if c.id == "anaemia" else working(c, run))
    with ScriptedFhir() as fhir:
        fhir.on("AllergyIntolerance", Answer(403))
        service.cards(hook(fhirServer=fhir.url, prefetch={"allergies": ...}))
    value = Scrape(service.http)
    assert value("failed_checks_total") == value("failed_checks_total", check="anaemia") == 1
    assert value("ehr_gaps_total") == value("ehr_gaps_total", cause="denied") == 1


def test_tenants_are_named_only_to_the_holder_of_the_token(start_service, clients):
    entries = [client.entry() for client in clients]
    service = start_service(ehr=entries)
    for client in clients:
        service.cards(hook(), client=client)
    value = Scrape(service.http)
    assert (value("hooks_total"), value("hook_seconds_count")) == (2, 2)
    assert not re.search("general|county", value.text)
    guarded = start_service(ehr=entries, metrics_token=TOKEN).http
    for headers in ({}, {"Authorization": "Bearer é"}, {"Authorization": TOKEN}, clients[0].headers()):
        assert guarded.get("/metrics", headers=headers).status_code == 401
    assert "county" in Scrape(guarded, AS_PROMETHEUS).text


def test_no_caller_can_add_a_series(service):
    def series_after(word):
        service.post(hook(), f"/cds-services/{word}")
        service.http.open(f"/{word}", method=word.upper())
        return [(each.name, each.labels) for each in Scrape(service.http).samples]

    assert series_after("one") == series_after("another")


def test_the_slow_lane_is_read_from_the_database(service):
    minutes = {"queued": (-10, -1, 5), "running": (-20, 1), "failed": (-5, -90), "done": (-3,)}
    rows = [(state, NOW + timedelta(minutes=each)) for state, times in minutes.items() for each in times]
    same = {"tenant": "local", "patient_key": "p", "pipeline": "chest", "queue": "imaging", "attempts": 1}
    with service.store.database.writing() as connection:
        for number, (state, due_at) in enumerate(rows):
            own = {"id": str(number), "key": str(number), "state": state, "due_at": due_at, "asked_at": NOW}
            connection.execute(jobs.insert(), same | own)
    value = Scrape(service.http)
    names = ("jobs_waiting", "jobs_longest_wait_seconds", "jobs_running", "jobs_failed")
    assert [value(name, queue="imaging") for name in names] == [3, 1200, 1, 1]
    assert [value(name, queue="agents") for name in names] == [0, 0, 0, 0]


def test_a_database_that_never_answers_is_asked_once_and_reported_down(service, monkeypatch):
    thaw, asked, reading = threading.Event(), [], Database.reading

    def frozen(database):
        asked.append(threading.current_thread())
        thaw.wait()
        return reading(database)

    with monkeypatch.context() as patch:
        patch.setattr(health, "_PATIENCE_SECONDS", 0.05)
        patch.setattr(Database, "reading", frozen)
        value, readiness = Scrape(service.http), service.http.get("/readyz")
        assert (value("database_up"), value("jobs_waiting"), value("hooks_total")) == (0, None, 0)
        assert (readiness.status_code, service.http.get("/healthz").status_code) == (503, 200)
        thaw.set()
    [thread] = asked
    thread.join()
    assert (Scrape(service.http)("database_up"), service.http.get("/readyz").status_code) == (1, 200)


def test_a_server_is_not_ready_once_the_schema_has_moved_on(service):
    with service.store.database.writing() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = 'later'"))
    response = service.http.get("/readyz")
    assert (response.status_code, "schema" in cause(response)) == (503, True)
    assert Scrape(service.http)("database_up") == 0


def test_a_draining_server_is_not_ready_and_still_answers(service):
    service.runtime.health.drain()
    response = service.http.get("/readyz")
    assert (response.status_code, "shutting down" in cause(response)) == (503, True)
    assert (service.cards(hook()), Scrape(service.http)("database_up")) == ([], 1)


def test_the_rules_and_the_manual_name_only_what_is_exported(start_service, clients):
    service = start_service(ehr=[clients[0].entry()], metrics_token=TOKEN)
    service.cards(hook(), client=clients[0])
    service.http.get("/cds-services")
    samples = Scrape(service.http, AS_PROMETHEUS).samples
    groups = yaml.safe_load((ROOT / "docker/prometheus/alerts.yaml").read_text())["groups"]
    rules = [rule for group in groups for rule in group["rules"]]
    selectors = [each for rule in rules for each in re.findall(r"(chartside_\w+)(\{.*?\})?", rule["expr"])]
    assert len(selectors) > 10
    for name, matchers in selectors:
        series = [each.labels for each in samples if each.name == name]
        assert series, name
        for label, patterns in re.findall(r'(\w+)=~?"(.*?)"', matchers):
            for pattern in patterns.split("|"):  # each is there from zero, or its first count would go unseen
                assert any(re.fullmatch(pattern, labels[label]) for labels in series), (name, pattern)
    manual = (ROOT / "docs/deploy/observe.md").read_text()
    exported = {re.sub("_(bucket|count|sum)$", "", each.name) for each in samples}
    assert set(re.findall(r"`(chartside_\w+)`", manual)) == exported
    assert set(re.findall(r"`(Chartside\w+)`", manual)) == {rule["alert"] for rule in rules}
