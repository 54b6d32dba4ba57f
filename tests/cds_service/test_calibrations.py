"""From the store to the card: activation, roll-back, fusion in the slow lane, and replay."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, logit
from sqlalchemy import update

from agents.core.context import Context
from agents.core.run import Request
from agents.pipelines.catalogue import pipeline
from agents.pipelines.fusion.sources import ENCODER, Encoder, agent_version
from agents.risk.calibration import CALIBRATIONS, Head, Held
from agents.risk.heads import word_features
from agents.tools.cognition.risk import MODEL as DEMENTIA
from cds_service import calibrations
from cds_service.database_access import DatabaseAccess
from cds_service.jobs.runner import Runner
from cds_service.replay import CannotReplay, replay
from cds_service.settings import Settings
from cds_service.store import schema
from cds_service.store.calibrations import CalibrationStore
from tests.agents.pipelines.checks.test_chest_xray import NEW, Reader
from tests.agents.pipelines.checks.test_icu_risk import SHOCKED, WELL, stay
from tests.builders import NOW, ago, bundle, chart_of, condition, findings, observation, patient, why_not
from tests.calibrations import calibration, curve, fusion
from tests.cds_service.test_cli import AT, lines, run
from tests.radiographs import imaging_study
from tests.servers.scripted_llm import call, raw
from tests.service import Client, about, hook, ids
from tests.workups import answer

DEATH = "icu-mortality"
SICK, QUIET = stay(SHOCKED, hours=30), stay(WELL, hours=50)


@pytest.fixture(autouse=True)
def no_delay(monkeypatch):
    monkeypatch.setattr(calibrations, "FRESH_SECONDS", 0)


def activate(service, made, tenant="local"):
    store = CalibrationStore(service.store.database)
    store.save(tenant, made, NOW)
    store.activate(tenant, made.model, made.version, NOW)
    return store


def card_of(cards, id=DEATH):
    [card] = (card for card in cards if about(card)["id"] == id)
    return card


def stored(service, card):
    return service.store.runs.load("local", about(card)["trajectory"]).assessment


def replayed(service, card):
    return replay(stored(service, card), service.runtime.settings, "local").differences


def work(service):
    runner = Runner(service.runtime.settings, service.store, lambda: service.now)
    return len([runner.run(job) for job in service.store.jobs.due(["agents"], service.now, 9)])


def held(name, resources, *made, **assets):
    context = Context(assets={CALIBRATIONS.name: Held(*made), **assets})
    return pipeline(name)(chart_of(*resources), Request(), context)


def test_a_running_service_follows_each_change_and_every_run_replays_as_it_was(start_service, database_url):
    if "postgresql" in database_url:
        Path("chartside.toml").write_text(f'database_url = "{database_url}"')
        run("db", "upgrade")
    service, first, second = (
        start_service(database_url=database_url),
        *(calibration(DEATH, x) for x in (-1, 1)),
    )
    cards = [card_of(service.cards(hook(*SICK)))]
    for made in (first, second):
        store = activate(service, made)
        cards.append(card_of(service.cards(hook(*SICK))))
    for expected in (first.version, None):
        assert store.roll_back("local", DEATH, NOW) == expected
        cards.append(card_of(service.cards(hook(*SICK))))
    shipped = logit(about(cards[0])["probability"])
    assert [about(c)["probability"] for c in cards] == pytest.approx(
        [expit(shipped + shift) for shift in (0, -1, 1, -1, 0)], abs=1e-4
    )
    assert "base rate 29%" in cards[1]["summary"]
    assert f"Recalibrated at this site on 1,200 patients (version {first.version})" in cards[1][
        "detail"
    ].replace("\\", "")
    assert ["never saw anyone" in card["detail"] for card in cards[:2]] == [True, False]
    assert stored(service, cards[2]).result.versions[f"calibration:{DEATH}"] == second.version
    activate(service, calibration(DEATH, 3))
    assert [replayed(service, card) for card in cards[:3]] == [[], [], []]


def test_the_interval_takes_in_the_calibrations_own_uncertainty_and_the_severity_follows():
    before, same, after = (
        findings(held("review", SICK, *made), DEATH)[0]
        for made in ([], [calibration(DEATH, 0)], [calibration(DEATH, -6)])
    )
    assert same.probability.low < before.probability.low < before.probability.high < same.probability.high
    assert (before.severity, after.severity) == ("warning", "none")


def test_one_tenants_calibration_is_not_anothers(start_service, tmp_path):
    clients = [Client(tmp_path, name, f"https://{name}.example.org") for name in ("north", "south")]
    service = start_service(ehr=[client.entry() for client in clients])
    activate(service, calibration(DEATH), "north")
    labels = [card_of(service.cards(hook(*SICK), client=client))["source"]["label"] for client in clients]
    assert [label.endswith("recalibrated here") for label in labels] == [True, False]


def test_the_database_is_asked_at_most_once_in_a_while_and_is_never_created(service, monkeypatch, tmp_path):
    monkeypatch.setattr(calibrations, "FRESH_SECONDS", 2)
    site = calibrations.SiteCalibrations(
        DatabaseAccess(service.runtime.settings), "local", clock=iter((0, 1, 2)).__next__
    )
    assert site.in_force() == {}
    activate(service, made := calibration(DEATH))
    assert (site.in_force(), site.in_force()) == ({}, {DEATH: made.version})
    monkeypatch.setenv("CHARTSIDE_DATA_DIR", str(tmp_path / "none"))
    assert calibrations.SiteCalibrations(DatabaseAccess(Settings()), "local").in_force() == {}
    assert not (tmp_path / "none").exists()


def test_a_calibration_of_another_version_of_the_model_is_not_applied_and_the_card_says_so(service):
    shipped = card_of(service.cards(hook(*SICK)))
    activate(service, calibration(DEATH, base="older"))
    card = card_of(service.cards(hook(*SICK)))
    assert (card["summary"], replayed(service, card)) == (shipped["summary"], [])
    assert "its calibration here was for another version" in card["detail"]


def test_a_damaged_calibration_fails_aloud_and_does_not_fall_back(service):
    activate(service, calibration(DEATH))
    card = card_of(service.cards(hook(*SICK)))
    activate(service, calibration(DEATH, 2))
    with service.store.database.writing() as connection:
        connection.execute(update(schema.calibrations).values(body=b"?"))
    cards = service.cards(hook(*SICK))
    assert DEATH not in ids(cards)
    assert "calibration could not be read" in card_of(cards, "incomplete")["detail"]
    with pytest.raises(CannotReplay, match="cannot be read"):
        replayed(service, card)


def test_assess_applies_an_ehrs_calibration_and_its_run_replays(service, tmp_path):
    client = Client(tmp_path)
    Path("chartside.toml").write_text(
        f'[[ehr]]\nname="general"\nissuer="{client.issuer}"\njwks_file="general.jwks"'
    )
    Path("chart.json").write_text(json.dumps(bundle(*SICK)))
    activate(service, calibration(DEATH), "general")
    [result] = lines(run("assess", "chart.json", *AT, "--ehr", "general", "--json"))
    assert "recalibrated here" in next(f for f in result["findings"] if f["id"] == DEATH)["guideline"]
    assert run("audit", "replay", result["trajectory"]).exit_code == 0


def test_a_recalibrated_dementia_risk_drops_the_figure_that_was_not_refitted():
    chart = [patient(84), observation("72106-8", 24, "{score}", at=ago(days=9))]
    made = calibration(DEMENTIA.name, base=DEMENTIA.load().version, curves={DEMENTIA.name: curve(-1, 1)})
    before, after = (findings(held("review", chart, *given), DEMENTIA.name)[0] for given in ([], [made]))
    assert logit(after.probability.value) == pytest.approx(logit(before.probability.value) - 1, abs=0.01)
    assert ["Allowing for death" in " ".join(f.notes) for f in (before, after)] == [True, False]
    assert ("base rate 30%" in after.summary, after.notes[0][:25]) == (True, "Recalibrated at this site")


@pytest.mark.parametrize(("base", "applied"), [("torchxrayvision abc", True), ("stand-in abc", False)])
def test_only_a_calibrated_chest_label_of_the_same_model_gets_a_probability(base, applied):
    made = calibration("chest-xray", base=base, curves={"Effusion": curve(-1, 1, variance=0.01)})
    [found] = held("chest", [NEW], made, **{"chest-reader": Reader(new=["Effusion", "Mass"])}).findings
    [line] = [e.text for e in found.evidence if "probability" in e.text] or [""]
    assert ("probability 47% (95% interval 43% to 52%; base rate 30%)" in line) == applied
    assert ("Recalibrated at this site" in found.notes[0]) == applied


def test_a_workup_that_quoted_a_recalibrated_risk_replays_after_a_roll_back(start_service, llm):
    llm.script(call("rule_findings"), answer())
    service = start_service(llm=llm.settings())
    store = activate(service, calibration(DEATH))
    service.cards(hook(*SICK, observation("potassium", 7.1)))
    assert (work(service), "base rate 29%" in str(llm.requests[1])) == (1, True)
    store.roll_back("local", DEATH, NOW)
    workup = service.store.runs.load("local", service.store.runs.latest("local", 1)[0].id).assessment
    assert workup.result.versions[f"calibration:{DEATH}"] == calibration(DEATH).version
    assert (workup.pipeline, replay(workup, service.runtime.settings, "local").differences) == ("workup", [])


def test_a_chest_job_is_for_one_calibration():
    made = calibration("chest-xray", curves={})
    request = pipeline("chest").request(chart_of(NEW), Context(assets={CALIBRATIONS.name: Held(made)}), ())
    assert request.calibrations == {"chest-xray": made.version}


@pytest.fixture
def agent_service(start_service, llm):
    llm.script('{"answer": "yes", "chance_of_yes": 0.99}')
    return start_service(llm=llm.settings(), findings={"workup": {"mode": "off"}})


def agent_head(service):
    return Head(0.0, {"score": 0.5}, 0.1, agent_version(service.runtime.tenants[0].context))


def test_an_agent_that_earned_it_reaches_the_card_through_its_calibrator_and_the_slow_lane(
    agent_service, llm
):
    service = agent_service
    store = activate(service, fusion({"zero-shot": agent_head(service)}, ("zero-shot",)))
    [pending] = service.cards(hook(*QUIET))
    assert (pending["summary"], llm.requests) == ("Still working on the combined ICU risk check", [])
    shipped = findings(stored(service, pending).result, DEATH)[0].probability.value
    assert work(service) == 1
    service.wait(hours=3)
    later = hook(*QUIET, observation("heart-rate", 80, at=ago(service.now, hours=1)))
    [card] = service.cards(later)
    expected = expit(logit(shipped) + 0.5 * logit(0.99) - logit(0.1))
    assert about(card)["probability"] == pytest.approx(expected, abs=1e-3)
    assert "Combines the ICU model with the language model" in card["detail"]
    assert (work(service), replayed(service, card), len(llm.requests)) == (0, [], 1)
    newest = service.store.runs.load("local", service.store.runs.latest("local", 1)[0].id).assessment
    assert (len(findings(newest.result, DEATH)), replay(newest, service.runtime.settings, "local")[1]) == (
        1,
        [],
    )
    store.roll_back("local", f"fusion:{DEATH}", NOW)
    assert (service.cards(later), replayed(service, card)) == ([], [])


def test_an_agent_that_did_not_earn_it_is_never_asked_even_if_its_fusion_is_in_force(agent_service, llm):
    service = agent_service
    activate(service, fusion({"zero-shot": agent_head(service)}, doubtful=[("zero-shot",)]))
    service.cards(hook(*QUIET))
    work(service)
    assert (service.cards(hook(*QUIET)), llm.requests) == ([], [])


@pytest.mark.parametrize("trouble", ["unparsable", "down", "another model"])
def test_when_the_agent_fails_the_icu_models_card_stands_and_the_failure_is_told(agent_service, llm, trouble):
    service, resources = agent_service, stay(SHOCKED, hours=50)
    shipped = card_of(service.cards(hook(*resources)))
    head = Head(0.0, {"score": 0.5}, 0.1, "older") if trouble == "another model" else agent_head(service)
    llm.script({"unparsable": "Hard to say.", "down": raw(400)}.get(trouble, '{"chance_of_yes": 0.01}'))
    activate(service, fusion({"zero-shot": head}, ("zero-shot",)))
    service.cards(hook(*resources))
    work(service)
    cards = service.cards(hook(*resources))
    assert card_of(cards)["summary"] == shipped["summary"]
    assert "own estimate stands" in card_of(cards, "incomplete")["detail"]


def test_before_hour_48_or_with_no_fusion_nothing_is_queued_or_said(service):
    activate(service, fusion({"image": Head(0, {}, 0.1)}, ("image",)))
    card = card_of(service.cards(hook(*SICK)))
    left = {item.id for item in stored(service, card).result.not_assessed}
    assert (work(service), left & {DEATH, "long-stay", "fusion"}) == (0, set())


def test_text_and_image_are_fused_as_far_as_they_were_there_by_hour_48():
    [word] = word_features("cirrhosis")
    heads = {
        "summary": Head(-2.1972, {word: 8.0}, 0.1, "words 1"),
        "image": Head(-2.1972, {"Edema": 2.0}, 0.1, "torchxrayvision abc"),
    }
    made, reader = fusion(heads, ("image",), ("summary",), ("image", "summary")), Reader(new=["Edema"])

    def drivers(recorded, taken):
        known = condition("19943007", recordedDate=ago(hours=recorded)) | {"code": {"text": "Cirrhosis"}}
        resources = [*QUIET, known, imaging_study("1.2", ago(hours=taken), id="new")]
        [found] = held("fusion", resources, made, **{"chest-reader": reader}).findings
        return {driver.text for driver in found.drivers} - {"Age 70"}, " ".join(found.notes)

    assert drivers(recorded=900, taken=10)[0] == {"History on admission", "Chest radiograph"}
    late, notes = drivers(recorded=20, taken=1)
    assert (late, "No chest radiograph in the first 48 h." in notes) == (set(), True)


def test_text_can_be_read_by_the_sites_embedding_model_and_by_no_other():
    def embed(text):
        return np.array(["Age: 70" in text, 0.0])

    def fused(name):
        embed.name = name
        made = fusion({"summary:encoder": Head(-2.1972, {"0": 1.0}, 0.1, "first")}, ("summary:encoder",))
        return held("fusion", QUIET, made, **{ENCODER.name: Encoder(lambda: embed)})

    assert ("History on admission", 1.0) in [(d.text, d.effect) for d in fused("first").findings[0].drivers]
    assert "has changed since the fit" in why_not(fused("second"), DEATH)
