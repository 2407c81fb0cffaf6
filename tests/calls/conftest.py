import pytest

from tests.calls.provider import Provider
from tests.calls.scripted import Studio


@pytest.fixture
def studio(tmp_path):
    return Studio(tmp_path)


@pytest.fixture
def provider(studio, monkeypatch):
    """With it, the clients reach nothing but loopback."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with Provider(studio.world) as server:
        yield server
        server.shutdown()
