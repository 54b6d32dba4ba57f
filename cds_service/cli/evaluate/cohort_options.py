"""The options that `evaluate cohort` and `evaluate compare` share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from agents.pipelines.strategies import Limits
from agents.risk.variables import FIRST_HOUR, LAST_HOUR, WINDOW_HOURS
from cds_service.cli.evaluate.choice import Choice
from cds_service.cli.evaluate.output import (
    seed_option,
    threshold_option,
)
from cds_service.cli.options import ehr_option, json_option, pass_settings

REQUESTS_AT_ONCE = 4

_PAPERS = Limits()
_COUNT = click.IntRange(1)
_OPTIONS: tuple[Callable[[Any], Any], ...] = (
    click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)),
    click.option(
        "--outcomes",
        "table",
        metavar="FILE",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="The table of patient ids and outcomes. Default: outcomes.csv in the first path.",
    ),
    click.option(
        "--outcome",
        "outcomes",
        metavar="NAME",
        multiple=True,
        help="What to predict: icu-mortality, long-stay or a chest label. May be repeated.",
    ),
    click.option(
        "--out",
        metavar="FOLDER",
        default="evaluation",
        show_default=True,
        type=click.Path(file_okay=False, path_type=Path),
        help="For the report, each patient's predictions, and what is needed to resume.",
    ),
    click.option(
        "--hour",
        default=WINDOW_HOURS,
        show_default=True,
        type=click.IntRange(FIRST_HOUR, LAST_HOUR),
        help="The hour of the ICU stay at which to predict.",
    ),
    click.option("--at", metavar="TIME|latest", help="Predict at this time, unless a row has a `time`."),
    click.option("--sample", metavar="N", type=_COUNT, help="Score so many, drawn at random."),
    click.option(
        "--balanced", is_flag=True, help="Draw half with the first outcome and half without, and reweight."
    ),
    seed_option,
    click.option("--ablate", is_flag=True, help="Also score with the modalities added one at a time."),
    click.option(
        "--modalities",
        metavar="LIST",
        multiple=True,
        help="What strategies may see, of summary, series, image and reports, or all. May be repeated.",
    ),
    *(
        click.option(flag, metavar="N", default=default, show_default=True, type=_COUNT, help=text)
        for flag, default, text in (
            ("--steps", _PAPERS.steps, "A longer time series is cut to this."),
            ("--chunk-steps", _PAPERS.chunk_steps, "Time steps for each worker of Traj-CoA."),
            ("--reply-tokens", _PAPERS.reply_tokens, "Of each turn that an agent writes in free text."),
            ("--rounds", _PAPERS.rounds, "The most rounds that a team may take."),
        )
    ),
    threshold_option,
    click.option(
        "--workers",
        "--jobs",
        metavar="N",
        type=click.IntRange(1, 256),
        help=f"Patients at once. Default: one for each core, or {REQUESTS_AT_ONCE} with a server.",
    ),
    click.option(
        "--minutes", type=click.FloatRange(0, min_open=True), help="Begin no patient after so long."
    ),
    click.option(
        "--price",
        nargs=2,
        metavar="IN OUT",
        type=click.FloatRange(0),
        help="Of a million tokens read and written, for the estimate.",
    ),
    click.option("--estimate", is_flag=True, help="Say what it would cost, and stop."),
    click.option("--yes", "-y", is_flag=True, help="Do not ask whether to go on after the estimate."),
    ehr_option,
    json_option,
    pass_settings,
)


@dataclass(frozen=True)
class Given:
    paths: tuple[Path, ...]
    table: Path | None
    outcomes: tuple[str, ...]
    out: Path
    hour: int
    at: str | None
    sample: int | None
    balanced: bool
    seed: int
    ablate: bool
    modalities: tuple[str, ...]
    steps: int
    chunk_steps: int
    reply_tokens: int
    rounds: int
    thresholds: tuple[float, ...]
    workers: int | None
    minutes: float | None
    price: tuple[float, float] | None
    estimate: bool
    yes: bool
    ehr: str | None
    as_json: bool

    def choice(self, models: Sequence[str], outcomes: Sequence[str]) -> Choice:
        limits = Limits(self.steps, self.reply_tokens, self.rounds, chunk_steps=self.chunk_steps)
        return Choice.of(models, outcomes, self.modalities, self.ablate, limits)


def cohort_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function
