"""chartside monitor, with no subcommand"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import click
from click.core import ParameterSource

from agents.evaluation.monitoring.signals import Thresholds
from cds_service.cli.monitor import outcomes
from cds_service.cli.monitor.text import print_report
from cds_service.cli.options import config_option, current_settings, json_option, opened_store
from cds_service.cli.printing import console, print_json
from cds_service.monitoring.report import Window, monitor
from cds_service.settings import LOCAL, Settings
from cds_service.store.survey import tenants_with_runs
from cds_service.tenants import load_tenant
from fhir_adapter.times import BadDate, parse_time

_SHARE = click.FloatRange(0, 1)
_THRESHOLDS = {
    "shift": (click.FloatRange(0.5, 1), "The chance that a later value lies to one side of an earlier one."),
    "missing": (_SHARE, "The fall in how often an input is there, as a share of what it was."),
    "unusable": (_SHARE, "The rise in the share of results that are set aside or far out."),
    "significance": (_SHARE, "The p under which a change in an input is believed."),
    "miscalibration": (click.FloatRange(1), "The ratio of observed to predicted odds, either way."),
    "auroc": (_SHARE, "An AUROC whose whole interval is under this."),
    "complete": (_SHARE, "The share of a month's stays that need an outcome before it is judged."),
    "overridden": (_SHARE, "The share of a finding's alerts that are overridden."),
}


def _threshold_options(function: Callable[..., None]) -> Callable[..., None]:
    for name, (kind, text) in reversed(_THRESHOLDS.items()):
        default = getattr(Thresholds(), name)
        function = click.option(
            f"--{name}", type=kind, metavar="X", default=default, show_default=True, help=text
        )(function)
    return function


@click.group(
    "monitor", invoke_without_command=True, subcommand_metavar="[outcomes FILE]", commands=[outcomes.command]
)
@click.option("--ehr", metavar="NAME", help="Only this tenant. Default: each in turn.")
@click.option(
    "--days",
    type=click.IntRange(1, 36_500),
    default=90,
    show_default=True,
    help="Inputs and cards are of the runs recorded in this many days.",
)
@click.option(
    "--since",
    metavar="TIME",
    help="Compare charts from this time on with those before. Default: try every time.",
)
@_threshold_options
@click.option("--strict", is_flag=True, help="Also exit 1 for a notice, or for too little data.")
@click.option("--inputs", "all_inputs", is_flag=True, help="List every input.")
@json_option
@config_option
@click.pass_context
def command(
    ctx: click.Context,
    /,
    ehr: str | None,
    days: int,
    since: str | None,
    strict: bool,
    all_inputs: bool,
    as_json: bool,
    **limits: Any,
) -> None:
    """Report each tenant's calibration, changes in its inputs, and what became of its cards.

    It exits 1 past a threshold.
    """
    if ctx.invoked_subcommand:
        if any(ctx.get_parameter_source(name) == ParameterSource.COMMANDLINE for name in ctx.params):
            raise click.UsageError(f"Put the options after `{ctx.invoked_subcommand}`.")
        return
    settings, now, failed = current_settings(), datetime.now(UTC), False
    with opened_store(settings) as store:
        with store.database.reading() as connection:
            recorded = tenants_with_runs(connection)
        names = list(dict.fromkeys((*(entry.name for entry in settings.ehr), *recorded))) or [LOCAL]
        if ehr:
            names = [ehr if ehr in names else load_tenant(settings, ehr).name]
        for name in names:
            window = Window(now, now - timedelta(days), _time(since, settings, name))
            report = monitor(store, name, window, Thresholds(**limits), _progress)
            if as_json:
                print_json(report)
            else:
                print_report(console(), report, all_inputs=all_inputs)
            noticed = any(signal.level == "notice" for signal in report.signals)
            failed |= report.status == "alarm" or (strict and (noticed or report.status != "ok"))
    if failed:
        raise SystemExit(1)


def _time(text: str | None, settings: Settings, tenant: str) -> datetime | None:
    options = settings.options_of(next((entry for entry in settings.ehr if entry.name == tenant), None))
    try:
        return parse_time(text, ZoneInfo(options.timezone)).first if text else None
    except BadDate:
        raise click.BadParameter(
            f"{text!r} is not a time such as 2026-03-01.", param_hint="--since"
        ) from None


def _progress(patients: int) -> None:
    if patients % 5000 == 0:
        click.echo(f"{patients:,} patients read", err=True)
