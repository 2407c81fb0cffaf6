"""The client of a LangGraph server, against a stand-in on loopback."""

import json

import httpx
import pytest

from ageval.core.errors import Unscored
from ageval.targets.deployed.client import ServerClient
from tests.targets.services import Raw, serving


def test_a_refusal_gives_away_no_part_of_a_secret():
    secrets = ("key-1234", "key-1234-and-more", 'quoted"key')
    refusal = Raw([json.dumps(secrets).encode()], status=400)
    with (
        serving(lambda request: refusal) as service,
        httpx.Client(base_url=service.url, trust_env=False) as client,
        pytest.raises(Unscored) as raised,
    ):
        ServerClient(client, "staging", secrets).request_json("POST", "/threads", json={})
    assert str(raised.value).endswith(json.dumps(["[redacted]"] * 3))
