"""A graph gets what the LangGraph server would give it. `../deployed` asks a real one."""

import asyncio
import itertools
import json
from dataclasses import dataclass
from importlib import import_module

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Send
from pydantic import BaseModel
from typing_extensions import TypedDict

import ageval
from tests.graphs import ScriptedModel, State, chain
from tests.support import OLD_LANGGRAPH, write

new = pytest.mark.skipif(OLD_LANGGRAPH, reason="this came with a later LangGraph")
CALL = {"role": "assistant", "content": "", "tool_calls": [{"name": "look", "args": {}, "id": "1"}]}


def run_of(target, trials=1, **case):
    return ageval.run(target, [{"id": "a", "input": {"n": 1}} | case], trials=trials)


def only(target, **case):
    return run_of(target, **case).result("a").typical


def alone(node, schema=None, cache=None, **options):
    builder = StateGraph(State, context_schema=schema).add_node("work", node, **options)
    return builder.add_edge(START, "work").compile(cache=cache)


@dataclass
class Plain:
    model: str = "big"


class Checked(BaseModel, extra="forbid"):
    model: str = "big"


class Typed(TypedDict, total=False):
    model: str


def both_forms(state, config, runtime):
    context = runtime.context if isinstance(runtime.context, dict) else vars(runtime.context)
    return {"note": [dict(context), config["configurable"].get("model")]}


@new
@pytest.mark.parametrize("schema", [Plain, Checked, Typed, None])
@pytest.mark.parametrize("form", ["config", "context"])
@pytest.mark.parametrize(
    "wrap",
    [lambda g: g, lambda g: g.with_retry(), lambda g: RunnableLambda(dict) | g | dict],
    ids=["bare", "retried", "piped"],
)
def test_a_setting_is_in_both_the_config_and_the_context(schema, form, wrap):
    setting = {"model": "small"}
    case = {form: {"configurable": setting} if form == "config" else setting}
    assert only(wrap(alone(both_forms, schema)), **case).output["note"] == [setting, "small"]


@new
def test_the_context_gets_only_its_own_fields_and_a_dropped_setting_is_named():
    graph = alone(both_forms, Checked)
    run = run_of(graph, config={"configurable": {"other": 1}}, context={"modle": "small"})
    assert run.result("a").typical.output["note"] == [{"model": "big"}, None]
    assert ["'modle'" in each and "model." in each for each in run.manifest.warnings] == [True]


@new
def test_a_context_that_nobody_gave_need_not_be_complete():
    @dataclass
    class Needy:
        user: str

    graph = alone(lambda state, runtime: {"note": runtime.context}, Needy)
    assert only(graph, config={"configurable": {"other": 1}}).output["note"] is None


class Look(BaseTool):
    name: str = "look"
    description: str = "Look."

    def _run(self):
        raise RuntimeError("no")

    async def _arun(self):
        return "found"


class Shy(Look):
    """Only running it shows that it is async."""

    def _run(self):
        if self.name:
            raise NotImplementedError("look does not support sync")


@pytest.mark.parametrize("kind", [Look, Shy])
@pytest.mark.parametrize("swallows", [False, True])
def test_a_tool_whose_class_is_only_async_runs(kind, swallows):
    builder = StateGraph(MessagesState).add_edge(START, "tools")
    builder.add_node("tools", ToolNode([kind()], handle_tool_errors=swallows))
    attempt = only(builder, input={"messages": [CALL]})
    assert (attempt.output["messages"][-1]["content"], attempt.tool_calls) == ("found", 1)


@new
@pytest.mark.parametrize("hook", ["model", "tool"])
def test_async_middleware_runs_under_one_that_swallows_errors(hook):
    from langchain_core.messages import AIMessage

    middleware = pytest.importorskip("langchain.agents.middleware")
    entered = []

    async def own(request, handler):
        entered.append(hook)
        return await handler(request)

    @tool
    def look() -> str:
        """Look."""
        return "found"

    def script(messages):
        asks = AIMessage("", tool_calls=CALL["tool_calls"])
        return messages[-1].content if len(messages) > 1 else asks

    retry = getattr(middleware, f"{hook.title()}RetryMiddleware")(initial_delay=0)
    layers = [retry, getattr(middleware, f"wrap_{hook}_call")(own)]
    create_agent = import_module("langchain.agents").create_agent
    agent = create_agent(ScriptedModel(script=script), [look], middleware=layers)
    assert only(agent, input={"messages": ["hi"]}).output["messages"][-1]["content"] == "found"
    assert len(entered) == (2 if hook == "model" else 1)


@new
@pytest.mark.parametrize("passes_config", [False, True])
def test_a_node_may_wait_for_the_checkpoints_of_a_graph_that_it_invokes(passes_config):
    inner = chain(add=lambda state: {"n": state["n"] + 1})

    def plain(state, config):
        return inner.invoke(state, config if passes_config else None, durability="sync")

    async def coroutine(state, config):
        return await inner.ainvoke(state, config=config, durability="sync")

    assert [only(chain(outer=node)).output["n"] for node in (plain, coroutine)] == [2, 2]


@new
def test_no_cache_outlives_its_attempt_however_deep():
    from langgraph.cache.memory import InMemoryCache
    from langgraph.types import CachePolicy

    count = itertools.count()
    inner = alone(
        lambda _: {"total": next(count)}, cache=InMemoryCache(), cache_policy=CachePolicy()
    )

    def twice(given):
        return inner.invoke(given) and inner.invoke(given)

    trials = [run_of(each, 2).result("a").trials for each in (inner, chain(sub=inner), twice)]
    assert [each.output["total"] for pair in trials for each in pair] == list(range(6))


@new
def test_a_nodes_own_timeout_is_its_error_and_no_outage():
    entered = []

    async def slow(state):
        entered.append(1)
        await asyncio.Event().wait()

    attempt = only(chain(sub=alone(slow, timeout=0.05)))
    assert (attempt.status, attempt.error.node, entered) == ("error", "sub/work", [1])


@new
def test_an_error_handler_follows_each_node_that_it_handles():
    builder = StateGraph(State).set_node_defaults(error_handler=lambda state: {"log": ["handled"]})
    builder.add_node("work", lambda state: 1 / 0)
    builder.add_conditional_edges(START, lambda state: [Send("work", {})] * 2, ["work"])

    async def handle(state):
        return {"log": ["handled"]}

    run = run_of(alone(lambda state: 1 / 0, error_handler=handle))
    assert run.result("a").typical.path == ("work", "__error_handler__work")
    assert ("work", "__error_handler__work") in run.manifest.structure.conditional
    assert only(builder).path == ("work", "work", *["__default_error_handler__"] * 2)


HEAD = """
from langgraph.graph import START, StateGraph
def of(node):
    return StateGraph(dict).add_node("n", node).add_edge(START, "n").compile()
"""


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Write a project whose langgraph.json lists `graph` as `bot`."""
    monkeypatch.chdir(tmp_path)

    def project(source, **keys):
        write(tmp_path / "bot.py", HEAD + source)
        declared = {"graphs": {"bot": "./bot.py:graph"}} | keys
        write(tmp_path / "langgraph.json", json.dumps(declared))

    return project


@pytest.mark.parametrize("target", ["bot", "bot.py:graph", "bot:graph", "variant"])
def test_the_ids_are_those_of_the_name_in_langgraph_json(served, tmp_path, target):
    served("graph = of(lambda _, config: {k: str(v) for k, v in config['configurable'].items()})")
    write(tmp_path / "ageval.toml", '[targets.variant]\ngraph = "bot"')
    output = only(target).output
    assert (output["graph_id"], output["user_id"], len(output["run_id"])) == ("bot", "", 36)


def test_a_cases_setting_outranks_the_targets_in_the_other_form(served, tmp_path):
    served("graph = of(lambda state, config: {'model': config['configurable']['model']})")
    write(tmp_path / "ageval.toml", '[targets.bot]\ncontext = { model = "small" }')
    assert only("bot").output == {"model": "small"}
    assert only("bot", config={"configurable": {"model": "tiny"}}).output == {"model": "tiny"}


def test_a_factory_shares_the_thread_and_the_store_of_its_attempt_alone(served):
    served("""
from langgraph.store.base import BaseStore
def node(state, config, *, store: BaseStore):
    seen = [each.key for each in store.search(("seen",))]
    return {"same": seen == [config["configurable"]["thread_id"]]}
def graph(runtime, cfg):
    runtime.store.put(("seen",), cfg["configurable"]["thread_id"], {})
    return of(node)
""")
    assert [each.output for each in run_of("bot", 2).result("a").trials] == [{"same": True}] * 2


def test_a_factory_that_takes_nothing_is_called_again_only_if_it_looks_the_config_up(served):
    source = """
from langchain_core.runnables import ensure_config
built = []
def graph():
    built.append(%s)
    return of(lambda state, last=built[-1]: {"built": len(built), "model": last})
"""
    served(source % "None")
    assert [each.output["built"] for each in run_of("bot", 2).result("a").trials] == [1, 1]
    served(source % "ensure_config()['configurable'].get('model')")
    assert only("bot", context={"model": "small"}).output["model"] == "small"


RECALL = """
from langgraph.store.base import BaseStore
%s embed(texts):
    return [[1.0, 0.0] if "drink" in text else [0.0, 1.0] for text in texts]
def recall(state, *, store: BaseStore):
    store.put(("m",), "golf", {"text": "sport", "note": "drink"})
    store.put(("m",), "tea", {"text": "drink"})
    return {"best": store.search(("m",), query="drink", limit=1)[0].key}
graph = of(recall)
"""


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_the_store_has_the_index_of_langgraph_json(served, kind):
    index = {"dims": 2, "embed": "./bot.py:embed", "fields": ["text"]}
    served(RECALL % kind, store={"index": index})
    assert only("bot").output == {"best": "tea"}


def test_a_providers_embeddings_are_not_needed_until_something_is_stored(served):
    served("graph = of(lambda state: state)", store={"index": {"dims": 2, "embed": "none:such"}})
    assert only("bot").status == "pass"


@pytest.mark.parametrize(
    ("index", "said"),
    [(["x"], '"store.index" as'), ({"embed": "./bot.py:START"}, "must be a function")],
)
def test_an_index_that_cannot_work_is_refused(served, index, said):
    served("graph = of(lambda state: state)", store={"index": index})
    with pytest.raises(ageval.AgevalError, match=said):
        only("bot")


def test_each_key_that_matters_and_is_not_honoured_is_named(served):
    keys = {"auth": {"path": "./a.py:auth"}, "http": {"app": "./a.py:app", "cors": {"max_age": 1}}}
    served("graph = of(lambda state: state)", **keys, python_version="3.12", store={"ttl": None})
    warnings = run_of("bot").manifest.warnings
    assert [each.split()[2] for each in warnings] == ["auth,", "http.app,"]
