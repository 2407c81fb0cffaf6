"""What a golden file asserts is checked, or else it is a doubt that forbids a pass."""

import json

import pytest
import yaml

import ageval
from ageval.datasets.golden.loading import FILE_DOUBTS

ASSERT = [{"type": "contains", "value": "14 days"}]
CONTAINS = {"contains": {"text": "14 days"}}
TOOLS = [{"name": "refund", "input_parameters": {"amount": 7}}, {"name": "mail"}]
CALLS = [{"name": "refund", "args": {"amount": 7}}, {"name": "mail"}]
CALLED = {"tools": {"calls": CALLS, "match": "superset"}}


def doubts(golden):
    found = [each for each in golden.diagnostics if each.reason]
    assert all(each.reason == "unchecked" and each.code in FILE_DOUBTS for each in found)
    return [each.code for each in found]


def as_table(record):
    cells = (each if isinstance(each, str) else json.dumps(each) for each in record.values())
    return ",".join(record) + "\n" + ",".join('"' + each.replace('"', '""') + '"' for each in cells)


WRITERS = {"a.jsonl": json.dumps, "a.yaml": lambda it: yaml.safe_dump([it]), "a.csv": as_table}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("expect", [[], ["label=q"]], ids=["input", "input and expect"])
@pytest.mark.parametrize(
    ("field", "check"),
    [
        ({"assert": ASSERT}, CONTAINS),
        ({"__expected": "contains: 14 days"}, CONTAINS),
        ({"evaluators": [{"LLMJudge": "Is kind"}]}, {"judge": {"rubric": "Is kind"}}),
        ({"expected_tools": TOOLS}, CALLED),
        ({"assert": [{"type": "javascript", "value": "true"}]}, None),
        ({"evaluators": ["OurOwnEvaluator"]}, None),
        ({"expectations": ["Is kind"]}, None),
        ({"expected_outcome": "It is refunded"}, None),
        ({"reference_outputs": {"label": "x"}}, None),
    ],
)
def test_mapping_the_input_drops_no_assertion(read, name, expect, field, check):
    golden = read(name, WRITERS[name]({"q": "hi", **field}), input="q", expect=expect)
    assert golden.cases[0].checks == ((check,) if check else ())
    assert doubts(golden) == ([] if check else ["assertion_dropped"])


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    ("given", "expected"), [("question", "expected_output"), ("inputs", "outputs")]
)
def test_mapping_the_input_drops_no_expected_output(read, name, given, expected):
    text = WRITERS[name]({given: "hi", expected: {"label": "x"}, "critical": True})
    (case,) = read(name, text, input=f"q={given}").cases
    assert (case.expect, case.critical) == ({"label": "x"}, True)


def test_mapping_the_input_drops_no_stub(read):
    record = {"q": "hi", "stubs": {"refund": {"returns": "ok"}}, "unstubbed": "refuse"}
    (case,) = read("a.jsonl", json.dumps(record), input="q").cases
    assert (case.stubs, case.unstubbed) == (record["stubs"], "refuse")


def test_a_check_can_take_the_place_of_an_evaluator(read):
    record = {"name": "a", "inputs": "hi", "expected_output": "yo", "checks": [{"no_leak": True}]}
    for flags in ({}, {"input": "q=inputs"}):
        (case,) = read("a.jsonl", json.dumps(record), **flags).cases
        assert case.checks == ({"no_leak": True}, {"equals": "yo"})


CONFIG = """
prompts: ["{{question}}"]
providers: [{id: openai:gpt-4o}]
defaultTest:
  vars: {language: en}
  assert: [{type: not-icontains-any, value: [sorry, "no, thanks"]}]
tests:
  - description: Returns
    vars: {question: How long?}
    assert:
      - {type: assert-set, assert: [{type: contains, value: 14}]}
      - {type: is-json, value: {required: [days]}}
      - {type: equals, value: {days: 14}}
"""


@pytest.mark.parametrize("flags", [{}, {"input": ".=vars"}])
def test_promptfoos_own_file_loads_with_its_default_test(read, flags):
    golden = read("promptfooconfig.yaml", CONFIG, **flags)
    (case,) = golden.cases
    assert (case.input, doubts(golden)) == ({"language": "en", "question": "How long?"}, [])
    assert case.checks == (
        {"contains": {"text": "14"}},
        {"json_schema": {"schema": {"required": ["days"]}}},
        {"equals": {"days": 14}},
        {"not_contains": {"text": ["sorry", "no, thanks"], "ignore_case": True}},
    )


@pytest.mark.parametrize(
    ("more", "code"),
    [
        ({"assert": [{"$ref": "#/assertionTemplates/kind"}]}, "assertion_dropped"),
        ({"assert": [{"type": "contains-all", "value": ["a", "{{q}}"]}]}, "assertion_dropped"),
        ({"assert": [ASSERT[0] | {"transform": "output.text"}]}, "assertion_dropped"),
        ({"options": {"transform": "output.text"}}, "assertion_dropped"),
        ({"options": {"prefix": "Be brief."}}, "input_incomplete"),
        ({"vars": {"q": "file://question.txt"}}, "input_incomplete"),
    ],
)
def test_what_promptfoo_would_do_and_no_case_can_is_a_doubt(read, more, code):
    test = {"vars": {"q": "hi"}, "assert": ASSERT} | more
    assert doubts(read("a.json", json.dumps([test]))) == [code]


def test_a_default_test_in_another_file_is_refused(refusal):
    text = "defaultTest: file://common.yaml\ntests: [{vars: {q: hi}}]"
    assert "'defaultTest' is in another file" in refusal("a.yaml", text)


@pytest.mark.parametrize(
    ("text", "flags", "codes"),
    [
        ("input,expect\na,#N/A", {}, ["spreadsheet_error"]),
        ("a,0\nb,1", {"input": ".=0"}, ["row_taken_as_header"]),
        ("input,target,choices\na,A,x", {"input": "q=input"}, ["input_incomplete"]),
        ("q,__expected,__threshold\na,b,0.5", {}, []),
        ("input,expect\na,1\nb,2\nTotal,3", {}, []),
    ],
)
def test_a_table_raises_a_doubt_only_where_something_goes_unchecked(read, text, flags, codes):
    golden = read("a.csv", text, **flags)
    assert (len(golden.diagnostics), doubts(golden)) == (1, codes)


@pytest.mark.parametrize("load", [str, ageval.load_cases])
def test_no_run_passes_with_a_dropped_assertion(tmp_path, load):
    path = tmp_path / "a.jsonl"
    path.write_text('{"inputs": "hi", "evaluators": [{"MaxDuration": 2}]}')
    run = ageval.run(str.upper, load(path))
    assert run.passed == 1 and run.summary.inconclusive
    assert "the evaluator MaxDuration is not run" in run.manifest.doubts[0]
