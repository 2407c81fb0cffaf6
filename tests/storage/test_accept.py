"""What `accept` says about the entries that it replaces."""

import pytest
from langgraph.graph import START, StateGraph

import ageval
from ageval.analysis.policy import Policy
from ageval.storage.accept import accept
from tests.graphs import ScriptedModel


def run(nodes, tokens):
    """Run a graph that takes these nodes, one in each trial."""
    turns = iter(nodes)
    model = ScriptedModel(tokens=tokens)
    builder = StateGraph(dict)
    for node in "ab":
        builder.add_node(node, lambda _: {"said": model.invoke("hi").content})
    builder.add_conditional_edges(START, lambda _: next(turns), ["a", "b"])
    return ageval.run(builder.compile(), [ageval.Case(id="case", input={})], trials=3)


@pytest.mark.parametrize(
    ("before", "after", "label"), [("aab", "bba", "updated"), ("aaa", "bbb", "on another path")]
)
def test_a_path_that_both_versions_take_is_not_called_another(before, after, label):
    old = accept(run(before, tokens=100), None, (), Policy()).baseline
    assert accept(run(after, tokens=200), old, (), Policy()).changes == {label: ["case"]}
