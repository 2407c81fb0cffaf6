"""The real LangGraph servers, which CI starts with `serve.py`."""

import os

import pytest

from tests.support import require


def address_of(language):
    name = f"AGEVAL_TEST_SERVER_{language}"
    require(os.environ.get(name), f"{name} names no LangGraph server")
    return os.environ[name]


@pytest.fixture
def server():
    return address_of("PYTHON")


@pytest.fixture
def javascript_server():
    return address_of("JAVASCRIPT")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
