import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ageval.core.text import (
    cut_around_difference,
    join_shortened,
    normalized_sentences,
    sentence_spans,
    shorten_list,
    split_sentences,
    take_first,
)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("One.  Two!\nThree?", ["One.", "Two!", "Three?"]),
        ("Ask Dr. Kim, e.g. by mail. Pay 1.50.", ["Ask Dr. Kim, e.g. by mail.", "Pay 1.50."]),
        ("Rules:\n- Ask first\n12. Pay 5. Go", ["Rules:", "- Ask first", "12. Pay 5.", "Go"]),
        ('Say "no." Then say "why?" twice.', ['Say "no."', 'Then say "why?" twice.']),
        ("先查订单。再说「好。」然后退款！？", ["先查订单。", "再说「好。」", "然后退款！？"]),
        ('greet("你好。", "Hi." + name)', ['greet("你好。", "Hi." + name)']),
        ("name: Kim\nage: 3", ["name: Kim", "age: 3"]),
        (" \n", []),
    ],
)
def test_sentences_end_where_a_reader_would_end_them(text, found):
    assert normalized_sentences(text) == found


def test_a_wrapped_line_is_joined_only_on_request():
    text = "# Style\nkeep it\nshort. Rules:\nask first\n- then pay"
    found = [text[start:stop] for start, stop in sentence_spans(text, join_wrapped=True)]
    assert found == ["# Style", "keep it\nshort.", "Rules:", "ask first", "- then pay"]


def test_the_space_between_sentences_goes_to_either_side():
    assert split_sentences(" One. Two.\n") == [" One. ", "Two.\n"]
    assert split_sentences(" One. Two.\n", leading_space=True) == [" One.", " Two.\n"]


PIECES = ["Go.", "e.g.", "1.", "- ", " ", "\n", "\r\n", '"', "好。", "a" * 60, "\u2028"]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.booleans(), st.booleans())
def test_splitting_loses_nothing(text, join_wrapped, leading_space):
    pieces = split_sentences(text, join_wrapped=join_wrapped, leading_space=leading_space)
    assert "".join(pieces) == text
    assert all(pieces)


def test_a_long_list_is_shortened_and_a_short_one_is_not():
    assert take_first("abc", 2) == (["a", "b"], 1)
    assert join_shortened(map(str, range(1203)), 3) == "0, 1, 2 and 1,200 more"
    assert shorten_list("abc", 1) == ["a", "and 2 more"]
    assert shorten_list("abc", 3) == ["a", "b", "c"]
    assert join_shortened("abc", None, "; ") == "a; b; c"


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.text("ab ", max_size=40), st.integers(0, 9), st.text("ab ", max_size=90), st.integers(12, 80)
)
def test_two_texts_are_cut_around_their_difference(start, repeats, end, limit):
    common = start * repeats
    old, new = cut_around_difference(f"{common}X{end}", f"{common}Y{end}", limit)
    assert ("X" in old, "Y" in new) == (True, True)
    assert max(len(old), len(new)) <= limit
    shorter, longer = cut_around_difference(common, f"{common}Y{end}", limit)
    assert ("Y" in longer, len(shorter) <= limit) == (True, True)
