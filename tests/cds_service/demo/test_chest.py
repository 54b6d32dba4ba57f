import json
import re
import signal
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest
from fhir.resources.R4B.bundle import Bundle
from msgspec.structs import replace

from cds_service.demo import chest, loading, transaction
from imaging.errors import BackendUnavailable
from tests.builders import NOW
from tests.cds_service.demo.running import CHARTSIDE, answering, in_a_terminal, run
from tests.service import ids


@pytest.fixture
def weights(tmp_path, monkeypatch):
    """The demo's weights folder, with the stand-in's encoder and none of torchxrayvision's weights."""
    from imaging.chest.weights import ENCODER_FILE, encoder_weights

    (folder := tmp_path / "weights").mkdir()
    try:
        (folder / ENCODER_FILE).symlink_to(encoder_weights(folder, download=True))
    except BackendUnavailable as error:
        pytest.skip(str(error))
    monkeypatch.setenv("CHARTSIDE_IMAGING__WEIGHTS_DIR", "weights")
    return folder


def set_operating_points(folder, points):
    """Give the site heads of its own, so that a test does not rest on what the shipped ones flag."""
    from imaging.chest.heads import Heads
    from imaging.chest.weights import HEADS_FILE, heads_path

    heads = Heads.load(heads_path(None))
    labels = {n: replace(label, operating_point=points.get(n, 1)) for n, label in heads.record.labels.items()}
    Heads(replace(heads.record, labels=labels), heads.weights, heads.usual, heads.bias).save(
        folder / HEADS_FILE
    )


def demo(*arguments):
    command = [CHARTSIDE, "demo", "--imaging", "--port", "0", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


@pytest.mark.imaging
@pytest.mark.server
def test_a_pending_card_becomes_the_stand_ins_card_and_the_steps_offered_work(weights):
    set_operating_points(weights, {"Effusion": 0.001})
    with in_a_terminal("--imaging") as (process, printed):
        unwrapped = " ".join(printed.split())
        assert re.search("Still working on the chest.*Using the stand-in.*model flags pleural", unwrapped)
        steps = re.findall(r"^  # .*\n  (.*?)\r", printed, re.MULTILINE)
        _, hook, audit, *_ = [subprocess.check_output(step, shell=True, text=True) for step in steps]
        (card,) = json.loads(hook)["cards"]
        assert (ids([card]), card["indicator"], "weak" in card["summary"]) == (["chest-xray"], "info", True)
        assert "chest_scores" in audit
        assert [path.read_bytes()[1:4] for path in Path().glob("*.png")] == [b"PNG", b"PNG"]
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0


@pytest.mark.imaging
@pytest.mark.server
def test_when_nothing_is_flagged_the_demo_says_so_and_never_says_normal(weights):
    set_operating_points(weights, {})
    done = demo()
    assert done.returncode == 0, done.stderr
    last = " ".join(done.stdout.rpartition("opened again")[2].split())
    assert re.search("No cards .* No card for Chest radiograph .* does not rule out disease", last)
    assert "normal" not in last


@pytest.mark.imaging
@pytest.mark.server
def test_with_no_model_at_all_the_demo_fails_and_says_what_to_fetch(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    done = demo("--json")
    assert (done.returncode, "encoder is missing" in done.stderr) == (1, True)
    assert ids(json.loads(done.stdout.splitlines()[-1])["cards"]) == ["incomplete"]


@pytest.mark.imaging
@pytest.mark.server
def test_the_radiograph_can_be_stored_twice_but_only_at_a_dicomweb_url(orthanc):
    for _ in range(2):
        loading.store(chest.radiograph(datetime.now(UTC)), orthanc)
    (tags,) = httpx.get(f"{orthanc}/studies/{chest.STUDY_UID}/metadata", trust_env=False).json()
    assert tags["00100020"]["Value"] == ["DEMO-1007"]
    with answering(lambda _: {"resourceType": "Bundle", "type": "transaction-response"}) as fhir:
        result = run("load", fhir, "--dicomweb", orthanc.removesuffix("/dicom-web"))
    assert (result.exit_code, "ends in /dicom-web" in result.stderr) == (1, True)
    assert ("demo-kidney" in result.stdout, "demo-chest" in result.stdout) == (True, False)


def test_without_the_sample_image_the_demo_says_what_to_install(monkeypatch):
    monkeypatch.setattr(chest, "find_spec", lambda _: None)
    result = run("--imaging")
    assert (result.exit_code, "make demo-imaging" in result.stderr) == (2, True)


def test_the_chest_patient_is_valid_fhir_and_her_request_starts_a_job(service):
    archive = "http://127.0.0.1:8042/dicom-web"
    Bundle.model_validate(transaction(chest.chest_sample(archive), NOW, "https://fhir.example.org"))
    body = json.loads(run("request", "chest", "--dicomweb", archive).stdout)
    service.now = datetime.now(UTC)
    assert ids(service.cards(body)) == ["pending"]
