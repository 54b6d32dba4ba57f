"""A monitoring report, for people."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.text import Text

from agents.core.wording import counted
from agents.evaluation.monitoring.calibration import Course, Period
from agents.evaluation.monitoring.causes import amount
from agents.evaluation.monitoring.drift import Drift
from agents.evaluation.monitoring.signals import Signal
from agents.evaluation.performance import Estimate
from cds_service.cli.printing import print_rows
from cds_service.hooks.markdown import one_line
from cds_service.monitoring.report import Report
from cds_service.monitoring.usage import Usage
from fhir_adapter.concepts import CONCEPTS

_LEVELS = {"alarm": ("ALARM", "bold red"), "notice": ("NOTICE", "yellow"), "unknown": ("NOT JUDGED", "")}
_STATUS = {
    "incomplete": "no alarm, but not all could be judged",
    "ok": "no threshold is passed",
}
_MONTHS = 12


def print_report(out: Console, report: Report, *, all_inputs: bool) -> None:
    alarms = counted(sum(signal.level == "alarm" for signal in report.signals), "alarm")
    out.print(f"Tenant {report.tenant}: {_STATUS.get(report.status, alarms)}", style="bold underline")
    out.print(
        f"{counted(report.runs, 'run')} of {counted(report.patients, 'patient')} "
        f"recorded since {report.since:%Y-%m-%d}.\n"
    )
    if report.signals:
        print_rows(out, [_signal(signal) for signal in report.signals])
        out.print()
    for course in report.calibration:
        _print_course(out, course)
    if report.inputs.charts:
        _print_inputs(out, report.inputs, {signal.subject for signal in report.signals}, all_inputs)
    if report.cards:
        _print_cards(out, report.cards)


def _signal(signal: Signal) -> tuple[Text, str]:
    label, style = _LEVELS[signal.level]
    since = f" Since about {signal.since}, in the last {signal.charts:,} charts." if signal.since else ""
    return Text(label, f"not dim {style}"), signal.message + since


def _print_course(out: Console, course: Course) -> None:
    out.print(
        f"{course.model}, version {course.version}{'' if course.in_use else ' (no longer in use)'}",
        style="bold",
    )
    counts = (
        (course.known, "with an outcome"),
        (course.waiting, "with none yet"),
        (course.ambiguous or None, "whose outcome does not say which stay it is of"),
        (course.too_late or None, "left out, being predicted after the outcome"),
    )
    unit = "patient" if course.model == "dementia-risk" else "stay"
    silent = f" ({course.silent:,} silent)" if course.silent else ""
    parts = "; ".join(f"{count:,} {what}" for count, what in counts if count is not None)
    out.print(f"  {counted(course.stays, unit)}{silent}: {parts}.")
    if course.untimed:
        out.print(
            f"  {course.untimed:,} of the outcomes have no time, so may have come before the prediction."
        )
    periods = course.periods[-_MONTHS:]
    head = ("Month", "Stays", "Mean risk", "Outcomes", "Predicted", "Observed", "AUROC", "ECE", "")
    _print_table(out, head, (_period(period) for period in periods))
    if any(period.known and not period.complete for period in periods):
        out.print("  An incomplete month is not judged: short stays and early deaths are reported first.")
    if found := course.judged:
        months = " to ".join(dict.fromkeys((course.judged_months[0], course.judged_months[-1])))
        out.print(
            f"  Judged on {months}: predicted {found.predicted.value:.1%}, observed "
            f"{_interval(found.observed, '.1%')}.\n"
            f"  AUROC {_interval(found.auroc)}; calibration slope {_interval(found.slope)}."
        )
    out.print()


def _period(period: Period) -> tuple[str, ...]:
    first = (period.month, f"{period.stays:,}", f"{period.predicted:.1%}", f"{period.known:,}")
    if (found := period.performance) is None:
        return (*first, "–", "–", "–", "–", "")
    return (
        *first,
        f"{found.predicted.value:.1%}",
        f"{found.observed.value:.1%}",
        f"{found.auroc.value:.2f}" if found.auroc else "–",
        f"{found.ece.value:.3f}",
        "" if period.complete else "incomplete",
    )


def _interval(estimate: Estimate | None, form: str = ".2f") -> str:
    if estimate is None:
        return "not known"
    bounds = "" if estimate.low is None else f" ({estimate.low:{form}} to {estimate.high:{form}})"
    return f"{estimate.value:{form}}{bounds}"


def _print_inputs(out: Console, inputs: Drift, named: set[str], everything: bool) -> None:
    out.print("Inputs", style="bold")
    dates = " to ".join(map(str, dict.fromkeys((inputs.first, inputs.last))))
    out.print(
        f"  {counted(inputs.charts, 'chart')} of {counted(inputs.patients, 'patient')}, as of {dates}.\n  "
        f"{sum(row.compared for row in inputs.inputs)} of {counted(len(inputs.inputs), 'input')} could be "
        f"searched for a change{'' if everything else '; --inputs lists them'}."
    )
    rows = [
        (
            CONCEPTS[row.concept].label,
            f"{row.present:.0%}",
            f"{row.unusable:.0%}",
            *("–" if value is None else amount(value) for value in (row.median, row.training_median)),
            CONCEPTS[row.concept].shown_unit,
        )
        for row in inputs.inputs
        if everything or row.concept in named
    ]
    _print_table(out, ("Input", "Present", "Set aside", "Median", "In ICU training", ""), rows)
    out.print()


def _print_cards(out: Console, cards: Sequence[Usage]) -> None:
    out.print("Cards", style="bold")
    names = Usage.__struct_fields__[1:-1]
    rows = [(row.finding, *(f"{getattr(row, name):,}" for name in names), "") for row in cards]
    _print_table(out, ("Finding", *(name.capitalize() for name in names), ""), rows)
    if reasons := list(_reasons(cards)):
        out.print("\nReasons for overriding or disagreeing", style="bold")
        print_rows(out, reasons)
    out.print()


def _reasons(cards: Iterable[Usage]) -> Iterator[tuple[str, str]]:
    for row in cards:
        if row.reasons:
            yield row.finding, "; ".join(f"{reason} ({count:,})" for reason, count in row.reasons.items())


def _print_table(out: Console, head: Sequence[str], body: Iterable[Sequence[str]]) -> None:
    """Words in the first and last columns, and numbers between."""
    if not (rows := [[one_line(cell) for cell in row] for row in body]):
        return
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    for row in (head, *rows):
        numbers = (cell.rjust(width) for cell, width in zip(row[1:-1], widths[1:], strict=False))
        line = "  ".join(("", row[0].ljust(widths[0]), *numbers, row[-1])).rstrip()
        out.print(line, style="dim" if row is head else "", soft_wrap=True)
