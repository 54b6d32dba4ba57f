"""An evaluation as one HTML file, which needs no network, runs no script and names no patient."""

from datetime import date
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from agents.evaluation import plots, wording
from agents.evaluation.report import FEWEST_EVENTS, FEWEST_SHOWN, ModelReport, Report

__all__ = ["report_page"]


def report_page(report: Report, today: date) -> str:
    pages = Environment(
        loader=PackageLoader("agents.evaluation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"figure": wording.figure, "interval": wording.interval, "whole": "{:,.0f}".format}

    def plots_of(model: ModelReport) -> list[plots.Plot]:
        peers = report.by_outcome()[model.predictions.outcome]
        reference = next((peer for peer in peers if model.versus and peer.title == model.versus.title), None)
        return plots.plots_of(model, reference)

    return pages.get_template("report.html").render(
        report=report,
        outcomes=report.by_outcome(),
        today=today,
        version=version("chartside"),
        wording=wording,
        plots_of=plots_of,
        whisker=plots.whisker,
        fewest_events=FEWEST_EVENTS,
        fewest_shown=FEWEST_SHOWN,
    )
