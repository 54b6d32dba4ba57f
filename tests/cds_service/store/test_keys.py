"""Encryption at rest, rotation of the key, and backups."""

import os
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import make_url

from agents.core.errors import BadSetting
from cds_service.settings import Settings
from cds_service.store import Store, StoreUnavailable, rotation, schema
from cds_service.store.chain import End
from cds_service.store.formats import Unreadable
from cds_service.store.keys import key_number_in
from cds_service.store.sealing import ALL_SEALED, CARD
from tests.builders import NOW
from tests.cds_service.store.records import CALLER, change, chartside, faults, fill, rows, saved
from tests.servers.programs import require

OLD, NEW = "an old key, for synthetic patients only", "a new key, for synthetic patients only"


def key_numbers(store):
    bodies = (row[f"{s.prefix}body"] for s in ALL_SEALED for row in rows(store, s.table))
    return {key_number_in(body) for body in bodies if body}


def assert_whole(store, run, claim):
    assert store.runs.load("local", run.id).assessment.chart == run.chart
    assert run.id in [header.id for header in store.runs.latest("local", 9, ("", "p1"))]
    assert [told.overridden for told in store.cards.earlier("local", CALLER, "p1")] == [NOW]
    job = store.jobs.get("local", claim.job.id)
    assert (job.error, store.jobs.progress(job)) == ("planted error", ["planted step"])
    assert (store.jobs.input_of(job).chart, faults(store)) == (run.chart, {})


def test_nothing_clinical_can_be_read_from_any_column(store):
    fill(store)
    everything = repr([rows(store, table) for table in schema.metadata.sorted_tables]).lower()
    telling = ("planted", "potassium", "critical-lab", "'critical'", "overridden", "'p1")
    assert [word for word in telling if word in everything] == []
    assert r"(\xb5/\xfd" not in everything  # nor is anything merely compressed
    assert store.key.secret not in everything


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_body_opens_in_no_other_row(store):
    fill(store)
    for sealed in ALL_SEALED:
        row = rows(store, sealed.table)[0]
        assert sealed.read(store.key, row)
        for name in ("tenant", "patient_key", *sealed.bound):
            with pytest.raises(Unreadable, match="has been changed"):
                sealed.read(store.key, row | {name: "another"})


def test_a_damaged_card_is_shown_again_rather_than_failing_the_hook(store):
    fill(store)
    change(store, schema.cards.update().values(body=b"damaged"))
    assert store.cards.earlier("local", CALLER, "p1") == []


def test_an_interrupted_rotation_resumes_while_the_service_runs_on(store, settings, monkeypatch):
    run, claim = fill(store)
    Path("kept").write_text(chartside("audit", "checkpoint").stdout)
    old_key = (settings.data_dir / "record.key").read_text()
    with monkeypatch.context() as patch:
        patch.setattr(rotation, "ALL_SEALED", (*ALL_SEALED[:3], None))
        with pytest.raises(AttributeError):
            chartside("db", "rotate-key")
    assert key_numbers(store) == {1, 2}
    store.jobs.note_progress(fill(store, "p2")[1], 2, "more", NOW)
    assert_whole(store, run, claim)
    assert "unfinished" in chartside("audit", "verify").stderr
    if store.database.is_sqlite:
        assert "the next one" in chartside("db", "backup", "backup").stderr

    assert "Going on with key 2" in chartside("db", "rotate-key").stdout
    assert key_numbers(store) == {2}
    (retired := settings.data_dir / "record.key.retired-1").rename("with-the-old-backups")
    assert Path("with-the-old-backups").read_text() == old_key
    assert [path.name for path in retired.parent.iterdir()] == ["record.key"]
    chartside("db", "compact")
    with closing(Store.open(settings)) as restarted:
        assert_whole(restarted, run, claim)
    chartside("audit", "verify", "--checkpoint", "kept")
    with pytest.raises(BadSetting, match="another record key"):
        Store.open(Settings(record_key=old_key))


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_rotation_loses_no_key_to_a_name_that_is_taken(store, settings):
    (settings.data_dir / "record.key.retired-1").write_text(OLD)
    old_key = (settings.data_dir / "record.key").read_text()
    chartside("db", "rotate-key")
    assert {path.read_text() for path in settings.data_dir.glob("*.retired-*")} == {OLD, old_key}


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_rotation_makes_no_key_that_the_service_could_not_read(store, settings, monkeypatch):
    if os.geteuid() == 0:
        os.chown(settings.data_dir / "record.key", 1000, -1)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert "as the owner" in chartside("db", "rotate-key", code=2).stderr
    assert [path.name for path in settings.data_dir.iterdir()] == ["record.key"]


def test_a_retired_key_writes_nothing_and_forges_nothing(store, settings, monkeypatch):
    with store.database.writing() as connection:
        store.key.reload(connection, lock=True)
        store.key.store(connection, store.key.ring, OLD)
    monkeypatch.setenv("CHARTSIDE_RECORD_KEY", OLD)
    with closing(Store.open(Settings())) as left_behind:
        run, claim = fill(left_behind)
        [card] = rows(store, schema.cards)
        assert "next_record_key" in chartside("db", "rotate-key", code=2).stderr
        monkeypatch.setenv("CHARTSIDE_NEXT_RECORD_KEY", NEW)
        with closing(Store.open(Settings())) as told:
            chartside("db", "rotate-key")
            saved(told, "p2")
        with pytest.raises(StoreUnavailable, match="another record key"):
            saved(left_behind)
        with pytest.raises(StoreUnavailable, match="another record key"):
            left_behind.jobs.note_progress(claim, 2, "more", NOW)
        forged = End(**rows(store, schema.chains)[0])._replace(key_number=1).sealed(left_behind.key)

    monkeypatch.setenv("CHARTSIDE_RECORD_KEY", NEW)
    monkeypatch.delenv("CHARTSIDE_NEXT_RECORD_KEY")
    with closing(Store.open(Settings())) as rotated:
        assert_whole(rotated, run, claim)
        with pytest.raises(Unreadable):
            CARD.read(rotated.key, card)
        change(store, schema.chains.update().values(forged._asdict()))
        assert faults(rotated) == {"local": {"end"}}


@pytest.mark.parametrize("statement", ["DELETE FROM record_keys", "UPDATE record_keys SET ring = NULL"])
@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_database_without_its_ring_is_not_given_a_new_one(store, settings, statement):
    fill(store)
    change(store, statement)
    with pytest.raises(BadSetting, match="ring has been removed"):
        Store.open(settings)


def test_a_backup_restores_to_a_record_that_verifies_and_a_checkpoint_tells_what_it_lacks(store, settings):
    run, claim = fill(store)
    if store.database.is_sqlite:
        chartside("db", "backup", "backup")
        assert "never overwritten" in chartside("db", "backup", "backup", code=2).stderr
    else:
        url = make_url(settings.database_url.get_secret_value()).set(drivername="postgresql")
        target = f"--dbname={url.render_as_string(hide_password=False)}"
        _postgresql_tool("pg_dump", "--format=custom", "--file=backup", target)
    saved(store, "p2")
    Path("kept").write_text(chartside("audit", "checkpoint").stdout)
    store.close()

    if store.database.is_sqlite:
        for path in Path().glob("record.db*"):
            path.unlink()
        shutil.copy("backup", store.database.name)
    else:
        change(store, "DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
        _postgresql_tool("pg_restore", "--single-transaction", "--no-owner", target, "backup")
    with closing(Store.open(settings)) as restored:
        assert_whole(restored, run, claim)
    assert "rolled back" in chartside("audit", "verify", "--checkpoint", "kept", code=1).stdout


def _postgresql_tool(name, *arguments):
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    subprocess.run(
        [require(name, "sudo apt-get install postgresql", also_in=folders), *arguments], check=True
    )
