"""What the commands that train a language model share."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import isfinite
from pathlib import Path
from typing import Any, TypeVar

import click
from msgspec import Struct
from msgspec.structs import replace

from agents.training.recipe import CannotTrain, Preset, Unfit

__all__ = ["changed", "chosen_preset", "progress", "recipe_options", "reported"]

F = TypeVar("F", bound=Callable[..., Any])
S = TypeVar("S", bound=Struct)

_POSITIVE = click.FloatRange(0, min_open=True)


def recipe_options(command: F) -> F:
    options = (
        click.option(
            "--out",
            required=True,
            type=click.Path(file_okay=False, path_type=Path),
            help="The run's folder. The same command resumes it.",
        ),
        click.option(
            "--preset",
            type=click.Choice(["gpu", "cpu"], case_sensitive=False),
            help="The paper's settings, or small ones.  [default: gpu if there is one]",
        ),
        click.option("--model", metavar="NAME|FOLDER", help="A causal model with a chat template."),
        click.option("--rank", type=click.IntRange(1), help="LoRA's. Its alpha is twice that."),
        click.option("--learning-rate", type=_POSITIVE, callback=_finite, help="At its peak."),
        click.option("--batch", type=click.IntRange(1), help="Examples in a step."),
        click.option(
            "--epochs", type=_POSITIVE, callback=_finite, help="Passes over the data in each stage."
        ),
        click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True),
        click.option(
            "--checkpoint-seconds",
            type=click.FloatRange(0),
            default=60,
            show_default=True,
            help="The most work that an interruption loses.",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


def chosen_preset(name: Preset | None) -> Preset:
    import torch

    return name or ("gpu" if torch.cuda.is_available() else "cpu")


def changed(preset: S, given: Mapping[str, Any]) -> S:
    """With those of the options that were given and that it has."""
    if given.get("rank"):
        given = {**given, "alpha": 2 * given["rank"]}
    if given.get("model") and (folder := Path(given["model"]).expanduser()).is_dir():
        given = {**given, "model": str(folder.resolve())}
    return replace(
        preset, **{key: given[key] for key in preset.__struct_fields__ if given.get(key) is not None}
    )


def progress(message: str) -> None:
    click.echo(message, err=True)


@contextmanager
def reported() -> Iterator[None]:
    try:
        yield
    except Unfit as error:
        progress(f"Error: {error}")
        raise SystemExit(2) from None
    except (CannotTrain, OSError) as error:
        raise click.ClickException(str(error)) from None
    except KeyboardInterrupt:
        raise click.ClickException("Interrupted. Run the same command to go on.") from None


def _finite(_context: click.Context, _option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not isfinite(value):
        raise click.BadParameter("Give a number.")
    return value
