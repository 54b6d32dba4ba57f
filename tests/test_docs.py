"""The docs' examples work, and their links lead somewhere."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from agents.pipelines.catalogue import all_checks
from cds_service.configuration import load_settings
from cds_service.settings import Ehr, Imaging, Jobs, Settings
from cds_service.tenants import load_tenant
from tests.builders import ago, bundle, observation, patient

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_leads_to_a_file(page):
    targets = re.findall(r"\]\((?!https?://|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_worked_example_adds_a_rule_with_one_file(tmp_path):
    rule, tests = blocks("CONTRIBUTING.md", "python")
    (tmp_path / "platelet_fall.py").write_text(rule)
    add_folder = f"from agents.pipelines import checks\nchecks.__path__.append({str(tmp_path)!r})\n"
    calls = "".join(f"{name}()\n" for name in re.findall(r"^def (test_\w+)", tests, re.MULTILINE))
    assert calls.count("()") == 2
    subprocess.run([sys.executable, "-c", add_folder + tests + calls], cwd=ROOT, check=True)


def test_the_python_example_runs():
    chart = bundle(patient(), observation("potassium", 7.1, at=ago(datetime.now(UTC), hours=1)))
    exec(blocks("docs/integrate/api.md", "python")[0], names := {"bundle_json": json.dumps(chart).encode()})
    assert "Potassium 7.1" in names["summaries"][0]


def test_the_example_settings_load():
    Path("chartside.toml").write_text(blocks("docs/configure/README.md", "toml")[0])
    assert load_tenant(load_settings(), "general").options.silent


def test_every_setting_and_finding_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    names = [name for model in (Settings, Ehr, Jobs, Imaging) for name in model.model_fields]
    assert [name for name in names if not re.search(rf"`[\[\w.]*\b{name}\b", manual)] == []
    assert [
        name for name in all_checks() if f"`{name}`" not in (ROOT / "docs/findings/README.md").read_text()
    ] == []
