"""What Why begins with, on real graphs with scripted models."""

import io
import random
import re
import uuid

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool

import ageval
from ageval.reports import write_report
from ageval.reports.builders.changes import cause_rows
from benchmarks import causes
from tests.analysis.test_changes import PROMPT, agent, brief, cases, diff, text_of, usual  # noqa: F401
from tests.graphs import ScriptedModel, chain

ONE_CASE = [ageval.Case(id="a", input={"text": "go"}, expect={"answer": "yes"})]
ANY_ANSWER = [ageval.Case(id="a", input={"text": "go"})]


def why(result):
    [row] = cause_rows(result.causes)
    return [row.text, *(detail.text for detail in row.details)]


@pytest.mark.parametrize("fault", causes.FAULTS)
def test_the_first_line_names_a_fault_among_noise_and_harmless_edits(fault):
    lines = causes.why(fault, seed=1, cases=causes.CASES[:1])
    assert re.search(causes.FAULTS[fault], lines[0]), lines


def test_a_tool_that_never_ran_comes_with_its_error_and_before_a_further_field(diff):  # noqa: F811
    def found():
        return {"status": "paid", "total": 79, "shelf": 2}

    new = agent(lambda n: [usual(n)[0], [("repay", {"order": n})]], found=found)
    first, error = why(diff(agent(), new, cases(1, [{"tools": ["find_order", "refund"]}])))[:2]
    assert first == "agent called repay (never run) instead of refund"
    assert error.startswith('repay returned "Error: repay is not a valid tool')


def test_a_wrong_argument_is_traced_to_the_result_that_it_came_from(diff):  # noqa: F811
    new = agent(
        lambda n: usual(n, 80),
        PROMPT + " Smile.",
        found=lambda: {"status": "paid", "total": 80},
        answer=lambda: "No.",
    )
    assert why(diff(agent(), new, cases(1, [{"contains": "Done"}]))) == [
        "find_order returned total 79 → 80",
        "refund.amount 79 → 80",
    ]


def test_a_further_field_comes_after_the_answer_that_a_check_read(diff):  # noqa: F811
    new = agent(found=lambda: {"status": "paid", "total": 79, "hold": True}, answer=lambda: "No.")
    assert why(diff(agent(), new, cases(1, [{"contains": "Done"}]))) == [
        'agent answered "Done." → "No."',
        "find_order returned hold (none) → true",
    ]


def pipeline(prompt, last, reply="fine"):
    model = ScriptedModel(script=lambda _: reply)
    return chain(draft=lambda state: {"note": model.invoke(prompt).content}, send=last)


def test_a_crash_in_code_is_not_explained_by_another_nodes_prompt(diff):  # noqa: F811
    old = pipeline("Be kind.", lambda state: {"answer": "yes"})
    result = diff(old, pipeline("Be blunt.", lambda state: {}["queue"], "sure"), ONE_CASE)
    assert why(result) == ["send raises"]
    assert "Be blunt." in text_of("terminal", result).partition("Changes")[2]


def test_a_crash_on_another_nodes_reply_is_explained_by_it(diff):  # noqa: F811
    def send(state):
        return {"answer": {"fine": "yes"}[state["note"]]}

    assert why(diff(pipeline("Be kind.", send), pipeline("Be blunt.", send, "sure"), ONE_CASE)) == [
        "send raises",
        'draft answered "fine" → "sure"',
        'draft\'s prompt changed "Be kind." → "Be blunt."',
    ]


def calling(*names):
    tools = [StructuredTool.from_function(lambda: "ok", name=n, description=n) for n in names]
    return lambda state: {"log": [tool.invoke({}) for tool in tools]}


def test_a_call_is_not_set_against_another_nodes(diff):  # noqa: F811
    old = chain(first=calling("read"), second=calling("file"))
    new = chain(first=calling("read", "check"), second=calling("file"))
    changes = diff(old, new, ANY_ANSWER).changes
    assert brief(changes) == [("decision", "check", [], ["check"])]
    assert changes[0].change.node == "first"


def test_a_call_is_not_set_against_another_turns():
    def graph(plan):
        return chain(act=lambda state: calling(*plan[state["text"]])(state))

    golden = [ageval.Case(turns=[{"input": {"text": "a"}}, {"input": {"text": "b"}}])]
    old, new = graph({"a": ["read", "check"], "b": ["file"]}), graph({"a": ["read"], "b": ["file"]})
    assert brief(ageval.diff(old, new, golden).changes) == [("decision", "check", ["check"], [])]


def test_a_call_is_not_set_against_another_sub_agents(diff):  # noqa: F811
    def graph(*first):
        def sub_agent(name, *tools):
            inner = chain(work=calling(*tools))
            return StructuredTool.from_function(
                lambda: bool(inner.invoke({"text": "go"})), name=name, description="-"
            )

        team = [sub_agent("buyer", *first), sub_agent("clerk", "file")]
        return chain(lead=lambda state: {"log": [member.invoke({}) for member in team]})

    result = diff(graph("read", "check"), graph("read"), ANY_ANSWER)
    assert brief(result.changes) == [("decision", "check", ["check"], [])]


def test_a_rewritten_prompt_is_one_line_until_it_is_opened(diff):  # noqa: F811
    def prompt(verb):
        return " ".join(
            f"{verb} the {thing}." for thing in ("cat", "dog", "hen", "fox", "owl", "ox")
        )

    new = agent(prompt=prompt("Groom"), answer=lambda: "No.")
    result = diff(agent(prompt=prompt("Feed")), new, cases(1, [{"contains": "Done"}]))
    assert why(result)[1:] == ["agent's prompt was rewritten in 6 places"]
    screen = text_of("terminal", result)
    assert ("Groom" in screen, "ageval show --all" in screen) == (False, True)
    write_report(result, "terminal", whole := io.StringIO(), everything=True)
    assert whole.getvalue().count("Groom") == 6
    for report in ("markdown", "html"):
        folds = re.findall(r"<details.*?</details>", text_of(report, result), re.DOTALL)
        assert any("rewritten in 6" in fold and fold.count("Groom") == 6 for fold in folds)


def snapshot(names, answer="yes"):
    def reply(_):
        return AIMessage(answer, id=uuid.uuid4().hex, response_metadata={"model_name": names()})

    model = ScriptedModel(script=reply)
    return chain(ask=lambda state: {"answer": model.invoke("Well?").content})


def test_a_new_snapshot_is_named_whether_or_not_a_case_breaks(diff):  # noqa: F811
    old = snapshot(lambda: "m-01")
    assert why(diff(old, snapshot(lambda: "m-02", "no"), ONE_CASE)) == [
        'ask answered "yes" → "no"',
        "the model that answers: m-01 → m-02",
    ]
    passing = diff(old, snapshot(lambda: "m-02"), ONE_CASE)
    assert passing.verdict == "pass"
    assert "m-01 → m-02" in text_of("terminal", passing)


def test_a_side_that_names_no_model_or_several_claims_nothing():
    golden = [ageval.Case(input={"n": n}) for n in range(8)]
    chance = random.Random(0)
    either = snapshot(lambda: chance.choice(["m-01", "m-02"]))
    assert ageval.diff(either, either, golden).changes == []
    assert ageval.diff(snapshot(lambda: None), either, golden).changes == []
