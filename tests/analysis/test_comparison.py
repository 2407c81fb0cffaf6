"""Changes and mistakes that are no regression, and must not pass in silence."""

import pytest
from langgraph.types import interrupt

import ageval
from ageval import Case
from ageval.analysis.diff import Diff
from ageval.analysis.policy import Policy
from tests.graphs import chain, logs, one, wired

TEXT = {"text": "x"}


def said(document, words):
    return [each["text"] for each in document["diagnostics"] if words in each["text"]]


def support(route="reply"):
    return wired(">sort", {"sort": (lambda state: route, ["reply", "escalate"])})


def test_a_misspelt_forbidden_node_is_named_with_the_nearest():
    cases = [Case(input=TEXT, checks=[{"forbidden_nodes": "escalat"}])]
    expected = (
        "Cases forbid the node 'escalat', but none of that name is declared or ran. "
        "Did you mean 'escalate'?"
    )
    assert said(ageval.run(support(), cases).to_dict(), "forbid") == [expected]
    assert said(ageval.diff(support(), support("escalate"), cases).to_dict(), "forbid") == [
        expected
    ]
    assert ageval.diff(support(), support("escalate"), cases).reasons == ["unchecked"]
    assert ageval.run(support(), cases).summary.inconclusive


def test_forbidding_a_node_that_no_version_has_is_only_a_note():
    cases = [Case(input=TEXT, checks=[{"forbidden_nodes": "wire_money"}])]
    change = ageval.diff(support(), support(), cases).to_dict()
    assert change["verdict"] == "pass"
    assert [(each["code"], each["kind"]) for each in change["diagnostics"]] == [
        ("unknown_node", "note")
    ]


@pytest.mark.parametrize("name", ["escalate", "team/escalate"])
def test_a_forbidden_node_that_is_declared_on_either_side_gets_no_warning(name):
    cases = [Case(input=TEXT, checks=[{"forbidden_nodes": name}])]
    change = ageval.diff(chain(team=support()), chain(team=logs("team")), cases)
    assert said(change.to_dict(), "forbid") == []


def test_forbidding_a_node_of_a_plain_function_cannot_fail():
    run = one(lambda given: "ok", checks=[{"forbidden_nodes": "escalate"}])
    assert len(said(run, "the check cannot fail")) == 1


def test_an_interrupt_that_comes_or_goes_on_the_same_path():
    cases = [Case(id="refund", input=TEXT, expect={"text": "x"})]
    asks, pays = chain(pay=lambda state: {"note": interrupt("Pay?")}), chain(pay=logs("pay"))
    for old, new, change in ((asks, pays, "no longer waits"), (pays, asks, "now waits")):
        (warning,) = said(ageval.diff(old, new, cases).to_dict(), "interrupt")
        assert f"The target {change} at an interrupt in pay, in 1 case (refund)." in warning
    assert said(ageval.diff(asks, asks, cases).to_dict(), "interrupt") == []


@pytest.mark.parametrize(
    ("policy", "warnings"),
    [
        (Policy(thresholds={"tokens": 0.25, "model_calls": 1}), []),
        (Policy(()), ["fail_on is empty, so nothing can block."]),
        (Policy(thresholds={"tokens": 25}), ["a rise of 2,500%. For 25%, write 0.25."]),
    ],
)
def test_a_policy_that_lets_nearly_anything_pass(policy, warnings):
    run = ageval.run(support(), [Case(input=TEXT, expect=TEXT)])
    given = Diff(run, run, policy).warnings
    assert all(words in warning for words, warning in zip(warnings, given, strict=True))


def test_an_input_key_that_the_state_lacks_is_named_with_the_nearest():
    cases = [Case(input={"txet": "x", "n": 1}), Case(turns=[{"input": {"lable": "x"}}])]
    for made in (ageval.run(support(), cases), ageval.diff(support(), support(), cases)):
        first, second = said(made.to_dict(), "input key")
        assert ("'lable'" in first, first.endswith("Did you mean 'label'?")) == (True, True)
        assert ("'txet'" in second, second.endswith("Did you mean 'text'?")) == (True, True)
    assert said(ageval.run(lambda given: "ok", cases[:1]).to_dict(), "input key") == []
