"""Golden sets in CSV, TSV and xlsx, with their titles, units and totals."""

import csv
import io
import zipfile
from datetime import datetime
from importlib.util import find_spec

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ageval.core.settings import Settings
from ageval.core.values import values_match
from ageval.datasets.golden.advice import advise
from ageval.datasets.golden.loading import load_cases
from tests.support import require, shared

FLAGS = {"input": ["text"], "expect": ["label=category"]}
CASES = [
    {"id": "007", "input": {"text": "a, b; c\nd"}, "expect": {"label": "N/A"}},
    {"id": "환불", "input": {"text": "환불"}},
]
TABLE = 'id|text|category|note\n007|"a, b; c\nd"|N/A|x\n|환불||\n'


@pytest.mark.parametrize("separator", [",", ";", "\t", ", "])
@pytest.mark.parametrize(
    "saved",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        '"Golden" set, v2; text\n|||\n\n' + TABLE + "|||\n \n",
        TABLE.replace("id|text|category", "ID | Text|CATEGORY  "),
        TABLE.replace("id|text|category", '"id"|"text"|"category"'),
    ],
)
def test_a_table_reads_the_same_however_it_is_saved(load, saved, separator):
    assert load("a.csv", saved.replace("|", separator), **FLAGS) == CASES


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text(' a,;\t"\n환\\'), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_input_cells_come_back_unaltered(tmp_path_factory, texts, separator):
    path = tmp_path_factory.mktemp("table") / "a.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = [["category", "text"], *(["x", text] for text in texts)]
        csv.writer(file, delimiter=separator).writerows(rows)
    assert [case.input["text"] for case in load_cases(path, **FLAGS)] == texts


def test_only_expected_cells_of_a_table_match_loosely(read):
    (case,) = read("a.csv", 'input.n,expect.n,expect.ok,expect.all\n3,3,TRUE,"[1, 2]"').cases
    assert type(case.input["n"]) is str
    assert values_match(case.expect, {"n": 3, "ok": True, "all": [1, 2]})
    (case,) = read("a.jsonl", '{"text": "a", "category": "3"}', **FLAGS).cases
    assert not values_match(case.expect["label"], 3)


def test_columns_named_after_fields_need_no_flags(load):
    text = (
        "Input,expect,tags,ticket,critical,quarantine,checks,notes\n"
        'hi,hello,"a, b",BUG-1,TRUE,slow,"{""no_leak"": true}",x\n'
        "bye,,,,no,no,,\n"
    )
    assert load("a.csv", text) == [
        {
            "id": "hi",
            "input": "hi",
            "checks": [{"no_leak": True}, {"equals": "hello"}],
            "tags": ["a", "b"],
            "ticket": "BUG-1",
            "critical": True,
            "quarantine": "slow",
        },
        {"id": "bye", "input": "bye"},
    ]


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        (".=q", "hi"),
        ("user.says=q", {"user": {"says": "hi"}}),
        ("messages=q", {"messages": [{"role": "user", "content": "hi"}]}),
    ],
)
def test_the_key_shapes_the_input(load, flag, expected):
    assert load("a.tsv", "q\nhi", input=flag)[0]["input"] == expected


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("text,category\na,b", {}, "--input KEY[=COLUMN]"),
        ("input,expcet.label\na,b", {}, "unknown column 'expcet.label'"),
        ("input,expect,target\na,b,c", {}, "unknown column 'target'"),
        ("Title\ntext;categroy\na;b", FLAGS, "line 2: no column 'category'. Did you mean"),
        ("text,category,Category\na,b,c", FLAGS, "two columns are named 'category'"),
        ("input,expect.k,expect.k\na,b,c", {}, "two columns are named 'expect.k'"),
        ("text,category\n", FLAGS, "holds no cases"),
        ('text,category\na,"b\nc,d\n', FLAGS, "line 2: the row cannot be read"),
        ("text,category,critical\na,b,very", FLAGS, "true or false"),
        ("a,b\n1,2", {"input": "a", "expect": ["k=a", "k=b"]}, "maps two columns"),
        ("a,b\n1,2", {"input": ["k=a", "k.x=b"]}, "lies inside"),
        ("a,b\n1,2", {"input": "k="}, "incomplete"),
    ],
)
def test_a_bad_table_is_explained(refusal, text, flags, expected):
    assert expected in refusal("a.csv", text, **flags)


def test_every_ragged_row_is_named_by_its_first_line(refusal):
    report = refusal("a.csv", 'text,category\n"a\nb",c\nhi, you,c\nalone\nok,c,\n', **FLAGS)
    assert [line.split(":")[0] for line in report.splitlines()] == [
        "a.csv, line 4",
        "a.csv, line 5",
    ]


def test_an_endless_cell_stops_the_reading(refusal):
    report = refusal("a.csv", 'input\n"' + ("x" * 999 + "\n") * 9000)
    assert report.startswith("a.csv, line 2: a cell is over the limit of 8 MB")


def test_a_row_without_input_is_kept_with_a_warning(read):
    golden = read("a.csv", "text,category\na,1\n,1", **FLAGS)
    assert golden.cases[1].input == {"text": ""}
    assert "line 3: the input is empty" in golden.warnings[0]


@pytest.mark.parametrize(
    "row", ['{"city": "Oslo", "days": 3},rain', "[1,2],three", "{'a': [1, 2]}", "a,[1,2]"]
)
def test_json_that_the_separator_splits_is_refused(refusal, row):
    report = refusal("a.csv", f"input,expect,notes\n{row}")
    assert report.startswith("a.csv, line 2: ") and "Put the cell in quotes" in report


def test_brackets_in_cells_of_their_own_are_text(load):
    cases = load("a.csv", 'input,expect\n"[1","2]"\n[a] b,c [d]')
    assert [case["input"] for case in cases] == ["[1", "[a] b"]


BY_POSITION = {"input": ".=0", "expect": ".=1"}
PAIRS = [
    {"id": "a, b", "input": "a, b", "checks": [{"equals": "0"}]},
    {"id": "c", "input": "c", "checks": [{"equals": "1"}]},
]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '[["a, b", "0"], ["c", "1"]]'),
        ("a.jsonl", '["a, b", "0"]\n["c", "1"]'),
        ("a.tsv", "a, b\t0\nc\t1"),
        ("a.csv", '\n"a, b",0\nc,1'),
        ("a.csv", "a, b;0\nc;1"),
        ("a.csv", 'Title\n,0,1\n0,"a, b",0\n1,c,1'),  # as pandas names columns
    ],
)
def test_columns_go_by_position_unless_numbers_name_them(load, name, text):
    assert load(name, text, **BY_POSITION) == PAIRS


def test_positions_hide_no_mistake(read, refusal):
    assert "line 1: the row has 3 cells" in refusal("a.csv", "a, b,x\nc,y\nd,z", **BY_POSITION)
    assert "read as the header" in read("a.csv", "a,0\nb,1", input=".=0").warnings[0]
    assert "--input .=0" in refusal("a.json", '[["a", "b"]]')
    assert "position" in refusal("a.tsv", "a\tb")


def test_banking77_loads_whole():
    path = shared("data/banking77/test.csv")
    with path.open(encoding="utf-8", newline="") as file:
        rows = [(row["text"], row["category"]) for row in csv.DictReader(file)]
    cases = load_cases(path, **FLAGS)
    assert [(case.input["text"], case.expect["label"]) for case in cases] == rows
    assert len({case.id for case in cases}) == 3080


@pytest.fixture
def book():
    require(find_spec("openpyxl"), "openpyxl is not installed")
    import openpyxl

    return openpyxl.Workbook()


def saved(book, rows, old=b"", new=b""):
    """The workbook's bytes, with one edit to its XML."""
    for row in rows:
        book.worksheets[-1].append(row)
    book.save(first := io.BytesIO())
    edited = io.BytesIO()
    with zipfile.ZipFile(first) as source, zipfile.ZipFile(edited, "w", 8) as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(old, new))
    return edited.getvalue()


def test_a_workbook_reads_as_its_csv_would(load, book):
    book.active.append(["A cover sheet"])
    sheet = book.create_sheet()
    rows = [["Title"], [], ["ID", " text", "category"], [7, "a, b; c\nd", "N/A"], [None, "환불"]]
    saved(book, rows)
    sheet["A4"].number_format = "000"
    assert load("a.xlsx", saved(book, []), **FLAGS) == CASES


def test_typed_cells_become_text(load, book):
    values = [3.0, 0.1 + 0.2, True, datetime(2024, 1, 2), "#N/A"]
    cases = load("a.xlsx", saved(book, [["input"], *([each] for each in values)]))
    assert [case["input"] for case in cases] == ["3", "0.3", "TRUE", "2024-01-02", "#N/A"]


def test_a_formula_counts_only_with_its_result(load, refusal, book):
    data = saved(book, [["text", "category"], ["a", "=1+1"]])
    assert "line 2: a formula has no saved result" in refusal("a.xlsx", data, **FLAGS)
    data = saved(book, [], b"<f>1+1</f>", b"<f>1+1</f><v>2</v>")
    assert load("a.xlsx", data, **FLAGS)[0]["expect"] == {"label": "2"}


def test_a_formula_in_an_unmapped_column_needs_no_result(load, book):
    rows = [["text", "category", "notes"], ["a_x000D_\nb", "x", "=1+1"], ["", "", "=2+2"]]
    assert [case["input"] for case in load("a.xlsx", saved(book, rows), **FLAGS)] == [
        {"text": "a\r\nb"}
    ]


def test_a_second_sheet_of_cases_is_not_dropped_silently(read, book):
    saved(book, [["input"], ["a"]])
    book.create_sheet("More")
    (found,) = read("a.xlsx", saved(book, [["input"], ["b"]])).diagnostics
    assert "not 'More'" in found.text and found.reason == "unchecked"


@pytest.mark.parametrize("flags", [{}, {"input": "q=input"}])
def test_every_format_has_a_cases_own_trials(read, book, flags):
    files = {
        "a.jsonl": '{"input": "a", "trials": 3}\n{"input": "b"}',
        "a.yaml": "- {input: a, expected_output: x, trials: 3}\n- {input: b}",
        "a.csv": "input,Trials\na, 3\nb,",
        "a.xlsx": saved(book, [["input", "trials"], ["a", 3.0], ["b"]]),
    }
    for name, content in files.items():
        assert [case.trials for case in read(name, content, **flags).cases] == [3, None]


@pytest.mark.parametrize("cell", ["0", "-1", "2.5", "many"])
def test_trials_are_a_positive_whole_number(refusal, cell):
    assert "line 2: 'trials'" in refusal("a.csv", f"input,trials\na,{cell}")


def test_a_merged_cell_speaks_for_each_of_its_rows(read, book):
    saved(book, [["text", "category"], ["a", "x"], ["b"], ["c"]])
    book.active.merge_cells("B2:B3")
    cases = read("a.xlsx", saved(book, []), **FLAGS).cases
    assert [list(case.expect.values()) for case in cases] == [["x"], ["x"], []]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (b"<sheetData>", b"<sheetData>" + b" " * 20_000_000, "unpacks to"),
        (b'<row r="2"', b'<row r="2000000000"', "1,048,576 rows"),
        (b'r="A2"', b'r="XFD2"', "1,000 columns"),
        (b"<sheetData>", b"<", "cannot be read as a workbook"),
    ],
    ids=["packed", "tall", "wide", "damaged"],
)
def test_workbook_bombs_are_refused(refusal, book, old, new, expected):
    assert expected in refusal("a.xlsx", saved(book, [["input"], ["a"]], old, new))


def test_a_workbook_without_a_header(load, book):
    assert load("a.xlsx", saved(book, [["a, b", 0], ["c", 1]]), **BY_POSITION) == PAIRS


@pytest.mark.parametrize("place", ["XFD1", "XFD2", "XFD900", "B1048576"])
def test_a_cell_with_only_a_format_changes_nothing(read, book, place):
    saved(book, [["text", "category"], ["a", "x"]])
    book.active[place].number_format = "0.00"
    golden = read("a.xlsx", saved(book, []), **FLAGS)
    assert ([case.id for case in golden.cases], golden.warnings) == (["a"], [])


@pytest.mark.parametrize("label", ["Total", None])
def test_totals_with_no_saved_result_are_left_out(read, book, label):
    rows = [["text", "category"], ["a", 1], ["b", 2], [label, "=SUM(B2:B3)"]]
    golden = read("a.xlsx", saved(book, rows), **FLAGS)
    assert [case.id for case in golden.cases] == ["a", "b"]
    assert "line 4: the row is left out, as it holds totals" in golden.warnings[0]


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
    ((positions, advice),) = advise(golden.cases, Settings())
    assert positions == [1, 2, 3] and "'1,200.5' matches only that text" in advice
