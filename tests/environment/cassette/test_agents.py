"""Agents built with real libraries and a scripted model, recorded and replayed in two processes."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import threading

import pytest

from tests.instrument.provider import package
from tests.instrument.scripted import first
from tests.support import OLD_LANGGRAPH, write, write_jsonl

pytestmark = pytest.mark.skipif(OLD_LANGGRAPH, reason="these libraries need LangGraph 1")

AGENTS = '''
import os, subprocess, sys, uuid
from typing import Any
from langchain.agents import create_agent, middleware as m
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool


class Scripted(BaseChatModel):
    """Calls each tool in turn, and then tells what it has seen."""

    calls: Any = ()
    _llm_type = property(lambda _: "scripted")

    def bind_tools(self, tools, **_):
        return self.bind(tools=[convert_to_openai_tool(each) for each in tools])

    def with_structured_output(self, schema, **_):
        return self.bind(schema=schema) | (lambda _: {"tools": ["status"]})

    def _generate(self, messages, stop=None, run_manager=None, **_):
        assert not os.environ.get("REPLAYING"), "the model was called"
        results = [each.text for each in messages if each.type == "tool"]
        ahead = self.calls[len(results) :][:1]
        calls = [{"name": n, "args": a, "id": uuid.uuid4().hex} for n, a in ahead]
        reply = AIMessage(f"{len(messages)} messages: {results}", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


@tool
def status() -> str:
    """An order's status."""
    assert not os.environ.get("REPLAYING"), "the tool was run"
    return "shipped to ada@example.com"


def swarm():
    from langgraph_swarm import create_handoff_tool, create_swarm

    hand_off = [create_handoff_tool(agent_name="desk")]
    front = create_agent(Scripted(calls=[("transfer_to_desk", {})]), hand_off, name="front")
    desk = create_agent(Scripted(), [], name="desk")
    return create_swarm([front, desk], default_active_agent="front").compile()


def supervisor():
    from langgraph_supervisor import create_supervisor

    agents = [create_agent(Scripted(), [], name=n) for n in ("orders", "math", "billing", "legal")]
    return create_supervisor(agents, model=Scripted(calls=[("transfer_to_math", {})])).compile()


def deep():
    from deepagents import create_deep_agent

    calls = [
        ("write_file", {"file_path": "/a.txt", "content": "noted"}),
        ("read_file", {"file_path": "/a.txt"}),
        ("task", {"description": "Look.", "subagent_type": "clerk"}),
    ]
    clerk = {"name": "clerk", "description": "Looks.", "system_prompt": "Look.", "tools": [status]}
    clerk["model"] = Scripted(calls=[("status", {})])
    return create_deep_agent(Scripted(calls=calls), subagents=[clerk])


@tool
def refund() -> str:
    """Refund an order."""
    assert not os.environ.get("REPLAYING"), "the tool was run"
    raise ValueError("too late")


def using(middleware, *calls):
    model = Scripted(calls=calls or [("status", {})])
    return create_agent(model, [status, refund], middleware=[middleware])


def approval():
    return using(m.HumanInTheLoopMiddleware({"status": True}))


def middleware():
    from langchain_openai import ChatOpenAI
    from langchain_openai.decisions import OpenAIClassifier

    url = os.environ["PROVIDER"]
    classifier = OpenAIClassifier(model="m", base_url=url)
    models = {n: m.ModelChoice(model=Scripted(), criteria=n) for n in ("fast", "slow")}
    searching = [m.ProviderToolSearchMiddleware(searchable_tools=["status"])]
    searching.append(m.ModelCallLimitMiddleware(run_limit=1))
    edit = m.ClearToolUsesEdit(trigger=1, keep=0)
    todos = {"todos": [{"content": "look", "status": "pending"}]}
    agents = [
        using(m.SummarizationMiddleware(Scripted(), trigger=("messages", 3), keep=("messages", 2))),
        using(m.ContextEditingMiddleware(edits=[edit])),
        using(m.AutoModeMiddleware(tools=["status"], classifier=classifier)),
        using(m.ModelRouterMiddleware(choices=models, instructions="Pick.", classifier=classifier)),
        using(m.ModelRefusalMiddleware()),
        create_agent(ChatOpenAI(model="gpt-5.5", base_url=url), [status], middleware=searching),
        using(m.ToolErrorMiddleware(lambda error, *_: repr(error)), ("refund", {})),
        using(
            m.ToolSearchMiddleware(searchable_tools=["status"]),
            ("tool_search", {"query": "status"}),
            ("status", {}),
        ),
        using(m.LLMToolEmulator(model=Scripted())),
        using(m.LLMToolSelectorMiddleware(model=Scripted())),
        using(m.ModelCallLimitMiddleware(run_limit=1)),
        using(m.ModelFallbackMiddleware(Scripted())),
        using(m.ModelRetryMiddleware()),
        using(m.PIIMiddleware("email", apply_to_tool_results=True)),
        using(m.TodoListMiddleware(), ("write_todos", todos)),
        using(m.ToolCallLimitMiddleware(run_limit=1), ("status", {}), ("status", {})),
        using(m.ToolRetryMiddleware(initial_delay=0), ("refund", {})),
        using(
            m.FilesystemFileSearchMiddleware(root_path="."), ("glob_search", {"pattern": "w*.py"})
        ),
        using(m.ShellToolMiddleware("."), ("shell", {"command": "echo hello"})),
    ]
    from langchain_core.runnables import RunnableLambda

    return RunnableLambda(lambda given: [each.invoke(given)["messages"] for each in agents])


async def mcp():
    from langchain_mcp_adapters.client import MultiServerMCPClient

    shop = {"command": sys.executable, "args": ["server.py"], "transport": "stdio"}
    tools = await MultiServerMCPClient({"shop": shop}).get_tools()
    return create_agent(Scripted(calls=[("status", {})]), tools)


def command():
    @tool
    def status() -> str:
        """An order's status."""
        return subprocess.check_output([sys.executable, "-m", "script"], text=True)

    if os.environ.get("GROQ_API_KEY"):
        raise ValueError("a provider was switched on")
    assert os.environ["OPENAI_API_KEY"]
    return create_agent(Scripted(calls=[("status", {})]), [status])
'''
SERVER = """
from mcp.server.fastmcp import FastMCP
from words import STATUS

app = FastMCP("shop", log_level="ERROR")
app.tool(name="status")(lambda: STATUS)
app.run()
"""


def run(folder, target, flag):
    """The only attempt, made in a process with its own order of sets."""
    replaying = {"REPLAYING": "1", "PYTHONHASHSEED": "2", "OPENAI_API_KEY": ""}
    own = replaying if flag == "--replay" else {"PYTHONHASHSEED": "1", "OPENAI_API_KEY": "sk-1"}
    out = folder / f"out{len(list(folder.glob('out*')))}"
    command = ["run", f"agents.py:{target}()", "--cases", "cases.jsonl", flag, "calls.jsonl"]
    done = subprocess.run(
        [sys.executable, "-m", "ageval", *command, "--out", out],
        cwd=folder,
        env=os.environ | own | {"GROQ_API_KEY": ""},
        capture_output=True,
        text=True,
    )
    assert out.exists(), done.stderr
    return json.loads((out / "attempts.jsonl").read_text())


def story(attempt):
    steps = [(each["node"], len(each.get("calls", ()))) for each in attempt.get("steps", ())]
    output = re.sub(r'_at": "[^"]+', "", json.dumps(attempt.get("output")))  # when files were saved
    return attempt["status"], attempt.get("error"), steps, output


@pytest.mark.parametrize(
    ("target", "needs"),
    [
        ("swarm", "langgraph_swarm"),
        ("supervisor", "langgraph_supervisor"),
        ("deep", "deepagents"),
        ("middleware", "langchain"),
        ("approval", "langchain"),
        ("mcp", "langchain_mcp_adapters"),
        ("command", "langchain"),
    ],
)
def test_an_agent_replays_as_it_ran(tmp_path, provider, monkeypatch, target, needs):
    package(needs)
    monkeypatch.setenv("PROVIDER", provider.url)
    write(tmp_path / "agents.py", AGENTS)
    write(tmp_path / "server.py", SERVER)
    write(tmp_path / "script.py", "from words import STATUS\nprint(STATUS)")
    write(tmp_path / "words.py", "STATUS = 'shipped'")
    case = {"id": "a", "input": {"messages": ["order 7?"]}}
    case |= {"resume": [{"decisions": [{"type": "approve"}]}]} if target == "approval" else {}
    write_jsonl(tmp_path / "cases.jsonl", [case])
    if target == "middleware":  # the emulator answers for `status`, just as a plain function would
        write(tmp_path / "ageval.toml", 'read_only_tools = ["status"]')
    live = run(tmp_path, target, "--record")
    assert story(live)[:2] == ("pass", None)
    sent = len(provider.world.calls)
    assert story(run(tmp_path, target, "--replay")) == story(live)
    assert len(provider.world.calls) == sent
    if target in ("mcp", "command"):
        write(tmp_path / "words.py", "STATUS = 'lost'")
        assert (
            "depends on the file words.py" in run(tmp_path, target, "--replay")["error"]["message"]
        )


def test_a_remote_mcp_tool_replays_with_a_note(studio, provider):
    load = package("langchain_mcp_adapters.client").MultiServerMCPClient
    uvicorn, app = package("uvicorn"), package("mcp.server.fastmcp").FastMCP("shop")
    app.tool(name="status")(lambda: studio.world.touch("shipped"))
    server = uvicorn.Server(uvicorn.Config(app.streamable_http_app(), log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        [status] = asyncio.run(load({"shop": {"url": url, "transport": "http"}}).get_tools())

        async def target(_):
            return (await status.ainvoke({}))[0]["text"]

        live = first(studio.record(target))
        server.should_exit = True
        thread.join()
    replayed = studio.replay(target)
    assert first(replayed).output == live.output == "shipped 0.134364"
    assert "status are those that a remote MCP server gave" in replayed.manifest.warnings[0]
