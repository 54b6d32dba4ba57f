"""AgentRx's strategies: eleven ways to put a question about a patient to one agent or to several."""

from agents.pipelines.strategies.cases import Case, case_of
from agents.pipelines.strategies.catalogue import STRATEGIES, Strategy, find_strategy
from agents.pipelines.strategies.estimates import Estimate, estimate
from agents.pipelines.strategies.forecasts import TASKS, Ballot, Example, Forecast, forecast, replay
from agents.pipelines.strategies.panel import MODALITIES, Limits, Modality
from agents.pipelines.strategies.prompts import prompts_version

__all__ = [
    "MODALITIES",
    "STRATEGIES",
    "TASKS",
    "Ballot",
    "Case",
    "Estimate",
    "Example",
    "Forecast",
    "Limits",
    "Modality",
    "Strategy",
    "case_of",
    "estimate",
    "find_strategy",
    "forecast",
    "prompts_version",
    "replay",
]
