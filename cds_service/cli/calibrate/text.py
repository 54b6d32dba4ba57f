"""A calibration and its held-out figures, in a terminal and as JSON."""

from typing import Any

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from agents.risk.calibration import Calibration, Combiner, Figure
from cds_service.cli.printing import print_rows

_VERDICTS = {
    "better": "Better on held-out patients.",
    "unclear": "No clear change on held-out patients.",
    "worse": "Worse on held-out patients, or no better.",
}


def calibration_as_json(calibration: Calibration, active: bool) -> dict[str, Any]:
    """Without the heads' weights, of which there are thousands."""
    whole: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(calibration, heads={}))
    for given, combiner in zip(whole["combiners"], calibration.combiners, strict=True):
        given["earned"] = combiner.earned
    return {name: value for name, value in whole.items() if value or value == 0} | {"active": active}


def print_calibration(out: Console, calibration: Calibration) -> None:
    out.print(Text(f"{calibration.model}, version {calibration.version}", "bold underline"))
    table = Table(box=None, header_style="dim", padding=(0, 1), collapse_padding=True)
    for heading in ("", "Events", "Observed", "", "Predicted", "AUROC", "ECE", "Brier"):
        table.add_column(heading, overflow="fold")
    for c in calibration.comparisons:
        facts = (c.group, f"{c.events:,}/{c.patients:,}", f"{c.observed:.1%}")
        for first, when, figures in ((facts, "before", c.before), (("", "", ""), "after", c.after)):
            shown = (_figure(figures[name]) for name in ("auroc", "ece", "brier"))
            table.add_row(*first, when, f"{figures['mean'].value:.1%}", *shown)
    out.print(table)
    print_rows(
        out,
        [
            ("Method", f"{calibration.method} Brackets hold 95% intervals; events count patients."),
            *(
                ("Brier gain", f"{c.group}: {_figure(c.gain, 4)}{_chance(c.gain)}")
                for c in calibration.comparisons
            ),
            *(("Used" if c.earned else "Not used", _combiner(c)) for c in calibration.combiners),
            *(("Note", note) for note in calibration.notes),
            ("Verdict", _VERDICTS[calibration.verdict]),
        ],
    )


def _combiner(combiner: Combiner) -> str:
    gains = "; ".join(f"{source} adds {_figure(gain, 4)}" for source, gain in combiner.gains.items())
    return f"ICU + {' + '.join(combiner.sources)}: {gains}"


def _chance(gain: Figure) -> str:
    return ", better" if gain.low > 0 else ", worse" if gain.high < 0 else ", within chance"


def _figure(figure: Figure, digits: int = 3) -> str:
    return f"{figure.value:.{digits}f} ({figure.low:.{digits}f} to {figure.high:.{digits}f})"
