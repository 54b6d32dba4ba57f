"""chartside evaluate cohort, and chartside evaluate compare"""

import sys
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any

import click

from agents.core.errors import BadSetting, CheckFailed, NotAssessed
from agents.core.model import LANGUAGE_MODEL
from agents.evaluation.cohorts import ICU_OUTCOMES, LabelledCohort, open_cohort
from agents.evaluation.journal import Journal
from agents.evaluation.predictions import Predictions, save_predictions
from agents.evaluation.report import Sample, build_report
from agents.evaluation.scorers import Cost, Scorer
from agents.evaluation.scoring import estimate_cost, score_cohort
from agents.evaluation.strategy_scorers import modalities_in
from agents.pipelines.strategies import STRATEGIES
from cds_service.cli.charts import read_time
from cds_service.cli.evaluate.choice import Choice
from cds_service.cli.evaluate.cohort_options import REQUESTS_AT_ONCE, Given, cohort_options
from cds_service.cli.evaluate.output import (
    print_report,
    write_report,
    writing_to,
)
from cds_service.cli.printing import print_json
from cds_service.cores import usable_cores
from cds_service.hooks.markdown import one_line
from cds_service.settings import Settings
from cds_service.tenants import Tenant, load_tenant
from fhir_adapter.tables import BadTable

_PROGRESS_SECONDS = 5
_HINDSIGHT = (
    "With --at latest, a chart that goes on to the outcome gives it away. These figures hold only if the "
    "files were cut at the time of prediction."
)


@click.command("cohort")
@click.option(
    "--model",
    "models",
    metavar="NAME",
    multiple=True,
    default=ICU_OUTCOMES[:1],
    show_default=True,
    help="icu-mortality, long-stay, dementia-risk, chest-xray, text, fusion, or a strategy like zero-shot. "
    "May be repeated: the others are compared with the first.",
)
@cohort_options
def cohort(settings: Settings, models: tuple[str, ...], **options: Any) -> None:
    """Measure models on the charts at PATHS, against a table of what became of those patients.

    If it is interrupted, the same command goes on where it stopped. No run is added to the record. Exits 1
    if a file could not be read, an id matched no chart, or a server failed.
    """
    given = Given(**options)
    named = click.get_current_context().get_parameter_source("models") != click.core.ParameterSource.DEFAULT
    if given.outcomes and not named:
        models = tuple(
            name if name.casefold() in (*ICU_OUTCOMES, "dementia-risk") else "chest-xray"
            for name in given.outcomes
        )
    _evaluate(settings, given, given.choice(models, given.outcomes), as_paper=False)


@click.command("compare")
@click.option(
    "--strategy", "strategies", metavar="NAME", multiple=True, help="Only this one; may be repeated."
)
@cohort_options
def compare(settings: Settings, strategies: tuple[str, ...], **options: Any) -> None:
    """Make AgentRx's comparison table: every strategy beside the ICU model and a text baseline.

    It is `evaluate cohort` with those models, for death and for a long stay.
    """
    given = Given(**options)
    choice = given.choice(("icu", "text", *(strategies or STRATEGIES)), given.outcomes or ICU_OUTCOMES)
    _evaluate(settings, given, choice, as_paper=True)


def _evaluate(settings: Settings, given: Given, choice: Choice, as_paper: bool) -> None:
    started, tenant = monotonic(), load_tenant(settings, given.ehr)
    context = tenant.context
    if choice.has_agents and (why := context.get(LANGUAGE_MODEL).unusable):
        raise BadSetting(why)
    try:
        group = _opened(given, choice, tenant)
        present = modalities_in(group, context) if choice.has_agents else {}
        scorers = list(choice.scorers(group, context, present))
    except (BadTable, CheckFailed, NotAssessed) as error:
        raise click.ClickException(one_line(str(error))) from None
    journal_path = given.out / "progress.jsonl"
    with writing_to(Path() if given.estimate else given.out):
        journal = Journal(None if given.estimate and not journal_path.exists() else journal_path)
    _estimate(given, group, scorers, estimate_cost(group, scorers, context, journal))
    if given.estimate:
        return
    waits = any(scorer.waits for scorer in scorers)
    workers = given.workers or (REQUESTS_AT_ONCE if waits else usable_cores())
    seconds = given.minutes * 60 - (monotonic() - started) if given.minutes else inf
    try:
        with writing_to(given.out):
            sets = score_cohort(
                group, scorers, context, workers, journal, seconds, _progress(len(group.members))
            )
            if not any(found.rows for found in sets):
                raise click.ClickException("No patient was begun in the time. Raise --minutes.")
            save_predictions(sets, given.out / "predictions.json")
    except KeyboardInterrupt:
        click.echo(f"\nStopped. The answers so far are in {given.out}: the same command goes on.", err=True)
        raise SystemExit(130) from None
    sample = Sample.of(group, sets, _source(given.paths), given.seed, present)
    troubles = _troubles(group, sets)
    report = build_report(
        sets, sample, given.thresholds, given.seed, [*troubles, *[_HINDSIGHT] * group.hindsight]
    )
    write_report(report, given.out)
    print_report(report, given.as_json, as_paper)
    if not any(found.scored for found in sets):
        raise click.ClickException("No model gave any patient a score.")
    raise SystemExit(bool(troubles))


def _opened(given: Given, choice: Choice, tenant: Tenant) -> LabelledCohort:
    at = None if given.at is None else read_time(given.at, tenant) or datetime.now(UTC).replace(microsecond=0)
    click.echo("Reading the cohort", err=True)
    group = open_cohort(
        given.paths,
        choice.outcomes,
        given.table,
        tenant.conventions,
        tenant.context.site.icu_codes,
        given.hour,
        at,
        given.sample,
        given.seed,
        given.balanced,
        choice.needs_examples,
    )
    for problem in group.problems:
        click.echo(one_line(f"Error: {problem}"), err=True)
    return group


def _estimate(given: Given, group: LabelledCohort, scorers: Sequence[Scorer], costs: Sequence[Cost]) -> None:
    """Says what is left to pay, and lets someone at a terminal stop there."""
    total, by_model = Cost(), dict[str, Cost]()
    for scorer, cost in zip(scorers, costs, strict=True):
        total, by_model[scorer.model] = total.plus(cost), by_model.get(scorer.model, Cost()).plus(cost)
    money = given.price and (total.tokens_in * given.price[0] + total.tokens_out * given.price[1]) / 1e6
    if given.estimate and given.as_json:
        models = {name: cost._asdict() for name, cost in by_model.items()}
        priced = {"price": money} if given.price else {}
        print_json({"cases": len(group.members), **total._asdict(), **priced, "models": models})
        return
    lines = [f"{len(group.members):,} of {len(group.eligible):,} eligible cases are to be scored."]
    lines += [f"  {name:<18}{_spent(cost)}" for name, cost in by_model.items() if cost.calls]
    price = f", costing {money:,.2f}" if given.price else ""
    lines.append(
        f"At most about {_spent(total)}{price}." if total.calls else "No language model will be asked."
    )
    click.echo("\n".join(lines), err=not given.estimate)
    if total.calls and not (given.estimate or given.yes) and sys.stdin.isatty():
        click.confirm("Go on?", default=True, abort=True, err=True)


def _spent(cost: Cost) -> str:
    return f"{cost.calls:,} calls, {cost.tokens_in:,} tokens in and {cost.tokens_out:,} out"


def _progress(total: int) -> Callable[[int], None]:
    """The pace is counted from its first line, which comes after the start-up and any saved answers."""
    last, first = monotonic(), (0.0, 0)

    def tell(done: int) -> None:
        nonlocal last, first
        if (now := monotonic()) - last >= _PROGRESS_SECONDS and done < total:
            left = timedelta(seconds=round((now - first[0]) / (done - first[1]) * (total - done)))
            click.echo(f"{done:,} of {total:,} done" + f", about {left} left" * bool(first[1]), err=True)
            last, first = now, first if first[1] else (now, done)

    return tell


def _source(paths: Sequence[Path]) -> str:
    """A folder's name, never a file's, which may be a patient's."""
    folders = [path if path.is_dir() else path.parent for path in map(Path.resolve, paths)]
    return ", ".join(list(dict.fromkeys(folder.name for folder in folders))[:3])


def _troubles(group: LabelledCohort, sets: Sequence[Predictions]) -> list[str]:
    """For the report, which names no file: a file may be named for its patient."""
    troubles = []
    if group.problems:
        troubles.append(f"Errors in the files or the ids, listed when this was run: {len(group.problems):,}.")
    if again := [row for found in sets for row in found.rows if row.retry]:
        reason = next((f" {row.reason}" for row in again if row.reason), "")
        troubles.append(
            f"Answers that will be tried again if the command is repeated: {len(again):,}.{reason}"
        )
    return troubles
