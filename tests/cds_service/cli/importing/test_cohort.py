import gzip
import json

import pytest
from click.testing import CliRunner

from agents.core.context import Context
from agents.core.errors import CheckFailed
from agents.core.run import Run
from agents.tools.sql.similar import similar_patients
from cds_service.cli import importing
from cds_service.cohort import cohort_assets, cohort_file
from cds_service.configuration import load_settings
from fhir_adapter.codes import SNOMED
from tests.builders import bundle, chart_of, coded, observation, patient, resource


def write(folder, count):
    folder.mkdir(exist_ok=True)
    for n in range(count):
        own = {"subject": {"reference": f"Patient/secret{n}"}}
        code = coded(SNOMED, "44054006", f"secret display {n}") | {"text": "secret text"}
        resources = [
            patient(age=97, id=f"secret{n}", name=[{"family": "secret"}], identifier=[{"value": "secret"}]),
            observation("creatinine", 1.234567 + n, id=f"secret-o{n}", **own),
            resource("Condition", code=code, **own),
            resource("Condition", code=coded(SNOMED, "secret", "secret"), **own),
        ]
        (folder / f"secret{n}.json").write_text(json.dumps(bundle(*resources)))
    return folder


def run(*arguments):
    return CliRunner().invoke(importing.command, ["cohort", *map(str, arguments)], catch_exceptions=False)


def test_the_file_holds_no_id_name_date_text_value_or_great_age(tmp_path):
    assert json.loads(run(write(tmp_path / "in", 10), "--json").stdout)["patients"] == 10
    file = cohort_file(load_settings(None), None)
    text = gzip.decompress(file.path.read_bytes()).decode()
    assert not any(leak in text for leak in ("secret", "2026", "1929", "97", "234567"))
    assert {(member.age, member.conditions) for member in file.read().members} == {(90, ("SNOMED 44054006",))}
    assert (file.path.stat().st_mode & 0o077, list(file.path.parent.iterdir())) == (0, [file.path])


def test_a_running_service_sees_a_new_import_and_other_tenants_do_not(tmp_path):
    (tmp_path / "chartside.toml").write_text(
        '[[ehr]]\nname = "general"\nissuer = "https://ehr.example.org"\njwks_url = "https://ehr.example.org/k"\n'
    )
    settings = load_settings(None)
    local, general = (Context(assets=cohort_assets(settings, ehr)) for ehr in (None, settings.ehr[0]))
    assert not similar_patients.available(general)
    versions = set()
    for count in (10, 12):
        assert run(write(tmp_path / "in", count), "--ehr", "general").exit_code == 0
        asking = Run(chart_of(patient(age=95)), context=general)
        result = similar_patients(asking)
        assert (result.patients, result.counts[0].count) == (count, "not recorded")
        versions.add(asking.versions["cohort"])
    assert (len(versions), similar_patients.available(general)) == (2, True)
    assert not similar_patients.available(local)


def test_bad_files_and_too_few_patients_leave_the_earlier_cohort(tmp_path):
    run(folder := write(tmp_path / "in", 10))
    file = cohort_file(load_settings(None), None)
    before = file.version
    few = run(write(tmp_path / "few", 9))
    assert (few.exit_code, "at least 10 patients" in few.stderr) == (1, True)
    missing = run(write(folder, 11), tmp_path / "absent.json")
    assert (missing.exit_code, "--partial" in missing.stderr, file.version) == (1, True, before)
    assert run(folder, tmp_path / "absent.json", "--partial").exit_code == 1
    assert len(file.read().members) == 11


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "damaged"),
        (b"rubbish", "damaged"),
        (gzip.compress(b'{"format": 1}', mtime=0)[:-4], "damaged"),
        (gzip.compress(b'{"format": 2, "other": []}', mtime=0), "later version"),
    ],
    ids=["empty", "rubbish", "cut", "newer"],
)
def test_a_file_that_cannot_be_read_says_why(content, cause):
    file = cohort_file(load_settings(None), None)
    file.path.parent.mkdir(parents=True)
    file.path.write_bytes(content)
    with pytest.raises(CheckFailed, match=cause):
        file.read()
