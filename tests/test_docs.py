"""The manual's links lead somewhere, it names all that a user can set, and its examples work."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import agents
import fhir_adapter
from agents.knowledge.conditions.loading import FOLDER as CONDITIONS
from agents.knowledge.drugs.formulary import load_formulary
from agents.pipelines.catalogue import all_checks
from agents.pipelines.workflows import load_workflows
from cds_service.cli import main
from cds_service.configuration import load_settings
from cds_service.settings import Ehr, Imaging, Jobs, Settings
from cds_service.tenants import load_tenant
from fhir_adapter.code_maps import load_code_map
from tests.builders import patient
from tests.manual import PAGES, ROOT, anchors, blocks, commands, links, name_of
from tests.service import Client, hook

PARTS = sorted({page.parent.name for page in ROOT.glob("docs/*/*.md")})
MANUAL = "".join(page.read_text() for page in PAGES)
GENERAL = '[[ehr]]\nname = "general"\nissuer = "urn:general"\njwks_url = "https://ehr.example.org/jwks"\n'

# Commands that need no model, server or outside data. The others are only parsed.
RUNS = re.compile(
    r"(assess|calc|codes|differential|message|monitor$|demo (chart|request)|evaluate predictions|db |audit "
    r"|knowledge (import guidelines|search)|tool(?! (search_pubmed|similar_patients)))(?!.*--config)"
)


def chartside(*arguments, input=None):
    done = CliRunner().invoke(main, arguments, input=input, catch_exceptions=False)
    assert done.exit_code == 0, f"chartside {' '.join(arguments)}: {done.output}"
    return done.stdout


def each(*languages):
    return pytest.mark.parametrize("block", blocks(*languages), ids=lambda block: block.page)


def broken(page, target):
    path, _, anchor = target.partition("#")
    file = page.parent / path if path else page
    return not file.exists() or bool(anchor and anchor not in anchors(file))


def test_every_relative_link_leads_to_a_file_and_a_heading():
    relative = [(page, target) for page in PAGES for target in links(page) if "://" not in target]
    assert len(relative) > 100
    assert [(name_of(page), target) for page, target in relative if broken(page, target)] == []


def test_every_page_that_the_code_names_exists():
    folders = ("agents", "cds_service", "fhir_adapter", "imaging", "docker", "benchmarks")
    kinds = (".py", ".toml", ".yaml", ".yml", ".html")
    files = [file for folder in folders for file in (ROOT / folder).rglob("*") if file.suffix in kinds]
    named = {name for file in files for name in re.findall(r"docs/[\w/-]+\.md[#\w-]*", file.read_text())}
    assert named
    assert [name for name in named if broken(ROOT / "README.md", name)] == []


@pytest.mark.parametrize("part", PARTS)
def test_the_readme_leads_to_each_part_and_each_part_to_all_its_pages(part):
    entry = ROOT / "docs" / part / "README.md"
    assert name_of(entry) in links(ROOT / "README.md")
    linked = {target.partition("#")[0] for target in links(entry)} | {entry.name}
    assert {page.name for page in entry.parent.glob("*.md")} <= linked


def test_every_setting_finding_command_and_public_name_is_documented():
    keys = [name for model in (Settings, Ehr, Jobs, Imaging) for name in model.model_fields]
    assert [key for key in keys if not re.search(rf"`[\[\w.]*\b{key}\b", MANUAL)] == []
    findings, extend = ((ROOT / "docs" / part / "README.md").read_text() for part in ("findings", "extend"))
    assert [name for name in all_checks() if f"`{name}`" not in findings] == []
    assert [name for name in main.list_commands(None) if f"chartside {name}" not in MANUAL] == []
    public = {f"{package.__name__}.{name}" for package in (agents, fhir_adapter) for name in package.__all__}
    assert set(re.findall(r"`((?:agents|fhir_adapter)\.\w+)`", extend)) == public


@each("python")
def test_a_python_example_runs(block, monkeypatch):
    Path("chart.json").write_text(chartside("demo", "chart", "kidney"))
    monkeypatch.setattr(sys, "argv", ["sign.py", "http://127.0.0.1:8000/cds-services"])
    exec(block.text, {"__name__": "example"})


def test_the_worked_rule_needs_only_its_one_file(tmp_path):
    rule, tests = (block.text for block in blocks("python") if "platelet-fall" in block.text)
    (tmp_path / "platelet_fall.py").write_text(rule)
    add_folder = f"from agents.pipelines import checks\nchecks.__path__.append({str(tmp_path)!r})\n"
    calls = "".join(f"{name}()\n" for name in re.findall(r"^def (test_\w+)", tests, re.MULTILINE))
    assert calls.count("()") == 2
    subprocess.run([sys.executable, "-c", add_folder + tests + calls], cwd=ROOT, check=True)


@each("toml")
def test_a_toml_example_loads(block, monkeypatch):
    file = Path(Path(block.title or "chartside.toml").name)
    file.write_text(block.text)
    if block.title == "drugs.toml":
        load_formulary([file])
    elif block.title == "general.toml":
        load_workflows([file])
    elif block.title == "symptoms.toml":
        shutil.copy(file, _made(load_settings().data_dir / "tables" / "text"))
        assert "gastrointestinal upset" in chartside("tool", "find_entities", "text=I have a dodgy tummy.")
    elif block.title:
        shipped = "".join(path.read_text() for path in CONDITIONS.glob("findings/*.toml"))
        assert [line for line in block.text.splitlines()[1:] if line not in shipped] == []
    else:
        Path("codes.csv").write_text("system,code,target\nurn:lab,K,potassium\n")
        Path("jwks.json").write_text('{"keys": []}')
        settings = load_settings()
        for name in (None, *(ehr.name for ehr in settings.ehr)):
            load_tenant(settings, name)


@each("json")
def test_a_json_example_is_valid(block):
    json.loads(block.text)


@each("csv")
def test_a_csv_example_is_a_code_map(block):
    Path("codes.csv").write_text(block.text)
    assert load_code_map([Path("codes.csv")]).codes


def test_every_command_parses(monkeypatch):
    monkeypatch.setattr(click.Command, "invoke", lambda *_: None)
    for kind in (click.Path, click.File):
        monkeypatch.setattr(kind, "convert", lambda _self, value, *_: Path(value))
    found = [command for block in blocks("sh", "console") for command in commands(block)]
    assert len(found) > 70
    for command in found:
        chartside(*command.arguments)


def test_every_command_that_needs_nothing_from_outside_runs(monkeypatch, start_service, tmp_path):
    general = Client(tmp_path, "general")
    service = start_service(ehr=[general.entry()])
    monkeypatch.setenv("CHARTSIDE_KNOWLEDGE__EMBEDDINGS", "false")
    run, ran = _the_users_files(), 0
    for block in blocks("sh", "console"):
        for arguments, files in commands(block):
            if RUNS.match(" ".join(arguments)):
                if "erase" in arguments:
                    service.cards(hook(patient(id="12724066")), client=general)
                given = Path(files["<"]).read_text() if "<" in files else "y\n"
                words = (run if word == "ID" else _here(word) for word in arguments)
                printed = chartside(*words, input=given)
                if ">" in files:
                    Path(_here(files[">"])).write_text(printed)
                assert block.language != "console" or printed in block.text
                ran += 1
    assert ran > 30


def _the_users_files():
    """What the examples name. It gives the id of a stored run."""
    Path("chartside.toml").write_text('public_url = "https://cds.example.org"\n' + GENERAL)
    Path("chart.json").write_text(chartside("demo", "chart", "kidney"))
    Path("request.json").write_text(chartside("demo", "request", "kidney"))
    shutil.copy("chart.json", _made(Path("export")))
    (_made(Path("guidelines")) / "diabetes.md").write_text(
        "# Metformin\n\nStop metformin below an eGFR of 30."
    )
    Path("complaints.jsonl").write_text('{"text": "I have a cough and a fever."}\n')
    Path("message.txt").write_text("Can I take ibuprofen for my knee?")
    Path("table.csv").write_text("label,probability\n" + "0,0.2\n1,0.7\n0,0.6\n1,0.4\n" * 5)
    return json.loads(chartside("assess", "chart.json", "--json"))["trajectory"]


def _here(word):
    """An absolute path becomes a file in the test's folder."""
    return Path(word).name if word.startswith("/") else word


def _made(folder):
    folder.mkdir(parents=True)
    return folder
