"""The search, on generated edits and under simulated noise."""

import random
from itertools import cycle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ageval.workflows.blame.minimize import find_smallest_set
from ageval.workflows.blame.search import CulpritSearch
from ageval.workflows.blame.texts import Edit
from benchmarks.blame_noise import SimulatedRunner, simulate

EDITS = st.integers(0, 8)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(
    st.frozensets(EDITS, min_size=1, max_size=3),
    st.lists(st.tuples(EDITS, EDITS), max_size=3),
    st.integers(1, 4),
)
def test_it_finds_a_set_from_which_no_item_can_go(guilty, needs, size):
    """In each pair of `needs`, the first edit cannot run without the second."""

    def breaks(mix):
        return guilty <= mix and all(b in mix for a, b in needs if a in mix)

    found = find_smallest_set(range(9), breaks, breaks, lambda edit: edit // size)
    assert breaks(found) and not any(breaks(found - {edit}) for edit in found)
    assert needs or found == guilty


@pytest.mark.parametrize(("edits", "most"), [(16, 6), (1000, 13)])
def test_one_guilty_edit_takes_a_bisection(edits, most):
    for guilty in range(0, edits, 1 + edits // 50):
        tried = set()

        def breaks(mix, guilty=guilty, tried=tried):
            tried.add(mix)
            return guilty in mix

        assert find_smallest_set(range(edits), breaks, breaks, lambda n: n // 3) == {guilty}
        assert len(tried) <= most + 1


def test_with_a_tenth_of_attempts_failing_it_proves_the_right_edit_and_no_other():
    sums = simulate(edits=16, guilty=1, noise=0.1, searches=200)
    assert sums["right"] >= 180 and sums["wrong"] <= 2


def test_one_edit_among_sixteen_is_cheap():
    sums = simulate(edits=16, guilty=1, noise=0, searches=50)
    assert sums["right"] == 50 and sums["variants"] <= 12 * 50 and sums["attempts"] <= 20 * 50


def test_a_break_that_is_known_to_be_intermittent_is_proven_at_little_cost():
    sums = simulate(edits=16, guilty=1, noise=0, searches=100, pass_rate=0.3)
    assert sums["right"] >= 97 and sums["wrong"] <= 1 and sums["attempts"] <= 40 * 100


def test_an_edit_that_breaks_a_case_now_and_then_is_still_suspected():
    pool = [Edit("file", n, "", "", n) for n in range(8)]
    turns = cycle(["breaks", "passes", "passes"])

    class Intermittent(SimulatedRunner):
        def _outcome(self, mix):
            return next(turns) if pool[5] in mix else "passes"

    search = CulpritSearch(pool, Intermittent(frozenset(), 0, random.Random(0)))
    search.explain(["case"])
    assert [(found.edits.all, found.proven) for found in search.suspects] == [({pool[5]}, False)]
    assert not search.unexplained
