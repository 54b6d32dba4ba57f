"""chartside train"""

import click

from cds_service.cli.train import agent, chest, diagnosis, export, risks

_LANGUAGE_MODELS = (agent.command, diagnosis.command, export.model, export.trajectories)


@click.group("train", commands=[risks.icu, risks.dementia, chest.command, *_LANGUAGE_MODELS])
def command() -> None:
    """Fit a model."""
