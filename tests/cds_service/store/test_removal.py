from datetime import timedelta
from pathlib import Path

import pytest

from cds_service.hooks.feedback import Feedback
from cds_service.settings import Settings
from cds_service.store import Store, removal, schema
from cds_service.store.removal import AGE_OF, ERASABLE, GOES_WITH, erase, expire_all
from cds_service.store.sealing import ALL_SEALED
from cds_service.store.verify import verify
from tests.builders import NOW
from tests.cds_service.store.records import (
    change,
    chartside,
    count,
    faults,
    fill,
    printed,
    rows,
    run_of,
    saved,
)

ABOUT_NOBODY = {
    "record_keys",
    "chains",
    "calibrations",
    "calibration_uses",
    "used_tokens",
    "token_use",
    "refusals",
}
ABOUT_PATIENTS = [table for table in schema.metadata.sorted_tables if table.name not in ABOUT_NOBODY]
CONTENT = [table for table in ABOUT_PATIENTS if table not in (schema.run_headers, schema.events)]


def held(store, patient_id, tenant="local"):
    key = store.key.patient(tenant, "", patient_id)
    return {table.name for table in CONTENT if count(store, table, tenant=tenant, patient_key=key)}


EVERYWHERE = {table.name for table in CONTENT}


def test_no_table_is_forgotten_by_erasure_retention_or_encryption():
    assert not any("patient_key" in schema.metadata.tables[name].c for name in ABOUT_NOBODY)
    assert set(CONTENT) == set(ERASABLE) == {*AGE_OF, *GOES_WITH}
    bodies = {f"{table}.{c.name}" for table in CONTENT for c in table.c if c.name.endswith("body")}
    assert bodies == {f"{sealed.table}.{sealed.prefix}body" for sealed in ALL_SEALED} | {"launches.body"}


def test_erasure_removes_one_patient_from_every_table_and_leaves_the_chain_whole(store):
    run, claim = fill(store)
    fill(store, "p2")
    fill(store, tenant="other")
    assert held(store, "p1") == EVERYWHERE
    [erased] = printed("audit", "erase", "--patient", "p1", "--yes", "--json")
    assert erased["rows"].keys() == EVERYWHERE
    assert not store.jobs.finish(claim, run_of(), NOW)
    store.jobs.note_progress(claim, 2, "late", NOW)
    assert (held(store, "p1"), held(store, "p2"), held(store, "p1", "other")) == (
        set(),
        EVERYWHERE,
        EVERYWHERE,
    )
    assert [(report.ok, report.erased) for report in verify(store)] == [(True, 3), (True, 0)]
    assert store.runs.load("local", run.id).assessment is None
    assert "Nothing is held" in chartside("audit", "erase", "--patient", "p1", "--yes", code=1).stderr


def test_an_erasure_excuses_nothing_later_and_its_content_may_not_come_back(store):
    saved(store)
    kept = {table: rows(store, table) for table in (schema.snapshots, schema.run_contents, schema.cards)}
    erase(store, "local", store.key.patient("local", "", "p1"), NOW, "someone")
    saved(store)
    assert faults(store) == {}
    change(store, "DELETE FROM run_contents", "DELETE FROM snapshots")
    assert faults(store) == {"local": {"content-missing"}}
    change(store, *(table.insert().values(own) for table, own in kept.items()))
    assert faults(store) == {"local": {"content-missing", "content-changed"}}


def test_an_erased_chart_may_not_come_back_without_its_run_either(store):
    saved(store)
    kept, key = rows(store, schema.snapshots), store.key.patient("local", "", "p1")
    erase(store, "local", key, NOW, "someone")
    change(store, schema.snapshots.insert().values(kept))
    assert faults(store) == {"local": {"content-changed"}}
    erase(store, "local", key, NOW, "someone")
    assert faults(store) == {}


def test_merged_records_are_erased_together_whichever_is_named(store):
    saved(store, "oldest")
    saved(store, "old", linked=("oldest",))
    saved(store, "new", linked=("old",))
    saved(store, "stranger")
    assert erase(store, "local", store.key.patient("local", "", "oldest"), NOW, "someone").records == 3
    assert (count(store, schema.snapshots), faults(store)) == (1, {})


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_no_erased_byte_is_left_in_sqlites_free_pages_or_its_log(store):
    fill(store)
    bodies = [row[f"{s.prefix}body"] for s in ALL_SEALED for row in rows(store, s.table)]
    fill(store, "p2")

    def on_disk():
        files = b"".join(path.read_bytes() for path in Path().glob("record.db*") if "shm" not in path.name)
        return [body[20:36] in files or body[-16:] in files for body in bodies]

    assert all(on_disk())
    erase(store, "local", store.key.patient("local", "", "p1"), NOW, "someone")
    assert not any(on_disk())


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_erasure_asks_first_and_names_what_it_leaves(store, settings):
    saved(store)
    (cohort := settings.data_dir / "cohorts" / "local.json.gz").parent.mkdir()
    cohort.touch()
    chartside("audit", "erase", "--patient", "p1", code=1)
    elsewhere = chartside("audit", "erase", "--patient", "p1", "--fhir-server", "https://a.example", code=1)
    assert "also on record" in elsewhere.stderr
    assert held(store, "p1")
    assert str(cohort) in chartside("audit", "erase", "--patient", "Patient/p1", "--yes").stdout
    assert cohort.exists()
    assert "Nothing is held" in chartside("audit", "erase", "--patient", "p1", "--yes", "--with-files").stdout
    assert not cohort.exists()


@pytest.mark.parametrize("reference", ["p1", "for Patient/p1.", "id=p1, by letter"])
def test_a_reference_that_is_kept_for_good_may_not_hold_the_patients_id(reference):
    refused = chartside("audit", "erase", "--patient", "p1", "--reference", reference, code=2)
    assert "without the patient's id" in refused.stderr


@pytest.mark.server
def test_compacting_as_a_user_whom_postgresql_ignores_is_a_failure(postgres_url, monkeypatch):
    monkeypatch.setenv("CHARTSIDE_DATABASE_URL", postgres_url)
    chartside("db", "upgrade")
    Store.open(Settings()).close()
    monkeypatch.setenv("CHARTSIDE_DATABASE_URL", f"{postgres_url}?options=-crole%3Dpg_read_all_data")
    assert "Only the owner" in chartside("db", "compact", code=1).stderr


def test_retention_is_each_tenants_own_and_removes_all_that_is_older(store, monkeypatch):
    monkeypatch.setattr(removal, "_BATCH", 2)
    long_ago = NOW - timedelta(days=31)
    old, _ = fill(store, "old", at=long_ago)
    fill(store, "old", "keeper", long_ago)
    fill(store, "new")
    for at in (long_ago, long_ago, NOW):
        shares_a_chart = saved(store, "both", at=at)
    finding = old.result.findings[0]
    store.cards.save_verdict("local", old.caller, old, finding, Feedback("", "agreed"), NOW)
    keeper = {"name": "keeper", "issuer": "i", "jwks_file": "keys", "retention_days": 90}
    settings = Settings(retention_days=30, ehr=[keeper])

    assert expire_all(store, settings, NOW, seconds=0)
    assert faults(store) == {}
    assert not expire_all(store, settings, NOW)
    assert (held(store, "old"), held(store, "new"), held(store, "old", "keeper")) == (
        set(),
        EVERYWHERE,
        EVERYWHERE,
    )
    assert store.runs.load("local", shares_a_chart.id).assessment
    assert [(report.ok, report.expired) for report in verify(store)] == [(True, 0), (True, 6)]
    assert count(store, schema.events, kind="expiry") == 1

    change(store, "DELETE FROM run_contents WHERE run_id = :id", id=shares_a_chart.id)
    assert faults(store) == {"local": {"content-missing"}}


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_expiry_says_so_when_sqlites_log_may_still_hold_copies(store, monkeypatch):
    saved(store, at=NOW - timedelta(days=9000))
    monkeypatch.setenv("CHARTSIDE_RETENTION_DAYS", "30")
    monkeypatch.setattr("cds_service.cli.audit.remove.empty_log", lambda _: False)
    result = chartside("audit", "expire", code=1)
    assert ("run_contents 1" in result.stdout, "db compact" in result.stderr) == (True, True)
