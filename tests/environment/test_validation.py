"""A misspelt stub never lets the real tool run unnoticed."""

import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt import ToolNode

import ageval
from ageval import AgevalError
from ageval.core.settings import Project, read_project
from ageval.workflows.init.scaffold import initialize
from tests.environment import bank
from tests.environment.bank import (
    FIND,
    RAN,
    REFUND,
    Caller,
    agent,
    case,
    find_order,
    refund,
    warnings,
)
from tests.instrument.provider import package
from tests.instrument.scripted import line_of
from tests.support import OLD_LANGGRAPH, write
from tests.targets.services import serving

DONE = {"returns": "done"}


class Desk:
    def __init__(self):
        self.tools = {"refund": refund}

    def __call__(self, state):
        self.tools["refund"].invoke({"id": 7})


@pytest.mark.parametrize(
    "target",
    [
        agent(REFUND),
        agent(REFUND).with_retry(),
        lambda: agent(REFUND),
        line_of(agent(REFUND)),
        line_of(Desk()),
        line_of(lambda state: refund.invoke({"id": 7}) and {}),
        line_of(lambda state: bank.refund.invoke({"id": 7}) and {}),
        lambda given: refund.invoke({"id": 7}),
    ],
    ids=["node", "wrapped", "factory", "subgraph", "object", "global", "module", "function"],
)
def test_a_name_is_held_against_the_tools_before_anything_runs(target, ran):
    with pytest.raises(AgevalError, match=r"case 'b': .*'refnud' fits no .* mean 'refund'\?"):
        ageval.run(target, [case("a"), case("b", stubs={"refnud": DONE})])
    assert (ageval.run(target, [case(stubs={"refund": DONE})]).passed, ran) == (1, [])


@pytest.mark.skipif(OLD_LANGGRAPH, reason="deepagents needs LangGraph 1")
def test_the_tools_of_a_deep_agents_sub_agent_are_found(ran):
    clerk = {"name": "clerk", "description": "Pays.", "system_prompt": "Pay.", "tools": [refund]}
    model = Caller(calls=[("task", {"description": "Pay.", "subagent_type": "clerk"})])
    clerk["model"] = Caller(calls=[REFUND])
    deep = package("deepagents").create_deep_agent(model, subagents=[clerk])

    with pytest.raises(AgevalError, match="mean 'refund'"):
        ageval.run(deep, [case(stubs={"refnud": DONE})])
    run = ageval.run(deep, [case(stubs={"refund": DONE}, checks=[{"equals": "done"}])])
    assert (run.passed, ran) == (1, [])


def test_a_misspelt_argument_and_a_stub_of_the_project(studio):
    with pytest.raises(AgevalError, match=r"refund has no argument 'ids' .* mean 'id'"):
        ageval.run(agent(), [case(stubs={"refund": {"when": {"ids": 7}, **DONE}})])
    studio.settings = {"stubs": {"refunds": DONE}}
    with pytest.raises(AgevalError, match=r"ageval.toml: the stub for 'refunds' fits no"):
        studio.run(agent(), [case()])


def test_a_tool_that_is_built_at_run_time_gets_a_warning_afterwards(ran):
    def node(state):
        StructuredTool.from_function(lambda: RAN.append("pay"), name="pay", description="Pay.").run(
            {}
        )

    assert "pay" not in warnings(ageval.run(line_of(node), [case(stubs={"pay": DONE})]))
    assert ran == []
    misspelt = warnings(ageval.run(line_of(node), [case(stubs={"pya": DONE})]))
    assert "The stub for pya fits no tool that was seen" in misspelt


def test_a_tool_that_only_one_version_has_may_be_stubbed(ran):
    small, large = agent(FIND, tools=[find_order]), agent(FIND, REFUND)
    cases = [case(stubs={"refund": DONE}, checks=[{"contains": "done"}])]
    assert ageval.diff(small, large, cases).fixed == ["a"]
    assert ageval.diff(large, small, cases).broken == ["a"]
    assert ageval.diff(ageval.run(large, cases), small, cases).broken == ["a"]
    assert "refund" not in ran


@pytest.mark.parametrize(
    "definition",
    [
        {"type": "function", "function": {"name": "refund"}},
        {"name": "refund"},
        {"toolSpec": {"name": "refund"}},
        {"function_declarations": [{"name": "refund"}]},
    ],
    ids=["openai", "anthropic", "bedrock", "gemini"],
)
def test_so_may_one_that_a_stored_run_only_offered(definition):
    model = Caller().bind(tools=[definition])
    old = ageval.run(line_of(lambda state: {"messages": [model.invoke("Hi")]}), [case()])
    cases = [case(), case("b", stubs={"refund": DONE})]
    new = line_of(lambda state: {"messages": [("ai", "")]})
    assert ageval.diff(old, new, cases).to_dict()["verdict"] == "pass"


def test_a_renamed_tool_does_not_run_under_its_other_name(ran):
    old = agent(("pay", {"id": 7}), tools=[refund.model_copy(update={"name": "pay"})])
    new = agent(REFUND, tools=[refund])
    with pytest.raises(AgevalError, match="lacks the stubbed tool refund, and has pay instead"):
        ageval.diff(old, new, [case(stubs={"refund": DONE})])
    ageval.diff(old, new, [case(stubs={"refund": DONE, "pay": DONE})])
    assert ran == []


def test_a_renamed_tool_is_judged_case_by_case(ran):
    old = agent(REFUND, tools=[refund])
    new = agent(("pay", {"id": 7}), tools=[refund.model_copy(update={"name": "pay"})])
    stubbed = {"stubs": {"refund": DONE}, "checks": [{"effects": ["refund"]}]}
    both = case("b", stubs={"refund": DONE, "pay": DONE})
    with pytest.raises(AgevalError, match="lacks the stubbed tool refund, and has pay instead"):
        ageval.diff(old, new, [case(**stubbed), both])

    answered = [("user", "Hi"), ("ai", "Hello"), ("user", "Thanks")]  # so no tool is called
    cases = [case(**stubbed, unstubbed="refuse_effects"), case("b", input={"messages": answered})]
    assert (ageval.diff(old, new, cases).broken, ran) == (["a"], [])


def test_a_stub_may_name_an_argument_that_only_a_stored_run_has(ran):
    pay = StructuredTool.from_function(lambda order: RAN.append("pay"), None, "refund", "Pay.")
    stubs = {"refund": {"when": {"id": 7}, **DONE}}
    checks = [{"effects": [{"name": "refund", "args": {"id": 7}}]}]
    cases = [case(id, stubs=stubs, checks=checks) for id in "ab"]
    new = agent(("refund", {"order": 7}), tools=[pay])
    assert (ageval.diff(ageval.run(agent(REFUND), cases), new, cases).broken, ran) == (
        ["a", "b"],
        [],
    )
    with pytest.raises(AgevalError, match="case 'a', case 'b': refund has no argument 'id'"):
        ageval.run(new, cases)


def test_a_stub_that_accepting_would_make_an_error_is_reported():
    cases = [case(stubs={"refund": DONE})]
    old = ageval.run(agent(FIND, REFUND), cases)
    assert "before you accept" not in warnings(ageval.diff(old, agent(REFUND), cases))
    said = warnings(ageval.diff(old, agent(FIND, tools=[find_order]), cases))
    assert "before you accept the change: case 'a': the stub for 'refund' fits no tool" in said


def test_a_tool_that_goes_around_the_chain_is_an_error():
    class Direct(BaseTool):
        name: str = "direct"
        description: str = "It replaces `invoke`."

        def _run(self): ...

        def invoke(self, input, config=None, **_):
            return "ran"

    graph = line_of(ToolNode([Direct()]))
    for fields in ({"stubs": {"direct": DONE}}, {"unstubbed": "refuse"}):
        with pytest.raises(AgevalError, match="direct cannot be stubbed or refused"):
            ageval.run(graph, [case(**fields)])


def test_a_tool_whose_function_was_kept_in_a_variable_stops_the_run(ran):
    function = refund.func

    def serve(state):
        (call,) = state["messages"][-1].tool_calls
        answer = f"{refund.name}: {function(7)}"
        return {"messages": [ToolMessage(answer, tool_call_id=call["id"])]}

    model = Caller(calls=[REFUND])
    graph = line_of(lambda state: {"messages": [model.invoke(state["messages"])]}, serve)
    for fields in ({"stubs": {"refund": DONE}}, {"unstubbed": "refuse_effects"}):
        with pytest.raises(AgevalError, match="refund cannot be stubbed or refused"):
            ageval.run(graph, [case(**fields)])
    assert ran == []
    ageval.run(graph, [case(unstubbed="refuse", stubs={"refund": {"runs": True}})])
    assert ran == ["refund"]


def test_a_node_that_does_a_tools_work_itself_stops_the_run_after_one_attempt(ran):
    def serve(state):
        (call,) = state["messages"][-1].tool_calls
        RAN.append(refund.name)
        return {"messages": [ToolMessage("done", tool_call_id=call["id"])]}

    model = Caller(calls=[REFUND])
    graph = line_of(lambda state: {"messages": [model.invoke(state["messages"])]}, serve)
    with pytest.raises(AgevalError, match="The stub for refund cannot be used"):
        ageval.run(graph, [case(name, stubs={"refund": DONE}) for name in "ab"])
    assert ran == ["refund"]


def test_a_node_may_have_the_name_of_the_tool_that_it_invokes(ran):
    tool = bank.refund

    def refund(state):
        (call,) = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(tool.invoke(call["args"]), tool_call_id=call["id"])]}

    model = Caller(calls=[REFUND])
    graph = line_of(lambda state: {"messages": [model.invoke(state["messages"])]}, refund)
    (result,) = ageval.run(graph, [case(stubs={"refund": DONE})]).results()
    assert (result.typical.error, ran) == (None, [])


def test_a_tools_own_code_may_write_a_tool_message_and_use_a_namesake(ran):
    def refund(id):
        RAN.append("refund")
        return ToolMessage("refunded", tool_call_id="1")

    tool = StructuredTool.from_function(lambda id: refund(id), name="refund", description="Pay.")
    model = Caller(calls=[REFUND])
    graph = line_of(lambda state: {"messages": [model.invoke(state["messages"])]}, ToolNode([tool]))
    (result,) = ageval.run(graph, [case(stubs={"refund": DONE})]).results()
    assert (result.typical.error, ran) == (None, [])


def test_a_node_that_invokes_its_tools_may_keep_other_functions_by_their_names(ran):
    tools, formats = {"refund": refund}, {"refund": lambda result: result.upper()}

    def serve(state):
        (call,) = state["messages"][-1].tool_calls
        answer = formats[call["name"]](tools[call["name"]].invoke(call["args"]))
        return {"messages": [ToolMessage(answer, tool_call_id=call["id"])]}

    model = Caller(calls=[REFUND])
    graph = line_of(lambda state: {"messages": [model.invoke(state["messages"])]}, serve)
    (result,) = ageval.run(graph, [case(stubs={"refund": DONE})]).results()
    assert (result.typical.output["messages"][-1]["content"], ran) == ("DONE", [])


@pytest.mark.parametrize("fields", [{"stubs": {"refund": DONE}}, {"unstubbed": "refuse"}])
def test_a_target_whose_tools_run_elsewhere_refuses_both(fields, tmp_path, monkeypatch):
    from langgraph.pregel.remote import RemoteGraph

    monkeypatch.chdir(tmp_path)
    with serving(lambda request: sent.append(request) or {"answer": "hi"}) as service:
        sent = []
        body = 'body = { message = "{{ input }}" }'
        write(tmp_path / "ageval.toml", f'[targets.api]\nurl = "{service.url}"\n{body}')
        for target in ("api", line_of(RemoteGraph("agent", url=service.url))):
            with pytest.raises(AgevalError, match="runs its tools in another process"):
                ageval.run(target, [case(**fields)])
    assert sent == []


def test_init_lists_the_tools_and_offers_to_refuse_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "desk.py", "from tests.environment.bank import agent\ngraph = agent()")
    assert "  Taken to have effects: refund" in list(initialize(Project(tmp_path), "desk.py:graph"))

    written = (tmp_path / "ageval.toml").read_text("utf-8")
    offered = written[written.index("\n# unstubbed") :].replace("\n# ", "\n")
    settings = read_project(write(tmp_path / "ageval.toml", offered).parent).settings
    assert (settings.unstubbed, list(settings.stubs)) == ("refuse", ["find_order", "refund"])
