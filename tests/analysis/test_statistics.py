import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from ageval.analysis.statistics import (
    chance_of_at_most,
    chance_of_fall,
    mean,
    pass_hat_k,
    wilson_interval,
)

VALUES = st.lists(st.sampled_from([0.0, 1.0, 2.5, 900.0]), min_size=1, max_size=3).map(tuple)


@pytest.mark.parametrize(("passes", "total"), [(0, 1), (5, 6), (43, 43), (2400, 3080)])
def test_the_interval_is_scipys(passes, total):
    expected = stats.binomtest(passes, total).proportion_ci(method="wilson")
    assert wilson_interval(passes, total) == pytest.approx(tuple(expected))


def test_the_binomial_tail_is_scipys():
    assert chance_of_at_most(2, 9) == pytest.approx(
        [stats.binom.cdf(2, 9, i / 40) for i in range(41)]
    )


def test_pass_hat_k_is_the_share_of_subsets_that_all_pass():
    cases = [(1, 1, 1, 1), (1, 0, 1, 1), (0, 0, 1, 0)]
    subsets = [[all(s) for c in cases for s in itertools.combinations(c, k)] for k in (1, 2, 3, 4)]
    assert pass_hat_k({(sum(c), 4): 1 for c in cases}) == pytest.approx(list(map(mean, subsets)))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(VALUES, VALUES), min_size=1, max_size=3))
def test_the_bound_is_never_below_the_exact_permutation_test(pairs):
    def falls(old, new):
        total = sum(old + new)
        sums = map(sum, itertools.combinations(old + new, len(old)))
        return [each / len(old) - (total - each) / len(new) for each in sums]

    seen = sum(mean(old) - mean(new) for old, new in pairs)
    shuffles = itertools.product(*(falls(*pair) for pair in pairs))
    exact = mean([sum(each) >= seen - 1e-9 for each in shuffles])
    assert exact <= chance_of_fall(pairs) * (1 + 1e-6)


def test_the_bound_is_tight_when_every_case_falls():
    sign_test = stats.binomtest(8, 8, alternative="greater").pvalue
    assert math.isclose(chance_of_fall([((1.0,), (0.0,))] * 8), sign_test, rel_tol=0.01)
