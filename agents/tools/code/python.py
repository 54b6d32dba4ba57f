"""MedOrch's coding agent: calculations and plots that no other tool does."""

import hashlib
import re
import textwrap
from importlib.util import find_spec
from typing import Annotated

from msgspec import Meta, Struct

from agents.core.errors import BadCall
from agents.core.run import Run
from agents.core.tool import tool
from agents.core.wording import shortened
from agents.tools.code.png import plain_png
from agents.tools.code.sandbox import Limits, run_sandboxed, why_no_sandbox
from agents.tools.sql.statement import unfenced
from agents.tools.sql.tables import SCHEMA, TABLES, gaps_in

__all__ = ["Output", "run_python"]

LIMITS = Limits()

_MOST_FIGURES_IN_A_RUN = 12
_PLOTS = find_spec("matplotlib") is not None
_LIBRARIES = "the standard library, numpy and matplotlib" if _PLOTS else "the standard library and numpy"
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Output(Struct, frozen=True, omit_defaults=True):
    printed: str
    figures: tuple[str, ...] = ()
    """Their names among the run's images."""
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        drawn = (f"Figure {name} was drawn." for name in self.figures)
        return "\n".join(filter(None, (self.printed, *drawn, *self.notes)))


@tool(
    group="code",
    basis="model",
    repeatable=False,
    available=lambda context: why_no_sandbox() is None,
    example={"code": "print(max(r['value'] for r in results if r['name'] == 'glucose' and not r['bound']))"},
)
def run_python(run: Run, code: Annotated[str, Meta(max_length=20_000)]) -> Output:
    """Run Python for a calculation or a plot, and get what it prints. Prefer a calculator where one fits."""
    code = code.removeprefix("\ufeff").encode(errors="replace").decode()
    code = textwrap.dedent(unfenced(code) if code.lstrip().startswith("```") else code)
    tables = {
        name: [dict(zip(table.columns, row, strict=True)) for row in table.rows(run.chart)]
        for name, table in TABLES.items()
        if name in code
    }
    outcome = run_sandboxed(code, tables, LIMITS)
    if outcome.error:
        advice = f" There is only {_LIBRARIES}." * outcome.error.startswith("ModuleNotFoundError")
        if "'matplotlib'" in outcome.error and not _PLOTS:
            advice += " Plots need Chartside's plots extra."
        raise BadCall(f"{shortened(_UNPRINTABLE.sub('', outcome.error), 400).rstrip('.:')}.{advice}")

    printed, notes = _UNPRINTABLE.sub("", outcome.printed[: LIMITS.characters]), []
    if len(outcome.printed) > LIMITS.characters:
        printed = re.sub(r"\S{1,40}\Z", "", printed)  # half a number is a wrong number
        notes.append(f"The output was cut at {LIMITS.characters:,} characters.")
    room = min(LIMITS.figures, _MOST_FIGURES_IN_A_RUN - sum(name.startswith("plot-") for name in run.images))
    figures = {}
    for drawn in outcome.figures[:room]:
        if not (png := plain_png(drawn)):
            raise BadCall("A figure is not a whole 8-bit PNG of at most 3000 pixels a side.")
        figures[f"plot-{hashlib.sha256(png).hexdigest()[:12]}"] = png
    if len(outcome.figures) > room:
        notes.append(f"There were too many figures, and only {room} were kept.")
    if not (printed.strip() or figures or notes):
        raise BadCall("The code printed nothing and drew nothing. Print the answer.")
    run.images.update(figures)
    return Output(printed.rstrip(), tuple(figures), (*notes, *gaps_in(run.chart, tables)))


run_python.description += (
    f"\n\nIt has {_LIBRARIES}, no network and no files. Nothing is kept between calls. "
    f"Each of these tables is a variable, a list of dicts, with None for NULL:\n{SCHEMA}"
)
