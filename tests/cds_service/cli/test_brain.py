import json
from pathlib import Path

from click.testing import CliRunner

from cds_service.cli.brain import command
from tests.brains import aseg

NORMS = """
[[findings.brain-volume.thresholds.norms]]
measure = "brain"
sex = "female"
ages = [70, 79]
mean = 81
sd = 2
"""


def brain(*arguments, **files):
    for name, text in files.items():
        Path(name).write_text(text)
    return CliRunner().invoke(command, [*files, *arguments], catch_exceptions=False)


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_volumes_are_printed_and_the_lack_of_norms_is_explained():
    result = brain("--age", "72", a=aseg())
    assert result.exit_code == 0
    assert "Hippocampi 8.2 mL, 0.55% of intracranial volume" in result.stdout
    assert "no norms in findings.brain-volume.thresholds" in result.stdout


def test_z_scores_come_from_the_norms_in_the_settings():
    Path("chartside.toml").write_text(NORMS)
    [result] = lines(brain("--age", "72", "--sex", "Female", "--json", a=aseg()))
    assert result["brain"] == {"ml": 1125, "percent_of_icv": 75, "z": -3}
    assert result["flagged"] == ["whole brain small for age (z -3.0)"]
    assert "no norm fits" in brain("--age", "72", a=aseg()).stdout


def test_a_bad_file_is_refused_and_the_others_are_done():
    result = brain("missing", "--json", a=aseg()[:-60], b=aseg())
    assert result.exit_code == 1
    assert ["refused" in line for line in lines(result)] == [True, False, True]


def test_dates_give_the_yearly_change_whatever_the_order_of_the_files():
    dates = ["--date", "2026-01-01", "--date", "2024-01-01"]
    new, old = lines(brain(*dates, "--json", new=aseg(left=3600, right=3780), old=aseg()))
    assert round(new["hippocampus"]["percent_a_year"], 1) == -5
    assert "percent_a_year" not in old["hippocampus"]
    assert brain(*dates, a=aseg()).exit_code == 2


def test_two_scans_of_one_day_are_told_why_they_have_no_yearly_change():
    result = brain("--date", "2026-01-01", "--date", "2026-01-01", a=aseg(), b=aseg())
    assert "No yearly change is given" in result.stdout
