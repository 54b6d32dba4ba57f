"""The record, in SQLite or PostgreSQL. Every read and write names its tenant."""

from dataclasses import dataclass
from typing import Self

from cds_service.settings import Settings
from cds_service.store.adoption import adopt
from cds_service.store.budget import BudgetStore
from cds_service.store.cards import CardStore
from cds_service.store.chain import Chains
from cds_service.store.clients import ClientStore
from cds_service.store.database import Database, StoreUnavailable
from cds_service.store.job_queue import JobQueue
from cds_service.store.jobs import JobStore
from cds_service.store.keys import RecordKey, load_key
from cds_service.store.launches import LaunchStore
from cds_service.store.migrate import require_current
from cds_service.store.runs import RunStore
from cds_service.store.views import ViewStore

__all__ = ["Store", "StoreUnavailable"]


@dataclass(frozen=True)
class Store:
    database: Database
    key: RecordKey
    chains: Chains
    runs: RunStore
    cards: CardStore
    clients: ClientStore
    queue: JobQueue
    jobs: JobStore
    budgets: BudgetStore
    launches: LaunchStore
    views: ViewStore

    @classmethod
    def open(cls, settings: Settings, *, create: bool = True) -> Self:
        """SQLite is migrated here; PostgreSQL by `db upgrade`. Raises BadSetting or StoreUnavailable.

        Without `create`, neither a database nor a key is made where there is none.
        """
        database = Database(settings, create=create)
        try:
            require_current(database)
            key = load_key(settings, database, create=create)
            chains = Chains(database, key)
            adopt(database, key, chains)
        except BaseException:
            database.close()
            raise
        cards = CardStore(database, key, chains)
        runs = RunStore(database, key, chains, cards)
        jobs = JobStore(database, key, runs, settings.jobs)
        return cls(
            database,
            key,
            chains,
            runs,
            cards,
            ClientStore(database),
            JobQueue(database, key, settings.jobs),
            jobs,
            BudgetStore(database),
            LaunchStore(database, key),
            ViewStore(database, key, chains),
        )

    def close(self) -> None:
        """Close the connections. New ones are made if the store is used again."""
        self.database.close()
