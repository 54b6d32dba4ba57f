"""A patient with a kidney injury, and what a model might say of her in each protocol."""

import base64
import json

from agents.core.context import Context
from agents.core.model import LANGUAGE_MODEL
from agents.core.run import Request
from agents.knowledge.drugs.formulary import FORMULARY
from agents.knowledge.text.vocabulary import VOCABULARY
from agents.pipelines.catalogue import pipeline
from tests.builders import ago, chart_of, condition, medication, observation, resource
from tests.servers.scripted_llm import call

PROTOCOLS = ("tools", "tokens", "react")


def note(text, id="n1"):
    attachment = {"contentType": "text/plain", "data": base64.b64encode(text.encode()).decode()}
    content = [{"attachment": attachment}]
    return resource("DocumentReference", id=id, status="current", date=ago(hours=5), content=content)


def named(text, **fields):
    return condition("0", **fields) | {"code": {"text": text}}


KIDNEY = (
    observation("potassium", 6.8, id="k2", at=ago(hours=2)),
    observation("potassium", 4.1, id="k1", at=ago(days=3)),
    observation("sodium", 138, id="na"),
    observation("creatinine", 88, "umol/L", id="cr1", at=ago(days=3)),
    observation("creatinine", 212, "umol/L", id="cr2", at=ago(hours=2)),
    medication("lisinopril 20 mg", "20 mg once a day", id="m1"),
    named("Hypertension", id="c1"),
)


def fact(text, *cites):
    return {"text": text, "cites": list(cites)}


def diagnosis(name, code, *reasons):
    return {"name": name, "icd10": code, "reasons": list(reasons)}


RISE = fact("Creatinine rose from 88 µmol/L to 212 µmol/L", "Observation/cr1", "Observation/cr2")
HIGH = fact("Potassium is 6.8 mmol/L", "Observation/k2")
AKI = diagnosis("Acute kidney injury", "N17.9", RISE)


def answer(**parts):
    return json.dumps(parts)


def calls(protocol, tool, /, **arguments):
    if protocol == "tools":
        return call(tool, **arguments)
    if protocol == "tokens":
        return f"I need more. <|begin_{tool}_query|>{json.dumps(arguments)}<|end_{tool}_query|>"
    return f"Thought: I need more.\nAction: {tool} {json.dumps(arguments)}"


def work(
    llm, *resources, workflow="general", trajectories=None, assets=None, name="workup", site=None, **options
):
    """The Result of a workup by the scripted model."""
    context = Context(site, {LANGUAGE_MODEL.name: llm.model(**options), **(assets or {})})
    context.get = lambda asset, own=context.get: (
        own(asset) if asset.name not in _SHARED else _TABLES.get(asset)
    )
    request = Request(question="What is going on?", workflow=workflow, trajectories=trajectories)
    return pipeline(name)(chart_of(*(resources or KIDNEY)), request, context)


def steps(result, kind):
    return [step for step in result.steps if isinstance(step, kind)]


def last_told(llm, turn=-1):
    return llm.requests[turn]["messages"][-1]["content"]


_TABLES = Context()
_SHARED = {
    FORMULARY.name,
    VOCABULARY.name,
    *(a.name for check in pipeline("review").checks for a in check.assets),
}
