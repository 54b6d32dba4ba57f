"""chartside evaluate agent"""

from collections.abc import Sequence
from itertools import islice
from math import inf
from pathlib import Path
from typing import IO, Any

import click
import msgspec
from rich.table import Table

from agents.core.context import Context
from agents.core.errors import BadSetting, NotAssessed
from agents.core.model import LANGUAGE_MODEL
from agents.evaluation.hops.benchmark import Figures, Outcome, figures, put_questions
from agents.evaluation.hops.paired_images import PairedImages
from agents.evaluation.hops.questions import HOPS, NoQuestion, make_cases
from agents.tools.radiographs import CHEST_READER, NoReader
from cds_service.assets import site_assets
from cds_service.cli.charts import each_chart, read_time
from cds_service.cli.options import ehr_option, json_option, pass_settings
from cds_service.cli.printing import console, print_json
from cds_service.hooks.markdown import one_line
from cds_service.settings import Settings
from cds_service.tenants import load_tenant

_FORMAT = 1


@click.command("agent")
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--per-hop", default=20, show_default=True, type=click.IntRange(1), help="Questions of each length."
)
@click.option("--trajectories", "k", metavar="K", default=3, show_default=True, type=click.IntRange(1, 25))
@click.option("--minutes", type=click.FloatRange(0, min_open=True), help="Stop asking after so long.")
@click.option(
    "--seed", default=0, show_default=True, help="The same seed and charts give the same questions."
)
@click.option(
    "--images",
    metavar="FOLDER",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Labelled radiographs, as for `train chest`, to pair with the charts.",
)
@click.option("--at", metavar="TIME|latest", default="latest", show_default=True, help="The as-of time.")
@click.option(
    "--answers",
    metavar="FILE",
    type=click.File("wb", lazy=False),
    help="Write each question and its marked answers here. They hold chart values.",
)
@click.option(
    "--list", "only_list", is_flag=True, help="Print the questions and their solutions; ask no model."
)
@ehr_option
@json_option
@pass_settings
def command(
    settings: Settings,
    paths: tuple[Path, ...],
    per_hop: int,
    k: int,
    minutes: float | None,
    seed: int,
    images: Path | None,
    at: str,
    answers: IO[bytes] | None,
    only_list: bool,
    ehr: str | None,
    as_json: bool,
) -> None:
    """Ask the configured model questions of 1 to 5 hops about the charts at PATHS, and mark its answers.

    The right answers are computed from the charts. No run is stored. Exits 1 if a chart could not be read,
    or the questions ran out, or the model never replied.
    """
    tenant = load_tenant(settings, ehr)
    model = tenant.context.get(LANGUAGE_MODEL)
    if model.unusable and not only_list:
        raise BadSetting(model.unusable)
    problems: list[str] = []
    charts = list(each_chart(paths, tenant, read_time(at, tenant), problems))
    for problem in problems:
        click.echo(one_line(f"Error: {problem}"), err=True)
    if not charts:
        raise click.ClickException("There is no patient in these files.")
    paired = _paired(images, settings) if images else None
    assets = site_assets(settings, tenant.ehr) | {CHEST_READER.name: paired or NoReader()}
    context = Context(tenant.context.site, assets)
    cases = islice(make_cases(charts, context, seed, paired), per_hop * len(HOPS))
    outcomes: list[Outcome] = []
    try:
        if only_list:
            for question, _ in cases:
                if as_json:
                    print_json(question)
                else:
                    click.echo(
                        one_line(f"{question.hops} {question.text} → {question.answer} {question.unit}")
                    )
            raise SystemExit(bool(problems))
        for outcome in put_questions(cases, context, k, minutes * 60 if minutes else inf):
            if not outcome.tokens:  # the endpoint or the budget is at fault, so this is no mark for the model
                raise click.ClickException(outcome.chosen.failure or "The model gave no reply.")
            outcomes.append(outcome)
            _note(outcome, len(outcomes), answers)
    except (NoQuestion, NotAssessed) as error:
        raise click.ClickException(str(error)) from None
    finally:  # whatever ends a long run, its figures are not lost
        if outcomes:
            about = {"protocol": model.options.protocol, "k": k, "seed": seed, "charts": len(charts)}
            _report(outcomes, about, as_json)
    if not outcomes:
        raise click.ClickException("No question was finished in the time. Raise --minutes.")
    raise SystemExit(bool(problems))


def _paired(folder: Path, settings: Settings) -> PairedImages:
    """Always the stand-in, so that the questions are the same on every installation."""
    from imaging.errors import BackendUnavailable
    from imaging.extra import require

    try:
        require("PIL", "pydicom")
        from imaging.chest import load_backend
        from imaging.chest.dataset import BadDataset

        backend = load_backend("stand-in", settings.weights_dir, download=settings.imaging.download)
    except BackendUnavailable as error:
        raise BadSetting(str(error)) from None
    try:
        return PairedImages(folder, backend)
    except BadDataset as error:
        raise click.BadParameter(str(error), param_hint="--images") from None


def _note(outcome: Outcome, number: int, answers: IO[bytes] | None) -> None:
    question, marked = outcome.question, outcome.trajectories
    right = f"{sum(one.right for one in marked)} of {len(marked)} right"
    click.echo(f"{number}. {question.hops}-hop {question.topic}: {right}, {outcome.seconds:.0f} s", err=True)
    if answers:
        answers.write(msgspec.json.encode(outcome) + b"\n")
        answers.flush()


def _report(outcomes: Sequence[Outcome], about: dict[str, Any], as_json: bool) -> None:
    rows = figures(outcomes)
    versions = {name: version for outcome in outcomes for name, version in outcome.versions.items()}
    tokens, seconds = sum(o.tokens for o in outcomes), round(sum(o.seconds for o in outcomes))
    if as_json:
        used = {"versions": versions, "tokens": tokens, "seconds": seconds}
        print_json({"version": _FORMAT, **about, **used, "figures": rows})
        return
    out = console()
    out.print(
        f"{versions[LANGUAGE_MODEL.name]}, protocol {about['protocol']}, seed {about['seed']}, "
        f"{about['charts']} charts, {tokens:,} tokens, {seconds:,} s"
    )
    out.print(_table(rows, about["k"]))
    for failure, count in rows[-1].failures.items():
        out.print(f"{count} × {failure}")


def _table(rows: Sequence[Figures], k: int) -> Table:
    shares = {
        "accuracy": "Accuracy",
        "tool_choice": "Tool choice",
        "best_at_1": "best@1",
        "majority_at_k": f"majority@{k}",
        "best_at_k": f"best@{k}",
        "commonest": "Commonest",
        "wrong": "Wrong",
        "failed": "Failed",
    }
    table = Table("", box=None, pad_edge=False)
    for title in ("n", *shares.values(), "Withheld"):
        table.add_column(title, justify="right", overflow="fold")
    for row in rows:
        withheld = "no claims" if row.withheld is None else f"{row.withheld:.0%} of {row.claims}"
        table.add_row(row.group, str(row.questions), *(f"{getattr(row, s):.0%}" for s in shares), withheld)
    return table
