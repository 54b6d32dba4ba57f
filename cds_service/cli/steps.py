"""A trajectory's steps, a row each."""

import msgspec

from agents.core.trajectory import (
    AnswerChecked,
    AssetUsed,
    AttemptBegan,
    ChartRead,
    ModelTurn,
    Polled,
    SlowLaneAsked,
    Step,
    StrategyBegan,
    ToolAnswered,
    ToolCalled,
    Voted,
    WorkupBegan,
)
from agents.core.wording import counted

Row = tuple[str, str]

_MAX_SHOWN = 300


def audit_rows(step: Step) -> list[Row]:
    """For an auditor, who also sees what a model wrote and what of that was withheld."""
    match step:
        case ChartRead():
            return [
                ("Chart", ", ".join(f"{name} {count:,}" for name, count in step.counts.items()) or "empty")
            ]
        case AssetUsed():
            return [("Used", f"{step.name} {step.version}")]
        case ToolCalled():
            return [("Tool", f"{_call(step)} → {step.error or _brief(step.result)}")]
        case SlowLaneAsked():
            return [
                (
                    "Slow lane",
                    f"{step.pipeline}: {step.state}" + f", from {step.trajectory}" * bool(step.trajectory),
                )
            ]
        case ModelTurn() if step.reply and step.reply.text:
            return [*progress_rows(step), ("  unchecked", _brief(step.reply.text))]
        case ToolAnswered():
            return [(step.ref or "Error", f"{_call(step)} → {_brief(step.text)}")]
        case AnswerChecked():
            return [
                *progress_rows(step),
                *(("  withheld", f"{_brief(o.text)}: {o.why}") for o in step.withheld),
            ]
        case ModelTurn() | WorkupBegan() | AttemptBegan() | Voted() | StrategyBegan() | Polled():
            return progress_rows(step)
    said = step.reason or ", ".join(step.keys)
    return [
        ("Check", f"{step.check}: {step.outcome} in {step.milliseconds:.1f} ms{f' ({said})' if said else ''}")
    ]


def progress_rows(step: Step) -> list[Row]:
    """For a clinician who is waiting: what is being done, and nothing that a model wrote."""
    match step:
        case WorkupBegan():
            return [("Workflow", f"{step.workflow['name']}, with {counted(len(step.tools), 'tool')}")]
        case AttemptBegan():
            return [("Trajectory", f"{step.number} ({step.strategy})")]
        case ModelTurn():
            used = (
                f"{step.reply.tokens_in:,} tokens in, {step.reply.tokens_out:,} out"
                if step.reply
                else step.error
            )
            return [
                ("Model", f"{step.milliseconds / 1000:.1f} s: {used}" + f" ({step.agent})" * bool(step.agent))
            ]
        case StrategyBegan():
            return [("Strategy", f"{step.strategy}, over {', '.join(step.modalities)}")]
        case Polled():
            stands = zip(step.agents, step.positions, strict=True)
            return [
                (f"Round {step.round}", "; ".join(f"{a}: {'none' if p is None else p}" for a, p in stands))
            ]
        case ToolAnswered() if step.outcome == "refused":
            return [("Tool", "A call could not be made, and went back to the model.")]
        case ToolAnswered():
            got = {"missing": "nothing to show", "failed": "failed"}.get(step.outcome)
            return [("Tool", f"{step.tool}: {got or counted(len(step.text.splitlines()), 'line')}")]
        case AnswerChecked():
            return [("Checked", f"{counted(step.claimed, 'statement')}, {len(step.withheld)} withheld")]
        case Voted():
            return [
                ("Vote", f"{', '.join(b or 'none' for b in step.ballots)}: trajectory {step.chosen} is shown")
            ]
    return []


def _call(step: ToolCalled | ToolAnswered) -> str:
    return f"{step.tool}({', '.join(f'{name}={_brief(value)}' for name, value in step.arguments.items())})"


def _brief(value: object) -> str:
    text = msgspec.json.encode(value).decode()
    return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}… (whole with --json)"
