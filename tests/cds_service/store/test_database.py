"""What a connection to PostgreSQL takes for a failure, and what it does not."""

from contextlib import closing

import pytest

from cds_service.settings import Settings
from cds_service.store import migrate
from cds_service.store.database import Database, StoreUnavailable

pytestmark = pytest.mark.server


@pytest.fixture
def database(postgres_url):
    with closing(Database(Settings(database_url=postgres_url))) as database:
        database.hurry()
        yield database


def ask(database, statement):
    with database.reading() as connection:
        return connection.exec_driver_sql(statement).scalar()


def test_a_slow_statement_is_not_taken_for_a_frozen_server(database):
    assert ask(database, "SELECT 7 FROM pg_sleep(1.8)") == 7


def write(database, *statements):
    with database.writing() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


@pytest.mark.parametrize("failure", ["SELECT pg_terminate_backend(pg_backend_pid())", "SELECT 1 / 0"])
def test_a_write_that_fails_half_way_leaves_nothing(database, failure):
    write(database, "CREATE TABLE t (n int)")
    with pytest.raises(StoreUnavailable):
        write(database, "INSERT INTO t VALUES (1)", failure)
    assert ask(database, "SELECT count(*) FROM t") == 0


@pytest.mark.parametrize(("configured", "used"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_a_commit_waits_for_the_disk_whatever_the_server_is_set_to(database, configured, used):
    name = ask(database, "SELECT current_database()")
    write(database, f"ALTER DATABASE {name} SET synchronous_commit = {configured}")
    database.close()
    assert ask(database, "SHOW synchronous_commit") == used


@pytest.mark.server
def test_a_role_that_does_not_own_the_tables_is_told_so(postgres_url):
    with closing(Database(Settings(database_url=postgres_url))) as database:
        migrate.upgrade(database)
        with pytest.raises(StoreUnavailable, match="must own the database"), database.writing() as connection:
            connection.exec_driver_sql("SET LOCAL ROLE pg_monitor; SELECT * FROM chains")
