import gc
import gzip
import json
import multiprocessing
import operator
import tracemalloc
from concurrent.futures import ProcessPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fhir_adapter.files import FileProblem, PatientFile, SavedRequest, documents, read_files, spool
from fhir_adapter.reader import build_chart
from tests.builders import NOW, ago, bundle, chart_of, coded, encounter, observation, patient, resource

ANN = patient(name=[{"family": "Müller"}])
RESULTS = [observation("potassium", 6.8), observation("creatinine", 97, "µmol/L"), encounter(ago(days=1))]
CHART = [ANN, *RESULTS]
REQUEST = {"hook": "patient-view", "hookInstance": "1", "context": {"patientId": "é"}, "prefetch": {"a": ANN}}


def lines(*documents):
    return "".join(json.dumps(document, ensure_ascii=False) + "\n" for document in documents)


def pretty(document, **options):
    return json.dumps(document, indent=2, ensure_ascii=False, **options)


def of(patient_id, value=4.0, **fields):
    return observation("potassium", value, subject={"reference": f"Patient/{patient_id}"}, **fields)


def order_of(reference, patient_id="p1"):
    subject = {"reference": f"Patient/{patient_id}"}
    return resource("MedicationRequest", subject=subject, medicationReference={"reference": reference})


def drug(name, **fields):
    return {"resourceType": "Medication", "id": "m1", "code": {"text": name}} | fields


def potassium(chart):
    return sorted(m.value for m in chart.results("potassium"))


@pytest.fixture
def read(tmp_path):
    """Writes {name: content} and reads the folder, giving its charts and the problems' messages."""

    def read(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        results = list(read_files([tmp_path]))
        patients = [r for r in results if isinstance(r, PatientFile)]
        charts = [build_chart(p.records(), NOW, patient_id=p.patient_id) for p in patients]
        return charts, [r.message for r in results if isinstance(r, FileProblem)]

    return read


@pytest.fixture(params=["whole", "in small pieces"])
def window(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(documents, "_AHEAD", 40)
        monkeypatch.setattr("fhir_adapter.files.text._BLOCK", 16)
        monkeypatch.setattr(spool, "_BUFFER_BYTES", 1)


SHAPES = {
    "bundle": lines(bundle(*CHART)),
    "pretty": pretty(bundle(*CHART)),
    "sorted keys": pretty(bundle(*CHART), sort_keys=True),
    "no indent": json.dumps(bundle(*CHART), indent=0),
    "nested bundles": pretty(bundle(ANN, bundle(*RESULTS))),
    "array": pretty(CHART),
    "array on a line": json.dumps(CHART),
    "array of entries": pretty(bundle(*CHART)["entry"]),
    "ndjson": lines(*CHART),
    "patient last": lines(*RESULTS, ANN),
    "blank lines": "\n\n" + lines(*CHART).replace("\n", " \n\n"),
    "pages": lines(bundle(ANN), bundle(*RESULTS)),
    "pasted": f"```json\n// a chart\n{lines(*CHART)}```",
    "concatenated": "".join(map(pretty, CHART)),
    "concatenated with marks": "".join("\ufeff" + lines(r) for r in CHART),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_file_gives_the_same_chart(read, window, shape):
    assert read({"a.json": SHAPES[shape]}) == ([chart_of(*CHART)], [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "utf-32-le", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_encoding_line_ends_and_compression_make_no_difference(read, encoding, newline, pack):
    content = pack(lines(*CHART).replace("\n", newline).encode(encoding))
    assert read({"A.NDJSON": content}) == ([chart_of(*CHART)], [])


def test_a_saved_request_comes_back_as_utf8(tmp_path, window):
    (tmp_path / "request.json").write_text(pretty(REQUEST), encoding="utf-16")
    [saved] = read_files([tmp_path / "request.json"])
    assert isinstance(saved, SavedRequest)
    assert json.loads(saved.body.decode()) == REQUEST


def test_a_folder_is_searched_in_depth_and_other_files_are_passed_over(read):
    others = {
        "README.md": "# Export",
        "index.csv": "a,b",
        ".hidden.json": "{",
        ".git/x.json": "{",
        "old.json.bak": lines(of("p1", 2.0)),
        "manifest.json": lines({"transactionTime": "2026", "output": []}),
        "Device.ndjson": "",
        "staff.json": lines(bundle({"resourceType": "Practitioner", "id": "d"})),
    }
    files = {"a/b/Patient.jsonl": lines(ANN), "results.json.txt": lines(*RESULTS)}
    assert read(files | others) == ([chart_of(*CHART)], [])


def test_a_file_named_twice_is_read_once(tmp_path):
    (tmp_path / "request.json").write_text(lines(REQUEST))
    (tmp_path / "loop").symlink_to(tmp_path)
    assert len(list(read_files([tmp_path, tmp_path / "request.json"]))) == 1


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "holds no .json"),
        ({"a.json": " \n"}, "empty"),
        ({"a.json": '<Bundle xmlns="http://hl7.org/fhir">\n<id/>\n</Bundle>'}, "XML"),
        ({"a.json": b"PK\x03\x04"}, "ZIP"),
        ({"a.json": '{"name": "x"}'}, "no resourceType"),
        ({"a.json": "[" * 100_000}, "ends before"),
        ({"a.json": '{"a":' * 100_000}, "nested too deeply"),
        ({"a.json": pretty(REQUEST)[:-30]}, "cut short"),
        ({"a.json": lines(bundle({"resourceType": "Organization"}))}, "no Patient"),
        ({"a.json": lines(patient(link=3))}, "Patient cannot be read"),
    ],
)
def test_what_holds_no_chart_is_one_problem_with_its_cause(read, files, cause):
    charts, [problem] = read(files)
    assert charts == []
    assert cause in problem


def test_a_missing_file_is_a_problem(tmp_path):
    assert list(read_files([tmp_path / "a"])) == [FileProblem(str(tmp_path / "a"), "There is no such file.")]


def test_a_bulk_export_gives_each_patient_their_own_and_the_shared_resources(read, window):
    unit = {"resourceType": "Location", "id": "icu", "type": [coded("local", "ICU")]}
    bed = {"resourceType": "Location", "id": "bed", "partOf": {"reference": "Location/icu"}}
    stay = encounter(ago(days=1), location=[{"location": {"reference": "Location/bed"}}])
    (first, second), problems = read(
        {
            "Patient.ndjson": lines(patient(), patient(id="p2")),
            "Observation.ndjson": lines(of("p1", 4.1), of("p2", 4.2), of("p1", 4.3)),
            "Encounter.ndjson": lines(stay).replace("/", "\\/"),
            "Location.ndjson": lines(unit, bed),
            "Medication.ndjson": lines(drug("warfarin")),
            "MedicationRequest.ndjson": lines(order_of("Medication/m1", "p2")),
        }
    )
    assert (potassium(first), potassium(second), problems) == ([4.1, 4.3], [4.2], [])
    assert first.encounters[0].places[0].kind.has("local", "ICU")
    assert second.medications[0].drug.label == "warfarin"


@pytest.mark.parametrize(
    "subject",
    [
        {"reference": "urn:uuid:77"},
        {"reference": "https://ehr.example/fhir/Patient/p1/_history/2"},
        {"reference": "Patient?identifier=urn%3Amrn%7C12"},
        {"identifier": {"system": "urn:mrn", "value": "12"}},
    ],
)
def test_a_subject_is_found_by_any_form_of_reference(read, subject):
    both = bundle(patient(identifier=[{"system": "urn:mrn", "value": "12"}]), patient(id="p2"))
    both["entry"][0]["fullUrl"] = "urn:uuid:77"
    charts, problems = read({"a.json": lines(both, observation("potassium", 5, subject=subject))})
    assert (list(map(potassium, charts)), problems) == ([[5], []], [])


def test_a_conditional_reference_finds_a_shared_resource_in_another_bundle(read):
    formulary = bundle(drug("warfarin", identifier=[{"system": "urn:f", "value": "9"}]))
    [chart], _ = read({"a.json": lines(bundle(ANN, order_of("Medication?identifier=urn:f|9")), formulary)})
    assert chart.medications[0].drug.label == "warfarin"


def test_a_drug_is_never_taken_from_another_patients_bundle(read):
    charts, _ = read(
        {
            "a.json": lines(bundle(ANN, order_of("Medication/m1"))),
            "b.json": lines(bundle(patient(id="p2"), order_of("Medication/m1", "p2"), drug("warfarin"))),
        }
    )
    assert [chart.medications[0].drug.label for chart in charts] == ["", "warfarin"]


@pytest.mark.parametrize("old_is_present", [True, False])
def test_merged_records_are_one_patient_under_the_surviving_id(read, old_is_present):
    old = patient(id="old", link=[{"other": {"reference": "Patient/p1"}, "type": "replaced-by"}])
    new = patient(link=[{"other": {"reference": "Patient/old"}, "type": "replaces"}])
    [chart], problems = read({"a.ndjson": lines(*[old] * old_is_present, new, of("old", 3), of("p1", 4))})
    assert (chart.patient.id, potassium(chart), problems) == ("p1", [3, 4], [])


def test_one_person_in_two_bundles_is_one_patient(read):
    [chart], _ = read({"a.json": lines(bundle(ANN, of("p1", 3))), "b.json": lines(bundle(ANN, of("p1", 4)))})
    assert potassium(chart) == [3, 4]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"age": 60}, {"age": 61}),
        ({"sex": "male"}, {"sex": "female"}),
        ({"name": [{"family": "A"}]}, {"name": [{"family": "B"}]}),
        ({"identifier": [{"value": "1"}]}, {"identifier": [{"value": "2"}]}),
    ],
)
def test_different_people_under_one_id_are_never_merged(read, one, other):
    bundles = bundle(patient(**one), of("p1", 3)), bundle(patient(**other), of("p1", 4))
    charts, problems = read({"a.ndjson": lines(*bundles)})
    assert (list(map(potassium, charts)), problems) == ([[3], [4]], [])


def test_patients_without_an_id_are_not_merged_for_being_alike(read):
    bundles = [bundle(patient(id=None), observation("potassium", value, subject=None)) for value in (3, 4)]
    assert list(map(potassium, read({"a.ndjson": lines(*bundles)})[0])) == [[3], [4]]


def test_two_exports_that_share_ids_are_told_apart_by_their_folders(read):
    files = {}
    for folder, age in (("north", 30), ("south", 70)):
        files[f"{folder}/Patient.ndjson"] = lines(patient(age))
        files[f"{folder}/Medication.ndjson"] = lines(drug(folder))
        files[f"{folder}/MedicationRequest.ndjson"] = lines(order_of("Medication/m1"))
    charts, _ = read(files)
    assert [(int(c.age()), c.medications[0].drug.label) for c in charts] == [(30, "north"), (70, "south")]


def test_a_result_that_could_be_either_persons_goes_to_neither_and_both_charts_say_so(read):
    files = {"a.json": lines(bundle(patient(30)), bundle(patient(70))), "b.json": lines(of("p1"))}
    charts, [problem] = read(files)
    assert "different people" in problem
    assert [(potassium(chart), chart.gap("labs").state) for chart in charts] == [([], "partial")] * 2


def test_resources_of_absent_patients_are_counted_once(read):
    [chart], [problem] = read({"a.ndjson": lines(ANN, of("p1"), of("x"), of("y")), "b.json": lines(of("z"))})
    assert (potassium(chart), chart.gaps) == ([4], {})
    assert problem.startswith("3 resources were left out")


def test_a_stray_in_one_patients_bundle_is_set_aside(read):
    (first, second), problems = read({"a.json": lines(bundle(ANN, of("p2")), bundle(patient(id="p2")))})
    assert ([item.reason for item in first.set_aside], potassium(second), problems) == (
        ["other-patient"],
        [],
        [],
    )


def test_a_page_of_search_results_may_hold_others_beside_its_one_patient(read, window):
    pages = [
        {"type": "searchset"} | bundle(*r, type="searchset") for r in ([ANN, of("p2")], [patient(id="p2")])
    ]
    assert list(map(potassium, read({"a.json": lines(*pages)})[0])) == [[], [4]]


def test_a_bad_line_costs_only_itself_and_shows_in_the_chart_that_it_names(read, window):
    (first, second), [problem] = read(
        {
            "Patient.ndjson": lines(patient(), patient(id="p2")),
            "Observation.ndjson": lines(of("p1", 3)) + lines(of("p2"))[:-40] + "\n" + lines(of("p2", 5)),
        }
    )
    assert problem.startswith("Line 2: ")
    assert (potassium(first), first.gaps) == ([3], {})
    assert (potassium(second), set(second.gaps)) == ([5], {"vitals", "labs", "assessments"})
    assert [item.reason for item in second.set_aside] == ["malformed"]


def test_a_cut_export_shows_also_in_charts_that_got_nothing_from_it(read):
    packed = gzip.compress(lines(*(of("p1") for _ in range(200)), of("p2")).encode())
    charts, [problem] = read(
        {
            "Patient.ndjson": lines(patient(), patient(id="p2"), of("p2")),
            "Observation.ndjson.gz": packed[:-150],
            "whole.json": lines(bundle(patient(id="p3"), of("p3"))),
        }
    )
    assert "cut short" in problem
    assert 100 < len(potassium(charts[0])) < 200
    assert [bool(chart.gap("labs")) for chart in charts] == [True, True, False]
    assert not charts[0].gap("allergies")


def test_a_cut_bundle_keeps_its_whole_entries_and_may_lack_anything(read, window):
    text = pretty(bundle(ANN, of("p1", 3), of("p1", 4)))[:-60]
    [chart], [problem] = read({"a.json": text})
    assert problem == f"Line {len(text.rstrip().splitlines())}: The file is cut short."
    assert (potassium(chart), chart.gap("allergies").state) == ([3], "partial")


@pytest.mark.parametrize("slip", ["3..2", "NaN", "-Infinity", '3.2, "x": [1,]'])
def test_a_slip_in_one_entry_costs_only_that_entry(read, window, slip):
    text = pretty(bundle(ANN, of("p1", 3.1), of("p1", 3.2), of("p1", 3.3))).replace("3.2", slip)
    [chart], [problem] = read({"a.json": text})
    assert problem.startswith(f"Line {text[: text.index(slip)].count(chr(10)) + 1}: It is not valid JSON")
    assert potassium(chart) == [3.1, 3.3]


@pytest.mark.parametrize("between", [False, True])
def test_a_line_cut_anywhere_leaves_the_other_lines_whole(read, between):
    first, cut, last = (bundle(patient(id=f"p{n}"), of(f"p{n}", n + 2)) for n in (1, 2, 3))
    text = json.dumps(cut if between else of("p9"))
    # A cut within a word or a number is like the one before it.
    for end in (end for end in range(1, len(text)) if not text[max(end - 2, 0) : end + 1].isalnum()):
        charts, problems = read({"a.ndjson": lines(first) + text[:end] + "\n" + lines(last)})
        assert problems[0].startswith("Line 2: "), end
        assert [(potassium(c), c.gaps) for c in (charts[0], charts[-1])] == [([3], {}), ([5], {})], end
        assert all(chart.gap("allergies") or end >= len(text) - 2 for chart in charts[1:-1]), end


@pytest.mark.parametrize("kind", ["Observaton", "Observation.", "Observations", "MedicationOrder"])
def test_a_mistyped_resource_is_not_passed_over_like_a_claim(read, kind):
    others = [resource(name) for name in ("Claim", "DeviceRequest", "ObservationDefinition")]
    [chart], [problem] = read({"a.json": lines(bundle(ANN, *others, of("p1", resourceType=kind)))})
    assert "resourceType is mistyped" in problem
    assert chart.gap("labs")


def test_half_an_emoji_in_a_note_costs_nothing(read):
    [chart], problems = read({"a.json": json.dumps(bundle(ANN, of("p1", note=[{"text": "cut \ud83d"}])))})
    assert (potassium(chart), problems) == ([4], [])


def test_problems_are_capped_and_quote_nothing(read):
    _, problems = read({"a.ndjson": lines(ANN) + '{"family": Secret}\n' * 50})
    assert len(problems) == 6
    assert problems[-1] == "45 more parts of it could not be read."
    assert "Secret" not in str(problems)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.sampled_from(list(SHAPES.values())), st.integers(0, 1500), st.integers(0, 30), st.binary(max_size=4)
)
def test_no_damage_raises_or_gives_silence(tmp_path_factory, text, start, length, inserted):
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_bytes(text.encode()[:start] + inserted + text.encode()[start + length :])
    results = list(read_files([path]))
    assert results
    for found in results:
        if isinstance(found, PatientFile):
            assert build_chart(found.records(), NOW, patient_id=found.patient_id).patient.id


def test_another_process_can_read_a_patient_after_the_iterator_has_ended(tmp_path):
    (tmp_path / "a.json").write_text(SHAPES["bundle"], encoding="utf-8")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        [records] = pool.map(operator.methodcaller("records"), read_files([tmp_path]))
    assert build_chart(records, NOW) == chart_of(*CHART)


def test_the_temporary_file_is_private_and_goes_with_the_last_patient(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    (tmp_path / "a.json").write_text(SHAPES["bundle"], encoding="utf-8")
    [found] = read_files([tmp_path / "a.json"])
    assert found.records().count == len(CHART)
    assert [folder.stat().st_mode & 0o777 for folder in scratch.iterdir()] == [0o700]
    del found
    gc.collect()
    assert list(scratch.iterdir()) == []


def test_the_temporary_file_shows_nothing_of_a_chart_or_of_its_files_name(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    ours = [
        patient(id="marked", name=[{"family": "marked"}]),
        of("marked"),
        drug("marked") | {"id": "marked"},
    ]
    (tmp_path / "marked.json").write_text(lines(*ours, order_of("Medication/marked", "marked")))
    [found] = read_files([tmp_path / "marked.json"])
    [file] = tmp_path.glob("chartside-*/*")
    assert (found.records().count, b"marked" in file.read_bytes()) == (4, False)


def test_what_a_killed_run_left_is_deleted_and_a_live_runs_is_not(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "a.json").write_text(SHAPES["bundle"], encoding="utf-8")
    [live] = read_files([tmp_path / "a.json"])
    (left := tmp_path / "chartside-spool-left").mkdir()
    (left / "spool.sqlite").touch()
    list(read_files([tmp_path / "a.json"]))
    assert (left.exists(), live.records().count) == (False, len(CHART))


def test_a_temporary_folder_that_is_not_there_is_named_and_no_other_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    [problem] = read_files([tmp_path])
    assert (problem.origin, "Set TMPDIR" in problem.message) == (str(tmp_path / "absent"), True)


@pytest.mark.parametrize("shape", [lambda rs: lines(*rs), lambda rs: json.dumps(bundle(*rs))])
def test_memory_holds_a_small_part_of_a_large_file(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(documents, "_AHEAD", 1 << 14)
    monkeypatch.setattr("fhir_adapter.files.text._BLOCK", 1 << 14)
    monkeypatch.setattr(spool, "_BUFFER_BYTES", 1 << 16)
    size = (tmp_path / "a.json").write_text(
        shape([patient(), *[of("p1", note=[{"text": "x" * 4000}])] * 2000])
    )
    tracemalloc.start()
    [found] = read_files([tmp_path])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.records().count == 2001
    assert peak < size / 8
