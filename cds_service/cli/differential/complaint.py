"""chartside differential: one complaint, a batch of them, or an interview"""

import sys
from contextlib import nullcontext
from datetime import UTC, datetime
from math import isnan
from pathlib import Path
from typing import Literal

import click
from msgspec.structs import replace

from agents.core.run import Request
from cds_service.assessment import Caller
from cds_service.cli.charts import at_option, chart_option, one_chart
from cds_service.cli.differential.batch import SEXES, complaints_in
from cds_service.cli.differential.interview import Answered, heard, hold_interview, turns
from cds_service.cli.differential.text import print_report
from cds_service.cli.options import ehr_option, json_option, opened_store, pass_settings
from cds_service.cli.printing import print_json
from cds_service.consultation import consult, report_as_json
from cds_service.hooks.markdown import one_line
from cds_service.settings import LOCAL, Settings
from cds_service.tenants import load_tenant

_FILE = click.Path(path_type=Path, dir_okay=False)


@click.command("differential")
@click.argument("words", metavar="[TEXT]", nargs=-1)
@click.option("--age", type=click.FloatRange(0, 120), metavar="YEARS", help="Such as 34, or 0.5.")
@click.option("--sex", type=click.Choice(list(SEXES), case_sensitive=False), metavar="female|male")
@chart_option
@at_option
@click.option(
    "--voice", type=click.Choice(["clinical", "plain"]), help="Default: clinical; plain in an interview."
)
@click.option("--batch", type=_FILE, metavar="FILE", help='Lines of {"text": ...}, perhaps with age and sex.')
@click.option("--audio", type=_FILE, metavar="FILE", help="A recording of the complaint. Needs [speech].")
@click.option("--interview", is_flag=True, help="Go on from TEXT or the recording with questions.")
@click.option("--no-audit", is_flag=True, help="Store nothing.")
@ehr_option
@json_option
@pass_settings
def command(
    settings: Settings,
    words: tuple[str, ...],
    age: float | None,
    sex: str | None,
    chart_path: Path | None,
    at: str | None,
    voice: Literal["clinical", "plain"] | None,
    batch: Path | None,
    audio: Path | None,
    interview: bool,
    no_audit: bool,
    ehr: str | None,
    as_json: bool,
) -> None:
    """Rank what a complaint could be, with a triage level, what must not be missed and what to ask next.

    With no TEXT it holds an interview, in which "/audio FILE" speaks a turn. "-" reads TEXT from stdin.
    """
    if batch and (words or audio or interview or chart_path):
        raise click.UsageError("--batch takes no TEXT, --audio, --interview or --chart.")
    if age is not None and isnan(age):
        raise click.BadParameter("It is not a number.", param_hint="--age")
    interview = interview or not (words or audio or batch)
    tenant = load_tenant(settings, ehr)
    chart = one_chart(chart_path, tenant, at) if chart_path else None
    given = Request(age=age, sex=SEXES.get(sex or ""), voice=voice or ("plain" if interview else "clinical"))
    parts = [
        sys.stdin.read() if words == ("-",) else " ".join(words),
        heard(settings, audio) if audio else "",
    ]
    text = _mended("\n".join(filter(None, parts)))
    with nullcontext() if no_audit else opened_store(settings) as store:

        def answer(request: Request) -> Answered:
            now = datetime.now(UTC).replace(microsecond=0)
            run = consult("differential", request, chart, tenant, Caller("cli"), now)
            if store:
                store.runs.save(LOCAL, run, now)
            return report_as_json(run, recorded=store is not None)

        def show(answered: Answered, brief: bool = False) -> None:
            if as_json:
                print_json(answered)
            else:
                print_report(answered, given.voice == "plain", brief)

        if interview:
            return hold_interview(answer, show, given, tenant.context, turns(settings, text))
        if not batch:
            show(answered := answer(replace(given, text=text)))
            raise SystemExit(int("failed" in answered))
        failed = done = 0
        for number, request in complaints_in(batch, given):
            if isinstance(request, str):
                click.echo(one_line(f"Error: {batch}, line {number}: {request}"), err=True)
            answered = {"reason": request, "failed": True} if isinstance(request, str) else answer(request)
            show({"line": number} | answered, brief=True)
            failed, done = failed + ("failed" in answered), done + 1
    if not done:
        raise click.ClickException(f"There is no complaint in {batch}.")
    raise SystemExit(int(failed > 0))


def _mended(text: str) -> str:
    """An argument that is not UTF-8 arrives with surrogates, which cannot be stored."""
    return text.encode(errors="replace").decode()
