"""chartside calc"""

from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path

import click

from agents.core.errors import BadCall, NotAssessed
from agents.core.run import Run
from agents.tools.calculators.catalogue import calculate, describe_calculator, list_calculators
from cds_service.cli.charts import at_option, chart_option, one_chart
from cds_service.cli.options import ehr_option, json_option, pass_settings
from cds_service.cli.printing import print_json, safe_lines
from cds_service.cli.tool import key_values
from cds_service.hooks.markdown import one_line
from cds_service.settings import Settings
from cds_service.tenants import load_tenant
from fhir_adapter.chart import no_chart


@click.command("calc")
@click.argument("name", required=False)
@click.argument("arguments", nargs=-1, metavar="[KEY=VALUE]...")
@chart_option
@at_option
@click.option("--rest-no", is_flag=True, help="Take every yes-or-no input that is left over as no.")
@click.option("--unit", default="", metavar="UNIT", help="Give the result in this unit, such as mmol/L.")
@ehr_option
@json_option
@pass_settings
def command(
    settings: Settings,
    name: str | None,
    arguments: tuple[str, ...],
    chart_path: Path | None,
    at: str | None,
    rest_no: bool,
    unit: str,
    ehr: str | None,
    as_json: bool,
) -> None:
    """Work out a score or formula. With no NAME, list them; with NAME alone, describe it.

    \b
    chartside calc egfr age=60 sex=female creatinine="97 umol/L"
    chartside calc curb-65 --chart patient.json confusion=no

    An input that is left out is unknown, and a score is then a range. Exits 1 if the chart lacks what a
    formula needs, or the calculator does not hold for the patient. Nothing is stored.
    """
    if name is None:
        _list(as_json)
        return
    try:
        if at and not chart_path:
            raise BadCall("--at is the as-of time of a chart. Give one with --chart.")
        if not (arguments or chart_path or rest_no):
            _print(describe_calculator(name), as_json)
            return
        inputs: dict[str, str | float | bool | None] = {**key_values(arguments)}
        if chart_path:
            tenant = load_tenant(settings, ehr)
            run = Run(one_chart(chart_path, tenant, at), context=tenant.context)
        else:
            run = Run(no_chart(datetime.now(UTC)))
        _print(calculate(run, name, inputs, bool(chart_path), rest_no, unit), as_json)
    except BadCall as error:
        raise click.UsageError(one_line(str(error))) from None
    except NotAssessed as error:
        raise click.ClickException(one_line(str(error))) from None


def _print(result: object, as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    for line in safe_lines(str(result)):
        click.echo(line)


def _list(as_json: bool) -> None:
    if as_json:
        for listing in list_calculators():
            print_json(listing)
        return
    formatter = click.get_current_context().make_formatter()
    for topic, members in groupby(list_calculators(), key=lambda listing: listing.topic):
        with formatter.section(topic.capitalize()):
            formatter.write_dl([(listing.calculator, listing.title) for listing in members], col_max=32)
    click.echo(formatter.getvalue(), nl=False)
