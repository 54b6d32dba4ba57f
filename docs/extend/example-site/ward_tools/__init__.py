"""A site's own tool. The workflow beside it offers it to the model."""

from datetime import timedelta

from agents import Chart, MissingData, tool


@tool(group="ward", example={"days": 7})
def weight_change(chart: Chart, days: int = 7) -> str:
    """How much the patient's weight has changed over the last days."""
    weights = chart.values("weight", timedelta(days=days))
    if len(weights) < 2:
        raise MissingData(f"Fewer than two weights in {days} days.")
    first, last = weights[0], weights[-1]
    return f"Weight changed by {last.value - first.value:+.1f} kg [{first.source}, {last.source}]"
