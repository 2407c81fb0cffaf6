"""Rows of totals and units, and what only looks like them."""

import pytest

from ageval.datasets.golden.advice import advise

HEADER, ROWS = "id,input,expect,critical\n", "a,one,10,yes\nb,two,2.5,yes\n"


@pytest.mark.parametrize(
    ("above", "below", "what"),
    [
        ("", "Total,,12.5,2", "totals"),
        ("", ",합계,12.5,", "totals"),
        ("", ",,12.5,", "totals"),
        ("", "Total: 2 cases", "totals"),
        ("", ",Sum,12.5,\nAverage,,6.25,", "totals"),
        (",,$,\n", "", "units"),
        ("-,(text),(kg),yes/no\n", "", "units"),
        ("", "\ufeff" + HEADER, "the header again"),
    ],
)
def test_a_row_about_the_others_is_left_out_and_named(read, above, below, what):
    golden = read("a.csv", HEADER + above + ROWS + below)
    assert [case.id for case in golden.cases] == ["a", "b"]
    (warning,) = golden.warnings
    assert f"left out, as it holds {what}" in warning


@pytest.mark.parametrize(
    ("above", "below"),
    [(",question,furlongs,\n", ""), (",total,7,\n", ""), ("", ",Total,7,"), ("", ",Total,many,")],
)
def test_a_row_in_doubt_is_kept_and_named(read, above, below):
    golden = read("a.csv", HEADER + above + ROWS + below)
    assert len(golden.cases) == 3
    assert "the row is read, but may hold" in golden.warnings[0]


def test_cases_that_only_use_the_words_get_no_warning(read):
    golden = read("a.csv", "input,expect\ntext,message\ntotal,balance\nWhat is the total?,3\n")
    assert (len(golden.cases), golden.warnings) == (3, [])


def test_what_a_spreadsheet_did_to_a_value_is_named(read):
    golden = read("a.csv", "input;expect\na;#DIV/0!\nb;1,200.5\nc;12,5\nd;1/2/2024\ne;1200.5")
    assert "line 2: #DIV/0! is a spreadsheet's error" in golden.warnings[0]
    ((positions, advice),) = advise(golden.cases, common_checks=False)
    assert positions == [1, 2, 3] and "'1,200.5' matches only that text" in advice
