"""Small real graphs, and a scripted model, for tests to build on."""

import operator
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import END, START, StateGraph

import ageval


class State(TypedDict, total=False):
    text: str
    n: int
    label: str
    total: Any
    note: Any
    answer: str
    log: Annotated[list, operator.add]


def line(schema=State, /, **nodes):
    """A builder with the nodes in a row."""
    builder, previous = StateGraph(schema), START
    for name, node in nodes.items():
        builder.add_node(name, node)
        builder.add_edge(previous, name)
        previous = name
    builder.add_edge(previous, END)
    return builder


def chain(schema=State, /, **nodes):
    return line(schema, **nodes).compile()


def logs(name):
    return lambda state: {"log": [name]}


def wired(edges, routers=None, **nodes):
    """A graph from "a>b" edges and {node: (router, targets)}. Other nodes log their name."""
    builder, routers = StateGraph(State), routers or {}
    pairs = [edge.split(">") for edge in edges.split()]
    names = {name for pair in pairs for name in pair} | set(routers)
    names |= {name for _, targets in routers.values() for name in targets}
    for name in sorted(names - {"", END}):
        builder.add_node(name, nodes.get(name, logs(name)))
    for source, target in pairs:
        builder.add_edge(source or START, target or END)
    for source, (router, targets) in routers.items():
        builder.add_conditional_edges(source or START, router, targets)
    return builder.compile()


class ScriptedModel(BaseChatModel):
    """Replies with `script(messages)`: text or a message."""

    script: Any = None
    tokens: int | None = 10

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        reply = self.script(messages) if self.script else "ok"
        message = AIMessage(reply) if isinstance(reply, str) else reply
        if self.tokens is not None:
            usage = {"input_tokens": self.tokens - 1, "output_tokens": 1}
            message.usage_metadata = usage | {"total_tokens": self.tokens}
        return ChatResult(generations=[ChatGeneration(message=message)])


def one(target, input=None, **fields):
    """The JSON of a run of one case, with that case's keys on top."""
    given = {} if "turns" in fields else {"input": {"text": "x"} if input is None else input}
    run = ageval.run(target, [ageval.Case(**given, **fields)]).to_dict()
    return run | run["cases"][0]


def counts(ledger):
    return {node: (row["calls"], row["written"]) for node, row in ledger.items()}


def assert_as_listed(run, line):
    """A run's JSON has what a line of the zoo expects of its one case."""
    case = run["cases"][0]
    assert (case["status"], case["path"]) == (line["status"], line["path"]), case["error"]
    assert counts(run["ledger"]) == counts(line["ledger"])
    assert (case["error"] or {}).get("node") == line.get("error_node")
    for name in ("model_calls", "tool_calls", "tokens"):
        assert run[name] == line.get(name, 0)
