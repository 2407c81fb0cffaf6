"""A few dozen of the examples. `python -m tests.properties FIRST COUNT` checks any others."""

import sys
from itertools import cycle

import pytest

from tests.properties.checking import Pythons, check, warm_pythons
from tests.properties.ways import WAYS

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        sys.platform != "linux", reason="forking after imports is safe only on Linux"
    ),
]


@pytest.fixture(scope="module")
def pythons():
    with warm_pythons() as pythons:
        yield pythons


@pytest.mark.parametrize(("seed", "way"), list(zip(range(42), cycle(WAYS))))
def test_a_diff_agrees_with_the_bare_runs(seed, way, tmp_path, pythons):
    result = check(seed, way, tmp_path, pythons)
    assert not result.violations, result.describe()


@pytest.mark.parametrize(("seed", "way"), [(56, "ref"), (57, "workers")])
def test_it_does_so_in_fresh_processes_too(seed, way, tmp_path):
    result = check(seed, way, tmp_path, Pythons())
    assert not result.violations, result.describe()
