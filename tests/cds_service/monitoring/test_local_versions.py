"""From a hook, through a site's calibration or fusion, to the monitor's table."""

from pathlib import Path

import pytest
from scipy.special import expit, logit

from agents.risk.calibration import Head
from cds_service import calibrations
from tests.agents.pipelines.checks.test_icu_risk import SHOCKED, stay
from tests.builders import NOW
from tests.calibrations import ICU_VERSION, calibration, fusion
from tests.cds_service.cli.monitor.test_report import imported, reports
from tests.cds_service.test_calibrations import DEATH, activate, work
from tests.service import hook


def test_silent_shipped_recalibrated_and_fused_risks_each_meet_the_outcome(start_service, monkeypatch):
    def courses():
        found = [course for course in reports()["local"]["calibration"] if course["model"] == DEATH]
        return {course["version"].removeprefix(ICU_VERSION): course for course in found}

    monkeypatch.setattr(calibrations, "FRESH_SECONDS", 0)
    service, body = (
        start_service(silent=True, data_dir=Path("data").resolve()),
        hook(*stay(SHOCKED, hours=50)),
    )
    local, fused = calibration(DEATH, -1), fusion({"summary": Head(1.0, {}, 0.5, "words 1")}, ("summary",))
    service.cards(body)
    for made in (local, fused):
        store = activate(service, made)
        service.cards(body)
    assert work(service) == 1
    service.cards(body)
    imported("patient,died,discharged\np1,1,2026-03-05 10:00\n")

    names = ["", f" + calibration {local.version}", f" + fusion {fused.version}"]
    found = courses()
    assert list(found) == names
    assert {(c["stays"], c["known"], c["silent"]) for c in found.values()} == {(1, 1, 1)}
    shipped, *others = (course["periods"][0]["predicted"] for course in found.values())
    assert others == pytest.approx([expit(logit(shipped) + shift) for shift in (-1, 1)], abs=1e-3)
    assert [course["in_use"] for course in found.values()] == [False, True, True]

    for made in (local, fused):
        store.roll_back("local", made.model, NOW)
    service.cards(body)
    assert [name for name, course in courses().items() if course["in_use"]] == [""]
