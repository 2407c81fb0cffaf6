"""Fixtures for the tests that record calls or talk to a mock provider."""

import sys

import pytest

from tests.instrument.provider import Provider
from tests.instrument.scripted import Studio

# Without these, a client may ask a metadata service for credentials, or download a list.
OFFLINE = {
    "no_proxy": "*",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "unused",
    "AWS_SECRET_ACCESS_KEY": "unused",
    "NO_GCE_CHECK": "true",
    "GOOGLE_GENAI_USE_VERTEXAI": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}
_strays = []  # a list for the running test, if it has a provider


def _keep_to_loopback(event, given):
    if _strays and event in ("socket.getaddrinfo", "socket.connect"):
        address = given if event == "socket.getaddrinfo" else given[1]
        host = address[0] if isinstance(address, tuple) else None
        if host not in (None, "127.0.0.1", b"127.0.0.1"):
            _strays[-1].append(host)
            raise OSError(f"a test may not reach {host}")


sys.addaudithook(_keep_to_loopback)


@pytest.fixture
def studio(tmp_path):
    return Studio(tmp_path)


@pytest.fixture
def provider(studio, monkeypatch):
    """With it, the clients reach nothing but loopback."""
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    _strays.append([])
    with Provider(studio.world) as server:
        yield server
        server.shutdown()
    assert _strays.pop() == []
