"""An evaluation's figures in words, and as the table in which AgentRx compares its strategies."""

import re
from collections.abc import Iterator

from agents.evaluation.performance import Estimate, Performance
from agents.evaluation.report import ModelReport, Report, Sample

__all__ = [
    "KINDS",
    "comparison_table",
    "figure",
    "interval",
    "outcome_title",
    "reading",
    "sample_sentence",
    "shown",
]

KINDS = {"supervised": "Supervised", "single": "One agent", "multi": "Several agents", "table": "Table"}

_OUTCOMES = {
    "icu-mortality": "Death in hospital",
    "long-stay": "Hospital stay over 7 days",
    "dementia-risk": "Dementia within 5 years",
    "label": "Predictions",
}
_NONE = "–"
_MARKUP = re.compile(r"[\\|<\[`*]")


def outcome_title(outcome: str) -> str:
    return _OUTCOMES.get(outcome, outcome.replace("_", " "))


def figure(value: Estimate | float | None, form: str = ".3f") -> str:
    number = value.value if isinstance(value, Estimate) else value
    return _NONE if number is None else format(number, form.replace(".", "z.", 1)).replace("-", "−")


def interval(value: Estimate | None, form: str = ".3f") -> str:
    if value is None or value.low is None:
        return ""
    low, high = figure(value.low, form), figure(value.high, form)
    return f"{low} to {high}" if value.low < 0 or form.startswith("+") else f"{low.rstrip('%')}–{high}"


def shown(value: Estimate | None, form: str = ".3f") -> str:
    """With its interval."""
    return figure(value, form) + (f" ({bounds})" if (bounds := interval(value, form)) else "")


def sample_sentence(sample: Sample) -> str:
    drawn = (
        ""
        if sample.finished == sample.eligible
        else f", drawn with seed {sample.seed} from {sample.eligible:,}"
    )
    return f"{sample.finished:,} cases of {sample.people:,} patients{drawn}, predicted at {sample.timing}."


def reading(found: Performance) -> Iterator[str]:
    """What the figures say, in plain sentences. Only what an interval supports is called a fault."""
    if found.auroc:
        chance = "" if found.auroc.excludes(0.5) else ", which may be no better than chance"
        yield (
            f"Of two patients, one with the outcome and one without, it ranks the first higher "
            f"{found.auroc.value:.0%} of the time{chance}."
        )
    predicted, observed = found.predicted.value, found.observed
    verdict = "" if observed.low is None else " Chance could explain the gap."
    if observed.excludes(predicted):
        verdict = f" It runs too {'high' if predicted > observed.value else 'low'} here."
    yield f"It predicts {predicted:.1%} on average, and {observed.value:.1%} had the outcome.{verdict}"
    if found.slope and found.slope.excludes(1) and found.auroc and (found.auroc.low or 0) > 0.5:
        yield (
            "Its probabilities are too extreme: they vary more than the risk does."
            if found.slope.value < 1
            else "Its probabilities are too timid: they vary less than the risk does."
        )


def comparison_table(report: Report) -> str:
    """Markdown: a row for each model, and for each outcome its AUROC, AUPRC, ECE and answers."""
    outcomes = report.by_outcome()
    rows: dict[tuple[str, str], dict[str, ModelReport]] = {}
    for model in report.models:
        kind = KINDS.get(model.predictions.kind, "")
        rows.setdefault((kind, model.title), {})[model.predictions.outcome] = model
    header = ["Kind", "Method"]
    for outcome in outcomes:
        header += [f"{outcome_title(outcome)}: AUROC", "AUPRC", "ECE", "Answered"]
    table = [[*header, "Failed", "Tokens an answer"]]
    for name, models in rows.items():
        cells = [cell for outcome in outcomes for cell in _cells(models.get(outcome))]
        tokens = sum(m.usage.tokens_in + m.usage.tokens_out for m in models.values() if m.usage)
        asked = sum(len(model.predictions.rows) for model in models.values())
        failed = sum(model.failed for model in models.values())
        table.append([*name, *cells, f"{failed:,}", f"{tokens / asked:,.0f}" if tokens else _NONE])
    table = [[_MARKUP.sub(r"\\\g<0>", " ".join(cell.split())) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in table)


def _cells(model: ModelReport | None) -> list[str]:
    if model is None:
        return [_NONE] * 4
    found, asked = model.performance, len(model.predictions.rows)
    if found is None:
        return [_NONE, _NONE, _NONE, f"0 of {asked:,}"]
    return [shown(found.auroc), shown(found.auprc), figure(found.ece), f"{found.n:,} of {asked:,}"]
