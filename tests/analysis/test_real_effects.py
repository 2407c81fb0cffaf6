"""The gate on the tool calls of real conversations: a small sample of `benchmarks.effects`."""

import pytest

from benchmarks.effects import FAULTS, Airline, read_tasks, simulate
from tests.support import shared

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def airline():
    return Airline(read_tasks(shared("data")))


@pytest.mark.parametrize("old_side", ["Baseline", "Live"])
def test_an_unchanged_agent_passes(airline, old_side):
    assert simulate(airline, None, 5, old_side).verdicts == {"pass": 5}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_effect_blocks(airline, fault):
    assert simulate(airline, FAULTS[fault], 3, "Baseline").verdicts == {"regression": 3}
