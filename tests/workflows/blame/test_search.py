"""The search, against brute force."""

from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ageval.workflows.blame.search import search


def world(guilty, needs=(), tried=None):
    """`needs` holds pairs: the first edit cannot run without the second."""

    def outcome(mix):
        if tried is not None:
            tried.add(mix)
        if any(a in mix and b not in mix for a, b in needs):
            return "unresolved"
        return "breaks" if guilty <= mix else "passes"

    return outcome


EDITS = st.integers(0, 8)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(
    st.frozensets(EDITS, min_size=1, max_size=3),
    st.lists(st.tuples(EDITS, EDITS), max_size=3),
    st.integers(1, 4),
)
def test_it_finds_what_brute_force_finds(guilty, needs, size):
    outcome = world(guilty, needs)
    mixes = (frozenset(each) for n in range(10) for each in combinations(range(9), n))
    smallest = next(mix for mix in mixes if outcome(mix) == "breaks")
    assert search(range(9), outcome, lambda edit: edit // size).all == smallest


def test_a_helper_is_told_from_the_guilty_edit():
    found = search(range(16), world({11}, [(11, 2), (5, 13), (13, 5)]))
    assert (found.guilty, found.needs) == ({11}, {2})


@pytest.mark.parametrize(("edits", "most"), [(16, 6), (1000, 13)])
def test_one_guilty_edit_takes_a_bisection(edits, most):
    for guilty in range(0, edits, 1 + edits // 50):
        tried = set()
        assert search(range(edits), world({guilty}, tried=tried), lambda n: n // 3).guilty == {
            guilty
        }
        assert len(tried) <= most + 1
