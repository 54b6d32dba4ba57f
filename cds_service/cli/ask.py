"""chartside ask"""

from datetime import UTC, datetime
from pathlib import Path

import click

from agents.core.errors import BadCall, BadSetting
from agents.core.model import LANGUAGE_MODEL
from agents.core.run import Request
from agents.core.trajectory import Step
from agents.pipelines.catalogue import pipeline
from agents.pipelines.workflows import DEFAULT, WORKFLOWS
from cds_service.assessment import Assessment, Caller, with_cards, without_cards
from cds_service.cli.charts import at_option, one_chart
from cds_service.cli.options import ehr_option, json_option, opened_store, pass_settings
from cds_service.cli.printing import console, print_assessment, print_json, safe_lines
from cds_service.cli.steps import progress_rows
from cds_service.hooks.markdown import one_line
from cds_service.settings import LOCAL, Settings
from cds_service.tenants import load_tenant


@click.command("ask")
@click.argument("path", type=click.Path(path_type=Path))
@click.argument("question")
@at_option
@click.option(
    "--workflow", metavar="NAME", default=DEFAULT, show_default=True, help="What to do, with which tools."
)
@click.option("--trajectories", metavar="K", type=click.IntRange(1, 25), help="Run K times, and vote.")
@ehr_option
@json_option
@pass_settings
def command(
    settings: Settings,
    path: Path,
    question: str,
    at: str | None,
    workflow: str,
    trajectories: int | None,
    ehr: str | None,
    as_json: bool,
) -> None:
    """Have the language model work up one patient's chart. Only what passes the checks is shown.

    The rules run too, and keep their cards. Steps go to stderr as they happen. Exits 1 if there is no answer.
    """
    tenant = load_tenant(settings, ehr)
    if why := tenant.context.get(LANGUAGE_MODEL).unusable:
        raise BadSetting(why)
    if not (question := one_line(question)):
        raise click.BadParameter("It is empty.", param_hint="QUESTION")
    try:
        name = tenant.context.get(WORKFLOWS).find(workflow).name
    except BadCall as error:
        raise click.BadParameter(str(error), param_hint="--workflow") from None
    chart, request = (
        one_chart(path, tenant, at),
        Request(question=question, workflow=name, trajectories=trajectories),
    )
    with opened_store(settings) as store:
        result = pipeline("ask")(chart, request, tenant.context, _show)
        run = with_cards(without_cards(result, chart, tenant, Caller("cli"), "ask", request), tenant)
        store.runs.save(LOCAL, run, datetime.now(UTC).replace(microsecond=0))
    if as_json:
        print_json(run.as_json())
    else:
        _print(run)
    if result.answer is None:
        raise click.ClickException(one_line(run.answer or ""))


def _show(step: Step) -> None:
    for label, text in progress_rows(step):
        click.echo(f"  {label:<12}{one_line(text)}", err=True)


def _print(run: Assessment) -> None:
    out = console()
    print_assessment(out, run, but="workup")
    if run.result.answer:
        out.print("Answer, by a language model", style="bold underline")
        for line in safe_lines(run.result.answer):
            out.print(f"  {line}", soft_wrap=True)
