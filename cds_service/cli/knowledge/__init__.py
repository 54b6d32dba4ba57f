"""chartside knowledge"""

from typing import Any

import click

from agents.core.errors import CheckFailed
from agents.knowledge.search.index import BadIndex
from cds_service.cli.knowledge import guidelines, rxnorm
from cds_service.hooks.markdown import one_line


class _Knowledge(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[:2] == ["import", "rxnorm"]:
            return "import rxnorm", rxnorm.command, args[2:]
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BadIndex, CheckFailed) as error:
            raise click.ClickException(one_line(str(error))) from None


@click.group(
    "knowledge",
    cls=_Knowledge,
    commands=[guidelines.import_, guidelines.embed, guidelines.list_, guidelines.remove, guidelines.search],
)
def command() -> None:
    """Import and search guidelines and drug names."""
