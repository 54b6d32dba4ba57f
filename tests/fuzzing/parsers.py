"""Targets that call one parser each. An input is read to something sane, or refused with a reason."""

import json
import math
from functools import cache
from zoneinfo import ZoneInfo

import msgspec

from agents.core import toolbox
from agents.core.context import Context
from agents.core.endpoint.reply import parsed, read_completion
from agents.core.errors import BadCall, NotAssessed
from agents.core.model import ModelFailed, Prompt, ToolRequest
from agents.core.reasoning.calls import Desk
from agents.core.reasoning.protocols import WIRES, defused
from agents.core.run import Request, Run
from agents.knowledge import icd10
from agents.knowledge.drugs.formulary import FORMULARY
from agents.pipelines.catalogue import pipeline
from agents.pipelines.grounding.answer import Grounding
from agents.pipelines.warming import load_assets
from agents.tools.drugs.identify import typed
from fhir_adapter.chart import Chart
from fhir_adapter.concepts import CONCEPTS
from fhir_adapter.identity import NoPatient
from fhir_adapter.reader import read_chart
from fhir_adapter.times import EARLIEST, LATEST, BadDate, format_time, parse_time
from fhir_adapter.units import conversion, load_unit_registry
from imaging.brain import is_aseg, read_aseg
from imaging.dicomweb import split_multipart
from imaging.errors import Refused
from tests.brains import aseg
from tests.builders import NOW, bundle, chart_of
from tests.fuzzing import seeds
from tests.fuzzing.mutation import TIMES
from tests.servers.scripted_dicomweb import MULTIPART, multipart
from tests.servers.scripted_llm import weighed
from tests.workups import PROTOCOLS, calls

_CONTEXT = Context()
_READERS = ("find_entities", "find_relations", "document_type", "summarise_text", "follow_up_advice")


def fhir(random):
    """A Bundle, and then every fast check on what was read of it."""
    resources = seeds.chart(random)
    body = json.dumps(bundle(resources[0], *random.json(resources[1:]))).encode()
    try:
        chart = read_chart(body, NOW, patient_id="p1", live=random.random() < 0.5)
    except NoPatient:
        return "refused"
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(chart), type=Chart) == chart
    _checked(pipeline(random.choice(("review", "review", "discharge")))(chart, Request(), _CONTEXT))
    return "set aside" if chart.set_aside else "read"


def units(random):
    concept = CONCEPTS[random.choice(sorted(CONCEPTS))]
    scaled = ".".join([*random.choices(seeds.FACTORS, k=random.randint(1, 3)), concept.unit])
    unit = scaled if random.random() < 0.3 else _decoded(random, [*seeds.UNITS, concept.unit, scaled])
    found = conversion(concept, unit)
    assert found is None or 0 < found.factor < math.inf, (concept.name, unit, found)
    return "read" if found else "refused"


def dates(random):
    zone = ZoneInfo(random.choice(("UTC", "America/Chicago", "Pacific/Kiritimati")))
    try:
        span = parse_time(random.text(random.choice(TIMES)), zone)
    except BadDate:
        return "refused"
    assert EARLIEST <= span.first <= span.last <= LATEST.replace(day=2)
    assert parse_time(format_time(span.first)).first == span.first or span.first.year in (1000, 9000)
    return "read"


def dicomweb(random):
    content_type, body = MULTIPART, multipart(b"DICM\r\n\r\n--b0und", b"\0\n")
    if random.random() < 0.3:
        content_type = random.binary(content_type.encode()).decode("latin-1")
    else:
        body = random.binary(body)
    try:
        assert all(file in body for file in split_multipart(content_type, body))
    except Refused:
        return "refused"
    return "read"


def brain(random):
    text = random.text(aseg())
    is_aseg(text)
    try:
        volumes = read_aseg(text.encode(random.choice(("utf-8", "utf-8", "utf-16")), "surrogatepass"))
    except Refused:
        return "refused"
    assert all(0 < percent <= 100 for percent in volumes.percents.values())
    assert abs(volumes.asymmetry) <= 200
    return "read"


def doses(random):
    drug = typed(_CONTEXT.get(FORMULARY).names, _decoded(random, seeds.DOSES))
    assert all(0 <= (own.mg_per_day or 0) < math.inf for own in drug.ingredients)
    return "read" if drug.ingredients else "refused"


def notes(random):
    text = _decoded(random, seeds.NOTES)
    defused(text)
    try:
        for name in _READERS:
            toolbox.written(toolbox.call(_run(), toolbox.find(name), {"text": text}))
    except (BadCall, NotAssessed):
        return "refused"
    return "read"


def complaints(random):
    return _consulted("differential", _decoded(random, seeds.COMPLAINTS))


def messages(random):
    return _consulted("message", _decoded(random, seeds.MESSAGES))


def completions(random):
    """The endpoint's whole answer."""
    body = weighed("<think>Hm.</think>", "yes", ".", {"yes": 0.9, "no": 0.1}).body
    made = [{"id": "c", "function": {"name": "notes", "arguments": {"days": 3}}}]
    body["choices"][0]["message"] |= {"tool_calls": made, "reasoning_content": "So."}
    body["usage"] = {"prompt_tokens": 9, "completion_tokens": 3}
    try:
        read = read_completion(parsed(random.body(body)), Prompt((), logprobs=True, alternatives=2))
    except ModelFailed:
        return "refused"
    msgspec.msgpack.encode(read.reply)
    return "read"


def tool_calls(random):
    """A call as a model writes it in each protocol, made on the real tool."""
    protocol, (name, arguments) = random.choice(PROTOCOLS), random.choice(seeds.CALLS)
    in_arguments = random.random() < 0.6
    said = calls(protocol, name, **random.json(arguments) if in_arguments else arguments)
    if protocol == "tools":
        written = said.arguments if in_arguments else random.text(said.arguments)
        message = {"tool_calls": [{"function": {"name": name, "arguments": written}}]}
    else:
        message = {"content": said if in_arguments else random.text(said)}
    run, wire = _run(), WIRES[protocol]
    reply = read_completion({"choices": [{"message": message}]}, Prompt((), stop=wire.stop)).reply
    desk = Desk(run, [toolbox.find(name)])
    outcomes = [desk.answer(call).outcome for call in wire.read(reply).calls]
    msgspec.msgpack.encode(tuple(run.trajectory))
    return outcomes[0] if outcomes else "no call"


def claims(random):
    """A model's answer, through the claim checker."""
    given, kind = seeds.ANSWER, random.randrange(4)
    if kind > 1:
        claim = random.choice(seeds.CLAIMS)
        text = json.dumps(given | {"claims": [claim | {"text": random.text(claim["text"])}]})
    else:
        text = json.dumps(random.json(given)) if kind else random.text(json.dumps(given))
    run = _run()
    try:
        answer = Grounding(run, list(given)).read(text, _results())
    except BadCall:
        return "refused"
    msgspec.msgpack.encode((tuple(run.trajectory), answer.result, answer.tests))
    return "withheld" if answer.withheld else "read"


TARGETS = (
    fhir, units, dates, dicomweb, brain, doses, notes, complaints, messages, completions, tool_calls, claims,
)  # fmt: skip


def load_tables():
    """Now, or their time and memory would be blamed on the first input that needs one."""
    load_assets(_CONTEXT)
    load_unit_registry()
    icd10.describe("N17.9")
    _consulted("message", seeds.MESSAGES[0])


def _decoded(random, choices):
    """Decoding JSON or a form has mended half characters before any of these parsers sees them."""
    return random.text(random.choice(choices)).encode(errors="replace").decode()


def _checked(result):
    """A damaged aseg.stats rightly fails its check, with a reason. A crash there would still be logged."""
    failed = [item.reason for item in result.not_assessed if item.failed and item.id != "brain-volume"]
    assert not failed, failed
    msgspec.msgpack.encode(result)
    return result


def _consulted(name, text):
    return "read" if _checked(pipeline(name)(_chart(), Request(text=text), _CONTEXT)).findings else "refused"


@cache
def _chart():
    return chart_of(*seeds.EVERYTHING)


def _run():
    return Run(_chart(), context=_CONTEXT)


@cache
def _results():
    return [Desk(_run(), [toolbox.find("patient_summary")]).answer(ToolRequest("", "patient_summary", "{}"))]
