import pytest
from flask import Flask
from jinja2 import FileSystemBytecodeCache

from tests.cds_service.smart.clinic import open_clinic, reader

__all__ = ["open_clinic", "reader"]


@pytest.fixture(autouse=True)
def templates_compiled_once(monkeypatch, tmp_path_factory):
    """Each test has its own application, and compiling its templates again would be most of its time."""
    cache, create = FileSystemBytecodeCache(tmp_path_factory.getbasetemp()), Flask.create_jinja_environment

    def with_cache(app):
        environment = create(app)
        environment.bytecode_cache = cache
        return environment

    monkeypatch.setattr(Flask, "create_jinja_environment", with_cache)
