"""Golden sets in JSON, JSONL and YAML, and the ids of their cases."""

import json
import subprocess
import sys
import unicodedata

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ageval.core.cases import Case
from ageval.core.errors import AgevalError
from ageval.datasets.files import MAX_FILE_BYTES, MAX_NESTING, MB
from ageval.datasets.golden.loading import load_cases, with_unique_ids
from tests.support import write

RECORDS = [
    {
        "id": "007",
        "input": {"text": "환불, [해주세요]\u2028"},
        "expect": {"n": 3},
        "critical": True,
    },
    {"id": "b", "turns": [{"input": "hi", "checks": [{"contains": "x"}]}], "tags": ["t"]},
]
SAVED = {
    "a.jsonl": "\n\n".join(json.dumps(each, ensure_ascii=False) for each in RECORDS),
    "a.json": json.dumps(RECORDS, indent=1),
    "b.JSON": json.dumps({"$schema": "x", "name": "cases", "cases": RECORDS}),
    "a.yaml": yaml.safe_dump(RECORDS),
    "b.yml": yaml.safe_dump({"cases": RECORDS}),
    "c.yaml": yaml.safe_dump_all(RECORDS),
}


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.parametrize(("mark", "ending"), [("", "\n"), ("\ufeff", "\r\n")])
def test_every_format_gives_the_same_cases(load, name, mark, ending):
    cases = load(name, mark + SAVED[name].replace("\n", ending))
    assert cases[0] == RECORDS[0]
    assert cases[1]["turns"] == [{"input": "hi", "expect": {}, "checks": [{"contains": "x"}]}]


def test_every_problem_is_listed_with_its_line(refusal):
    lines_and_causes = [
        ('{"id": 1, "input": "a"}', None),
        ('{"input": ', "not valid JSON"),
        ('{"id": "1", "input": "b"}', "duplicate id '1', as on line 1"),
        ('{"input": "a", "expcet": {}}', "Did you mean 'expect'?"),
        ("[1]", "is not a case"),
        ('{"input": "a", "expect": {"k": 1, "k": 2}}', "'k' is given twice"),
        ('{"input": "a", "checks": [{"contians": "x"}]}', "Did you mean 'contains'?"),
        ('{"input": "a", "contains": "x"}', "put it in the list 'checks'"),
        ('{"input": "a", "critical": "no"}', "Make it true or false"),
        ('{"input": "a", "expect": "x"}', "Make it a mapping"),
        ('{"id": "x"}', "no 'input'"),
        ('{"turns": [{"input": "a", "expct": {}}]}', "turns.0: unknown field 'expct'"),
        ('{"turns": [{"input": "a", "checks": [{"regex": "("}]}]}', "not a regular expression"),
        ('{"input": NaN}', "NaN is not valid JSON"),
        ('{"inputs": "a", "expect": {"k": 1}}', "Did you mean 'input'?"),
    ]
    report = refusal("a.jsonl", "\n".join(line for line, _ in lines_and_causes)).splitlines()
    for number, (_, cause) in enumerate(lines_and_causes[1:], 2):
        assert report[number - 2].startswith(f"a.jsonl, line {number}: ")
        assert cause in report[number - 2]


def test_a_mistake_on_every_line_does_not_bury_another(refusal):
    report = refusal("a.jsonl", '{"input": 1, "expcet": {}}\n' * 500 + "{").splitlines()
    assert len(report) == 2
    assert "lines 1-500:" in report[0]
    assert "line 501" in report[1]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.json", '[\n{"input": "]"},\n\n{"input": 1, "tag": 2}]', "line 4: unknown field"),
        ("a.json", '{"cases": [\n{"input": 1, "input": 2}]}', "line 2: the key 'input'"),
        ("a.json", '{"cases": [], "cases": [{"input": 1}]}', "the key 'cases'"),
        ("a.json", '{"cases": [{"input": 1}], "checks": []}', "'checks' beside 'cases'"),
        ("a.json", '{"input": 1}\n{"input": 2}', "rename the file to .jsonl"),
        ("a.jsonl", '[\n{"input": 1}\n]', "Rename the file to .json"),
        ("a.yaml", "cases:\n- input: a\n\n- input: b\n  tag: c", "line 4: unknown field"),
        ("a.yaml", "- input: a\n  expect: {k: 1}\n  expect: {}", "line 3: the key 'expect'"),
        ("a.yaml", "- input: a\n- input: b: c", "line 2: not valid YAML"),
        ("a.yaml", "- input: a\n- input: \x07", "line 2: YAML cannot hold"),
        ("a.yaml", "- input: !!python/name:os.getcwd", "is not read"),
        ("a.yaml", "- &a {input: *a}", "no finished anchor"),
        ("a.txt", "hello", "Save it as .jsonl"),
    ],
)
def test_a_problem_is_placed_and_explained(refusal, name, text, expected):
    assert expected in refusal(name, text)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.yaml", "a.csv"])
@pytest.mark.parametrize("text", ["", "\ufeff\n \n"])
def test_an_empty_file_is_refused(refusal, name, text):
    assert "is empty" in refusal(name, text)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    write(tmp_path / "golden.jsonl", "")
    with pytest.raises(AgevalError, match=r"Did you mean 'golden\.jsonl'"):
        load_cases(tmp_path / "goldn.jsonl")


def test_yaml_keeps_text_as_text(load):
    text = "input: [007, no, on, 2024-01-02, 1:30, N/A, 0x1F, 1_000, 1e3, +82, '3', !!str 4]\n"
    (case,) = load("a.yaml", text + "meta: [3, -1.5, true, null, {1: a}]")
    assert " ".join(case["input"]) == "007 no on 2024-01-02 1:30 N/A 0x1F 1_000 1e3 +82 3 4"
    assert json.dumps(case["meta"]) == '[3, -1.5, true, null, {"1": "a"}]'


def test_yaml_merges_anchors(load):
    text = "x-base: &b {tags: [t], input: x}\ncases:\n- {<<: *b, input: y}"
    assert load("a.yaml", text) == [{"id": "y", "input": "y", "tags": ["t"]}]


def test_flags_map_a_flat_record(load, refusal):
    text = '{"id": 5, "Question": "q", "gold": {"n": 3}, "ticket": "my card", "context": [1]}'
    flags = {"input": ["a.b=question", "ticket"], "expect": {"n": "gold.n"}}
    assert load("a.jsonl", text, **flags) == [
        {"id": "5", "input": {"a": {"b": "q"}, "ticket": "my card"}, "expect": {"n": 3}}
    ]
    assert "line 1: no field 'glod'" in refusal("a.jsonl", text, input="ticket", expect="glod")
    assert "--input" in refusal("a.jsonl", text)


@pytest.mark.parametrize("encoding", ["cp949", "utf-16", "utf-16-le"])
def test_another_encoding_needs_the_flag(load, refusal, encoding):
    data = '{"input": "a"}\n{"input": "환불"}'.encode(encoding)
    assert "--encoding" in refusal("a.jsonl", data)
    assert load("a.jsonl", data, encoding=encoding)[1]["input"] == "환불"
    assert "names no text encoding" in refusal("a.jsonl", data, encoding="klingon")


def test_decomposed_input_is_kept_with_one_warning(read):
    text = unicodedata.normalize("NFD", "환불")
    golden = read("a.jsonl", "".join(f'{{"input": {{"t": "{text}{n}"}}}}\n' for n in range(3)))
    assert (golden.cases[0].id, golden.cases[0].input) == ("환불0", {"t": text + "0"})
    (warning,) = golden.warnings
    assert "lines 1, 2, 3: the input is decomposed" in warning


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.yaml"])
def test_nesting_is_limited(load, refusal, name):
    def nested(depth):
        return '{"input": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    assert load(name, nested(MAX_NESTING))
    for depth in (MAX_NESTING + 1, 200_000):
        assert "limit of 50 levels" in refusal(name, nested(depth))


def test_alias_bombs_are_refused(refusal):
    wide = [f"- &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(30)]
    assert "aliases expand" in refusal("a.yaml", "\n".join(["- &a0 lol", *wide]))
    deep = [f"- &a{n + 1} [*a{n}]" for n in range(1500)]
    text = "\n".join(["meta:", "- &a0 x", *deep, "input: *a1500"])
    assert "limit of 50 levels" in refusal("a.yaml", text)


def test_long_lines_and_big_files_are_refused(refusal, tmp_path):
    assert "line 2: the line is over" in refusal("a.jsonl", "\n" + "x" * 9 * MB)
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(AgevalError, match="limit of 256 MB"):
        load_cases(tmp_path / "big.csv")


def test_plain_files_import_nothing_heavy_and_print_nothing(tmp_path):
    write(tmp_path / "a.csv", "input\nhi")
    write(tmp_path / "a.jsonl", '{"input": "hi"}')
    code = (
        "import sys; from ageval import load_cases as load; load('a.csv'); load('a.jsonl');"
        "print({'yaml', 'openpyxl', 'langgraph'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("set()\n", "")


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
def test_names_stay_as_typed_and_values_stay_numbers(load, name):
    text = '[{"id": 1.1, "input": 1}, {"id": 1.10, "input": {"id": 1.10}, "tags": [3.10, 7]}]'
    assert load(name, text) == [
        {"id": "1.1", "input": 1},
        {"id": "1.10", "input": {"id": 1.1}, "tags": ["3.10", "7"]},
    ]


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
def test_the_one_list_of_records_in_a_file_is_read(load, refusal, name):
    text = '{"about": "sums", "keywords": ["a"], "examples": [\n{"input": "2+2", "target": "4"}]}'
    assert load(name, text) == [{"id": "2+2", "input": "2+2", "checks": [{"equals": "4"}]}]
    assert load(name, '{"data": [{"q": "a"}]}', input="q") == [{"id": "a", "input": {"q": "a"}}]
    assert "'train', 'test'" in refusal(name, '{"train": [{"input": 1}], "test": [{"input": 2}]}')
    assert "'checks' beside 'data'" in refusal(name, '{"data": [{"input": 1}], "checks": []}')


def test_a_lone_record_with_a_list_is_no_wrapper(load):
    messages = [{"role": "user", "content": "hi"}]
    (case,) = load("a.json", json.dumps({"messages": messages}), input="messages")
    assert case["input"] == {"messages": messages}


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
