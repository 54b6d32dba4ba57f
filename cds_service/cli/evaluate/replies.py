"""chartside evaluate replies"""

import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean

import click
import msgspec
from msgspec import Struct

from agents.core.context import Context
from agents.core.errors import BadSetting, CheckFailed, NotAssessed
from agents.core.model import LANGUAGE_MODEL
from agents.core.run import Request, Run
from agents.evaluation.replies import PARTS, Mark, judge
from agents.pipelines.catalogue import pipeline
from cds_service.cli.options import ehr_option, json_option, pass_settings
from cds_service.cli.printing import print_json
from cds_service.hooks.markdown import one_line
from cds_service.settings import Settings
from cds_service.tenants import load_tenant
from fhir_adapter.chart import no_chart
from fhir_adapter.files.text import UnreadableFile, text_of

_FORMAT = 1


class _Row(Struct):
    message: str = ""
    text: str = ""
    reply: str | None = None
    intents: tuple[str, ...] = ()


@click.command("replies")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@ehr_option
@json_option
@pass_settings
def command(settings: Settings, file: Path, ehr: str | None, as_json: bool) -> None:
    """Have the language model mark replies to patients' messages, from 0 to 5.

    Each line of FILE is {"message": ..., "reply": ..., "intents": [...]}. With no reply, Chartside's own
    draft is marked. Nothing is stored. Exits 1 if any line could not be marked.
    """
    context = load_tenant(settings, ehr).context
    model = context.get(LANGUAGE_MODEL)
    if model.unusable:
        raise BadSetting(model.unusable)
    marked, failed = [], 0
    for number, line in _lines(file):
        try:
            marks = _marks(line, context)
        except (CheckFailed, NotAssessed) as error:
            click.echo(one_line(f"Error: {file}, line {number}: {error}"), err=True)
            failed += 1
            continue
        marked.append(marks)
        if as_json:
            print_json({"line": number, **marks})
    if not marked:
        raise click.ClickException(f"No reply in {file} was marked.")
    means = {part: round(fmean(marks[part].score for marks in marked), 2) for part in PARTS}
    means["average"] = round(fmean(mark.score for marks in marked for mark in marks.values()), 2)
    if as_json:
        print_json({"version": _FORMAT, "judge": model.version, "n": len(marked), "failed": failed, **means})
    else:
        click.echo(f"{len(marked)} marked by {model.version}, and {failed} not. From 0 to 5:")
        for part, mean in means.items():
            click.echo(f"  {part:<15}{mean:.2f}")
    sys.exit(int(failed > 0))


def _lines(file: Path) -> Iterator[tuple[int, str]]:
    try:
        lines = "".join(text_of(file)).split("\n")
    except UnreadableFile as error:
        raise click.ClickException(f"{file}: {error}") from None
    return ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def _marks(line: str, context: Context) -> dict[str, Mark]:
    try:
        row = msgspec.json.decode(line, type=_Row)
    except ValueError as error:
        raise CheckFailed(f"It is not a JSON object with a message: {error}.") from None
    if not (message := (row.message or row.text).strip()):
        raise CheckFailed('It has no "message".')
    chart, reply = no_chart(datetime.now(UTC)), row.reply
    if reply is None:  # having no draft is marked too, so that the hard messages stay in the mean
        reply = (pipeline("message")(chart, Request(text=message), context).report or {}).get("reply", "")
    return judge(Run(chart, context=context), message, reply, row.intents)
