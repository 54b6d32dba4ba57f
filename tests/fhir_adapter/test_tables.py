import gzip

import pytest

from fhir_adapter.tables import BadTable, Row, read_table, write_table

CLEAN = "name,dose unit\nwarfarin,mg\ndigoxin,µg\n"
CELLS = [{"name": "warfarin", "dose_unit": "mg"}, {"name": "digoxin", "dose_unit": "µg"}]


@pytest.fixture
def read(tmp_path):
    def read(content, columns=("name", "dose_unit"), **options):
        (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_table(tmp_path / "t.csv", columns, **options))

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Drugs, 2026,\n,,\n" + CLEAN.replace("\n", ",\n\n") + ",,",
        ' Dose-Unit , "NAME",note\nmg , "warfarin","a, b\nc"\n# a remark\nµg,digoxin',
        CLEAN.replace("digoxin", "name,dose unit\ndigoxin"),
    ],
)
def test_every_spelling_gives_the_same_rows(read, content):
    assert [row.cells for row in read(content)] == CELLS


def test_a_row_knows_the_line_that_it_starts_on(read):
    assert [row.line for row in read('Title\nname,dose unit\n\n"a\nb",mg\nc,g\n')] == [4, 6]


def test_optional_columns_and_other_headings(read):
    [row] = read("Drug\nwarfarin\n", ["name"], optional=["route"], aliases={"drug": "name"})
    assert row.cells == {"name": "warfarin", "route": ""}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,units\na,b\n", "no column is headed dose_unit"),
        ("", "no column is headed name or dose_unit"),
        ("name,dose unit,Name\n", "line 1: two columns are name"),
        (CLEAN + "a,1,5\n", "line 4: the header has 2 cells and this row has 3"),
        (CLEAN + "a\n", "line 4: the header has 2 cells and this row has 1"),
        (CLEAN + 'a,"mg\nb,mg\n', "line 4: a quotation mark is not closed"),
        (b"PK\x03\x04", "spreadsheet workbook"),
    ],
)
def test_a_bad_table_is_refused_with_the_place_and_cause(read, content, message):
    with pytest.raises(BadTable, match=message):
        read(content)


@pytest.mark.parametrize(("text", "value"), [("0,125", 0.125), ("1,5", 1.5), ("−2", -2), ("1.2E-05", 1.2e-5)])
def test_a_number_has_a_decimal_point_or_comma(text, value):
    assert Row("t.csv", 2, {"x": text}).number("x") == value


@pytest.mark.parametrize("text", ["1,234", "nan", "1e999", "", "1_0"])
def test_a_doubtful_number_is_refused(text):
    with pytest.raises(BadTable, match=r"t\.csv, line 2"):
        Row("t.csv", 2, {"x": text}).number("x")


def test_text_that_a_spreadsheet_would_run_or_alter_is_written_as_text_and_read_back(read):
    texts = ["=1+1", "@x", "-2+3", "+a", "007", "8867-4", "12E3", "1234567890123"]
    table = write_table(["name", "dose_unit"], [(text, -1) for text in texts])
    assert table.splitlines()[1:] == [f"'{text},-1" for text in texts]
    assert [row.cells["name"] for row in read(table)] == texts


def test_one_of_several_columns_is_enough_and_a_row_knows_which_it_has(tmp_path):
    (path := tmp_path / "t.csv").write_text("Stay,Died\na,Yes\nb,n/a\n")
    first, second = read_table(path, [("patient", "stay"), "died"])
    assert first.headings == {"stay": "Stay", "died": "Died"}
    assert (first.cells["patient"], first.truth("died"), second.truth("died")) == ("", True, None)
