import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ageval.core.cases import Case
from ageval.core.errors import AgevalError
from ageval.datasets.golden.loading import with_unique_ids

unnamed = st.builds(
    Case,
    input=st.sampled_from(["a", "a (2)", {"text": "a"}, {"q": "a"}, "b"]),
    expect=st.sampled_from([{}, {"k": 1}, {"k": 2}]),
    config=st.sampled_from([None, {"x": 1}]),
)


@settings(derandomize=True, deadline=None)
@given(st.lists(unnamed, max_size=7), st.booleans(), st.randoms(use_true_random=False))
def test_ids_are_distinct_and_ignore_the_order(cases, name_taken, random):
    cases += [Case(id="a", input="named")] * name_taken
    named = with_unique_ids(cases)
    shuffled = with_unique_ids(random.sample(cases, len(cases)))
    assert len({case.id for case in named}) == len(cases)
    assert [case.input for case in named] == [case.input for case in cases]
    assert {case.id: case for case in named} == {case.id: case for case in shuffled}
    assert with_unique_ids(named) == named
    assert not name_taken or named[-1].id == "a"


def test_editing_a_twin_keeps_the_ids():
    def ids(*labels):
        return {
            case.id for case in with_unique_ids(Case(input="a", expect={"k": x}) for x in labels)
        }

    assert ids(1, 1) == ids(1, 2) == ids(3, 2) == {"a", "a (2)"}


def test_a_twin_with_its_own_config_leaves_the_first_its_name():
    assert with_unique_ids([Case(input="a", config={"x": 1}), Case(input="a")])[1].id == "a"


@pytest.mark.parametrize("pair", [(1, "1"), ("a", "a"), ("환", unicodedata.normalize("NFD", "환"))])
def test_a_given_id_may_not_repeat(pair):
    with pytest.raises(AgevalError, match="Cases 1 and 2 have the duplicate id"):
        with_unique_ids(Case(id=name, input="a") for name in pair)
