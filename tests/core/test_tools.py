"""The tools that are read-only without being listed, as their own libraries make them."""

from importlib import import_module
from importlib.util import find_spec

import pytest
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import create_retriever_tool, tool

import ageval
from ageval.core.settings import read_project
from ageval.core.tools import is_effect, is_known_read_only, is_listed, read_only_setting_line
from tests.support import require, write


def library(name):
    require(find_spec(name.partition(".")[0]), f"{name} is not installed")
    return import_module(name)


class Shelf(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Document("Returns are free.")]


def test_only_a_tool_of_which_nothing_is_known_has_effects():
    @tool
    def refund(amount: int) -> str:
        """Pay back."""
        return "ok"

    search = create_retriever_tool(Shelf(), "search", "Search the policy.")

    def agent(text):
        return search.invoke({"query": text}), refund.invoke({"amount": 1})

    calls = ageval.run(agent, [{"id": "a", "input": "returns"}]).result("a").typical.calls
    assert [(call.name, is_effect(call, ())) for call in calls] == [
        ("search", False),
        ("Shelf", False),
        ("refund", True),
    ]


@pytest.mark.parametrize("name", ["langgraph_swarm", "langgraph_supervisor"])
def test_a_hand_off(name):
    assert is_known_read_only(library(name).create_handoff_tool(agent_name="billing"))


@pytest.mark.parametrize(("hint", "is_read_only"), [(True, True), (False, False), (None, False)])
def test_an_mcp_tool(hint, is_read_only):
    adapters, types = library("langchain_mcp_adapters.tools"), library("mcp.types")
    annotations = types.ToolAnnotations(readOnlyHint=hint)
    served = types.Tool(name="t", inputSchema={"type": "object"}, annotations=annotations)
    made = adapters.convert_mcp_tool_to_langchain_tool(object(), served)
    assert is_known_read_only(made) == is_read_only


def test_the_file_tools_of_deepagents_write_only_to_disk(tmp_path):
    files, backends = library("deepagents.middleware.filesystem"), library("deepagents.backends")

    def with_effects(backend):
        tools = files.FilesystemMiddleware(backend=backend).tools
        return {each.name for each in tools if not is_known_read_only(each)}

    disk = backends.FilesystemBackend(root_dir=tmp_path, virtual_mode=True)
    assert with_effects(backends.StateBackend()) == set()
    assert {"write_file", "edit_file"} <= with_effects(disk)
    assert "read_file" not in with_effects(disk)
    mixed = backends.CompositeBackend(default=backends.StateBackend(), routes={"/out/": disk})
    assert "write_file" in with_effects(mixed)


def test_the_line_to_paste_keeps_what_is_listed(tmp_path):
    write(tmp_path / "ageval.toml", read_only_setting_line(['say "hi"', "주문"], ["find_*"]))
    listed = read_project(tmp_path).settings.read_only_tools
    names = ("find_order", 'say "hi"', "주문", "refund")
    assert [is_listed(name, listed) for name in names] == [True, True, True, False]
