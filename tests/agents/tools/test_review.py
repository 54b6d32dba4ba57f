import pytest

from agents.core.context import FindingSettings, Site
from agents.core.pipeline import Pipeline
from agents.core.trajectory import ToolCalled
from tests.workups import AKI, answer, steps, work

SITE = Site({"anaemia": FindingSettings("off"), "aki": FindingSettings("silent")})


@pytest.mark.parametrize("site", [None, SITE])
def test_ask_reviews_the_chart_once_and_tells_the_model_what_a_hooks_workup_does(llm, monkeypatch, site):
    llm.script(answer(diagnoses=[AKI]))
    ran, call = [], Pipeline.__call__
    monkeypatch.setattr(
        Pipeline, "__call__", lambda self, *given: ran.append(self.name) or call(self, *given)
    )
    asked, hooked = (
        next(
            s.result for s in steps(work(llm, name=name, site=site), ToolCalled) if s.tool == "rule_findings"
        )
        for name in ("ask", "workup")
    )
    assert "Potassium 6.8" in str(asked)
    assert asked == hooked
    assert ran == ["ask", "workup", "review"]
