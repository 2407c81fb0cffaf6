import pytest

from tests.calls.scripted import Studio


@pytest.fixture
def studio(tmp_path):
    return Studio(tmp_path)
