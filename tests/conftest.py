import os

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

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_settings(monkeypatch, tmp_path):
    """No test sees the developer's settings or writes to their data directory."""
    for name in list(os.environ):
        if name.startswith("CHARTSIDE_") and not name.startswith("CHARTSIDE_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CHARTSIDE_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("CHARTSIDE_IMAGING__DOWNLOAD", "false")
    monkeypatch.chdir(tmp_path)
