"""Other tools' files. pydantic-evals and LangSmith write their own here."""

import json
import re
from importlib.util import find_spec
from typing import Any
from uuid import UUID

import pytest

from ageval.core.values import values_match
from ageval.datasets.golden.loading import read_golden
from tests.support import require


@pytest.mark.parametrize("name", ["a.yaml", "a.json"])
def test_pydantic_evals(tmp_path, name):
    if not find_spec("pydantic_evals"):
        pytest.skip("pydantic-evals, of the bench extra, is not installed")
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import Contains, EqualsExpected, MaxDuration

    cases = [
        Case(name="a", inputs={"q": "no"}, expected_output={"label": "007"}, metadata={"k": 1}),
        Case(inputs="hi", expected_output=False, evaluators=(Contains("x", case_sensitive=False),)),
    ]
    dataset = Dataset[Any, Any, Any](
        name="d", cases=cases, evaluators=[EqualsExpected(), MaxDuration(2)]
    )
    dataset.to_file(tmp_path / name)
    golden = read_golden(tmp_path / name)
    checks = [{"equals": False}, {"contains": {"text": "x", "ignore_case": True}}]
    assert [case.to_dict() for case in golden.cases] == [
        {"id": "a", "input": {"q": "no"}, "expect": {"label": "007"}, "meta": {"k": 1}},
        {"id": "hi", "input": "hi", "checks": checks},
    ]
    (warning,) = golden.warnings
    assert "MaxDuration is not run" in warning


def test_langsmith(load):
    require(find_spec("langsmith"), "langsmith is not installed")
    from langsmith.schemas import Example

    example = Example(id=UUID(int=1), inputs={"q": "hi"}, outputs={"answer": "yo"})
    text = example.model_dump_json() if hasattr(example, "model_dump_json") else example.json()
    expected = {"id": str(example.id), "input": {"q": "hi"}, "expect": {"answer": "yo"}}
    assert load("a.jsonl", text) == [expected]
    assert load("a.csv", f"id,input_q,output_answer\n{example.id},hi,yo") == [expected]
    (case,) = load("a.jsonl", text, input="text=inputs.q", expect="label=outputs.answer")
    assert (case["input"], case["expect"]) == ({"text": "hi"}, {"label": "yo"})


DEEPEVAL = {
    "input": "hi",
    "actual_output": None,
    "expected_output": "yo",
    "context": None,
    "name": "greets",
    "expected_tools": [{"name": "search"}],
    "input_token_count": None,
    "output_token_count": None,
}


ROW = 'hi,,yo,,greets,"[{""name"": ""search""}]",,'


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.json", json.dumps([DEEPEVAL])), ("a.csv", ",".join(DEEPEVAL) + "\n" + ROW)],
)
def test_deepeval(read, name, text):
    golden = read(name, text)
    tools = {"tools": {"calls": [{"name": "search"}], "match": "superset"}}
    expected = {"id": "greets", "input": "hi", "checks": [{"equals": "yo"}, tools]}
    assert (golden.cases[0].to_dict(), golden.warnings) == (expected, [])
    (case,) = read(name, text, input="text=input").cases
    assert (case.input, case.checks) == ({"text": "hi"}, ({"equals": "yo"}, tools))
    (case,) = read(name, text, expect="label=expected_output").cases
    assert (case.input, case.expect, case.checks) == ("hi", {"label": "yo"}, (tools,))


def test_inspect_ai(read):
    text = '{"id": 0, "input": "2+2", "target": 4}\n{"input": "hi", "target": ["a.", "b"]}'
    number, either = read("a.jsonl", text).cases
    assert number.id == "0"
    assert values_match(number.checks[0]["equals"], "4")
    assert values_match(number.checks[0]["equals"], 4)
    answers = ["a.", "b", "ax", "ab"]
    assert [x for x in answers if re.search(either.checks[0]["regex"], x)] == ["a.", "b"]


def test_fields_beyond_the_tools_own_go_to_meta(load):
    record = {"input": "hi", "target": "yo", "level": 1, "metadata": {"k": 2}, "critical": True}
    case = {"id": "hi", "input": "hi", "checks": [{"equals": "yo"}], "critical": True}
    assert load("a.jsonl", json.dumps(record)) == [case | {"meta": {"level": 1, "k": 2}}]
    text = '{"input": "hi", "expected_output": "yo", "novelty": 1}'
    assert load("a.jsonl", text, input="q=input")[0]["checks"] == [{"equals": "yo"}]


@pytest.mark.parametrize("name", ["expcet", "check", "contains", "expected_ouptut"])
def test_an_expectation_is_never_lost_in_meta(refusal, name):
    text = json.dumps({"input": "hi", "target": "yo", name: "x"})
    assert f"unknown field {name!r}" in refusal("a.jsonl", text)
