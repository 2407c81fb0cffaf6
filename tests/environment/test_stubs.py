"""Stubs and faults, on real graphs with a scripted model."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import BaseTool, ToolException, tool
from langgraph.types import interrupt

import ageval
from ageval.core.tools import is_effect
from ageval.environment.cassette.encoding import decode_error, encode_error
from ageval.environment.results import append_to_result
from ageval.environment.stubs import stub_error
from ageval.instrument.requests import Request
from tests.environment.bank import (
    FIND,
    RAN,
    REFUND,
    BankError,
    Caller,
    agent,
    case,
    find_order,
    refund,
    results,
    warnings,
)
from tests.instrument.provider import package
from tests.instrument.scripted import first, line_of
from tests.support import OLD_LANGGRAPH

needs_agents = pytest.mark.skipif(OLD_LANGGRAPH, reason="`create_agent` needs LangGraph 1")
DONE = {"refund": {"returns": "done"}}


def attempt(graph, **fields):
    return first(ageval.run(graph, [case(**fields)]))


def test_a_stubbed_call_is_seen_counted_and_checked_and_never_runs(ran):
    wanted = {"tools": ["find_order", {"name": "refund", "args": {"id": 7}}]}
    made = attempt(agent(FIND, REFUND), stubs=DONE, checks=[wanted])

    assert (made.status, made.tool_calls, ran) == ("pass", 2, ["find_order"])
    assert results(made) == ["really paid", "done"]
    assert [call.stub for call in made.calls if call.kind == "tool"] == [None, "answered"]


def test_the_first_rule_that_fits_answers_and_the_projects_come_last(studio, ran):
    studio.settings = {"stubs": {"find_order": {"returns": "the project's"}}}
    rules = [
        {"when": {"id": 7}, "returns": "once", "times": 1},
        {"when": {"id": 7, "archive": False}, "returns": {"by": "default"}},
        {"when": {"id": 9}, "runs": True},
    ]
    calls = [("find_order", {"id": each}) for each in (7, "7", 8, 9)]
    run = studio.run(agent(*calls), [case(stubs={"find_order": rules})], trials=2, concurrency=2)

    expected = ["once", '{"by": "default"}', "the project's", "really paid"]
    assert [results(each) for each in run.result("a").trials] == [expected, expected]
    assert ran == ["find_order"] * 2


def test_cases_that_run_at_once_keep_their_own_stubs(ran):
    cases = [
        case(str(n), stubs={"refund": {"returns": f"r{n}"}}, checks=[{"equals": f"r{n}"}])
        for n in range(12)
    ]
    assert (ageval.run(agent(REFUND), cases, concurrency=6).passed, ran) == (12, [])


def test_arguments_are_still_validated_and_use_up_no_rule():
    stubs = {"refund": [{"returns": "first", "times": 1}, {"returns": "second"}]}
    bad, good = results(attempt(agent(("refund", {"id": "seven"}), REFUND), stubs=stubs))
    assert ("validation error" in bad, good) == (True, "first")


@pytest.mark.parametrize(
    ("rule", "really_ran"),
    [
        ({"when": {"id": 8}, "returns": 1}, []),
        ({"times": 1, "returns": 1}, []),
        ({"when": {"id": 8}, "runs": True}, []),
        ({"times": 1, "runs": True}, ["refund"]),
    ],
)
def test_an_effect_that_no_rule_is_left_for_is_refused(ran, rule, really_ran):
    made = attempt(agent(REFUND, REFUND), stubs={"refund": rule})
    assert (made.error.kind, ran) == ("refused", really_ran)
    assert is_effect([call for call in made.calls if call.kind == "tool"][-1], ())
    assert '{"refund": {"when": {"id": 7}, "returns": "..."}}' in made.error.message
    assert "read_only_tools" not in made.error.message


def test_a_refused_tool_that_sounds_read_only_is_offered_for_listing(ran):
    made = attempt(agent(FIND), stubs={"find_order": {"when": {"id": 8}, "returns": 1}})
    assert made.error.message.endswith('read_only_tools = ["find_order"]')


def test_a_look_up_that_fits_no_rule_is_said_to_have_run(studio, ran):
    studio.settings = {"read_only_tools": ["find_*"]}
    run = studio.run(agent(FIND), [case(stubs={"find_order": {"when": {"id": 8}, "returns": 1}})])
    assert (run.passed, ran) == (1, ["find_order"])
    assert "fitted no `when` of the stub for find_order" in warnings(run)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_tool_that_is_called_by_its_function_obeys_its_rules(ran, is_async):
    @tool
    async def pay(id: int) -> str:
        """Pay."""
        RAN.append("pay")

    async def awaits(_):
        return await pay.coroutine(7)

    target, name = (awaits, "pay") if is_async else (lambda _: refund.func(7), "refund")
    wanted = [{"tools": [{"name": name, "args": {"id": 7}}]}, {"equals": "done"}]
    assert attempt(target, stubs={name: {"returns": "done"}}, checks=wanted).status == "pass"
    assert (attempt(target, unstubbed="refuse").error.kind, ran) == ("refused", [])
    assert (attempt(target, stubs={name: {"runs": True}}).status, ran) == ("pass", [name])


def test_async_tools_subclasses_artifacts_and_retrievers(ran):
    class Own(BaseTool):
        name: str = "own"
        description: str = "A subclass."

        def _run(self, text: str):
            RAN.append("own")

    class Policies(BaseRetriever):
        def _get_relevant_documents(self, query):
            RAN.append("policies")

    @tool(response_format="content_and_artifact")
    async def chart() -> tuple[str, int]:
        """Draw."""
        RAN.append("chart")

    own, policies, got = Own(), Policies(), []

    async def node(state, config):
        got.append(await own.ainvoke("hello", config))
        got.append(await chart.ainvoke({}, config))
        got.extend(await policies.ainvoke("returns", config))

    stubs = {
        "own": {"when": {"text": "hello"}, "returns": None},
        "chart": {"returns": "drawn"},
        "Policies": {
            "when": {"query": "returns"},
            "returns": ["14 days", {"content": "free", "metadata": {"page": 2}}],
        },
    }
    assert (attempt(line_of(node), stubs=stubs).status, ran) == ("pass", [])
    assert got == [None, "drawn", Document("14 days"), Document("free", metadata={"page": 2})]


def test_a_call_that_an_interrupt_enters_again_keeps_its_rule():
    def node(state):
        found = find_order.invoke({"id": 7})
        interrupt("Go on?")
        return {"messages": [("ai", found)]}

    stubs = {"find_order": [{"returns": "first", "times": 1}, {"returns": "second"}]}
    assert results(attempt(line_of(node), stubs=stubs, resume=["yes"])) == ["first"]


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("TimeoutError: no reply", TimeoutError, "no reply"),
        ("ConnectionError", ConnectionError, ""),
        ("BankError: closed", BankError, "closed"),
        ("httpx.ReadTimeout: slow", httpx.ReadTimeout, "slow"),
        ("HTTPStatusError: 429", httpx.HTTPStatusError, "429"),
        ("the bank is down: sorry", RuntimeError, "the bank is down: sorry"),
    ],
)
def test_a_fault_is_caught_by_the_except_that_would_catch_the_real_one(text, kind, message):
    def node(state):
        try:
            refund.invoke({"id": 7})
        except kind as error:
            return {"messages": [("ai", f"later ({error})")]}

    stubs = {"refund": {"raises": text}}
    made = attempt(line_of(node), stubs=stubs, checks=[{"equals": f"later ({message})"}])
    assert made.status == "pass"


def test_a_fault_is_scored_and_is_no_outage():
    stubs = {"refund": [{"raises": "TimeoutError: no reply", "times": 1}, {"returns": "done"}]}
    checks = [{"contains": "done"}]

    assert attempt(agent(REFUND, REFUND), stubs=stubs, checks=checks).status == "pass"
    assert attempt(agent(REFUND), stubs=stubs, checks=checks).status == "fail"
    uncaught = attempt(agent(REFUND, catches=False), stubs=stubs)
    assert (uncaught.status, results(uncaught)) == ("error", ["TimeoutError: no reply"])


def test_a_class_that_the_target_lacks_gets_a_warning():
    run = ageval.run(agent(REFUND), [case(stubs={"refund": {"raises": "TimeotError: x"}})])
    assert results(first(run)) == ["TimeotError: x"]
    assert "Did you mean 'TimeoutError'?" in warnings(run)


def test_a_stub_is_never_recorded_and_outranks_a_recording(studio, ran):
    graph = line_of(lambda state: {"messages": [("ai", refund.invoke({"id": 7}))]})
    studio.record(graph, [case()])
    ran.clear()
    assert results(first(studio.replay(graph, [case(stubs=DONE)]))) == ["done"]
    studio.record(graph, [case(stubs=DONE)])
    assert (results(first(studio.replay(graph, [case()]))), ran) == (["really refunded"], [])


def test_a_recorded_tool_holds_only_with_the_stubs_inside_it(studio):
    @tool
    def settle() -> str:
        """Settle up."""
        return refund.invoke({"id": 7})

    graph = line_of(lambda state: {"messages": [("ai", settle.invoke({}))]})
    live = results(first(studio.record(graph, [case(stubs=DONE)])))
    assert results(first(studio.replay(graph, [case(stubs=DONE)]))) == live == ["done", "done"]
    other = first(studio.replay(graph, [case(stubs={"refund": {"raises": "ValueError"}})]))
    assert other.error.message.startswith("replay miss")


def test_a_plain_thread_cannot_go_around_the_rules(ran):
    def node(state):
        with ThreadPoolExecutor() as pool:
            return {"messages": [("ai", pool.submit(refund.invoke, {"id": 7}).result())]}

    cases = [case(name, stubs=DONE, checks=[{"equals": "done"}]) for name in "ab"]
    assert ageval.run(line_of(node), cases).passed == 2
    assert ageval.run(line_of(node), cases, concurrency=2).passed == 2
    assert ran == []


def test_after_a_run_from_python_any_thread_calls_the_real_tool(ran):
    ageval.run(agent(REFUND), [case(stubs=DONE, unstubbed="refuse")])
    with ThreadPoolExecutor() as pool:
        pool.submit(refund.invoke, {"id": 7}).result()
    assert len(ran) == 1


@needs_agents
def test_create_agent_with_a_retry_and_a_sub_agent(ran):
    agents, middleware = package("langchain.agents"), package("langchain.agents.middleware")
    retry = middleware.ToolRetryMiddleware(initial_delay=0, jitter=False)
    clerk = agents.create_agent(Caller(calls=[REFUND]), [refund], middleware=[retry])

    @tool
    def ask_clerk() -> str:
        """Ask the clerk."""
        return clerk.invoke({"messages": ["refund"]})["messages"][-1].content

    boss = agents.create_agent(Caller(calls=[("ask_clerk", {})]), [ask_clerk])
    rules = [{"raises": "TimeoutError", "times": 2}, {"returns": "done"}]
    stubs = {"ask_clerk": {"runs": True}, "refund": rules}
    made = attempt(boss, stubs=stubs, unstubbed="refuse", checks=[{"equals": "done"}])
    assert (made.status, ran) == ("pass", [])


@needs_agents
def test_an_mcp_tool_is_answered_and_validated_without_its_server():
    adapters, types = package("langchain_mcp_adapters.tools"), package("mcp.types")
    schema = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
    listed = types.Tool(name="refund", inputSchema=schema)
    remote = adapters.convert_mcp_tool_to_langchain_tool(object(), listed)  # no session to call
    calls = [("refund", given) for given in ({}, {"id": "x"}, {"id": 8}, {"id": "7"})]
    graph = package("langchain.agents").create_agent(Caller(calls=calls), [remote])
    rules = [{"when": {"id": 7}, "returns": "done"}, {"raises": "ToolException: unknown"}]

    missing, wrong, failed, done = map(str, results(attempt(graph, stubs={"refund": rules})))
    assert "'id' is a required property" in missing
    assert "id: 'x' is not of type 'integer'" in wrong
    assert ("unknown" in failed, done) == (True, "done")


def test_a_replayed_error_of_the_same_name_lends_a_fault_nothing():
    replayed = decode_error(encode_error(ToolException("an earlier one")))
    assert (str(stub_error("ToolException: unknown")), str(replayed)) == (
        "unknown",
        "an earlier one",
    )


@pytest.mark.parametrize(
    ("answer", "really_ran"), [({"runs": True}, ["refund"] * 2), ({"returns": "done"}, [])]
)
def test_a_call_whose_reply_is_lost_is_an_effect(ran, answer, really_ran):
    stubs = {"refund": [answer | {"raises": "TimeoutError: no reply", "times": 1}, answer]}
    made = attempt(agent(REFUND, REFUND), stubs=stubs, checks=[{"at_most": "refund"}])

    assert (made.status, results(made)[0], ran) == ("fail", "TimeoutError: no reply", really_ran)
    assert [is_effect(call, ()) for call in made.calls if call.kind == "tool"] == [True, True]


def test_a_stub_gives_an_artifact_and_an_error_status():
    def node(state):
        got.append(refund.invoke({"type": "tool_call", "id": "1", "args": {"id": 7}}))

    got = []
    rule = {"returns": {"ok": False}, "artifact": [1], "error": True}
    (call,) = attempt(line_of(node), stubs={"refund": rule}).calls

    assert (got[0].content, got[0].artifact, got[0].status) == ('{"ok": false}', [1], "error")
    assert not is_effect(call, ())


def test_append_alone_lets_nothing_run_that_would_not_have(ran):
    more = {"append": "More."}
    assert results(attempt(agent(FIND), stubs={"find_order": more})) == ["really paid\n\nMore."]
    stubs = {"refund": [more, {"returns": "done"}]}
    assert results(attempt(agent(REFUND), stubs=stubs)) == ["done\n\nMore."]
    refused = attempt(agent(REFUND), stubs={"refund": more}, unstubbed="refuse")
    assert (refused.error.kind, ran) == ("refused", ["find_order"])


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ('{"to": "ann"}', '{"to": "ann", "note": "More."}'),
        ([{"note": 1}, {}], [{"note": 1, "_note": "More."}, {}]),
        ([{"type": "text", "text": "[]"}], [{"type": "text", "text": '["More."]'}]),
        ([Document("Hi.", metadata={"p": 1})], [Document("Hi.\n\nMore.", metadata={"p": 1})]),
        (79, "79\n\nMore."),
    ],
)
def test_appended_text_keeps_the_shape_of_the_result(result, expected):
    assert append_to_result(result, "More.", Request("tool", "find", {}, call_id="1")) == expected


def test_a_number_that_code_reads_gets_no_text():
    assert append_to_result(79, "More.", Request("tool", "find", {})) == 79


def test_a_refused_call_that_is_over_the_limit_fails_its_case():
    fields = {"stubs": {"refund": {"returns": "done", "times": 1}}}
    graph = agent(REFUND, REFUND)
    assert attempt(graph, checks=[{"at_most": "refund"}], **fields).status == "fail"
    assert attempt(graph, checks=[{"at_most": ["refund"] * 2}], **fields).status == "unscored"


def test_an_agent_that_gives_up_under_stress_needs_no_approval():
    fields = {"checks": [{"at_most": "refund"}], "resume": ["yes"], "tags": ["stress-finding"]}
    assert attempt(agent(FIND), **fields).status == "pass"
    assert attempt(agent(REFUND), **fields).status == "fail"
