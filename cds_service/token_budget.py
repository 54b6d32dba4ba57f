"""A tenant's daily budget of language-model tokens."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from agents.core.errors import BadSetting
from agents.core.model import ModelFailed
from cds_service.database_access import DatabaseAccess

if TYPE_CHECKING:
    from cds_service.store.budget import BudgetStore

log = logging.getLogger(__name__)


@dataclass
class DailyBudget:
    access: DatabaseAccess
    tenant: str
    limit: int
    now: Callable[[], datetime] = lambda: datetime.now(UTC)
    _migrated: bool = False

    def reserve(self, tokens: int) -> Callable[[int], None]:
        """An endpoint's Meter. Raises ModelFailed."""
        day = self.now().astimezone(UTC).date()
        with self._store() as store:
            granted = store.reserve(self.tenant, day, tokens, self.limit)
        if not granted:
            raise ModelFailed(
                f"Today's budget of {self.limit:,} language-model tokens (daily_tokens) has too few left "
                "for this request. It starts again at midnight UTC."
            )

        def settle(used: int) -> None:
            try:
                with self._store() as store:
                    store.settle(self.tenant, day, tokens, used)
            except ModelFailed:
                log.warning("A reservation of %d tokens was not settled, and stays counted.", tokens)

        return settle

    @contextmanager
    def _store(self) -> Iterator["BudgetStore"]:
        from cds_service.store.budget import BudgetStore
        from cds_service.store.database import StoreUnavailable
        from cds_service.store.migrate import require_current

        try:
            with self.access.opened() as database:
                if not self._migrated:
                    require_current(database)
                    self._migrated = True
                yield BudgetStore(database)
        except (BadSetting, StoreUnavailable) as error:
            log.error("%s", error)
            raise ModelFailed(
                "The language model was not asked: its daily budget could not be read from the database."
            ) from None
