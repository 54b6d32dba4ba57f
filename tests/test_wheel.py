"""What a user installs: the wheel, built from the source archive, beside its base dependencies alone."""

import re
import signal
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.cds_service.demo.running import in_a_terminal, open_chart
from tests.servers.programs import require

pytestmark = pytest.mark.server

ROOT = Path(__file__).parents[1]
PACKAGES = ("agents", "cds_service", "fhir_adapter", "imaging")
EVERY_COMMAND = """
import importlib.util
from cds_service.cli import main
assert importlib.util.find_spec("torch") is importlib.util.find_spec("pytest") is None
for name in main.list_commands(None):
    main([name, "--help"], standalone_mode=False)
"""


def output(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def build(kind, source, folder):
    output(sys.executable, "-m", "hatchling", "build", "--target", kind, "--directory", folder, cwd=source)
    [built] = folder.iterdir()
    return built


def needed(requirements):
    """The installed distributions that these requirements bring, by name."""
    found, seen = {}, set()
    waiting = [(Requirement(line), "") for line in requirements]
    for requirement, wanted_extra in waiting:
        if requirement.marker and not requirement.marker.evaluate({"extra": wanted_extra}):
            continue
        name = canonicalize_name(requirement.name)
        found[name] = metadata.distribution(name)
        for extra in ("", *requirement.extras):
            if (name, extra) not in seen:
                seen.add((name, extra))
                waiting += [(Requirement(line), extra) for line in found[name].requires or ()]
    return found


@pytest.fixture(scope="module")
def source_archive(tmp_path_factory):
    return build("sdist", ROOT, tmp_path_factory.mktemp("sdist"))


@pytest.fixture(scope="module")
def wheel(source_archive, tmp_path_factory):
    unpacked = tmp_path_factory.mktemp("source")
    output("tar", "-xzf", source_archive, cwd=unpacked)
    return build("wheel", next(unpacked.iterdir()), tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def dependencies(wheel):
    [info] = [entry for entry in zipfile.Path(wheel).iterdir() if entry.name.endswith(".dist-info")]
    return needed(metadata.PathDistribution(info).requires)


@pytest.fixture(scope="module")
def installed(wheel, dependencies, tmp_path_factory):
    """The `bin` of a new environment. Its dependencies are links to ours, so nothing is downloaded."""
    home = tmp_path_factory.mktemp("environment")
    venv.create(home, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    for distribution in dependencies.values():
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(distribution.locate_file(top))
    pip = (sys.executable, "-m", "pip", "--python", home / "bin" / "python")
    output(*pip, "install", "--no-deps", "--no-index", "--no-compile", wheel)
    return home / "bin"


@pytest.fixture
def tracked():
    """The packages' files. A module that has not been added yet counts, and any other such file does not."""
    if not (ROOT / ".git").exists():
        pytest.skip("This is not a git checkout.")
    git = (require("git", "apt-get install git"), "ls-files", "-z")
    new = output(*git, "--others", "--exclude-standard", *PACKAGES, cwd=ROOT).split("\0")
    names = output(*git, *PACKAGES, cwd=ROOT).split("\0") + [name for name in new if name.endswith(".py")]
    return {name for name in names if (ROOT / name).is_file()}


def test_the_wheel_holds_the_packages_files_and_nothing_else(wheel, tracked):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert names == tracked
    assert {"agents/risk/models/icu.json.gz", "cds_service/smart/static/app.css"} <= names


def test_the_source_archive_adds_only_what_building_needs(source_archive, tracked):
    with tarfile.open(source_archive) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names - tracked == {".gitignore", "LICENSE", "PKG-INFO", "README.md", "pyproject.toml"}


def test_a_git_url_gives_the_same_files_as_the_wheel(source_archive, wheel, tmp_path):
    output("tar", "-xzf", source_archive)
    [repository] = tmp_path.glob("chartside-*")
    git = (require("git", "apt-get install git"), "-c", "user.name=Test", "-c", "user.email=test@example.org")
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        output(*git, *command, cwd=repository)
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
    output(sys.executable, "-m", "pip", "wheel", *offline, f"git+{repository.as_uri()}")
    with zipfile.ZipFile(wheel.name) as from_git, zipfile.ZipFile(wheel) as built:
        assert {file.filename: file.CRC for file in from_git.filelist} == {
            file.filename: file.CRC for file in built.filelist
        }


def test_no_base_dependency_is_under_the_gpl(dependencies):
    def terms(fields):
        classifiers = [line for line in fields.get_all("Classifier", ()) if line.startswith("License")]
        stated = fields.get_all("License-Expression") or classifiers or fields.get_all("License", ())
        return " ".join(stated)[:200]

    gpl = re.compile(r"\bA?GPL|GNU (Affero )?General Public", re.IGNORECASE)
    assert [name for name, found in dependencies.items() if gpl.search(terms(found.metadata))] == []


def test_every_command_loads_with_no_extra(installed):
    assert "Usage:" in output(installed / "python", "-I", "-c", EVERY_COMMAND)


def test_the_demo_shows_cards_and_the_app_with_its_styles(installed, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    with in_a_terminal(program=installed / "chartside") as (process, printed):
        assert all(part in printed for part in ("CRITICAL", "Lisinopril with", "Risk of death"))
        ehr_url = re.search(r"in a browser: (http://localhost:\d+)", printed)[1]
        with httpx.Client(base_url=ehr_url, follow_redirects=True, trust_env=False, timeout=60) as browser:
            chart, app = open_chart(browser, "demo-kidney")
            assert "Potassium 6.5" in app.text
            for page in (chart, app):
                assets = re.findall(r'(?:href|src)="([^"]*\.(?:css|js|svg)[^"]*)"', page.text)
                assert {browser.get(page.url.join(asset)).status_code for asset in assets} == {200}
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
