"""Fixtures, in this process."""

import re
import sqlite3
import time
from dataclasses import dataclass
from typing import TypedDict
from uuid import uuid4

import pytest
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph import prebuilt
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from ageval import AgevalError
from ageval.datasets.golden.loading import GoldenSet
from ageval.workflows.rescore import rescore
from tests.environment.bank import RAN, agent, case, warnings
from tests.environment.test_stored import baseline_of
from tests.instrument.scripted import first, line_of
from tests.support import OLD_LANGGRAPH, write

TILL = """
def world(meta):
    RAN.append("up")
    paid = list(meta or ())
    yield {"config": {"configurable": {"till": paid}}}
    RAN.append("down")
    return {"paid": paid}
"""


@tool
def pay(amount: int, config: RunnableConfig) -> int:
    """Pay."""
    RAN.append("pay")
    config["configurable"]["till"].append(amount)
    time.sleep(0.01)
    return sum(config["configurable"]["till"])


def payer(amount=5):
    return agent(("pay", {"amount": amount}), tools=[pay])


def paid(*amounts, id="a", **fields):
    return case(id, checks=[{"world": {"paid": list(amounts)}}], **fields)


@pytest.fixture
def use(studio):
    """Make `world` in this code the fixture, in a module that no other test has imported."""
    name = f"world_{uuid4().hex}.py"

    def use(code=TILL, more=""):
        write(studio.folder / name, f"from tests.environment.bank import RAN\n{more}\n{code}")
        studio.settings["fixture"] = f"{name}:world"
        return name

    return use


def test_each_attempt_has_a_world_of_its_own_also_at_once(studio, use, ran):
    use()
    cases = [paid(n, 5, id=str(n), meta=[n]) for n in range(6)] + [paid(5, id="x"), paid(5, id="y")]
    run = studio.run(payer(), cases, trials=2, concurrency=8)
    assert (run.passed, ran.count("up"), ran.count("down")) == (8, 16, 16)
    assert run.to_dict()["cases"][0]["world"] == {"paid": [0, 5]}


def test_a_wrong_world_fails_and_says_what_is_there(studio, use):
    use()
    checks = [{"world": {"paid.0": 6}}, {"world": {"paid.1": 5}}, {"world": {"payd": []}}]
    assert [each.reason for each in first(studio.run(payer(), [case(checks=checks)])).scores] == [
        "world: paid.0: expected 6, got 5",
        "world: paid.1: expected 5, but paid is [5]",
        "world: payd: expected [], but the world has only paid",
    ]


def test_a_python_check_takes_the_world(studio, use):
    name = use(more="def balanced(world):\n    return sum(world['paid']) == 5")
    cases = [case(checks=[{"python": f"{name}:balanced"}])]
    assert [first(studio.run(payer(n), cases)).status for n in (5, 6)] == ["pass", "fail"]


def test_the_world_is_checked_at_a_pause(studio, use):
    use()
    graph = line_of(lambda state: interrupt("ok?") and {}, payer())
    cases = [paid(id="waits"), paid(5, id="approved", resume=["yes"])]
    run = studio.run(graph, cases)
    assert (run.passed, run.result("waits").typical.paused_at) == (2, "n0")


def stop(error):
    def node(state):
        if state:  # a node that can only raise is taken for an async one's placeholder
            raise error

    return line_of(node)


@pytest.mark.parametrize("concurrency", [1, 2])
def test_teardown_follows_an_error_a_time_out_and_ctrl_c(studio, use, ran, concurrency):
    use()
    cases = [paid(id="a"), paid(id="b")]
    assert first(studio.run(stop(KeyError()), cases, concurrency=concurrency)).status == "error"
    hangs = line_of(lambda state: time.sleep(3))
    late = first(studio.run(hangs, cases, concurrency=concurrency, timeout=0.3))
    assert (late.status, late.error.kind, ran.count("down")) == ("unscored", "timeout", 4)
    with pytest.raises(KeyboardInterrupt):
        studio.run(stop(KeyboardInterrupt()), cases, concurrency=concurrency)
    assert ran.count("up") == ran.count("down") > 4


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0; yield", "the set-up of the fixture .* failed: ZeroDivisionError"),
        ("yield; 1 / 0", "the teardown of the fixture .* failed: ZeroDivisionError"),
        ("return; yield", "it ended before its `yield`"),
        ("yield; yield; yield", "it yields more than twice"),
        ("yield {'db': 1}", r'it yielded \["db"\]. Yield nothing, or'),
        ("import time; time.sleep(2); yield", "it timed out"),
        ("raise SystemExit; yield", "SystemExit"),
    ],
)
def test_a_fixture_that_fails_leaves_the_case_unscored(studio, use, body, message):

    use(f"def world():\n    {body}")
    made = first(studio.run(agent(), [case()], timeout=1))
    assert made.status == "unscored"
    assert re.search(message, made.error.message)


def test_a_check_of_no_world_cannot_pass(studio, use):
    with pytest.raises(AgevalError, match="the check `world` needs a fixture"):
        studio.run(agent(), [paid()])
    use("def world():\n    yield")
    assert first(studio.run(agent(), [paid()])).status == "unscored"


@pytest.mark.parametrize("concurrency", [1, 3])
def test_an_async_fixture_yields_its_world_before_it_clears_it(studio, use, ran, concurrency):
    use("""
async def world(input):
    paid = [len(input["messages"])]
    try:
        yield {"config": {"configurable": {"till": paid}}}
        yield {"paid": paid}
    finally:
        paid.clear()
        RAN.append("down")
""")
    cases = [paid(1, 5, id=name) for name in "abc"]
    assert (studio.run(payer(), cases, concurrency=concurrency).passed, ran.count("down")) == (3, 3)


def test_a_connection_stays_on_its_thread_and_its_rows_are_mappings(studio, use):
    use("""
import sqlite3
def world():
    name = str(Path(mkdtemp(dir=Path(__file__).parent), "shop.db"))
    db = sqlite3.connect(name)
    db.row_factory = sqlite3.Row
    db.executescript("create table orders(status); insert into orders values ('paid')")
    yield {"config": {"configurable": {"db": name}}}
    yield {"orders": db.execute("select * from orders").fetchall()}
    db.close()
""", "from pathlib import Path\nfrom tempfile import mkdtemp")  # fmt: skip

    def refund(state, config):
        db = sqlite3.connect(config["configurable"]["db"], isolation_level=None)
        db.execute("update orders set status = status || ' back'")
        db.close()

    cases = [case(name, checks=[{"world": {"orders.0.status": "paid back"}}]) for name in "abcd"]
    assert studio.run(line_of(refund), cases, concurrency=4, timeout=30).passed == 4


SHARED = []


def pays_into_shared(state):
    SHARED.append(5)
    time.sleep(0.05)


def test_attempts_take_turns_at_a_world_that_is_global(studio, use):
    more = f"from {__name__} import SHARED"
    use("def world():\n    SHARED.clear()\n    yield\n    return {'paid': SHARED}", more)
    run = studio.run(line_of(pays_into_shared), [paid(5, id=n) for n in "abcd"], concurrency=4)
    assert run.passed == 4
    assert "its attempts ran one at a time" in warnings(run)


def test_a_world_that_is_handed_to_two_at_once_gives_no_result(studio, use):
    use(TILL.replace("list(meta or ())", "SHARED; paid.clear()"), "SHARED = []")
    cases = [paid(5, id=name) for name in "ab"]
    assert studio.run(payer(), cases).passed == 2
    slow = line_of(lambda state: time.sleep(0.5), payer())
    run = studio.run(slow, cases, concurrency=2)
    assert run.passed == 0
    assert "yielded the same to two attempts at once" in first(run).error.message


@pytest.mark.parametrize("prefix", ["", "async "])
def test_a_context_variable_that_it_sets_reaches_the_target(studio, use, prefix):
    code = "def world():\n    TILL.set(paid := [])\n    yield\n    yield {'paid': paid}"
    name = use(prefix + code, "from contextvars import ContextVar\nTILL = ContextVar('till')")

    def target(given):
        __import__(name.removesuffix(".py")).TILL.get().append(5)

    run = studio.run(target, [paid(5, id=name) for name in "abcd"], concurrency=4)
    assert (run.passed, "one at a time" in warnings(run)) == (4, False)


def test_a_target_that_cannot_be_given_the_world_does_not_run(studio, use, ran):
    use()
    made = first(studio.run(lambda given: ran.append("target"), [paid()]))
    assert (made.status, ran) == ("unscored", ["up", "down"])
    assert "what the fixture yields can reach only a graph" in made.error.message


@pytest.mark.skipif(OLD_LANGGRAPH, reason="a context needs LangGraph 0.6")
def test_it_gives_a_context_and_a_key_that_is_dropped_is_named(studio, use):
    @dataclass
    class Context:
        till: list

    def node(state, runtime):
        runtime.context.till.append(5)

    builder = StateGraph(TypedDict("State", {"messages": list}), context_schema=Context)
    graph = builder.add_node(node).add_edge(START, "node").compile()
    use(
        TILL.replace(
            '"config": {"configurable": {"till": paid}}', '"context": dict(till=paid, db=1)'
        )
    )
    run = studio.run(graph, [paid(5)])
    assert (run.passed, "has no field 'db'" in warnings(run)) == (1, True)


def test_a_changed_world_is_shown_and_breaks_only_a_case_that_checks_it(studio, use):
    use()
    cases = [paid(5, id="checked"), case("unchecked")]
    baseline, _ = baseline_of(studio.run(payer(), cases))
    assert "world changed" not in warnings(studio.diff(baseline, payer(), cases))
    diff = studio.diff(baseline, payer(6), cases)
    assert (diff.verdict, diff.broken) == ("regression", ["checked"])
    assert "The world changed in 1 case (unchecked), as in paid.0: 5 → 6" in warnings(diff)


def test_an_edited_fixture_is_no_pass_and_a_comment_is_no_edit(studio, use):
    use()
    baseline, _ = baseline_of(studio.run(payer(), [paid(5)]))
    use("# A comment.\n" + TILL, "def unrelated(): pass")
    assert studio.diff(baseline, payer(), [paid(5)]).verdict == "pass"
    use(TILL.replace('return {"paid": paid}', 'return {"paid": [5]}'))
    diff = studio.diff(baseline, payer(), [paid(5)])
    assert (diff.verdict, diff.reasons) == ("inconclusive", ["settings"])


def test_meta_that_the_fixture_takes_is_part_of_the_case(studio, use):
    use()
    run = studio.run(payer(), [paid(1, 5, meta=[1])], out=studio.folder / "out")
    edited = [paid(1, 5, meta=[2])]
    diff = studio.diff(baseline_of(run)[0], payer(), edited)
    assert (diff.verdict, diff.edited, diff.broken) == ("regression", ["a"], [])
    assert first(rescore(run, GoldenSet(edited), studio.runner().project)).status == "unscored"


def test_a_replay_runs_the_tools_of_a_world_whether_or_not_it_is_checked(studio, use, ran):
    use()
    cases = [paid(5, id="world"), case("answer", checks=[{"equals": "5"}])]
    studio.record(payer(), cases)
    ran.clear()
    run = studio.replay(payer(), cases)
    assert (run.passed, ran.count("pay")) == (2, 2)
    assert run.result("answer").typical.world == {"paid": [5]}
    assert "pay may use the fixture's world" in warnings(run)
    studio.settings["stubs"] = {"pay": {"runs": True}}
    assert "really ran" not in warnings(studio.replay(payer(), cases))


def test_a_recorded_result_does_not_outlive_the_data_of_its_fixture(studio, use, monkeypatch):
    monkeypatch.chdir(studio.folder)
    read = "[int(Path('float.txt').read_text())]"
    use(TILL.replace("list(meta or ())", read), "from pathlib import Path")
    cases = [case(checks=[{"equals": "6"}])]
    studio.settings["replay"] = {"recorded_tools": ["pay"]}
    write(studio.folder / "float.txt", "1")
    studio.record(payer(), cases)
    assert studio.replay(payer(), cases).passed == 1
    write(studio.folder / "float.txt", "2")
    assert first(studio.replay(payer(), cases)).status == "unscored"


@tool
def total(config: RunnableConfig) -> int:
    """Add up."""
    return sum(config["configurable"]["till"])


@tool("total")
def same_total(config: RunnableConfig) -> int:
    """Add up."""
    return sum(config["configurable"]["till"], 0)


@tool("pay")
def forgetful_pay(amount: int, config: RunnableConfig) -> int:
    """Pay."""
    return amount


@tool
def weather() -> str:
    """Reaches no world."""
    RAN.append("weather")
    return "fine"


def cashier(paying=pay, adding=total):
    def work(state):
        weather.invoke({})
        if paying:
            paying.invoke({"amount": 5})
        return {"messages": [("ai", str(adding.invoke({})))]}

    return line_of(work)


OWED = [case(checks=[{"equals": "5"}])]


def adds_before_paying(state):
    owed = total.invoke({})
    pay.invoke({"amount": 5})
    return {"messages": [("ai", str(owed))]}


def pays_by_itself(amount):
    def node(state, config):
        config["configurable"]["till"].append(amount)
        return {"messages": [("ai", str(total.invoke({})))]}

    return line_of(node)


def closes_over_the_till(factor):
    def build(config: RunnableConfig):
        till = config["configurable"].get("till")

        @tool
        def pay(amount: int):
            """Pay."""
            till.append(amount * factor)

        @tool
        def total():
            """Add up."""
            return sum(till)

        return cashier(pay, total)

    return build


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        (cashier(), cashier(adding=same_total), "pass"),
        (cashier(), cashier(forgetful_pay), "fail"),
        (cashier(), cashier(paying=None), "fail"),
        (cashier(), line_of(adds_before_paying), "fail"),
        (pays_by_itself(5), pays_by_itself(4), "fail"),
        (closes_over_the_till(1), closes_over_the_till(2), "fail"),
    ],
)
def test_in_a_world_a_recording_gives_the_live_result(studio, use, old, new, status):
    use()
    assert first(studio.record(old, OWED)).status == "pass"
    assert [first(go(new, OWED)).status for go in (studio.replay, studio.record)] == [status] * 2
    assert first(studio.replay(old, OWED)).status == "pass"


def test_a_tool_that_is_named_as_recorded_is_replayed_beside_the_worlds(studio, use, ran):
    use()
    studio.settings["replay"] = {"recorded_tools": ["weather"]}
    studio.record(cashier(), [paid(5)])
    assert studio.replay(cashier(), [paid(5)]).passed == 1
    assert (ran.count("pay"), ran.count("weather")) == (2, 1)


def test_with_no_fixture_an_edited_tool_runs_beside_the_others_when_recording(studio):
    till = [case(config={"configurable": {"till": []}})]
    studio.record(cashier(), till)
    again = first(studio.record(cashier(forgetful_pay), till))
    assert again.output == first(studio.run(cashier(forgetful_pay), till)).output


def test_a_tools_runtime_prints_no_warning_about_a_mirrored_setting(studio, use, recwarn):
    runtime = getattr(prebuilt, "ToolRuntime", None) or pytest.skip("it came with LangGraph 1")

    @tool
    def count(runtime: runtime) -> int:
        """Count."""
        return len(runtime.config["configurable"]["till"])

    use()
    assert first(studio.run(agent(("count", {}), tools=[count]), [case()])).calls[-1].error is None
    assert [each for each in recwarn if "serializer" in str(each.message)] == []
