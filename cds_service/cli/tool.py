"""chartside tool"""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import click
import msgspec

from agents.core import toolbox
from agents.core.errors import BadCall, CheckFailed, NotAssessed, TryLater
from agents.core.run import Run
from agents.core.tool import Tool
from cds_service.cli.charts import at_option, chart_option, one_chart
from cds_service.cli.options import ehr_option, json_option, pass_settings
from cds_service.cli.printing import print_json, safe_lines
from cds_service.hooks.markdown import one_line
from cds_service.settings import Settings
from cds_service.tenants import load_tenant
from fhir_adapter.chart import no_chart


@click.command("tool")
@click.argument("name", required=False)
@click.argument("arguments", nargs=-1, metavar="[KEY=VALUE]...")
@chart_option
@at_option
@click.option("--describe", is_flag=True, help="Print what the tool does and takes, and do not call it.")
@ehr_option
@json_option
@pass_settings
def command(
    settings: Settings,
    name: str | None,
    arguments: tuple[str, ...],
    chart_path: Path | None,
    at: str | None,
    describe: bool,
    ehr: str | None,
    as_json: bool,
) -> None:
    """Call a tool by NAME or, with none, list them all. Nothing is stored.

    Exits 1 if the tool can give no answer.
    """
    if name is None:
        _list(as_json)
        return
    try:
        tool = toolbox.find(name)
        if describe:
            _describe(tool, as_json)
            return
        if toolbox.reads_chart(tool) and not chart_path:
            raise BadCall(f"{tool.name} reads a chart. Give one with --chart.")
        tenant = load_tenant(settings, ehr)
        chart = one_chart(chart_path, tenant, at) if chart_path else no_chart(datetime.now(UTC))
        result = toolbox.call(Run(chart, context=tenant.context), tool, key_values(arguments))
    except BadCall as error:
        raise click.UsageError(one_line(str(error))) from None
    except (NotAssessed, CheckFailed, TryLater) as error:
        raise click.ClickException(one_line(str(error))) from None
    if as_json:
        print_json({"tool": tool.name, "result": msgspec.to_builtins(result)})
    else:
        for line in safe_lines(toolbox.written(result)):
            click.echo(line)


def key_values(arguments: Sequence[str]) -> dict[str, str]:
    """Raises BadCall."""
    values: dict[str, str] = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        key = key.strip().lower().replace("-", "_")
        if not (equals and key):
            raise BadCall(f"{argument!r} is not KEY=VALUE. Put quotes around a value that has spaces.")
        if values.setdefault(key, value) != value:
            raise BadCall(f"{key} is given twice.")
    return values


def _list(as_json: bool) -> None:
    tools = toolbox.toolbox().values()
    if as_json:
        for tool in tools:
            _describe(tool, as_json)
        return
    formatter = click.get_current_context().make_formatter()
    for group, members in groupby(tools, key=lambda tool: tool.group or ""):
        with formatter.section(group.capitalize()):
            formatter.write_dl([(tool.name, tool.description.partition("\n\n")[0]) for tool in members])
    click.echo(formatter.getvalue(), nl=False)


def _describe(tool: Tool[..., Any], as_json: bool) -> None:
    schema = toolbox.schema(tool)
    if as_json:
        print_json(
            {"tool": tool.name, "group": tool.group, "description": tool.description, "schema": schema}
        )
    else:
        click.echo(f"{tool.description}\n\n{toolbox.written(schema['properties'])}".rstrip())
