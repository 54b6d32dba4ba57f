import gzip
import json
from datetime import timedelta

import pytest
from fhir.resources.R4B.bundle import Bundle

from fhir_adapter.importers.eicu import read_stays
from fhir_adapter.importers.stays import ADMISSION, BadDataset, Outcome, bundle_of
from fhir_adapter.reader import read_chart

pyarrow = pytest.importorskip("pyarrow", reason="pip install '.[datasets]'")
parquet = pytest.importorskip("pyarrow.parquet")

PATIENTS = """patientunitstayid,uniquepid,gender,age,hospitaldischargestatus,admissionheight,admissionweight,\
hospitaldischargeoffset,unitdischargeoffset
7,002-1,Female,> 89,Expired,160,,14400,6000
8,002-2,Male,50,Alive,,,100,100
"""
EXAMS = """patientunitstayid,physicalexamoffset,physicalexampath
7,20,notes/Neurologic/GCS/Eyes Score/3
7,20,notes/Neurologic/GCS/Verbal Score/4
7,20,notes/Neurologic/GCS/Motor Score/6
7,20,notes/Neurologic/GCS/Score/scored
7,600,notes/Neurologic/GCS/9
7,4000,notes/Neurologic/GCS/3
"""


@pytest.fixture
def source(tmp_path):
    (tmp_path / "patient.csv.gz").write_bytes(gzip.compress(PATIENTS.encode()))
    (tmp_path / "physicalExam.csv").write_text(EXAMS)
    times = [timedelta(hours=hour) for hour in (0, 47, 48)]
    hourly = {"stay_id": [7] * 3, "time": times, "hr": [80.0, 90.0, 150.0], "crea": [None, 2.1, None]}
    parquet.write_table(pyarrow.table(hourly), tmp_path / "hourly.parquet")
    return tmp_path


def test_a_stay_holds_its_first_48_hours_each_dated_when_it_was_over(source):
    (stay,) = read_stays(source)
    Bundle.model_validate(bundle_of(stay))
    chart = read_chart(json.dumps(bundle_of(stay)).encode(), "latest")
    rates = [((m.time - ADMISSION) / timedelta(hours=1), m.value) for m in chart.results("heart-rate")]
    assert rates == [(1, 80), (48, 90)]
    assert [m.value for m in chart.results("gcs")] == [13, 9]
    assert (int(chart.age()), chart.latest("creatinine").value, chart.encounters[0].end) == (90, 2.1, None)
    assert stay.outcome == Outcome("7", "002-1", "", True, 10, 10, 100)


@pytest.mark.parametrize("name", ["hourly.parquet", "patient.csv.gz"])
def test_a_missing_file_is_named(source, name):
    (source / name).unlink()
    with pytest.raises(BadDataset, match=name):
        list(read_stays(source))
