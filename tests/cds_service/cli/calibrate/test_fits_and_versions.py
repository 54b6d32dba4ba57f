import json
import re
from pathlib import Path

import numpy as np
import pytest

from agents.risk import curves, recalibration
from cds_service.cli.calibrate import fits
from cds_service.cli.calibrate.versions import opened_calibrations
from cds_service.settings import Settings
from tests.builders import NOW, ago, blood_pressure, bundle, icu_encounter, observation, patient
from tests.calibrations import calibration, fusion
from tests.cds_service.test_cli import lines, run

STAYS = 50


def keep(*made):
    with opened_calibrations(Settings()) as store:
        for each in made:
            store.save("local", each, NOW)


def in_force():
    return [row["version"] for row in lines(run("calibrate", "list", "--json")) if row["active"]]


@pytest.fixture
def cohort(monkeypatch):
    """Patients with a low GCS mostly die, and so do those whose heart rate is odd, which no model knows."""
    monkeypatch.setattr(curves, "RESAMPLES", 100)
    random, rows, charts = np.random.default_rng(0), ["Patient;Died"], []
    for n in range(STAYS):
        at, low, odd = ago(hours=47), n % 2, n % 4 > 1
        resources = [
            icu_encounter(ago(hours=48)),
            observation("heart-rate", 80 + odd, at=at),
            observation("gcs", 4 if low else 15, at=at),
            blood_pressure(120, 70, at=at),
        ]
        own = (r | {"subject": {"reference": f"Patient/s{n}"}} for r in resources)
        charts.append(json.dumps(bundle(patient(id=f"s{n}"), *own)))
        rows.append(f"s{n};{'yes' if random.random() < 0.02 + 0.4 * low + 0.55 * odd else 'no'}")
    Path("stays.ndjson").write_text("\n".join(charts))
    Path("outcomes.csv").write_text("\r\n".join(rows), encoding="utf-16")
    return ("stays.ndjson", "--outcomes", "outcomes.csv", "--outcome", "icu-mortality")


@pytest.fixture
def small_will_do(monkeypatch):
    monkeypatch.setattr(curves.require_events, "__defaults__", (10, ""))
    monkeypatch.setattr(recalibration, "_LEAST_AT_AN_HOUR", 10)
    monkeypatch.setattr(fits, "HOURS", (24, 48))
    monkeypatch.setattr(recalibration, "HOURS", (24, 48))


def test_too_few_events_are_refused_before_any_model_is_asked_and_nothing_is_stored(cohort, llm, monkeypatch):
    llm.use(monkeypatch)
    result = run("calibrate", "agent", "zero-shot", *cohort, "--activate")
    assert (result.exit_code, llm.requests, run("calibrate", "list").stdout) == (1, [], "")
    assert re.search(r"\d\d patients had it and \d\d did not. At least 100 of each", result.stderr)


def test_a_fit_shows_before_and_after_and_changes_nothing_until_it_is_activated(cohort, small_will_do):
    result = run("calibrate", "icu", *cohort)
    assert (result.exit_code, in_force()) == (0, [])
    assert re.search(r"Hour 48 .* before .*\n +after ", result.stdout)
    [version] = re.findall(r"calibrate activate (\w+)", result.stdout)
    assert run("calibrate", "activate", version[:6]).exit_code == 0
    [shown] = lines(run("calibrate", "show", version, "--json"))
    assert (shown["active"], shown["patients"], shown["verdict"]) == (True, STAYS, "better")


def test_an_agent_is_asked_once_however_often_it_is_fitted(cohort, small_will_do, llm, monkeypatch):
    llm.use(monkeypatch)
    llm.script(lambda request: json.dumps({"chance_of_yes": 0.99 if "HR=81" in str(request) else 0.9}))
    first, again = (lines(run("calibrate", "agent", "zero-shot", *cohort, "--json"))[0] for _ in range(2))
    assert (first["version"], len(llm.requests)) == (again["version"], STAYS)
    alone = first["comparisons"][-1]
    assert (alone["group"], alone["gain"]["low"] > 0) == ("zero-shot alone", True)
    assert first["combiners"][0]["gain"]["value"] > 0


def test_what_did_worse_needs_force_and_no_force_activates_an_unearned_fusion_or_a_stale_version():
    worse, stale = calibration("long-stay", verdict="worse"), calibration("long-stay", base="older")
    keep(worse, stale, unearned := fusion({}, doubtful=[("zero-shot",)]))
    assert "did worse" in run("calibrate", "activate", worse.version).stderr
    assert "Nothing overrides" in run("calibrate", "activate", unearned.version, "--force").stderr
    assert "Fit it again" in run("calibrate", "activate", stale.version, "--force").stderr
    assert in_force() == []
    run("calibrate", "activate", worse.version, "--force")
    assert in_force() == [worse.version]


def test_rolling_back_walks_back_to_the_shipped_model_and_no_further():
    keep(*(made := [calibration("long-stay", shift) for shift in (1, 2)]))
    for each in (*made, made[1]):
        run("calibrate", "activate", each.version)
    codes = [run("calibrate", "rollback", "long-stay").exit_code for _ in range(3)]
    history = [use["version"] for use in lines(run("calibrate", "list", "--history", "--json"))]
    assert (codes, history) == ([0, 0, 1], [made[0].version, made[1].version, made[0].version, "shipped"])


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (("activate", "abcdef"), 1, "no version 'abcdef'"),
        (("fusion", ".", "--with", "sumary"), 2, "Did you mean 'summary'?"),
        (("agent", "debate", "."), 2, "No language model is configured"),
        (("agent", "few-shot", "."), 2, "other patients' charts"),
        (("icu", "."), 1, "Name the table of outcomes with --outcomes"),
        (("chest", "."), 1, "labels.csv"),
    ],
)
def test_bad_input_is_named(arguments, status, cause):
    result = run("calibrate", *arguments)
    assert (result.exit_code, cause in result.stderr) == (status, True)
