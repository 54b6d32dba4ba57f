"""chartside knowledge import, embed, list, remove and search"""

import os
import re
import time
from datetime import UTC, datetime
from pathlib import Path

import click
import msgspec

from agents.core.errors import BadCall
from agents.core.wording import counted
from agents.knowledge.search.documents import Unreadable, read_date
from agents.knowledge.search.embeddings import NoModel
from agents.knowledge.search.files import KINDS, find_files, read_file
from agents.knowledge.search.index import Index, Source
from cds_service.cli.options import json_option, pass_settings
from cds_service.cli.printing import print_json
from cds_service.guidelines import embedder, library
from cds_service.hooks.markdown import one_line
from cds_service.settings import Settings

_PROGRESS_SECONDS = 10


def _date(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is not None and not (re.fullmatch(r"\d{4}(-\d\d){0,2}", text) and read_date(text) == text):
        raise click.BadParameter(f"{text!r} is not a date such as 2026-03-01, 2026-03 or 2026.")
    return text


@click.command("import", short_help="Index guidelines or, as `import rxnorm PATH`, load RxNorm.")
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@click.option("--date", callback=_date, help="When they were published, in place of what the files say.")
@json_option
@pass_settings
def import_(settings: Settings, paths: tuple[Path, ...], date: str | None, as_json: bool) -> None:
    """Index the PDF, HTML, Markdown, text and JSON Lines files at PATHS, which may be folders.

    A file replaces what was imported from the same path. If it cannot be read, that stays, the other files
    are still imported, and the exit status is 1.

    `chartside knowledge import rxnorm PATH` loads NLM's RxNorm release instead.
    """
    index, imported, failed = library(settings).index, 0, 0
    for path, problem, other_kind in find_files(paths):
        if other_kind:
            click.echo(one_line(f"Skipped {path}: it is not {KINDS}."), err=True)
            continue
        try:
            if problem:
                raise Unreadable(problem)
            documents = read_file(path)
        except Unreadable as error:
            failed += 1
            click.echo(one_line(f"Error: {path}: {error}"), err=True)
            if as_json:
                print_json({"file": one_line(str(path)), "outcome": "failed", "error": str(error)})
            continue
        if date:
            documents = [msgspec.structs.replace(document, date=date) for document in documents]
        _print(*index.put(path, documents), as_json)
        imported += 1
    if imported:
        try:
            _embed(settings, index)
        except NoModel as error:
            click.echo(f"Search will rank by keywords alone. {error}", err=True)
    if failed:
        click.get_current_context().exit(1)


@click.command("embed")
@pass_settings
def embed(settings: Settings) -> None:
    """Embed the passages that have no embedding from the model in use."""
    try:
        _embed(settings, library(settings).index)
    except NoModel as error:
        raise click.ClickException(str(error)) from None


@click.command("list")
@json_option
@pass_settings
def list_(settings: Settings, as_json: bool) -> None:
    """List the imported files."""
    sources = library(settings).index.sources()
    for source in sources:
        _print("indexed" if os.path.exists(source.file) else "orphaned", source, as_json)  # noqa: PTH110
    if not sources:
        click.echo("No guidelines have been imported.", err=True)


@click.command("remove")
@click.argument("paths", nargs=-1, required=True, type=click.Path(readable=False))
@json_option
@pass_settings
def remove(settings: Settings, paths: tuple[str, ...], as_json: bool) -> None:
    """Take files, or all from under a folder, out of the index. The files themselves are left alone."""
    index, unknown = library(settings).index, []
    for path in paths:
        removed = index.remove(Path(path)) if path else []  # "" would be the working directory
        for source in removed:
            _print("removed", source, as_json)
        if not removed:
            unknown.append(repr(path))
    if unknown:
        message = f"Nothing was imported from {', '.join(unknown)}. `chartside knowledge list` has the paths."
        raise click.ClickException(message)


@click.command("search")
@click.argument("query", nargs=-1, required=True)
@click.option("--limit", type=click.IntRange(1, 50), default=5, show_default=True, help="The most passages.")
@json_option
@pass_settings
def search(settings: Settings, query: tuple[str, ...], limit: int, as_json: bool) -> None:
    """Print the passages that best match QUERY, each with its document and page."""
    try:
        result = library(settings).search(" ".join(query), datetime.now(UTC).date(), limit)
    except BadCall as error:
        raise click.UsageError(str(error)) from None
    if as_json:
        print_json(result)
    else:
        click.echo("\n".join(map(one_line, str(result).splitlines())))


def _embed(settings: Settings, index: Index) -> None:
    """Raises NoModel."""
    done, told = 0, time.monotonic()
    for done, total in index.embed(embedder(settings, download=True)):
        if time.monotonic() - told > _PROGRESS_SECONDS:
            click.echo(f"Embedding: {done:,} of {total:,}. It is safe to stop, and to resume.", err=True)
            told = time.monotonic()
    click.echo(f"Embedded {counted(done, 'new passage')}.", err=True)


def _print(outcome: str, source: Source, as_json: bool) -> None:
    if as_json:
        print_json({**msgspec.to_builtins(source), "outcome": outcome})
        return
    facts = [source.title or counted(source.documents, "document"), source.date or "undated"]
    summary = ", ".join([*facts, counted(source.passages, "passage")])
    click.echo(one_line(f"{outcome.capitalize()} {source.file}: {summary}. {source.unread}"))
