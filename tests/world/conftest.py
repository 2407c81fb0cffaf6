import pytest

from tests.calls.scripted import Studio
from tests.world import bank


@pytest.fixture
def studio(tmp_path):
    return Studio(tmp_path)


@pytest.fixture(autouse=True)
def ran():
    """The real tools that ran."""
    bank.RAN.clear()
    return bank.RAN
