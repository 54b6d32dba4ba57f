"""Running the message pipeline in tests."""

from agents.core.context import Context
from agents.core.model import LANGUAGE_MODEL
from agents.core.run import Request
from agents.knowledge.text.vocabulary import VOCABULARY
from agents.pipelines.catalogue import pipeline
from fhir_adapter.chart import no_chart
from tests.builders import NOW, chart_of

_SHIPPED = Context()


def run_of(text, *resources, model=None, site=None):
    assets = {VOCABULARY.name: _SHIPPED.get(VOCABULARY)} | ({LANGUAGE_MODEL.name: model} if model else {})
    context = Context(site, assets) if model or site else _SHIPPED
    return pipeline("message")(
        chart_of(*resources) if resources else no_chart(NOW), Request(text=text), context
    )


def answer(text, *resources, **options):
    result = run_of(text, *resources, **options)
    assert [item for item in result.not_assessed if item.failed] == []
    return result.report
