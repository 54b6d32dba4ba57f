import json
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from cds_service.cli import main
from cds_service.configuration import load_settings
from tests.documents import Topics, pdf


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def lines(*arguments):
    return [json.loads(line) for line in run("knowledge", *arguments, "--json").stdout.splitlines()]


@pytest.fixture(autouse=True)
def guidelines(own_settings, monkeypatch):
    monkeypatch.setenv("CHARTSIDE_KNOWLEDGE__DOWNLOAD", "false")
    Path("in").mkdir()
    Path("in/sepsis.pdf").write_bytes(pdf("Scope.", "Take blood cultures first.", Title="Sepsis"))
    Path("in/gout.md").write_text("# Gout\n## Flare\nGive colchicine.\x1b[2J")


def test_what_is_imported_is_found_by_the_command_and_by_the_tool_with_no_model():
    imported = run("knowledge", "import", "in", "--date", "2025-06")
    assert (imported.exit_code, "keywords alone" in imported.stderr) == (0, True)
    for found in (run("knowledge", "search", "cultures"), run("tool", "search_guidelines", "query=cultures")):
        assert found.stdout.startswith("1. Sepsis (2025-06), page 2, sepsis.pdf\nTake blood cultures first.")
        assert "Ranked by keywords alone" in found.stdout
    assert "\x1b" not in lines("search", "colchicine")[0]["hits"][0]["text"]


def test_with_a_model_an_import_embeds(monkeypatch):
    monkeypatch.setattr("cds_service.guidelines.load_model", lambda *_: Topics("gout podagra", "sepsis"))
    assert "Embedded 3 new passages" in run("knowledge", "import", "in").stderr
    assert [hit["section"] for hit in lines("search", "podagra")[0]["hits"]] == ["Flare"]


def test_a_file_that_has_become_unreadable_keeps_its_passages_and_the_others_are_imported():
    run("knowledge", "import", "in/sepsis.pdf")
    Path("in/sepsis.pdf").write_bytes(b"%PDF-1.7 and no more")
    Path("in/notes.docx").touch()
    result = run("knowledge", "import", "in", "absent.pdf", "--json")
    assert result.exit_code == 1
    assert [json.loads(line)["outcome"] for line in result.stdout.splitlines()] == [
        "added",
        "failed",
        "failed",
    ]
    assert "sepsis.pdf: The PDF is damaged" in result.stderr
    assert "Skipped in/notes.docx" in result.stderr
    assert lines("search", "cultures")[0]["hits"][0]["page"] == 2


def test_files_are_listed_and_removed_also_once_they_are_gone():
    run("knowledge", "import", "in")
    Path("in/gout.md").unlink()
    assert [(s["title"], s["outcome"]) for s in lines("list")] == [
        ("Gout", "orphaned"),
        ("Sepsis", "indexed"),
    ]
    assert [source["title"] for source in lines("remove", "in/gout.md")] == ["Gout"]
    assert lines("search", "colchicine")[0]["hits"] == []
    assert [run("knowledge", "remove", path).exit_code for path in ("", "i", "in", "in")] == [1, 1, 0, 1]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["search", "gout"], 1, "No guidelines have been imported"),
        (["search", "?"], 2, "no word"),
        (["import", "in", "--date", "2025-02-30"], 2, "not a date"),
        (["embed"], 1, "no embedding model"),
    ],
)
def test_what_cannot_be_done_says_why(arguments, status, cause):
    result = run("knowledge", *arguments)
    assert (result.exit_code, cause in result.stderr) == (status, True)


def test_a_data_directory_that_cannot_be_made_is_reported(monkeypatch):
    monkeypatch.setenv("CHARTSIDE_DATA_DIR", "in/gout.md")
    result = run("knowledge", "import", "in")
    assert (result.exit_code, "cannot be opened" in result.stderr) == (1, True)


def test_import_rxnorm_is_a_command_of_its_own(monkeypatch):
    command = click.Command(
        "rxnorm", params=[click.Argument(["path"])], callback=lambda path: click.echo(path)
    )
    monkeypatch.setattr("cds_service.cli.knowledge.rxnorm.command", command)
    assert run("knowledge", "import", "rxnorm", "release.zip").stdout == "release.zip\n"


def test_the_models_folder_is_relative_to_the_settings_file():
    Path("in/site.toml").write_text('[knowledge]\nmodel_dir = "minilm"')
    assert load_settings(Path("in/site.toml")).knowledge.model_dir == Path("in/minilm").resolve()
