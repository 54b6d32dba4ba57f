import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace

from cds_service.hooks.feedback import Feedback
from cds_service.settings import Settings
from cds_service.store import Store, entries, schema
from cds_service.store.checkpoints import Checkpoint
from cds_service.store.removal import erase, expire_all
from cds_service.store.verify import verify
from tests.builders import NOW
from tests.cds_service.store.records import change, chartside, faults, fill, printed, rows, saved

OWN = "tenant = :tenant"
LAST = f"(SELECT id FROM run_headers WHERE {OWN} AND sequence = 5)"
CUT = (f"DELETE FROM run_contents WHERE run_id = {LAST}", f"DELETE FROM run_headers WHERE id = {LAST}")
MOVE_END = (
    "UPDATE chains SET sequence = 4, digest = "
    f"(SELECT chain_digest FROM run_headers WHERE {OWN} AND sequence = 4) WHERE {OWN}"
)
WIPE = [f"DELETE FROM {table} WHERE {OWN}" for table in ("run_contents", "run_headers", "events", "chains")]


def renumber(old, new):
    return f"UPDATE run_headers SET sequence = {new} WHERE {OWN} AND sequence = {old}"


def other_body(table):
    return (
        f"UPDATE {table} SET body = (SELECT body FROM {table} WHERE tenant = 'untouched' LIMIT 1) WHERE {OWN}"
    )


# Each tenant's chain is a run, feedback, a view and two more runs.
TAMPERING = {
    "header changed": ([f"UPDATE run_headers SET pipeline = 'orders' WHERE id = {LAST}"], {"entry-changed"}),
    "event changed": ([f"UPDATE events SET kind = 'rotation' WHERE {OWN}"], {"entry-changed"}),
    "header removed": ([f"DELETE FROM run_headers WHERE {OWN} AND sequence = 4"], {"entry-missing"}),
    "event removed": ([f"DELETE FROM events WHERE {OWN} AND sequence = 2"], {"entry-missing"}),
    "reordered": ([renumber(4, 9), renumber(5, 4), renumber(9, 5)], {"entry-changed", "end"}),
    "tail cut": (CUT, {"entry-missing"}),
    "tail cut and end moved": ([*CUT, MOVE_END], {"end"}),
    "tenant removed": (WIPE, {"end"}),
    "content removed": ([CUT[0]], {"content-missing"}),
    "chart removed": ([f"DELETE FROM snapshots WHERE {OWN}"], {"content-changed"}),
    "card removed": ([f"DELETE FROM cards WHERE run_id = {LAST}"], {"content-changed"}),
    "card given to another": ([f"UPDATE cards SET user_key = 'x' WHERE {OWN}"], {"content-changed"}),
    "feedback removed": ([f"DELETE FROM feedback WHERE {OWN}"], {"content-missing"}),
    "feedback made later": (
        [f"UPDATE feedback SET received_at = '2030-01-01' WHERE {OWN}"],
        {"content-changed"},
    ),
    "view removed": ([f"DELETE FROM views WHERE {OWN}"], {"content-missing"}),
    "called unencrypted": ([f"UPDATE cards SET format = 1 WHERE {OWN}"], {"content-changed"}),
    "erasure made up": (
        [
            CUT[0],
            "INSERT INTO events SELECT id, tenant, 6, patient_key, 'erasure', sealed_at, '{}', key_number, "
            f"'', chain_digest FROM run_headers WHERE id = {LAST}",
        ],
        {"content-missing", "entry-changed", "end"},
    ),
} | {
    f"{table} swapped": ([other_body(table)], {"content-changed"})
    for table in ("run_contents", "snapshots", "cards", "feedback", "views")
}


def five_entries(store, tenant):
    fill(store, tenant=tenant)
    saved(store, "p2", tenant)
    saved(store, "p3", tenant)


def test_each_kind_of_tampering_is_found_and_blamed_on_its_own_tenant(store, monkeypatch):
    monkeypatch.setattr(entries, "PAGE", 4)
    for tenant in ("untouched", *TAMPERING):
        five_entries(store, tenant)
    for tenant, (statements, _) in TAMPERING.items():
        change(store, *statements, tenant=tenant)
    assert faults(store) == {tenant: kinds for tenant, (_, kinds) in TAMPERING.items()}


def test_later_writes_go_on_and_do_not_hide_a_cut(store):
    damage = {"cut": [*CUT, MOVE_END], "removed": WIPE, "end moved": [MOVE_END], "end removed": WIPE[-1:]}
    for tenant, statements in damage.items():
        five_entries(store, tenant)
        change(store, *statements, tenant=tenant)
        saved(store, tenant=tenant)
        saved(store, tenant=tenant)
    assert faults(store) == {tenant: {"end"} for tenant in damage}


def test_only_a_checkpoint_finds_a_record_put_back_to_a_state_that_it_once_had(store):
    fill(store)
    saved(store, "p2")
    [then], early = rows(store, schema.chains), Checkpoint.take(store, NOW)
    saved(store, "p3")
    late = Checkpoint.take(store, NOW)
    assert faults(store, early, late) == {}
    change(store, *CUT, tenant="local")
    change(store, schema.snapshots.delete().filter_by(patient_key=store.key.patient("local", "", "p3")))
    change(store, schema.chains.update().values(then))
    assert faults(store) == faults(store, early) == {}
    assert faults(store, early, late) == {"local": {"checkpoint"}}
    saved(store, "p4")  # it has grown to the same length again
    assert faults(store, late) == {"local": {"checkpoint"}}


def test_the_record_verifies_while_it_is_written_erased_and_expired(store, settings, monkeypatch):
    monkeypatch.setattr(entries, "PAGE", 5)
    done, brief = threading.Event(), settings.model_copy(update={"retention_days": 1})

    def write(number):
        own, tenant = (store, other)[number % 2], ("local", "b")[number % 3 == 0]
        for patient in (f"p{number}", "shared"):
            run = saved(own, patient, tenant, NOW - timedelta(days=number % 2 * 9))
            own.cards.save_feedback(tenant, [Feedback(run.cards[0]["uuid"], "accepted")], NOW)
        if number % 4 == 0:
            erase(own, tenant, own.key.patient(tenant, "", "shared"), NOW, "someone")
            expire_all(own, brief, NOW)

    def watch():
        found = [faults(other)]
        while not done.is_set():
            found.append(faults(other))
        return found

    with closing(Store.open(settings)) as other, ThreadPoolExecutor(5) as pool:
        watching = pool.submit(watch)
        try:
            list(pool.map(write, range(12)))
        finally:
            done.set()
        assert not any(watching.result())
    assert {report.tenant: (report.ok, report.runs) for report in verify(store)} == {
        "b": (True, 8),
        "local": (True, 16),
    }


def test_the_command_exits_1_on_a_fault_and_refuses_a_changed_checkpoint(store):
    five_entries(store, "local")
    Path("kept").write_text(line := chartside("audit", "checkpoint").stdout)
    assert "local: intact" in chartside("audit", "verify", "--checkpoint", "kept").stdout
    Path("kept").write_text(line * 2, encoding="utf-8-sig", newline="\r\n")  # saved by an editor on Windows
    change(store, *CUT, MOVE_END, tenant="local")
    [report] = printed("audit", "verify", "--checkpoint", "kept", "--json", code=1)
    assert [fault["kind"] for fault in report["faults"]] == ["end", "checkpoint"]
    assert "tampered with" in chartside("audit", "checkpoint", code=1).stderr
    Path("kept").write_text(line.replace("[5,", "[4,"))
    assert "not signed" in chartside("audit", "verify", "--checkpoint", "kept", code=1).stderr
    Path("kept").write_text("rubbish")
    assert "has no line" in chartside("audit", "verify", "--checkpoint", "kept", code=2).stderr


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_checkpoint_that_was_cut_off_costs_only_itself(store, encoding):
    five_entries(store, "local")
    line = chartside("audit", "checkpoint").stdout
    Path("kept").write_text(f"{line[:50]}\n\n{line[:20]}{line}", encoding=encoding)
    result = chartside("audit", "verify", "--checkpoint", "kept", code=1)
    assert ("local: intact" in result.stdout, "were used: 1, 3." in result.stderr) == (True, True)
    change(store, *CUT, MOVE_END, tenant="local")
    [report] = printed("audit", "verify", "--checkpoint", "kept", "--json", code=1)
    assert "checkpoint" in [fault["kind"] for fault in report["faults"]]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_checkpoint_under_a_key_that_the_record_lacks_does_not_stop_the_check(store):
    five_entries(store, "local")
    line = chartside("audit", "checkpoint").stdout
    Path("kept").write_text(line.replace('"key_number":1', '"key_number":2') + line)
    result = chartside("audit", "verify", "--checkpoint", "kept", code=1)
    assert ("local: intact" in result.stdout, "record's key: 1." in result.stderr) == (True, True)
    change(store, *CUT, MOVE_END, tenant="local")
    [report] = printed("audit", "verify", "--checkpoint", "kept", "--json", code=1)
    assert "checkpoint" in [fault["kind"] for fault in report["faults"]]


def test_a_header_whose_versions_are_damaged_is_shown_and_says_so(store):
    run = saved(store)
    change(store, "UPDATE run_headers SET versions = '[not json'")
    assert "audit verify" in chartside("audit", "show", run.id).stdout
    assert list(printed("audit", "list", "--json")[0]["versions"]) == ["damaged"]


def test_a_column_of_the_wrong_type_is_a_fault_and_no_crash(store):
    damage = ["sealed_at = 'infinity'", *["id = x'41'", "tenant = x'41'"] * store.database.is_sqlite]
    for tenant in (*damage, "untouched"):
        saved(store, tenant=tenant)
    for tenant in damage:
        change(store, f"UPDATE run_headers SET {tenant} WHERE {OWN}", tenant=tenant)
    assert faults(store).keys() >= set(damage)
    assert "untouched: intact" in chartside("audit", "verify", code=1).stdout


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_verdict_cannot_be_hidden_by_removing_the_row_that_holds_it(store):
    run = saved(store)
    other = replace(run.caller, user="Practitioner/had-no-card")
    store.cards.save_verdict("local", other, run, run.result.findings[0], Feedback("", "disagreed"), NOW)
    assert faults(store) == {}
    with closing(sqlite3.connect(store.database.name, isolation_level=None)) as shell:  # no foreign keys
        shell.execute("DELETE FROM cards WHERE NOT shown")
    assert faults(store) == {"local": {"content-missing"}}


@pytest.mark.parametrize("command", ["verify", "checkpoint", "list", "views", "show ID", "replay ID"])
def test_a_database_that_is_not_there_does_not_pass_and_is_not_made(command):
    assert "no database" in chartside("audit", *command.split(), code=1).stderr
    assert not Settings().data_dir.exists()


def test_a_database_with_nothing_in_it_does_not_pass_and_is_given_no_key(settings):
    chartside("db", "upgrade")  # as after a restore that failed
    assert "has been emptied" in chartside("audit", "verify", code=1).stderr
    assert not (settings.data_dir / "record.key").exists()
    Store.open(settings).close()
    assert "no entry" in chartside("audit", "verify", code=1).stderr
