"""A database of each released format opens whole. A file in `released` is never rewritten.

To add one for a new format or schema: python -m tests.cds_service.store.test_stored_formats NAME
"""

import gzip
import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from alembic import command

from cds_service.demo import SAMPLES, hook_request
from cds_service.runtime import Runtime
from cds_service.settings import Settings
from cds_service.store import Store, migrate
from cds_service.store.database import Database
from cds_service.store.rotation import reseal
from cds_service.store.schema import jobs
from cds_service.store.sealing import ALL_SEALED, FORMAT
from tests.builders import NOW
from tests.cds_service.store.records import chartside, faults, rows
from tests.radiographs import endpoint, imaging_study
from tests.service import Service, hook, ids

RELEASED = Path(__file__).with_name("released")
KEY = "a key for synthetic patients, and no secret"


def contents(store):
    runs = [store.runs.load("local", header.id) for header in store.runs.latest("local", 100)]
    jobs = [store.jobs.claim(job, NOW).read_input() for job in store.jobs.due(["imaging"], NOW, 100)]
    return json.loads(msgspec.json.encode({"runs": [run.assessment for run in runs], "jobs": jobs}))


def assert_holds(new, old, path=""):
    """Later versions may add fields, and may change nothing."""
    if isinstance(old, dict):
        for name in old:
            assert_holds(new[name], old[name], f"{path}.{name}")
    elif isinstance(old, list):
        for number, pair in enumerate(zip(new, old, strict=True)):
            assert_holds(*pair, f"{path}[{number}]")
    else:
        assert new == old, path


@pytest.fixture(params=sorted(RELEASED.glob("*.db.gz")), ids=lambda path: path.name)
def released(request, start_service, tmp_path):
    (tmp_path / "chartside.db").write_bytes(gzip.decompress(request.param.read_bytes()))
    expected = request.param.with_name(request.param.name.replace(".db.", ".json."))
    service = start_service(database_url=f"sqlite:///{tmp_path}/chartside.db", record_key=KEY)
    return service, json.loads(gzip.decompress(expected.read_bytes()))


def test_every_run_and_job_reads_as_it_did(released):
    service, expected = released
    assert len(expected["runs"]) > len(expected["jobs"]) > 0
    assert_holds(contents(service.store), expected)


def test_a_card_that_was_overridden_stays_away(released, start_service):
    body = hook_request(SAMPLES["clinic"], NOW)
    assert set(ids(start_service().cards(body))) - set(ids(released[0].cards(body))) == {"diabetes"}


def test_it_verifies_and_can_be_encrypted_and_rotated(released, monkeypatch):
    service, expected = released
    store = service.store
    monkeypatch.setenv("CHARTSIDE_DATABASE_URL", f"sqlite:///{store.database.name}")
    monkeypatch.setenv("CHARTSIDE_RECORD_KEY", KEY)
    chartside("audit", "verify")
    chartside("db", "encrypt")
    assert {row["format"] for sealed in ALL_SEALED for row in rows(store, sealed.table)} == {FORMAT}
    monkeypatch.setenv("CHARTSIDE_NEXT_RECORD_KEY", new := KEY.upper())
    chartside("db", "rotate-key")
    chartside("db", "compact")
    assert b"diabetes" not in Path(store.database.name).read_bytes()
    with closing(Store.open(Settings())) as rotated:
        assert (rotated.key.secret, faults(rotated)) == (new, {})
        assert_holds(contents(rotated), expected)


@pytest.mark.server
def test_format_1_is_taken_over_on_postgresql_too(postgres_url, tmp_path):
    (tmp_path / "old.db").write_bytes(gzip.decompress((RELEASED / "format-1.db.gz").read_bytes()))
    settings = Settings(database_url=postgres_url, record_key=KEY)
    with closing(Database(settings)) as database, closing(sqlite3.connect(tmp_path / "old.db")) as old:
        with database.writing() as connection:
            config = migrate._config()
            config.attributes["connection"] = connection
            command.upgrade(config, *old.execute("SELECT * FROM alembic_version").fetchone())
            for name in (
                "record_keys",
                "chains",
                "run_headers",
                "snapshots",
                "run_contents",
                "cards",
                "feedback",
                "jobs",
            ):
                for row in old.execute(f"SELECT * FROM {name}"):
                    connection.exec_driver_sql(
                        f"INSERT INTO {name} VALUES ({', '.join(['%s'] * len(row))})", row
                    )
            connection.exec_driver_sql("UPDATE jobs SET error = 'The archive is down.'")
        migrate.upgrade(database)
    with closing(Store.open(settings)) as store:
        assert reseal(store.database, store.key).damaged == 0
        assert {store.jobs.get("local", row["id"]).error for row in rows(store, jobs)} == {
            "The archive is down."
        }
        assert faults(store) == {}
        assert_holds(
            contents(store), json.loads(gzip.decompress((RELEASED / "format-1.json.gz").read_bytes()))
        )


def _record(name):
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(data_dir=folder, record_key=KEY, imaging={"download": False})
        with closing(Runtime.open_to_all(settings)) as runtime:
            service = Service(runtime)
            for sample in SAMPLES.values():
                cards = service.cards(hook_request(sample, NOW), f"/cds-services/{sample.service}")
                if sample.name == "clinic":
                    service.answer(cards[ids(cards).index("diabetes")])
            archive = endpoint("http://127.0.0.1/never-called")
            service.cards(hook(imaging_study(endpoint=[{"reference": f"Endpoint/{archive['id']}"}]), archive))
        database = Path(folder, "chartside.db").read_bytes()
        with closing(Store.open(settings)) as store:
            expected = json.dumps(contents(store)).encode()
    for suffix, data in (("db", database), ("json", expected)):
        with (RELEASED / f"{name}.{suffix}.gz").open("xb") as file:
            file.write(gzip.compress(data, mtime=0))


if __name__ == "__main__":
    _record(sys.argv[1])
