import json
import struct
import zlib
from pathlib import Path

import pytest
from click.testing import CliRunner

from agents.risk.calibration import expit, logit
from agents.tools.radiographs import model_name
from cds_service.cli import main
from imaging.chest import LABELS
from imaging.chest.weights import DENSENET_FILE
from tests.calibrations import calibration, curve
from tests.cds_service.cli.calibrate.test_fits_and_versions import keep
from tests.imaging.radiographs import dicom, drawn_chest, encoder_file, picture, stored, write_densenet

pytestmark = pytest.mark.imaging


@pytest.fixture
def _encoder(tmp_path):
    encoder_file(tmp_path)


def image(*arguments, **files):
    for name, data in files.items():
        Path(name).write_bytes(data)
    return CliRunner().invoke(main, ["image", *files, *arguments], catch_exceptions=False)


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def bomb():
    png = picture(stored(drawn_chest(), 8))
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


@pytest.mark.usefixtures("_encoder")
def test_without_torchxrayvisions_weights_the_stand_in_takes_over_and_says_so():
    result = image("--json", a=dicom(), b=picture(stored(drawn_chest(), 16)))
    first, second = lines(result)
    assert result.exit_code == 0
    assert (first["file"], first["backend"], first["calibrated"], first["weak"]) == (
        "a",
        "stand-in",
        False,
        True,
    )
    assert tuple(first["scores"]) == LABELS
    assert second["scores"] == pytest.approx(first["scores"], abs=0.01)
    assert "weights are missing" in result.stderr
    assert "weak model" in result.stderr


@pytest.mark.usefixtures("_encoder")
def test_a_refusal_costs_only_its_own_file_and_the_text_never_says_normal():
    Path("study").mkdir()
    Path("study/1 [b]leg").write_bytes(dicom(BodyPartExamined="LEG"))
    Path("study/2").write_bytes(dicom())
    result = image("study")
    leg, chest = " ".join(result.stdout.split()).split("study/2")
    assert result.exit_code == 1
    assert "1 [b]leg Refused Body part is LEG, not chest." in leg
    assert "Scores are not probabilities. The stand-in is a weak model" in chest
    assert "normal" not in chest.replace("That does not make the chest normal", "")


@pytest.mark.usefixtures("_encoder")
def test_a_tenants_calibration_of_this_very_model_adds_probabilities_and_leaves_the_scores():
    def calibrated_for(base):
        keep(made := calibration("chest-xray", base=base, curves={"Effusion": curve(-1, 1)}))
        CliRunner().invoke(main, ["calibrate", "activate", made.version])
        return image("--json", a=dicom())

    other = calibrated_for("another model")
    [plain] = lines(other)
    assert ("probabilities" in plain, "is for another model" in other.stderr) == (False, True)
    [found] = lines(calibrated_for(model_name(plain["backend"], plain["version"])))
    assert (found["scores"], found["calibrated"], [*found["probabilities"]]) == (
        plain["scores"],
        False,
        ["Effusion"],
    )
    expected = expit(logit(plain["scores"]["Effusion"]) - 1)
    assert found["probabilities"]["Effusion"]["value"] == pytest.approx(expected, abs=1e-4)


def test_torchxrayvision_is_used_when_its_weights_are_there_and_heat_maps_are_written(tmp_path):
    write_densenet(tmp_path / "data" / "weights", [drawn_chest(224), drawn_chest(224, effusion=True) ** 2])
    result = image("--json", "--heat-maps", "maps", a=dicom())
    [found] = lines(result)
    assert (result.exit_code, result.stderr, found["backend"]) == (0, "", "torchxrayvision")
    assert list(found["heat_maps"]) == found["flagged"] != []
    assert all(Path(path).read_bytes().startswith(b"\x89PNG") for path in found["heat_maps"].values())


def test_a_backend_that_was_asked_for_by_name_has_no_stand_in():
    result = image("--json", "--backend", "torchxrayvision", a=dicom())
    assert (result.exit_code, result.stdout) == (2, "")
    assert DENSENET_FILE in result.stderr


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: dicom()[:50_000], "cut short"),
        (lambda: b"<html>Sign in</html>", "not a DICOM, PNG or JPEG"),
        (lambda: b"", "empty"),
        (bomb, "too many pixels"),
        (lambda: dicom(Rows=60_000, Columns=60_000), "too many for a radiograph"),
        (lambda: dicom(BodyPartExamined="LEG"), "Body part is LEG, not chest."),
        (lambda: dicom(Modality="CT"), "Modality is CT"),
        (lambda: picture(stored(1 - drawn_chest(), 8)), "does not look like a frontal chest"),
    ],
)
def test_what_is_not_a_chest_is_refused_before_any_model_is_loaded(make, reason):
    result = image("--json", a=make())
    [found] = lines(result)
    assert (result.exit_code, result.stderr, list(found)) == (1, "", ["file", "refused"])
    assert reason in found["refused"]


def test_a_missing_file_and_an_empty_folder_are_failures():
    assert "No such file" in lines(image("--json", "absent"))[0]["refused"]
    Path("empty").mkdir()
    result = image("empty")
    assert (result.exit_code, result.stderr) == (1, "Error: There is no file in that folder.\n")


@pytest.mark.usefixtures("_encoder")
def test_a_report_is_marked_as_machine_made_in_text_and_in_json():
    [line] = lines(image("--report", "--json", a=dicom()))
    flagged = {finding["label"] for finding in line["report"]["findings"] if finding["status"] == "flagged"}
    assert (line["report"]["machine_made"], flagged) == (True, set(line["flagged"]))
    assert image("--report", a=dicom()).stdout.startswith("MACHINE-MADE")
