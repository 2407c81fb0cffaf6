import secrets
import time
import uuid
from datetime import datetime

import pytest
from langgraph.graph import END
from langgraph.types import Send

import ageval
from ageval.analysis.policy import Policy
from ageval.storage.accept import accept
from tests.graphs import ScriptedModel, chain, logs, wired


@pytest.fixture(params=["a run", "a baseline"])
def causes(request):
    def find(old, new, expect=None, numbers=(1,)):
        cases = [ageval.Case(id=str(n), input={"n": n}, expect=expect or {}) for n in numbers]
        before = ageval.run(old, cases)
        if request.param == "a baseline":
            before = accept(before, None, (), Policy()).baseline
        found = ageval.diff(before, new, cases).to_dict()["causes"]
        return [{key: each[key] for key in each if key != "changes"} for each in found]

    return find


def route(node, old, new, **more):
    return {"kind": "route", "node": node, "old": old, "new": new, "cases": ["1"], **more}


def write(node, *keys):
    return {"kind": "write", "node": node, "keys": list(keys), "cases": ["1"]}


def to(target, *others):
    return (lambda state: target, [target, *others])


def test_a_fork_names_the_write_before_it(causes):
    def graph(label):
        routers = {"pass": (lambda s: s["label"], ["a", "b"])}
        return wired(">decide decide>pass", routers, decide=lambda s: {"label": label})

    before = {"node": "decide", "keys": ["label"]}
    assert causes(graph("a"), graph("b")) == [route("pass", ["a"], ["b"], write=before)]


def test_a_fork_at_the_entry_has_no_node(causes):
    assert causes(wired("", {"": to("a", "b")}), wired("", {"": to("b", "a")})) == [
        route(None, ["a"], ["b"])
    ]


def test_a_fork_after_a_subgraph_is_the_subgraphs_and_one_inside_is_its_nodes(causes):
    def graph(inside, after):
        inner = wired(">in", {"in": to(inside, END)})
        return wired(">sub", {"sub": to(after)}, sub=inner)

    assert causes(graph("x", "a"), graph("x", "b")) == [route("sub", ["a"], ["b"])]
    assert causes(graph("x", "a"), graph(END, "a")) == [route("sub/in", ["sub/x"], [])]


def test_of_two_parallel_routers_the_one_that_changed_is_blamed(causes):
    def graph(choice):
        return wired(">left >right", {"left": to(choice, "l1", "l2"), "right": to("r1", "r2")})

    assert causes(graph("l1"), graph("l2")) == [route("left", ["l1"], ["l2"])]


def test_more_sends_are_a_fork(causes):
    def graph(count):
        return wired(">fan", {"fan": (lambda s: [Send("work", s)] * count, ["work"])})

    assert causes(graph(1), graph(2)) == [route("fan", ["work"], ["work", "work"])]


def test_an_error_outranks_the_path(causes):
    old = chain(a=logs("a"), b=logs("b"), c=logs("c"))
    new = chain(a=logs("a"), b=lambda s: {"n": 1 // 0}, c=logs("c"))
    assert [(c["kind"], c["node"]) for c in causes(old, new)] == [("error", "b")]


def priced(factor, note):
    return chain(
        stamp=lambda s: {"note": note(), "unknown_key": factor},
        shop=chain(price=lambda s: {"total": 1 + (factor if s["n"] == 1 else 0)}),
        reply=lambda s: {"answer": str(s["total"])},
    )


@pytest.mark.parametrize(
    "note",
    [
        lambda: f"request {uuid.uuid4()}",
        lambda: uuid.uuid4().hex,
        time.time,
        time.time_ns,
        datetime.now,
        lambda: [ScriptedModel().invoke("a message has an id")],
    ],
)
def test_ids_clocks_and_dropped_keys_are_not_blamed_even_with_one_case(causes, note):
    found = causes(priced(0, note), priced(1, note), {"answer": "1"})
    assert found == [write("shop/price", "total")]


def test_a_key_that_differs_in_every_unchanged_case_is_passed_over(causes):
    old, new = priced(0, time.perf_counter), priced(1, time.perf_counter)
    assert causes(old, new, {"answer": "1"}, (1, 2, 3)) == [write("shop/price", "total")]


def test_a_checked_key_is_blamed_although_it_differs_everywhere():
    cases = [ageval.Case(id="1", input={"n": 1}, expect={"total": 1}), ageval.Case(input={"n": 2})]
    old, new = (chain(price=lambda s, k=k: {"total": s["n"] * k}) for k in (1, 2))
    assert ageval.diff(old, new, cases).to_dict()["causes"] == [
        write("price", "total") | {"changes": []}
    ]


def test_structure_and_coverage():
    old = wired(">a b> c>", {"a": to("b", "c")})
    new = wired(">a b> d>", {"a": to("b", "d", END)})
    change = ageval.diff(old, new, [ageval.Case(input={"n": 1})])
    assert change.to_dict()["structure"] == {
        "nodes_added": ["d"],
        "nodes_removed": ["c"],
        "edges_added": [["a", END], ["a", "d"], ["d", END]],
        "edges_removed": [["a", "c"], ["c", END]],
    }
    assert change.new.to_dict()["coverage"] == {
        "nodes_missed": ["d"],
        "edges_missed": [["a", END], ["a", "d"], ["d", END]],
    }
    assert (change.verdict, change.to_dict()["new_accuracy"]) == ("pass", None)


def test_the_order_of_sends_is_never_blamed(causes):
    def graph(numbers, total):
        fan = (lambda s: [Send("work", {"n": n}) for n in numbers], ["work"])
        nodes = {"work": lambda s: {"log": [s["n"]]}, "sum": lambda s: {"total": total}}
        return wired(">fan work>sum", {"fan": fan}, **nodes)

    assert causes(graph([1, 2, 3], 6), graph([3, 1, 2], 7), {"total": 6}) == [write("sum", "total")]


def test_a_node_that_timed_out_is_not_said_to_raise():
    slow = chain(ask=lambda state: time.sleep(5))
    change = ageval.diff(chain(ask=logs("ask")), slow, [{"input": {"n": 1}}], timeout=0.5)
    assert [str(group.cause) for group in change.causes] == ["ask could not finish on the new side"]


@pytest.mark.parametrize(("first", "second", "side"), [("a", "b", "old"), ("b", "a", "new")])
def test_where_each_side_raises_in_another_node_the_earlier_is_named(causes, first, second, side):
    def raising_in(node):
        return chain(
            **{"a": logs("a"), "b": logs("b"), node: lambda state: {"total": 1 // (state["n"] - 1)}}
        )

    found = causes(raising_in(first), raising_in(second), numbers=(1, 2))
    assert found == [{"kind": "error", "node": "a", "side": side, "cases": ["1"]}]


def test_a_token_is_not_blamed_although_no_case_is_unchanged(causes):
    def graph(total):
        return chain(
            stamp=lambda s: {"note": secrets.token_hex(6)}, price=lambda s: {"total": total}
        )

    assert causes(graph(1), graph(2), {"total": 1}) == [write("price", "total")]
