import gc
import os
import signal

import pytest
from hypothesis import settings

pytest_plugins = [
    "tests.builders",
    "tests.servers.hapi",
    "tests.servers.llama",
    "tests.servers.orthanc",
    "tests.servers.postgres",
    "tests.servers.redis",
    "tests.servers.scripted_dicomweb",
    "tests.servers.scripted_llm",
    "tests.service",
    "tests.browser",  # last, as it imports the others
]

_SERVING = {"start_service", "_migrated", "llm", "archive", "web", "ehr", "serve"}
"""The fixtures that run the service, its database or a scripted server within the test's process."""

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")

# The modules and tables are millions of objects, which the collector would otherwise walk again and again.
gc.set_threshold(50_000, 20, 100)


def pytest_configure():
    """A shell starts a background job with Ctrl-C ignored, and the programs under test would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()


def pytest_itemcollected(item):
    if not _SERVING.isdisjoint(item.fixturenames) or hasattr(item.module, "ScriptedFhir"):
        item.add_marker("service")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Under `--dist loadgroup` a file stays in one process, and so do all the files that use HAPI.

    The slow files go first, so that the run ends with small pieces and no core idle.
    """
    if not config.getoption("loadgroup", False):
        return
    on_hapi = {item.path for item in items if "hapi" in item.fixturenames}
    slow = {item.path for item in items if any(map(item.get_closest_marker, ("server", "imaging")))}
    for item in items:
        item.add_marker(pytest.mark.xdist_group("hapi" if item.path in on_hapi else item.path.stem))
    items.sort(
        key=lambda item: (item.path not in on_hapi, "integration" not in item.nodeid, item.path not in slow)
    )


@pytest.fixture(autouse=True)
def own_settings(monkeypatch, tmp_path):
    """No test sees the developer's settings or writes to their data directory."""
    for name in list(os.environ):
        if name.startswith("CHARTSIDE_") and not name.startswith("CHARTSIDE_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CHARTSIDE_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("CHARTSIDE_IMAGING__DOWNLOAD", "false")
    monkeypatch.chdir(tmp_path)
