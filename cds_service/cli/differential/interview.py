"""An interview at the terminal, typed or spoken."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import msgspec

from agents.core.context import Context
from agents.core.endpoint import transcribe
from agents.core.endpoint.speech import MOST_BYTES
from agents.core.model import ModelFailed
from agents.core.run import Request
from agents.pipelines.differential.conversation import Conversation, Said
from agents.pipelines.differential.report import Report
from cds_service.hooks.markdown import one_line
from cds_service.language_model import speech_target
from cds_service.settings import Settings

Answered = dict[str, Any]


def hold_interview(
    answer: Callable[[Request], Answered],
    show: Callable[[Answered], None],
    given: Request,
    context: Context,
    turn: Callable[[str], str | None],
) -> None:
    """Results go to stdout, and the talk to stderr."""
    latest: Answered = {}

    def reported(request: Request) -> Report:
        nonlocal latest
        latest = answer(request)
        if "failed" in latest:
            raise click.ClickException(latest["reason"])
        return msgspec.convert(latest, Report)

    conversation, said = Conversation(reported, given, context), Said()
    while not said.ended:
        text = turn(conversation.question or 'Ask about this, add a symptom, or say "done".')
        said = conversation.hear("done" if text is None else text)
        if said.remark:
            click.echo(one_line(said.remark), err=True)
        if said.report:
            show(
                {name: value for name, value in latest.items() if name not in ("questions", "asked")}
                | {"questions": []}
            )
    if conversation.report is None:
        show(latest or {"reason": "No complaint was given."})


def turns(settings: Settings, first: str) -> Callable[[str], str | None]:
    """Asks a question, and gives what was said. None is the end of the input."""
    waiting: Iterator[str] = iter([first] if first else [])

    def turn(question: str) -> str | None:
        if given := next(waiting, None):
            return given
        click.echo(f"{question}\n> ", err=True, nl=False)
        if not (line := sys.stdin.buffer.readline().decode(errors="replace")):
            return None
        if not line.startswith("/audio "):
            return line.strip()
        try:
            return heard(settings, Path(line.removeprefix("/audio ").strip()).expanduser())
        except (
            click.ClickException,
            ValueError,
        ) as error:  # a setting that is wrong must not end the interview
            click.echo(one_line(f"Error: {error}"), err=True)
            return ""

    return turn


def heard(settings: Settings, path: Path) -> str:
    target, seconds = speech_target(settings)
    try:
        with path.open("rb") as file:
            text = transcribe(target, file.read(MOST_BYTES + 1), seconds)
    except OSError as error:
        raise click.ClickException(f"{path} cannot be read: {error.strerror}.") from None
    except ModelFailed as error:
        raise click.ClickException(f"{path} was not transcribed. {error}") from None
    click.echo(one_line(f"Heard: {text}"), err=True)
    return text
