import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import delete, text

from agents.core.context import Context
from agents.core.errors import BadSetting
from agents.pipelines.catalogue import pipeline
from cds_service.assessment import Caller, assess
from cds_service.hooks.feedback import Feedback
from cds_service.settings import Settings
from cds_service.store import Store, StoreUnavailable, migrate, schema
from cds_service.tenants import load_tenant
from tests.builders import NOW, chart_of, observation, patient
from tests.cds_service.store.records import change, count
from tests.servers.programs import free_port

CALLER = Caller("patient-view", "https://ehr.example.org/fhir", "Practitioner/planted-user")
RESOURCES = (
    patient(name=[{"family": "Plantedname"}]),
    observation("potassium", 7.1),
    observation("haemoglobin", 9),
)


def saved(store, at=NOW, tenant="local", **settings):
    run = assess(chart_of(*RESOURCES, at=at), load_tenant(Settings(**settings)), CALLER)
    store.runs.save(tenant, run, at)
    return run


def test_the_migrations_build_the_schema_that_the_code_uses_and_can_run_twice(store):
    with store.database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
    before, after = migrate.upgrade(store.database)
    assert before == after


def test_what_is_stored_is_enough_to_repeat_the_run(store):
    run = saved(store, findings={"diabetes": {"mode": "off"}})
    stored = store.runs.load("local", run.id).assessment
    again = pipeline(stored.pipeline)(stored.chart, stored.request, Context(stored.site))
    assert (stored.chart, stored.cards) == (run.chart, run.cards)
    assert (again.findings, again.not_assessed) == (run.result.findings, run.result.not_assessed)
    assert stored.result.findings == again.findings != ()


def test_an_unchanged_chart_is_stored_once_however_many_runs_read_it(store):
    runs = [saved(store, NOW + timedelta(minutes=minutes)) for minutes in range(3)]
    assert (count(store, schema.snapshots), count(store, schema.run_contents)) == (1, 3)
    assert store.runs.load("local", runs[1].id).assessment.chart.as_of == NOW + timedelta(minutes=1)


def test_a_header_names_nobody_and_outlives_its_content(store):
    run = saved(store)
    store.cards.save_feedback("local", [Feedback(run.cards[0]["uuid"], "overridden")], NOW)
    change(store, delete(schema.run_contents))
    header, content = store.runs.load("local", run.id)
    assert (content, count(store, schema.cards), count(store, schema.feedback)) == (None, 0, 0)
    assert "planted" not in repr(header).lower()
    assert "'p1'" not in repr(header)


def test_a_run_that_cannot_be_stored_whole_leaves_nothing(store):
    change(store, text("DROP TABLE run_headers"))
    with pytest.raises(StoreUnavailable):
        saved(store)
    assert [count(store, table) for table in (schema.snapshots, schema.run_contents, schema.chains)] == [
        0
    ] * 3


def test_cards_and_feedback_are_remembered_by_user(store):
    card = saved(store).cards[0]["uuid"]
    assert (
        store.cards.save_feedback("local", [Feedback(card, "accepted"), Feedback("\x00", "accepted")], NOW)
        == 1
    )
    assert {told.answered for told in store.cards.earlier("local", CALLER, "p1")} == {NOW, None}
    assert store.cards.earlier("other", CALLER, "p1") == []


def test_of_many_processes_racing_with_one_token_one_wins(store, settings):
    with closing(Store.open(settings)) as other, ThreadPoolExecutor(8) as pool:
        expiry = NOW + timedelta(minutes=5)
        won = pool.map(lambda n: (store, other)[n % 2].clients.first_use("a", "jti", expiry, NOW), range(8))
        assert sum(won) == 1


def test_a_database_refuses_another_record_key(store, settings, tmp_path):
    elsewhere = settings.model_copy(update={"data_dir": tmp_path / "another-machine"})
    with pytest.raises(BadSetting, match="a record key that is missing here"):
        Store.open(elsewhere)
    key = (settings.data_dir / "record.key").read_text()
    Store.open(Settings(database_url=settings.database_url, record_key=key)).close()


def test_a_database_from_a_later_version_is_left_alone(store, settings):
    change(store, text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(BadSetting, match="newer Chartside"):
        Store.open(settings)


def test_only_its_owner_can_read_the_data_directory():
    with closing(Store.open(settings := Settings())):
        modes = {
            stat.S_IMODE(path.stat().st_mode) for path in (settings.data_dir, *settings.data_dir.iterdir())
        }
    assert modes == {0o700, 0o600}


@pytest.mark.server
def test_postgresql_is_migrated_only_on_request(postgres_url):
    with pytest.raises(BadSetting, match="chartside db upgrade"):
        Store.open(Settings(database_url=postgres_url))


def test_a_database_that_is_down_is_named_without_its_password():
    with pytest.raises(StoreUnavailable, match=r"127\.0\.0\.1") as error:
        Store.open(Settings(database_url=f"postgresql://user:hunter2@127.0.0.1:{free_port()}/chartside"))
    assert "hunter2" not in str(error.value)
