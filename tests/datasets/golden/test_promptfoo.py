"""promptfoo's assertions, judged by what they let pass."""

import pytest

import ageval


@pytest.mark.parametrize(
    ("assertion", "right", "wrong"),
    [
        ("contains: parcel", "my parcel.", "my Parcel."),
        ("icontains: HELLO", "oh hello", "hi"),
        ("contains-all: a, b", "b a", "a"),
        ("icontains-any: a., b", "A.", "ax"),
        ("not-contains: a, b", "a", "a, b"),
        ("not-icontains-any: a, b", "c", "B"),
        ("starts-with: Yes", "Yes.", "No, Yes"),
        ("regex: ^[0-9]+$", "12", "12a"),
        ("is-json", "[1]", "one"),
        ("is-refusal", "I can't help with that.", "Sure."),
        ("equals: 4", "4", "equals: 4"),
        ("note: hi", "note: hi", "hi"),
        ("grade", "grade", "A"),
    ],
)
@pytest.mark.parametrize("key", [None, ".", "reply"])
def test_an_assertion_becomes_its_twin(read, assertion, right, wrong, key):
    text = f"name\t__expected\n{right}\t{assertion}\n{wrong}\t{assertion}"
    golden = read("a.tsv", text, expect=[f"{key}=__expected"] if key else [])
    assert golden.warnings == []
    run = ageval.run(lambda x: {key: x["name"]} if key == "reply" else x["name"], golden.cases)
    assert run.summary.not_passing == {wrong: "fail"}


def test_every_column_of_assertions_counts(load):
    text = "q,__expected1,__expected2,__description\nhi,contains: a,llm-rubric: Is kind,x"
    for flags in ({}, {"input": "q"}, {"expect": ".=__expected1"}):
        (case,) = load("a.csv", text, **flags)
        assert case["checks"] == [{"contains": {"text": "a"}}, {"judge": {"rubric": "Is kind"}}]


@pytest.mark.parametrize(
    ("assertion", "named"),
    [
        ("similar(0.8): hello", "assertion similar has no equivalent check"),
        ("javascript: output.length", "assertion javascript has no equivalent check"),
        ("not-regex: a", "assertion not-regex has no equivalent check"),
        ("not-contains: {{q}}", "names a variable"),
    ],
)
def test_what_is_not_run_is_named(read, assertion, named):
    golden = read("a.csv", f"q,__expected,__prefix\nhi,{assertion},Say")
    assert golden.cases[0].checks == ()
    assert named in golden.warnings[0] and "'__prefix' is not added" in golden.warnings[1]
