"""The counting rules, on shapes chosen to be awkward."""

import asyncio
import inspect
import itertools
import time
from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, Send, interrupt

import ageval
from tests.graphs import ScriptedModel, State, chain, counts, logs, one, wired
from tests.support import OLD_LANGGRAPH

NODE_OPTIONS = inspect.signature(StateGraph.add_node).parameters
RETRY = {
    "retry_policy" if "retry_policy" in NODE_OPTIONS else "retry":
    RetryPolicy(max_attempts=3, initial_interval=0.001, jitter=False, retry_on=KeyError)
}  # fmt: skip


def fail(state):
    raise ValueError("no")


def test_graphs_invoked_by_a_node_follow_in_call_order():
    late, early = chain(z=logs("z")), chain(a=logs("a"))
    outer = chain(both=lambda s: late.invoke(early.invoke(late.invoke(s))), last=logs("last"))
    assert one(outer)["path"] == ["both", "both/z", "both/a", "both/z", "last"]


def test_an_async_node_that_passes_no_config_still_owns_its_children():
    inner, model = chain(a=logs("a")), ScriptedModel()

    async def outer(state):
        await model.ainvoke("hi")
        return await inner.ainvoke(state)

    run = one(chain(outer=outer))
    assert run["path"] == ["outer", "outer/a"]
    assert run["ledger"]["outer"]["model_calls"] == 1


def test_a_node_with_callbacks_of_its_own_is_still_counted():
    model, inner, own = ScriptedModel(), chain(a=logs("a")), {"callbacks": [BaseCallbackHandler()]}
    graph = chain(ask=lambda s: inner.invoke({"text": model.invoke("hi", own).content}, own))
    run = one(graph)
    assert run["path"] == ["ask", "ask/a"]
    assert (run["ledger"]["ask"]["model_calls"], run["tokens"]) == (1, 10)


def test_parallel_tools_that_invoke_graphs_keep_the_models_order():
    model = ScriptedModel()
    slow_graph = chain(zed=lambda s: {"note": model.invoke("x").content})
    quick_graph = chain(abe=logs("abe"))

    @tool
    def slow(n: int) -> str:
        """Starts its graph last."""
        time.sleep(0.05)
        return slow_graph.invoke({"n": n})["note"]

    @tool
    def quick(n: int) -> str:
        """Starts its graph first."""
        return str(quick_graph.invoke({"n": n}))

    calls = [{"name": name, "args": {"n": 1}, "id": name} for name in ("slow", "quick")]
    asker = ScriptedModel(script=lambda _: AIMessage("", tool_calls=calls))
    graph = chain(
        MessagesState,
        agent=lambda s: {"messages": [asker.invoke(s["messages"])]},
        tools=ToolNode([slow, quick]),
    )
    run = ageval.run(graph, [ageval.Case(id="c", input={"messages": [("user", "go")]})])
    attempt, ledger = run.result("c").typical, run.to_dict()["ledger"]
    assert attempt.path == ("agent", "tools", "tools/zed", "tools/abe")
    assert [(c.name, c.args) for c in attempt.steps[1].calls] == [
        ("slow", {"n": 1}),
        ("quick", {"n": 1}),
    ]
    assert (attempt.model_calls, attempt.tool_calls, attempt.tokens) == (2, 2, 20)
    assert (ledger["tools"]["model_calls"], ledger["tools/zed"]["model_calls"]) == (0, 1)


def test_a_retried_subgraph_counts_every_entry_but_keeps_its_path():
    tries = itertools.count()
    inner = chain(a=logs("a"), b=lambda s: {"n": {2: 1}[next(tries)]})
    builder = StateGraph(State).add_node("sub", inner, **RETRY).add_edge(START, "sub")
    run = one(builder)
    assert (run["status"], run["path"]) == ("pass", ["sub", "sub/a", "sub/b"])
    assert counts(run["ledger"]) == {"sub": (3, 3), "sub/a": (3, 3), "sub/b": (3, 1)}


def test_the_innermost_node_is_blamed_and_siblings_stay_off_the_path():
    inner = wired(">a a>bad a>calm a>zed", bad=fail)
    run = one(wired(">start start>early start>sub", sub=inner))
    assert (run["error"]["node"], run["error"]["message"]) == ("sub/bad", "ValueError: no")
    assert run["error"]["traceback"][0].endswith('in fail: raise ValueError("no")')
    assert run["path"] == ["start", "sub", "sub/a", "sub/bad"]


def test_a_caught_error_is_not_blamed():
    inner = chain(bad=fail)

    def careful(state):
        try:
            return inner.invoke(state)
        except ValueError:
            return {"note": "caught"}

    run = one(chain(careful=careful, later=lambda s: {"n": 1 // 0}))
    assert run["path"] == ["careful", "careful/bad", "later"]
    assert run["error"]["node"] == "later"


def test_sends_to_subgraphs_keep_their_order():
    routers = {"wait": (lambda s: "slow" if s["n"] else "fast", ["slow", "fast"])}
    inner = wired(">wait", routers, wait=lambda s: time.sleep(s["n"] / 50))
    sends = [Send("sub", {"n": n}) for n in (1, *[0] * 10)]
    run = one(wired(">fan", {"fan": (lambda s: sends, ["sub"])}, sub=inner))
    assert run["path"] == [
        "fan",
        "sub",
        "sub/wait",
        "sub/slow",
        *["sub", "sub/wait", "sub/fast"] * 10,
    ]


def test_resuming_repeats_the_interrupted_node_and_its_parents():
    inner = chain(before=logs("before"), ask=lambda s: {"note": interrupt("ok?")})
    graph = chain(first=logs("first"), sub=inner, last=logs("last"))
    paused = ["first", "sub", "sub/before", "sub/ask"]
    assert (one(graph)["path"], one(graph)["paused_at"]) == (paused, "sub/ask")
    run = one(graph, resume=["yes"], expect={"note": "yes"})
    assert (run["status"], run["paused_at"]) == ("pass", None)
    assert run["path"] == [*paused, "sub", "sub/ask", "last"]
    assert run["coverage"] == {"nodes_missed": [], "edges_missed": []}


def test_a_list_of_commands_counts_every_key():
    many = [Command(update={"n": 1, "label": "a"}), Command(update={"note": 2})]
    assert counts(one(chain(both=lambda s: many))["ledger"]) == {"both": (1, 3)}


def test_tokens_that_were_not_reported_are_null():
    run = one(chain(ask=lambda s: {"answer": ScriptedModel(tokens=None).invoke("x").content}))
    assert (run["model_calls"], run["tokens"], run["ledger"]["ask"]["tokens"]) == (1, None, None)


def test_a_function_or_a_runnable_that_invokes_a_graph_is_recorded():
    graph, model = chain(a=logs("a")), ScriptedModel()
    assert one(RunnableLambda(lambda x: x) | graph)["path"] == ["a"]
    run = one(lambda given: [model.invoke("x"), graph.invoke(given)])
    assert (run["path"], run["model_calls"], run["tokens"]) == (["a"], 1, 10)


def test_a_write_is_kept_as_it_was_when_written():
    graph = chain(a=lambda s: {"note": [1]}, b=lambda s: s["note"].append(2))
    run = ageval.run(graph, [ageval.Case(id="c", input={"n": 1})])
    assert run.result("c").typical.steps[0].writes == {"note": [1]}


def test_a_growing_list_is_stored_in_linear_space():
    def size(steps):
        routers = {"grow": (lambda s: END if len(s["note"]) >= steps else "grow", ["grow", END])}
        graph = wired(">grow", routers, grow=lambda s: {"note": [*s["note"], "word " * 20]})
        case = ageval.Case(input={"note": []}, config={"recursion_limit": 1000})
        return sum(map(len, ageval.run(graph, [case]).lines()))

    assert size(400) < 10 * size(40)


@pytest.mark.skipif(OLD_LANGGRAPH, reason="the functional API came later")
def test_tasks_follow_call_order_and_may_invoke_graphs():
    from langgraph.func import entrypoint, task

    inner = chain(a=logs("a"))

    @task
    def zed(n):
        time.sleep(0.02)
        return inner.invoke({"n": n})

    @task
    def abe(n):
        return n

    @entrypoint()
    def main(given):
        futures = [zed(1), abe(2)]
        return {"all": [each.result() for each in futures]}

    run = one(main)
    assert run["path"] == ["main", "main/zed", "main/zed/a", "main/abe"]
    assert counts(run["ledger"])["main"] == (1, 1)


def test_profile_counts_unedited_graphs_and_only_inside_its_block():
    graph = chain(a=logs("a"), sub=chain(b=logs("b")))
    with ageval.profile() as outer:
        graph.invoke({"n": 1})
        with ageval.profile() as inner:
            graph.batch([{"n": 1}, {"n": 2}])
            asyncio.run(graph.ainvoke({"n": 3}))
            list(graph.stream({"n": 4}))
            assert inner.hotspots()["total_calls"] == 12
        with pytest.raises(ValueError, match="no"):
            chain(bad=fail).invoke({"n": 1})
    graph.invoke({"n": 1})
    assert outer.hotspots()["calls"] == {"a": 5, "bad": 1, "sub": 5, "sub/b": 5}


PLANS = st.recursive(
    st.sampled_from(["plain", "none", "command", "retry", "async"]),
    lambda inner: st.tuples(
        st.sampled_from(["line", "parallel", "send", "loop", "invoked"]),
        st.lists(inner, min_size=1, max_size=3),
    ),
    max_leaves=7,
)


def self_counting(plan, name, entries, written):
    """A node or a subgraph. Every leaf counts its own entries and written keys."""
    if isinstance(plan, tuple):
        return self_counting_graph(*plan, name, entries, written)
    tries = Counter()

    def node(state, config):
        entries[name].append(1)
        task = config["metadata"]["langgraph_checkpoint_ns"]
        tries[task] += 1
        if plan == "retry" and tries[task] == 1:
            raise KeyError
        written[name].append(plan != "none")
        return {"none": None, "command": Command(update={"log": []})}.get(plan, {"log": []})

    async def coroutine(state, config):
        return node(state, config)

    return coroutine if plan == "async" else node


def self_counting_graph(shape, plans, name, entries, written):
    names = [f"n{index}" for index in range(len(plans))]
    builder = StateGraph(State)
    for child, plan in zip(names, plans, strict=True):
        node = self_counting(plan, f"{name}/{child}".lstrip("/"), entries, written)
        builder.add_node(child, node, **RETRY if plan == "retry" else {})
    if shape == "send":
        builder.add_conditional_edges(START, lambda s: [Send(n, s) for n in names * 2], names)
    else:
        sources = [START] * len(names) if shape == "parallel" else [START, *names[:-1]]
        for source, target in zip(sources, names, strict=True):
            builder.add_edge(source, target)
    if shape == "loop":

        def again(state, config):
            return names[0] if config["metadata"]["langgraph_step"] <= len(names) else END

        builder.add_conditional_edges(names[-1], again)
    graph = builder.compile()

    async def invoke(state, config):
        return await graph.ainvoke(state, config)

    return invoke if shape == "invoked" and name else graph


@pytest.mark.slow
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(PLANS, min_size=1, max_size=3))
def test_generated_graphs_agree_with_their_own_counts(plans):
    entries, written = defaultdict(list), defaultdict(list)
    graph = self_counting_graph("line", plans, "", entries, written)
    run = one(graph, {"log": []})
    assert run["status"] == "pass", run["error"]
    own = {name: (len(entries[name]), sum(written[name])) for name in entries}
    assert {name: row for name, row in counts(run["ledger"]).items() if name in own} == own
    assert {name: run["path"].count(name) for name in own} == {n: len(written[n]) for n in own}
    assert one(graph, {"log": []})["path"] == run["path"]
    with ageval.profile() as ledger:
        asyncio.run(graph.ainvoke({"log": []}))
    assert counts(ledger) == counts(run["ledger"])
