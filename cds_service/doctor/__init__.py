"""Checks of an installation. To add one, write a function from Exam to Outcomes, and name it in CHECKS."""

from collections.abc import Callable, Iterable, Iterator

from agents.core.errors import BadSetting
from cds_service.doctor import clients, installation, language_model, queries, slow_lane, smart_app
from cds_service.doctor.exam import Exam, Outcome, Trial

__all__ = ["CHECKS", "Exam", "Outcome", "Trial", "examine"]

CHECKS: dict[str, Callable[[Exam], Iterable[Outcome]]] = {
    "settings": installation.settings,
    "database": installation.database,
    "models": installation.models,
    "workers": slow_lane.workers,
    "backlog": slow_lane.backlog,
    "imaging": slow_lane.chest_model,
    "archives": slow_lane.archives,
    "llm": language_model.endpoints,
    "budget": language_model.budgets,
    "keys": clients.key_sets,
    "api-key": clients.api_key_variables,
    "scopes": clients.scopes_needed,
    "prefetch": clients.prefetch,
    "app": smart_app.registration,
    "refusals": clients.refusals,
    "queries": queries.each_query,
}


def examine(exam: Exam) -> Iterator[tuple[str, Outcome]]:
    """Every check's outcomes, under its name. A check that breaks costs only itself."""
    for name, check in CHECKS.items():
        try:
            for outcome in check(exam):
                yield name, outcome
        except BadSetting as error:
            yield name, Outcome.of(error, bad_setting=True)
        except Exception as error:  # its message might quote a secret
            fix = "Mend any other failure first. If this one stays, report it as a fault in Chartside."
            yield name, Outcome("failed", f"The check itself broke with {type(error).__name__}.", fix)
