"""An evaluation's report in the terminal, and in files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import click
import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from agents.evaluation.predictions import write_private
from agents.evaluation.report import FEWEST_EVENTS, FORMAT, ModelReport, Report, as_json
from agents.evaluation.report_page import report_page
from agents.evaluation.wording import comparison_table, figure, outcome_title, reading, sample_sentence, shown
from cds_service.cli.printing import console, print_json
from cds_service.hooks.markdown import one_line

threshold_option = click.option(
    "--threshold",
    "thresholds",
    multiple=True,
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="Count alerts from this probability; repeatable. Default: the cards' own, and some usual ones.",
)
seed_option = click.option(
    "--seed", default=0, show_default=True, type=click.IntRange(0), help="Of the sample and the bootstrap."
)


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise click.ClickException(
            f"{error.filename or folder} cannot be written: {error.strerror}."
        ) from None


def write_report(report: Report, folder: Path) -> None:
    """None of these files names a patient."""
    whole = {
        "version": FORMAT,
        **({"sample": report.sample} if report.sample else {}),
        "warnings": report.warnings,
        "bootstrap": {"resamples": report.resamples, "seed": report.seed},
        "models": [as_json(model) for model in report.models],
    }
    with writing_to(folder):
        write_private(folder / "report.json", msgspec.json.format(msgspec.json.encode(whole)) + b"\n")
        write_private(folder / "report.html", report_page(report, datetime.now(UTC).date()).encode())
        write_private(folder / "table.md", comparison_table(report).encode())
    click.echo(f"Wrote {folder / 'report.html'}, with report.json and table.md.", err=True)


def print_report(report: Report, json: bool, as_paper: bool = False) -> None:
    """JSON is a line for each model."""
    if json:
        for model in report.models:
            print_json(as_json(model))
        for warning in report.warnings:
            click.echo(one_line(f"Note: {warning}"), err=True)
        return
    out = console()
    if sample := report.sample:
        out.print(one_line(f"{sample.source}: {sample_sentence(sample)}"))
        for line in (*(f"Left out, {n:,}: {why}" for why, n in sample.left_out.items()), *sample.notes):
            out.print(one_line(line), style="dim")
        out.print()
    if as_paper:
        click.echo(comparison_table(report))
    else:
        for outcome, models in report.by_outcome().items():
            out.print(one_line(outcome_title(outcome)), style="bold underline")
            _print_outcome(out, models)
    for warning in report.warnings:
        out.print(Text.assemble(("Note: ", "bold yellow"), one_line(warning)))


def _print_outcome(out: Console, models: Sequence[ModelReport]) -> None:
    """The first model in full, and the others beside it."""
    _table(out, ("Model", "n", "Events", "AUROC", "AUPRC", "ECE", "Brier", "Slope"), _headlines(models))
    differences = (
        (
            f"{m.title} less {m.versus.title}",
            f"{d.n:,}",
            *(shown(e, "+.3f") for e in (d.auroc, d.auprc, d.brier)),
        )
        for m in models
        if m.versus and (d := m.versus.difference)
    )
    _table(out, ("Paired difference", "n", "AUROC", "AUPRC", "Brier"), differences)
    first = models[0]
    if first.performance:
        out.print(one_line(f"{first.title}: {' '.join(reading(first.performance))}") + "\n")
        alerts = (
            (
                f"{alert.threshold * 100:g}%",
                shown(alert.per_100, ".1f"),
                shown(alert.ppv, ".0%"),
                shown(alert.sensitivity, ".0%"),
                shown(alert.net_benefit),
                figure(alert.net_benefit_of_all),
            )
            for alert in first.performance.alerts
        )
        header = (
            "Alert from",
            "Per 100",
            "Predictive value",
            "Sensitivity",
            "Net benefit",
            "Alerting on all",
        )
        _table(out, header, alerts)
    _table(out, ("Group", "n", "Events", "AUROC", "Predicted", "Observed", ""), _groups(first))
    missed = (
        (model.title, item.status, f"{item.n:,}", f"{item.events:,}", item.reason)
        for model in models
        for item in model.unanswered
    )
    _table(out, ("No answer", "", "n", "Events", "Reason"), missed)
    used = (
        (m.title, *(f"{n:,}" for n in (u.calls, u.tokens_in, u.tokens_out)), _agreement(m))
        for m in models
        if (u := m.usage)
    )
    _table(out, ("Language model", "Calls", "Tokens in", "Tokens out", "Agents agreed"), used)


def _headlines(models: Sequence[ModelReport]) -> Iterator[Sequence[str]]:
    for model in models:
        if model.performance is None:
            yield model.title, "0"
        for title, p in ((model.title, model.performance), ("… before calibration", model.uncalibrated)):
            if p:
                figures = (*(shown(e) for e in (p.auroc, p.auprc, p.ece, p.brier)), shown(p.slope, ".2f"))
                yield title, f"{p.n:,}", f"{p.events:,}", *(text.replace(" (", "\n(") for text in figures)


def _groups(model: ModelReport) -> Iterator[Sequence[str]]:
    for group in model.groups:
        name = f"{group.attribute.capitalize()}: {group.name}"
        if p := group.performance:
            figures = (shown(p.auroc), figure(p.predicted, ".1%"), shown(p.observed, ".1%"))
            small = f"small: under {FEWEST_EVENTS} of a class" * group.small
            yield name, f"{p.n:,}", f"{p.events:,}", *figures, small
        else:
            yield name, f"{group.asked:,}", "", "", "", "", "too few for figures"


def _agreement(model: ModelReport) -> str:
    found = model.consensus
    return f"{found.polled - found.never_agreed:,} of {found.polled:,}" if found else ""


def _table(out: Console, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for title in header:
        counts = title in ("n", "Events", "Calls") or title.startswith("Tokens")
        table.add_column(title, justify="right" if counts else "left", overflow="fold")
    for first, *rest in rows:
        table.add_row(one_line(first), *("\n".join(map(one_line, cell.split("\n"))) for cell in rest))
    if table.row_count:
        out.print(table)
        out.print()
