import subprocess
import sys

import numpy as np
import pytest

import imaging.chest
from agents.core.context import Context
from agents.core.errors import CheckFailed, NotApplicable, TryLater
from agents.pipelines.catalogue import pipeline
from agents.tools.radiographs import has_archive
from cds_service.chest_reader import slow_assets
from cds_service.settings import Ehr, Settings
from imaging.chest.reading import Output
from imaging.errors import BackendUnavailable
from imaging.header import read_header
from tests.builders import ago, chart_of, patient
from tests.imaging.radiographs import dicom, drawn_chest, stored
from tests.radiographs import (
    MRN,
    chest_dicom,
    endpoint,
    generated_weights,
    imaging_study,
    patient_with_mrn,
    store,
    study_resources,
)
from tests.servers.scripted_dicomweb import MULTIPART, multipart

STUDY = "2.25.7"
PACS = "https://pacs.example.org/dicom-web"


class Brightness:
    """A backend whose one score is how bright the image is."""

    version, weak, operating_points = "1", False, {"Effusion": 0.1}

    def __init__(self, name):
        self.name = name

    def field(self, image):
        return image

    def run(self, fields):
        return Output(np.array([[f.mean()] for f in fields]), np.ones((len(fields), 1, 7, 7), np.float32))


@pytest.fixture
def loads(monkeypatch):
    """The names of the backends that were asked for. Only the stand-in loads if "missing" is in it."""
    asked = []

    def load_backend(name, *_, **__):
        asked.append(name)
        if "missing" in asked and name != "stand-in":
            raise BackendUnavailable("Save the weights in /weights.")
        return Brightness(name)

    monkeypatch.setattr(imaging.chest, "load_backend", load_backend)
    return asked


def reader(*urls, token_env=None, local=False, **imaging):
    servers = [{"url": url, "token_env": token_env} for url in urls]
    ehr = Ehr(name="general", issuer="ehr", jwks_file="keys.json", dicomweb_servers=servers)
    return slow_assets(Settings(imaging={"download": False} | imaging), None if local else ehr)[
        "chest-reader"
    ]


def study_on(*urls, series_url=None):
    endpoints = [endpoint(url) for url in (*urls, *filter(None, [series_url]))]
    links = [{"reference": f"Endpoint/{e['id']}"} for e in endpoints]
    series = [{"uid": "2.25.8", "endpoint": links[-1:]}] if series_url else None
    return chart_of(imaging_study(STUDY, endpoint=links[: len(urls)], series=series), *endpoints).studies[0]


def drawn(patient_id=MRN, **tags):
    return chest_dicom(patient_id, study_uid=STUDY, real=False, **tags)


def read(archive, *files, who=None, using=None):
    archive.files += files
    person = chart_of(who or patient_with_mrn()).patient
    return (using or reader(archive.url)).read(study_on(archive.url), person)[0]


@pytest.mark.parametrize(
    ("address", "reached"),
    [
        (PACS, True),
        ("HTTPS://PACS.example.org:443/dicom-web/", True),
        (f"{PACS}/studies/{STUDY}", True),
        (f"{PACS}/../admin", False),
        (f"{PACS}-other", False),
        ("http://pacs.example.org/dicom-web", False),
        ("https://pacs.example.org.example.com/dicom-web", False),
        ("https://pacs.example.org@example.com/dicom-web", False),
        ("http://127.0.0.1:8042/dicom-web", False),
        ("http://[broken", False),
    ],
)
def test_only_a_listed_archive_is_within_reach(address, reached):
    assert reader(PACS).reaches(study_on(address)) is reached


def test_a_study_with_no_endpoint_is_looked_for_only_where_there_is_one_archive():
    assert reader(PACS).reaches(study_on())
    assert not any(r.reaches(study_on()) for r in (reader(), reader(PACS, PACS + "2"), reader(local=True)))


def test_the_local_tenant_reaches_loopback_and_nothing_else():
    assert reader(local=True).reaches(study_on("http://127.0.0.1:8042/dicom-web"))
    assert not reader(local=True).reaches(study_on(PACS))


def test_the_version_changes_with_whatever_changes_a_result():
    variants = [
        reader(PACS),
        reader(PACS + "2"),
        reader(local=True),
        reader(PACS, backend="stand-in"),
        reader(PACS, allow_stand_in=True),
        reader(PACS, weights_sha256="a" * 64),
        reader(PACS, weights_dir="elsewhere"),
    ]
    assert len({variant.version for variant in variants}) == len(variants)
    assert reader(PACS).version == variants[0].version


@pytest.mark.service
def test_the_web_process_imports_neither_torch_nor_pydicom():
    code = """
import sys
from agents.core.context import Context
from agents.pipelines.warming import load_assets
from cds_service.chest_reader import slow_assets
from cds_service.settings import Settings
assets = slow_assets(Settings(imaging={"allow_stand_in": True, "download": False}), None)
load_assets(Context(assets=assets))
assert assets["chest-reader"].version
print({"torch", "pydicom"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.imaging
@pytest.mark.usefixtures("loads")
class TestReading:
    def test_the_series_endpoint_is_preferred(self, archive, other_archive):
        archive.files = [drawn(SeriesInstanceUID="2.25.8")]
        study = study_on(other_archive.url, series_url=archive.url)
        scores, pictures = reader(archive.url, other_archive.url).read(
            study, chart_of(patient_with_mrn()).patient
        )
        assert scores.flagged == list(pictures.heat_maps) == ["Effusion"]
        assert other_archive.requests == []

    def test_the_sites_token_is_sent(self, archive, monkeypatch):
        monkeypatch.setenv("PACS_TOKEN", "s3cret\n")
        read(archive, drawn(), using=reader(archive.url, token_env="PACS_TOKEN"))
        assert {headers["Authorization"] for _, headers in archive.requests} == {"Bearer s3cret"}

    def test_a_missing_token_tells_the_operator_which_variable_to_set(self, archive, caplog):
        with pytest.raises(CheckFailed, match="no credentials"):
            read(archive, drawn(), using=reader(archive.url, token_env="UNSET_PACS_TOKEN"))
        assert "UNSET_PACS_TOKEN" in caplog.text
        assert archive.requests == []

    def test_only_the_latest_frontal_is_fetched(self, archive):
        views = {"080000": "AP", "090000": "AP", "091000": "LL", "092000": None}
        files = [drawn(AcquisitionDateTime=f"20260301{at}", ViewPosition=view) for at, view in views.items()]
        assert read(archive, *files).instance_uid == read_header(files[1]).instance_uid
        assert len(archive.requests) == 2

    @pytest.mark.parametrize(
        ("tags", "reason"),
        [
            ({"BodyPartExamined": "LEG"}, "LEG, not chest"),
            ({"Modality": "CT"}, "CT"),
            ({"ViewPosition": "LL"}, "not frontal"),
            ({"PatientAge": "009Y"}, "under 18"),
        ],
    )
    def test_what_the_tags_rule_out_does_not_apply_and_is_not_fetched(self, archive, loads, tags, reason):
        with pytest.raises(NotApplicable, match=reason):
            read(archive, drawn(**tags))
        assert (len(archive.requests), loads) == (1, [])

    @pytest.mark.parametrize("kind", ["noise", "colour", "frames"])
    def test_what_the_pixels_rule_out_does_not_apply(self, archive, kind):
        noise = np.random.default_rng(0).integers(0, 255, (256, 256, 3), np.uint8)
        options = {
            "noise": {"pixels": noise[..., 0].copy(), "bits": 8},
            "colour": {"pixels": noise, "bits": 8, "photometric": "RGB"},
            "frames": {"pixels": np.stack([stored(drawn_chest())] * 2)},
        }
        with pytest.raises(NotApplicable):
            read(archive, dicom(**options[kind], PatientID=MRN, StudyInstanceUID=STUDY))

    @pytest.mark.parametrize(
        ("patient_id", "who", "reason"),
        [
            ("MRN-2002", patient_with_mrn(), "not one of this patient's"),
            ("p1", patient_with_mrn(), "not one of this patient's"),
            (None, patient_with_mrn(), "cannot be matched"),
            (MRN, patient(), "cannot be matched"),
        ],
    )
    def test_an_image_that_is_not_shown_to_be_this_patients_fails(
        self, archive, caplog, patient_id, who, reason
    ):
        with pytest.raises(CheckFailed, match=reason) as failure:
            read(archive, drawn(patient_id), who=who)
        assert "MRN" not in caplog.text + str(failure.value)

    @pytest.mark.parametrize(
        ("sent", "reason"),
        [
            (lambda: drawn("MRN-2002"), "not one of this patient's"),
            (lambda: chest_dicom(real=False), "another study"),
            (lambda: drawn()[:20_000], "cut short"),
            (lambda: b"<html>Sign in</html>", "not a DICOM file"),
        ],
    )
    def test_the_file_is_checked_whatever_the_listing_said(self, archive, caplog, sent, reason):
        answer = 200, {"Content-Type": MULTIPART}, multipart(sent())
        archive.script = lambda request: None if "metadata" in request.path else answer
        with pytest.raises(CheckFailed, match=reason):
            read(archive, drawn())
        assert reason in caplog.text
        assert STUDY not in caplog.text

    def test_a_damaged_image_is_counted_when_an_earlier_one_is_read(self, archive):
        early, late = (drawn(AcquisitionDateTime=f"202603010{hour}") for hour in (1, 2))
        scores = read(archive, early, late[:20_000])
        assert (scores.instance_uid, scores.unreadable) == (read_header(early).instance_uid, 1)

    @pytest.mark.parametrize(("status", "error"), [(401, CheckFailed), (404, CheckFailed), (503, TryLater)])
    def test_only_an_archive_that_is_down_is_tried_again(self, archive, caplog, status, error):
        archive.script = lambda request: (status, {}, b"")
        with pytest.raises(error):
            read(archive)
        assert f"{archive.url}: HTTP {status}" in caplog.text

    def test_the_backend_is_loaded_once_for_all_tenants(self, archive, loads):
        read(archive, drawn())
        read(archive, using=reader(local=True))
        assert loads == ["torchxrayvision"]

    def test_the_stand_in_takes_over_only_where_it_is_allowed(self, archive, loads, caplog):
        assert read(archive, drawn(), using=reader(archive.url, allow_stand_in=True)).backend != "stand-in"
        loads.append("missing")
        with pytest.raises(CheckFailed, match="model is not available") as failure:
            read(archive)
        assert "/weights" in caplog.text
        assert "/weights" not in str(failure.value)
        allowed = reader(archive.url, allow_stand_in=True, weights_dir="empty")
        assert read(archive, using=allowed).backend == "stand-in"


@pytest.mark.imaging
@pytest.mark.server
def test_two_studies_on_orthanc_become_a_finding_with_heat_maps(orthanc, tmp_path):
    new, old = chest_dicom(), chest_dicom(real=False)
    store(orthanc, new, old)
    studies = [*study_resources(new, url=orthanc), *study_resources(old, url=orthanc, at=ago(days=40))]
    context = Context(assets=slow_assets(Settings(imaging=generated_weights(tmp_path)), None))
    chart, _ = pipeline("chest").inputs(chart_of(patient_with_mrn(), *studies), context)
    result = pipeline("chest")(chart, context=context)
    [finding] = result.findings
    assert finding.summary.startswith("Chest radiograph of 1 Mar 2026: model flags")
    assert "the study of 20 Jan 2026" in finding.evidence[0].text
    assert "torchxrayvision" in finding.notes[0]
    assert len(result.images) > 1
    assert all(png.startswith(b"\x89PNG") for png in result.images.values())


def test_an_ehr_that_lists_no_archive_has_none():
    found = [
        has_archive(Context(assets={"chest-reader": r})) for r in (reader(), reader(PACS), reader(local=True))
    ]
    assert found == [False, True, True]


def test_a_worker_without_the_imaging_extra_says_what_to_install(archive, monkeypatch):
    monkeypatch.setattr("imaging.extra.find_spec", lambda name: None)
    with pytest.raises(CheckFailed, match="`imaging` extra"):
        read(archive)
    assert archive.requests == []
