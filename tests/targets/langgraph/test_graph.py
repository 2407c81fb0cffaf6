import threading
from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import MemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt

import ageval
from tests.support import OLD_LANGGRAPH


class State(TypedDict, total=False):
    count: int
    mail: bool
    refund: bool


def of(**nodes):
    builder = StateGraph(State)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder


def only(target, **case):
    return next(ageval.run(target, [{"input": {"count": 0}} | case]).results()).typical


@pytest.mark.skipif(OLD_LANGGRAPH, reason="its interrupts have no ids")
@pytest.mark.parametrize("inside", ["a subgraph", "a function"])
def test_answers_go_to_interrupts_in_the_order_of_the_path(inside):
    asked = threading.Event()

    def mail(_):
        asked.wait(5)
        threading.Event().wait(0.05)  # so that it ends last
        return {"mail": interrupt("mail")}

    def refund(_):
        asked.set()
        return {"refund": interrupt("refund")}

    inner = of(a_mail=mail, b_refund=refund).compile()
    hidden = [inner]  # where LangGraph does not find it
    graph = of(sub=inner if inside == "a subgraph" else lambda state: hidden[0].invoke(state))
    assert only(graph, resume=[True, False]).output == {"count": 0, "mail": True, "refund": False}


@pytest.mark.parametrize("wrap", [lambda graph: graph, lambda graph: graph.with_retry() | dict])
def test_a_graphs_own_recursion_limit_holds_however_high(wrap):
    builder = of(step=lambda state: {"count": state["count"] + 1})
    builder.add_conditional_edges("step", lambda state: END if state["count"] >= 300 else "step")
    graph = builder.compile().with_config(recursion_limit=10_000)
    assert only(wrap(graph)).output == {"count": 300}


def test_a_graph_that_a_function_invokes_remembers_its_attempt_and_writes_nothing_real():
    real, thread = MemorySaver(), {"configurable": {"thread_id": "ann"}}
    graph = of(step=lambda state: {"count": state.get("count", 0) + 1}).compile(real)

    def chat(given):
        graph.invoke({"mail": True}, thread)
        return graph.get_state(thread).values["count"]

    run = ageval.run(chat, [{"id": "a", "turns": [{"input": 1}, {"input": 2}]}], trials=2)
    assert [each.output for each in run.result("a").trials] == [2, 2]
    assert (list(real.list(None)), graph.checkpointer) == ([], real)
