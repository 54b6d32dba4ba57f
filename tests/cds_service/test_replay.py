import pytest
from msgspec.structs import replace

from agents.core.context import Context
from agents.core.errors import CheckFailed, NotApplicable, TryLater
from agents.core.run import Request
from agents.core.trajectory import ToolCalled
from agents.pipelines.catalogue import pipeline
from agents.tools.radiographs import ChestScores, Pictures
from cds_service.assessment import Caller, without_cards
from cds_service.demo import SAMPLES, hook_request
from cds_service.replay import replay
from cds_service.settings import Settings
from cds_service.tenants import load_tenant
from tests.builders import NOW, ago, bundle, chart_of, draft, medication
from tests.cds_service.store.records import printed, run_of
from tests.radiographs import imaging_study
from tests.service import hook

EFFUSION = ChestScores(
    backend="made-up", version="1", weak=False, scores={"Effusion": 0.9}, operating_points={"Effusion": 0.5}
)
LATERAL = NotApplicable("It is a lateral view.")


class Scripted:
    """Gives, or raises, one thing for each study that is read."""

    version = "scripted"

    def __init__(self, script):
        self._script = iter(script)

    def reaches(self, study):
        return True

    def read(self, study, patient):
        if isinstance(given := next(self._script), Exception):
            raise given
        return given, Pictures(b"png", {"Effusion": b"png"})


def chest_run(*script):
    chart = chart_of(*(imaging_study(at=ago(days=1 + number)) for number in range(len(script))))
    result = pipeline("chest")(chart, context=Context(assets={"chest-reader": Scripted(script)}))
    return without_cards(result, chart, load_tenant(Settings()), Caller("api"), "chest", Request())


def differences(run):
    return replay(run, Settings(), "local").differences


def test_a_hook_of_each_pipeline_ends_as_it_did(service):
    for sample in {sample.service: sample for sample in reversed(SAMPLES.values())}.values():
        service.cards(hook_request(sample, NOW), f"/cds-services/{sample.service}")
    signing = hook(medication("warfarin 5 mg")) | {"hook": "order-sign"}
    signing["context"]["draftOrders"] = bundle(draft("ibuprofen"))
    assert service.cards(signing, "/cds-services/order-check")
    headers = service.store.runs.latest("local", 99)
    assert {"review", "orders", "discharge"} <= {header.pipeline for header in headers}
    for header in headers:
        assert printed("audit", "replay", header.id, "--json")[0]["differences"] == []


@pytest.mark.parametrize(
    "script",
    [
        [EFFUSION],
        [LATERAL, EFFUSION, LATERAL, EFFUSION],
        [EFFUSION, LATERAL],
        [EFFUSION, TryLater("The archive is down.")],
        [LATERAL],
        [LATERAL, CheckFailed("It is damaged.")],
        [ZeroDivisionError()],
    ],
    ids=lambda script: "-".join(type(step).__name__ for step in script),
)
def test_a_chest_run_is_repeated_from_its_recorded_scores_however_it_ended(service, script):
    service.store.runs.save("local", run := chest_run(*script), NOW)
    assert printed("audit", "replay", run.id, "--json")[0]["same"]


def test_other_scores_make_another_chest_finding():
    run = chest_run(EFFUSION)
    steps = [
        replace(step, result=step.result | {"scores": {"Effusion": 0.1}})
        if isinstance(step, ToolCalled) and step.tool == "chest_scores"
        else step
        for step in run.result.steps
    ]
    [said] = differences(replace(run, result=replace(run.result, steps=tuple(steps))))
    assert said.startswith("Changed in summary, severity")


def test_a_card_in_other_words_and_a_tool_with_another_result_are_differences():
    run = run_of()
    reworded = replace(run, cards=(run.cards[0] | {"summary": "All is well"},))
    assert differences(reworded) == ["The card differs in summary: All is well"]
    first = next(step for step in run.result.steps if isinstance(step, ToolCalled))
    steps = tuple(replace(step, result="other") if step is first else step for step in run.result.steps)
    moved = replace(run, result=replace(run.result, steps=steps))
    assert differences(moved) == [f"The result of {first.tool} differs."]
