"""The private names of LangGraph and LangChain. If one has moved, fix `core/compat.py`."""

import re
from importlib import import_module
from typing import TypedDict
from uuid import uuid4

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool, ToolException, tool
from langgraph.graph import START, StateGraph
from langgraph.managed import RemainingSteps
from langgraph.prebuilt import ToolNode

from ageval.core import compat
from ageval.instrument import patches
from ageval.instrument.context import scoped
from ageval.instrument.recorder.handler import Recorder
from ageval.targets.langgraph.async_support import needs_event_loop
from tests.instrument.provider import package
from tests.support import OLD_LANGGRAPH, ROOT


@tool
def look(word: str) -> str:
    """Look a word up."""
    return word


@pytest.mark.parametrize(("place", "inner"), compat.REAL_CALLS.items())
def test_each_method_that_makes_a_real_call_is_there(place, inner):
    module, name, public = place
    kind = getattr(import_module(module), name)
    assert hasattr(kind, public) and hasattr(kind, inner), f"{name}.{inner} has moved"


def test_an_error_that_a_tool_handles_is_heard():
    heard, recorder = [], Recorder()
    recorder.on_handled_tool_error = lambda *given: heard.append(given)
    error, run_id = ToolException("no"), uuid4()

    def refuse(word):
        raise error

    refusing = look.model_copy(update={"func": refuse, "handle_tool_error": True})
    with patches.installed(), scoped(recorder=recorder):
        assert refusing.invoke("a", {"run_id": run_id}) == "no"
    assert heard == [(error, run_id)], "_handle_tool_error has moved"


def test_the_default_recursion_limit_is_the_one_that_a_graph_gets():
    seen = []

    class State(TypedDict):
        x: int
        remaining_steps: RemainingSteps

    def node(state):
        seen.append(state["remaining_steps"])

    StateGraph(State).add_node("a", node).add_edge(START, "a").compile().invoke({"x": 1})
    assert seen == [compat.default_recursion_limit() - 1], "DEFAULT_RECURSION_LIMIT has moved"


def test_tools_are_found_in_a_tool_node_and_functions_in_tools():
    class Own(BaseTool):
        name: str = "own"
        description: str = "A subclass."

        def _run(self):
            return "ran"

    assert compat.tools_in_node(ToolNode([look])) == [look], "ToolNode's tools have moved"
    assert (compat.tool_function(look)("a"), compat.tool_function(Own())()) == ("a", "ran")


def test_a_model_reports_its_type_and_settings():
    model = FakeListChatModel(responses=["a"])
    assert compat.model_type_name(model) == "fake-list-chat-model"
    assert compat.reported_settings(model) == {"responses": ["a"]}


def test_the_running_config_is_found():
    tags = RunnableLambda(lambda _: compat.current_config()["tags"]).invoke(1, {"tags": ["x"]})
    assert (tags, compat.current_config()) == (["x"], {})


def test_parts_that_are_only_async_are_told():
    async def coroutine(word: str) -> str:
        """Wait."""
        return word

    parts = [RunnableLambda(coroutine), tool(coroutine)]
    parts += [] if OLD_LANGGRAPH else [ToolNode([look], awrap_tool_call=coroutine)]
    assert all(map(needs_event_loop, parts)), "a field of ASYNC_TWINS has moved"


def test_an_mcp_tool_handles_the_error_of_its_server():
    adapters, types = package("langchain_mcp_adapters.tools"), package("mcp.types")
    listed = types.Tool(name="status", inputSchema={"type": "object"})
    status = adapters.convert_mcp_tool_to_langchain_tool(object(), listed)
    handled = status.handle_tool_error(compat.mcp_error(status, "no"))
    assert handled == [{"type": "text", "text": "no"}], "the error of an MCP tool has moved"
    assert compat.mcp_error(look, "no") is None


def test_no_other_module_names_them():
    names = [*compat.REAL_CALLS.values(), "_identifying_params", "_llm_type", "_tools_by_name"]
    private = re.compile(rf"(?<!self)[.\"]({'|'.join(names)})\b|lang(graph|chain\w*)[\w.]*\._")
    files = (file for file in (ROOT / "ageval").rglob("*.py") if file.name != "compat.py")
    assert [file.name for file in files if private.search(file.read_text("utf-8"))] == []
