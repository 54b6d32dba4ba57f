"""How a tenant's budget and calibrations, which exist before any database is open, reach the database."""

from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cds_service.settings import Settings

if TYPE_CHECKING:
    from cds_service.store.database import Database

__all__ = ["DatabaseAccess"]


@dataclass(eq=False)
class DatabaseAccess:
    settings: Settings
    lent: "Database | None" = None
    """A service's or a worker's open one. With none, each use opens and closes its own."""

    def opened(self) -> AbstractContextManager["Database"]:
        """Raises BadSetting or StoreUnavailable."""
        from cds_service.store.database import Database

        return nullcontext(self.lent) if self.lent else closing(Database(self.settings))
