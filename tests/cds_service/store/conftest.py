import shutil
from contextlib import closing

import pytest

from cds_service.settings import Settings
from cds_service.store import Store, migrate
from cds_service.store.database import Database


@pytest.fixture
def settings(database_url, monkeypatch):
    """The command line gets the same."""
    monkeypatch.setenv("CHARTSIDE_DATABASE_URL", database_url)
    return Settings()


@pytest.fixture
def store(settings, _migrated):
    with closing(Database(settings)) as database:
        if database.is_sqlite:
            shutil.copy(_migrated, database.name)
        else:
            migrate.upgrade(database)
    with closing(Store.open(settings)) as store:
        yield store
