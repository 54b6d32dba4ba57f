"""The release here is invented: it has the layout of the MIMIC-IV demo and none of its data."""

import gzip
import json
from datetime import datetime

import pytest
from click.testing import CliRunner
from fhir.resources.R4B.observation import Observation

from agents.tools.stays import icu_stay
from cds_service.cli.importing.mimic import command
from cds_service.configuration import load_settings
from cds_service.tenants import load_tenant
from fhir_adapter.files import read_files
from fhir_adapter.importers.mimic import SYSTEMS
from fhir_adapter.reader import build_chart
from tests.builders import condition, encounter, patient

pyarrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

START, END = "2150-07-01T08:00:00-04:00", "2150-07-05T08:00:00-04:00"
LABS = """\
labevent_id,subject_id,hadm_id,specimen_id,itemid,charttime,storetime,value,valuenum,valueuom,\
ref_range_lower,ref_range_upper,flag,comments
1,7,8,1,50971,2150-07-01 09:00:00,2150-07-01 10:00:00,___,6.8,mEq/L,3.5,5.1,abnormal,Hemolysed specimen.
2,7,,2,51003,2150-07-01 09:00:00,,,,ng/mL,,,,<0.01.  A remark.
3,7,8,3,50821,2150-07-01 09:00:00,,35,35,mm Hg,,,,
4,7,8,3,52033,2150-07-01 09:00:00,,VEN.,,,,,,___
"""


@pytest.fixture
def source(tmp_path):
    ward = [{"location": {"reference": "Location/u"}, "period": {"start": START, "end": END}}]
    billed = condition("N186", SYSTEMS + "diagnosis-icd10", encounter={"reference": "Encounter/e"})
    unit = {"resourceType": "Location", "id": "u", "name": "Medical Intensive Care Unit"}
    admission = encounter(START, END, id="e", identifier=[{"value": "8"}], location=ward)
    files = {
        "fhir/MimicPatient.ndjson": json.dumps(patient(identifier=[{"value": "7"}])),
        "fhir/MimicEncounter.ndjson": json.dumps(admission),
        "fhir/MimicLocation.ndjson": json.dumps(unit),
        "fhir/MimicCondition.ndjson": json.dumps(billed),
        "csv/hosp/labevents.csv": LABS,
        "csv/hosp/d_labitems.csv": "itemid,label,fluid\n50971,Potassium,Blood\n",
        "csv/icu/d_items.csv": "itemid,label,category\n223761,Temperature,Routine Vital Signs\n",
    }
    for name, text in files.items():
        (path := tmp_path / "demo" / f"{name}.gz").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()))
    events = {
        "subject_id": [7, 7, 7],
        "time": [datetime.fromisoformat("2150-07-01 09:30")] * 3,
        "code": ["LAB//223761//°F", "LAB//223761//°F", "LAB//50971//mEq/L"],
        "value": pyarrow.array([98.6, None, 6.8], pyarrow.float32()),
    }
    (tmp_path / "demo/meds").mkdir()
    parquet.write_table(pyarrow.table(events), tmp_path / "demo/meds/events.parquet")
    return tmp_path / "demo"


@pytest.fixture
def out(source, tmp_path):
    result = CliRunner().invoke(
        command, [str(source), str(tmp_path / "out"), "--json"], catch_exceptions=False
    )
    assert json.loads(result.stdout).items() >= {"lab_events": 4, "chart_events": 1}.items()
    return tmp_path / "out"


def chart_at(out, time, mapped=True):
    [found] = read_files([out])
    tenant = load_tenant(load_settings(out / "chartside.toml" if mapped else None))
    return build_chart(found.records(), datetime.fromisoformat(time), conventions=tenant.conventions), tenant


def test_what_is_rebuilt_is_valid_labelled_and_in_local_codes(out):
    for path in (out / "reconstructed").glob("Observation*"):
        for line in gzip.decompress(path.read_bytes()).splitlines():
            assert Observation.model_validate_json(line).meta.tag[0].display == "Reconstruction"
    chart, _ = chart_at(out, END, mapped=False)
    assert (chart.measurements, len(chart.observations)) == ({}, 5)


def test_the_written_settings_read_the_results_and_know_the_icu(out):
    chart, tenant = chart_at(out, "2150-07-02T08:00:00-04:00")
    potassium, troponin = chart.latest("potassium"), chart.latest("troponin-t")
    assert (potassium.value, potassium.tags, potassium.time.hour) == (6.8, ("haemolysed",), 13)
    assert (troponin.comparator, troponin.value, chart.latest("temperature").value) == ("<", 0.01, 37)
    assert [item.concept for item in chart.set_aside if item.reason == "specimen"] == ["pao2"]
    assert icu_stay(chart, tenant.context.site.icu_codes).start == datetime.fromisoformat(START)


def test_a_billing_code_is_unknown_until_discharge(out):
    assert chart_at(out, "2150-07-04T08:00:00-04:00")[0].conditions == ()
    assert chart_at(out, END)[0].conditions[0].code.has("http://hl7.org/fhir/sid/icd-10-cm", "N186")


def test_a_missing_table_and_a_folder_in_use_are_named(source, tmp_path):
    assert "holds other files" in CliRunner().invoke(command, [str(source), str(tmp_path)]).stderr
    (source / "csv/hosp/labevents.csv.gz").unlink()
    assert "one file labevents.csv" in CliRunner().invoke(command, [str(source), "out"]).stderr
