import json

import pytest
from click.testing import CliRunner

from cds_service.cli import main
from tests.imaging.radiographs import dicom, drawn_chest, encoder_file, stored, write_dataset

pytestmark = pytest.mark.imaging


def chartside(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def test_heads_fitted_on_a_sites_images_replace_those_that_ship(tmp_path):
    encoder_file(tmp_path)
    (weights := tmp_path / "data" / "weights").mkdir(parents=True)
    chests, out = write_dataset(tmp_path / "chests"), weights / "chest-heads.npz"
    result = chartside("train", "chest", chests, "--folds", 3, "--out", out, "--json")
    record = json.loads(result.stdout)
    assert (result.exit_code, record["images"], record["patients"]) == (0, 18, 9)
    assert record["macro_auc"] > 0.9
    assert "too few examples: Mass" in result.stderr

    (tmp_path / "wet").write_bytes(dicom(stored(drawn_chest(effusion=True, seed=99))))
    (tmp_path / "dry").write_bytes(dicom(stored(drawn_chest(seed=99))))
    wet, dry = (json.loads(line) for line in chartside("image", "wet", "dry", "--json").stdout.splitlines())
    assert list(wet["scores"]) == wet["flagged"] == ["Effusion"]
    assert dry["scores"]["Effusion"] < 0.5 < wet["scores"]["Effusion"]


def test_too_few_patients_are_an_error_and_nothing_is_written(tmp_path):
    encoder_file(tmp_path)
    result = chartside("train", "chest", write_dataset(tmp_path / "chests", 4))
    assert result.exit_code == 1
    assert "4 folds need at least 8 patients, not 2" in result.stderr
    assert not list(tmp_path.glob("*.npz*"))


def test_a_folder_with_no_labels_says_so(tmp_path):
    result = chartside("train", "chest", tmp_path)
    assert result.exit_code == 1
    assert "labels.csv cannot be read" in result.stderr


def test_an_output_folder_that_is_missing_is_found_before_the_slow_part(tmp_path):
    result = chartside("train", "chest", tmp_path, "--out", "absent/heads.npz")
    assert result.exit_code == 2
    assert "There is no folder absent" in result.stderr
