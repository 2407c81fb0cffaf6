import pytest

from tests.replay.scripted import Studio


@pytest.fixture
def studio(tmp_path):
    return Studio(tmp_path)
