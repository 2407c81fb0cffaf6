"""The gate on the tool calls of real conversations: a small sample of `benchmarks.effects`."""

import pytest

from benchmarks.effects import FAULTS, read_tasks, simulate
from tests.support import shared

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tasks():
    return read_tasks(shared("data"))


@pytest.mark.parametrize("baseline", [True, False])
def test_an_unchanged_agent_passes(tasks, baseline):
    assert simulate(tasks, None, 5, baseline).verdicts == {"pass": 5}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_effect_blocks(tasks, fault):
    assert simulate(tasks, FAULTS[fault], 3, baseline=True).verdicts == {"regression": 3}
