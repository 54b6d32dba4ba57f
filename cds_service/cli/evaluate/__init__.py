"""chartside evaluate"""

import click

from cds_service.cli.evaluate import agent, cohort, predictions, replies


@click.group(
    "evaluate", commands=[agent.command, cohort.cohort, cohort.compare, predictions.command, replies.command]
)
def command() -> None:
    """Measure a model, a strategy or a table of predictions."""
