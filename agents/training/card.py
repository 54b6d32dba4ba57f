"""A trained model's card and its report, which hold counts and settings, and nothing of any patient."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

import msgspec

from agents.training.agent import AgentReport
from agents.training.conversation import PROTOCOL
from agents.training.diagnosis import INSTRUCTION, DiagnosisReport
from agents.training.folder import whole
from agents.training.scores import Estimate
from agents.training.trainer import Fitted

__all__ = ["CARD", "summary", "write_card"]

CARD = "README.md"

Report = AgentReport | DiagnosisReport

_WARNING = """\
**Weights trained on patients' data are patients' data.** A model can repeat what it was trained on. Guard, \
keep and destroy this folder and its copies as you would the charts, and never publish it. Erasing a patient \
from Chartside's record does not erase them from these weights: train again without them.

It has not been clinically validated. The base model's licence applies."""


def write_card(folder: Path, report: Report, sources: Sequence[str]) -> Path:
    """With report.json beside it."""
    about = _agent(report) if isinstance(report, AgentReport) else _diagnosis(report)
    settings = msgspec.structs.asdict(report.recipe) | {"device": report.device}
    if isinstance(report, AgentReport):
        settings |= msgspec.structs.asdict(report.course) | {"prompts": report.prompts}
    parts = (
        f"# {_code(Path(report.recipe.model).name)}, with an adapter from Chartside",
        _WARNING,
        "## Data",
        f"From {', '.join(map(_code, sources))}.",
        about,
        "## Scores",
        summary(report),
        "## Settings",
        _table(("Setting", "Value"), ((name, _code(str(value))) for name, value in settings.items())),
    )
    with whole(folder / "report.json") as part:
        part.write_bytes(msgspec.json.encode(report))
    with whole(folder / CARD) as part:
        part.write_text("\n\n".join(parts) + "\n", encoding="utf-8", errors="replace")
    return folder / CARD


def summary(report: Report) -> str:
    """Markdown that also reads well in a terminal."""
    if isinstance(report, DiagnosisReport):
        ranked = ((name, scores.top_1, scores.top_5) for name, scores in report.scores.items())
        return "\n\n".join(
            (
                _table((f"{report.test} held-out rows", "Top-1 (95% interval)", "Top-5"), ranked),
                f"The adapter's top-1 less the bag of words': {_points(report.gain)}.",
                _stages({"diagnosis": report.fitted}),
            )
        )
    scores = (
        (
            name,
            r.hops or "all",
            r.questions,
            r.accuracy,
            r.tool_choice,
            f"{r.before_reflection:.0%}",
            f"{r.wrong:.0%}",
        )
        for name, arm in report.arms.items()
        for r in arm.scores
    )
    header = (
        "Model",
        "Hops",
        "n",
        "Right (95% interval)",
        "Tool choice",
        "Before reflecting",
        "Wrong, shown",
    )
    rounds = [msgspec.structs.astuple(one) for arm in report.arms.values() for one in arm.rounds]
    stages = {name: fitted for arm in report.arms.values() for name, fitted in arm.stages.items()}
    parts = (
        _table(header, scores),
        " ".join(f"The curriculum less {name}: {_points(gain)}." for name, gain in report.gains.items()),
        _table(("Round", "Joined", "Right but long", "Corrected", "Withdrawn"), rounds) if rounds else "",
        _stages(stages) if stages else "",
    )
    return "\n\n".join(filter(None, parts))


def _agent(report: AgentReport) -> str:
    return f"""\
{report.solutions:,} solutions computed from the charts of {report.patients:,} patients, and \
{report.agreed:,} trajectories that clinicians agreed with. The test is on {report.held_out:,} other \
patients, in wording that training never used.

## Use

Set `protocol = "{PROTOCOL}"` under `[llm]`, and ask with `--workflow {report.course.workflow}`. It was \
taught to look up, count, calculate and compare, and the scores hold only for such questions. Every question \
that it saw had an answer in the chart. The checks show that a value is in the chart, and not that it is the \
one asked for: "Wrong, shown" is how often a wrong one passed them."""


def _diagnosis(report: DiagnosisReport) -> str:
    return f"""\
{report.train:,} rows to train on and {report.test:,} to test on, with {len(report.labels):,} labels. \
{report.alike:,} rows have a near-duplicate or share a patient, and were kept on one side with those.

## Use

Send "{INSTRUCTION}" as the system message and the description as the user's. It names a diagnosis whatever \
the complaint, and was taught only the table's, so its answer rules nothing out. The scores hold only for \
texts like the table's."""


def _stages(stages: dict[str, Fitted]) -> str:
    rows = (
        (
            name,
            len(s.losses),
            f"{s.tokens:,}",
            f"{s.losses[0]:.3f}",
            f"{fmean(s.losses[-5:]):.3f}",
            f"{s.seconds:,.0f}",
        )
        for name, s in stages.items()
    )
    return _table(("Stage", "Steps", "Tokens", "First loss", "Last losses", "Seconds"), rows)


def _points(gain: Estimate) -> str:
    return f"{gain.value * 100:+.1f} points ({gain.low * 100:+.1f} to {gain.high * 100:+.1f})"


def _code(text: str) -> str:
    return f"`{' '.join(text.replace('`', ' ').replace('|', ' ').split())}`"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
