import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from agents.evaluation.groups import race_in
from agents.evaluation.outcomes import Case, match_ids, read_outcomes
from agents.evaluation.predictions import Prediction, Predictions, load_predictions, save_predictions
from fhir_adapter.tables import BadTable


@pytest.fixture
def table(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_text(text, encoding)
        return tmp_path / "table.csv"

    return write


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("label,probability\n1,0.31\n0,0.075\n", "utf-8"),
        ("Audit 2026\n\nProbability;Label\r\n0,31;Yes\r\n0,075;no\r\n;\r\n", "utf-16"),
        ("label\tprobability\nTRUE\t31%\nFALSE\t7,5 %\n", "utf-8-sig"),
        (",y_true,y_prob\n0,1.0,3.1e-1\n1,0.0,7.5E-02\n", "utf-8"),
        ("Outcome;Risk (%)\nWAHR;31\nFALSCH;7,500\n", "cp1252"),
    ],
)
def test_predictions_read_the_same_however_a_spreadsheet_saved_them(table, text, encoding):
    [found] = load_predictions(table(text, encoding))
    assert [(row.label, row.probability) for row in found.rows] == [(True, 0.31), (False, 0.075)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,label,probability\na,1,0.5\nb,0,0.2\nTotal,1,0.7\n", "line 4 is a total"),
        ("label,probability\n1,0.5\n0,0.2\n0,0.1\n1,1.2\n", "line 5: probability must lie between"),
        ("label,probability\n1,0.5\n0,31\n", "line 3: probability is above 1. If these are percentages"),
        ("label,probability\n1,31%\n0,0.5\n", "line 3: probability has no % sign"),
        ("label,probability\n1,-0.2\n", "line 2: probability must lie between"),
        ("label,probability (%)\n1,0.9\n0,0.2\n", "headed as a percentage, but no value is above 1"),
        ("label,probability\n1,310%\n", "line 2: probability must lie between"),
        ("label,probability\n1,high\n", "line 2: probability is not a number"),
        ("label,probability\n2,0.5\n", "line 2: label must be 1 or 0"),
        ("label,probability\n1,0,5\n", "line 2: the header has 2 cells"),
        ("id,label,probability\na,1,0.5\na,1,0.5\n", "line 3 repeats the id of line 2"),
        ("label,score\n1,0.5\n", "no column is headed probability"),
        ("label,probability\n", "no rows"),
        ('{"format": 2}', "in format 2"),
        ('{"resourceType": "Bundle"}', "is not the predictions.json"),
    ],
)
def test_a_table_of_predictions_that_could_be_misread_is_refused_with_the_cause(table, text, cause):
    with pytest.raises(BadTable, match=cause):
        load_predictions(table(text))


def test_empty_cells_are_counted_and_never_filled_in(table):
    [found] = load_predictions(table("patient,label,probability\na,1,NA\na,,0.2\nb,0,0.1\nb,1,0.3\n"))
    assert [(row.person, row.status) for row in found.rows] == [
        ("a", "abstained"),
        ("b", "scored"),
        ("b", "scored"),
    ]
    assert ["label is empty: 1" in found.warnings[0], "repeat a patient" in found.warnings[1]] == [True, True]


def test_saved_predictions_come_back_whole_and_the_first_format_still_opens(table, tmp_path):
    sets = [Predictions("vote", "long-stay", rows=(Prediction("a", "a", True, 0.2, 0.1),))]
    save_predictions(sets, tmp_path / "saved.json")
    row = {"id": "a", "person": "a", "label": True, "score": 0.2, "probability": 0.1}
    first = {"format": 1, "predictions": [{"model": "vote", "outcome": "long-stay", "rows": [row]}]}
    assert load_predictions(tmp_path / "saved.json") == sets == load_predictions(table(json.dumps(first)))
    assert (tmp_path / "saved.json").stat().st_mode & 0o077 == 0


def test_outcomes_follow_from_facts_and_a_row_given_twice_counts_once(table):
    text = "Patient ID;Died;Hospital days;Time;Gender;Age\n"
    text += "Patient/a;yes;7,5;2026-03-01 8:00;F;>89\nb;;7;;;\nb;;7;;;\n"
    first, second = read_outcomes(table(text), ("icu-mortality", "long-stay"), "Europe/Berlin")
    assert (first.id, first.labels) == ("a", {"icu-mortality": True, "long-stay": True})
    assert first.time == datetime(2026, 3, 1, 7, tzinfo=UTC)
    assert first.groups == {"sex": "female", "age": "80 and over"}
    assert second.labels == {"long-stay": False}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,label\nsecret,1\nsecret,0\n", "line 3 repeats the id of line 2, with another outcome"),
        ("id,label\n1.23457E+15,1\n", "a spreadsheet has rounded the id"),
        ("id,label\n,1\n", "line 2: id is empty"),
        ("id,label,time\nsecret,1,01/03/2026\n", "can be read two ways"),
        ("name,label\nsecret,1\n", "no column is headed patient"),
    ],
)
def test_a_table_of_outcomes_that_could_be_misread_is_refused_without_naming_anyone(table, text, cause):
    with pytest.raises(BadTable, match=cause) as refusal:
        read_outcomes(table(text))
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    "times",
    [
        ("2026-03-01T08:00:00Z", "2026-03-14"),
        ("01/03/2026 08:00", "14/03/2026"),
        ("3/1/2026 8:00 AM", "3/14/2026"),
        ("01.03.2026 08:00:00", "14.03.2026"),
        ("1 Mar 2026 08:00", "14 Mar 2026"),
    ],
)
def test_times_are_read_in_any_form_that_the_whole_column_settles(table, times):
    cases = read_outcomes(table("id,label,time\na,1,{}\nb,0,{}\n".format(*times)))
    assert [f"{case.time:%F %T}" for case in cases] == ["2026-03-01 08:00:00", "2026-03-14 23:59:59"]


def test_ids_that_a_spreadsheet_altered_match_only_where_that_is_certain():
    written = ["7", "12.0", "1,450", "ABC", "3", "05", "5", "stranger"]
    cases = [Case(name, name, {}, line=line) for line, name in enumerate(written, 2)]
    ids, unmatched, notes = match_ids(cases, ["007", "12", "1450", "abc", "03", "003", "05"])
    assert ids == {"7": "007", "12.0": "12", "1,450": "1450", "ABC": "abc", "05": "05"}
    assert [case.id for case in unmatched] == ["3", "5", "stranger"]
    assert ["lines 2, 3, 4, 5" in notes[0], "lines 6, 8" in notes[1]] == [True, True]


@pytest.mark.parametrize(
    ("codes", "race"),
    [(["Asian"], "Asian"), (["Asian", "White"], "More than one"), (["UNK"], None), ([], "As written")],
)
def test_race_is_read_from_the_us_core_extension(codes, race):
    parts = [{"url": "ombCategory", "valueCoding": {"code": code, "display": code}} for code in codes]
    parts.append({"url": "text", "valueString": "As written"})
    whole = [{"url": "http://hl7.org/fhir/us/core/StructureDefinition/us-core-race", "extension": parts}]
    assert race_in(json.dumps(whole).encode()) == race
    assert race_in(b"") is race_in(b'{"url": 3}') is None


def test_a_group_is_one_however_its_accents_are_stored():
    Path("p.csv").write_text(
        "label,probability,race\n1,0.9,M\u00e9tis\n0,0.2,Me\u0301tis\n", encoding="utf-8"
    )
    assert {row.groups["race"] for row in load_predictions(Path("p.csv"))[0].rows} == {"Métis"}
