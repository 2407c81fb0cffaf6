import pytest

from tests.environment import bank
from tests.instrument.scripted import Studio


@pytest.fixture
def studio(tmp_path):
    return Studio(tmp_path)


@pytest.fixture(autouse=True)
def ran():
    """The real tools that ran."""
    bank.RAN.clear()
    return bank.RAN
