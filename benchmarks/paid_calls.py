"""How many model calls a diff pays for beyond the old side's own pass, for each kind of edit.

Usage: python -m benchmarks.paid_calls [DIFFS FOR EACH FIGURE]

The agent is a graph that uses `ChatOpenAI`. It sums a question up, and then answers it with two
look-ups and a sub-agent. Of its 12 cases, 4 reach the look-up of orders and 4 the sub-agent. No
edit changes how often it is right. The server counts the calls.
"""

import gc
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import Any

from langchain_core.messages import SystemMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic import SecretStr

import ageval
from benchmarks.subjects.noisy_server import NoisyServer

EDITS = {
    "refactor": "One that changes no request",
    "tool": "To one tool's result",
    "sub-agent": "To one sub-agent's prompt",
    "prompt": "To the first prompt",
}
QUESTIONS = [
    f"{start} {number}?"
    for start in ("Where is order", "What is the policy on item", "Are you open on day")
    for number in range(4)
]
CASES = [
    ageval.Case(input={"messages": [("user", question)]}, checks=({"contains": "settled"},))
    for question in QUESTIONS
]


class State(MessagesState):
    summary: str
    ticket: str  # an id and a time that are new in each attempt, and that no model is given


def build(url: str, edit: str | None = None) -> Any:
    """Return the agent, with one of the `EDITS` or with none."""
    model = ChatOpenAI(model="gpt-4o-mini", base_url=url, api_key=SecretStr("unused"))

    def text(words: str, edited_by: str) -> str:
        return f"{words} Be brief." if edit == edited_by else words

    @tool
    def find_order(question: str) -> str:
        """Find an order."""
        return text("It has shipped.", "tool")

    @tool
    def search_help(question: str) -> str:
        """Search the help pages."""
        return "We are open every day."

    @tool
    def ask_policy_desk(question: str) -> str:
        """Ask the agent that knows the policies."""
        return model.invoke([text("You know our policies.", "sub-agent"), question]).text

    tools = [find_order, search_help, ask_policy_desk]
    for look_up in tools:
        look_up.metadata = {"readOnlyHint": True}
    with_tools = model.bind_tools(tools)

    def sum_up(state: State) -> dict[str, Any]:
        reply = model.invoke([SystemMessage(text("Sum this up.", "prompt")), *state["messages"]])
        return {"summary": reply.text, "ticket": f"{uuid.uuid4()} {time.time()}"}

    def answer(state: State) -> dict[str, Any]:
        prompt = SystemMessage(f"You help customers. In short: {state['summary']}")
        return {"messages": [with_tools.invoke([prompt, *state["messages"]])]}

    def refactored_answer(state: State) -> dict[str, Any]:
        prompt = SystemMessage("You help customers. In short: " + state["summary"])
        return {"messages": with_tools.invoke([prompt] + state["messages"])}

    builder = StateGraph(State)
    builder.add_node("sum_up", sum_up)
    builder.add_node("answer", refactored_answer if edit == "refactor" else answer)
    builder.add_node("tools", ToolNode(tools))
    builder.add_edge(START, "sum_up").add_edge("sum_up", "answer").add_edge("tools", "answer")
    return builder.add_conditional_edges("answer", tools_condition).compile()


def with_ageval(server: NoisyServer, edit: str, **options: Any) -> Counter[str]:
    """Run one diff, and count its calls and what it reported."""
    diff = ageval.diff(build(server.url), build(server.url, edit), CASES, **options)
    old_pass = sum(result.trials[0].model_calls for result in diff.old.results())
    shows_change = diff.changes or diff.path_changes or diff.broken or diff.fixed or diff.flaky
    new_calls = chain.from_iterable(result.trials[0].calls for result in diff.new.results())
    assert diff.to_dict()["spent"]["model_calls"] == server.requests
    return Counter(
        old_pass=old_pass,
        new_pass=sum(call.kind == "model" and not call.reused for call in new_calls),
        beyond=server.requests - old_pass,
        quiet=diff.verdict == "pass" and not shows_change,
    )


def without_reuse(server: NoisyServer, edit: str) -> Counter[str]:
    return with_ageval(server, edit, reuse=False)


def with_pydantic_evals(server: NoisyServer, edit: str) -> Counter[str]:
    """Evaluate both versions once. It has no reruns, and so cannot tell a break from chance."""
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import Contains

    cases: list[Any] = [Case(inputs=case.input) for case in CASES]
    dataset = Dataset[Any, Any, Any](name="calls", cases=cases, evaluators=[Contains("settled")])

    def calls_of_pass(graph: Any) -> int:
        before = server.requests
        report = dataset.evaluate_sync(
            lambda given: graph.invoke(given)["messages"][-1].text,
            max_concurrency=1,
            progress=False,
        )
        assert len(report.cases) == len(CASES), report.failures
        return server.requests - before

    old_pass = calls_of_pass(build(server.url))
    return Counter(old_pass=old_pass, beyond=calls_of_pass(build(server.url, edit)))


def measure(way: Callable[[NoisyServer, str], Counter[str]], edit: str, diffs: int) -> Counter[str]:
    """Return the totals of several diffs, each with a server of another seed."""
    totals = Counter[str]()
    for seed in range(diffs):
        with NoisyServer(seed) as server:
            totals.update(way(server, edit))
            server.shutdown()
    return totals


def main(diffs: int) -> None:
    gc.freeze()  # or the collector walks LangChain's modules in every diff
    print(
        "| Edit | Old pass | New pass | Reruns | Both, with `--no-reuse` | pydantic-evals |", end=""
    )
    print(" Nothing reported |")
    print("|---" * 7 + "|")
    for edit, name in EDITS.items():
        paired, *others = [
            measure(way, edit, diffs) for way in (with_ageval, without_reuse, with_pydantic_evals)
        ]
        calls = [paired["old_pass"], paired["new_pass"], paired["beyond"] - paired["new_pass"]]
        calls += [other["beyond"] for other in others]
        means = " | ".join(f"{total / diffs:.1f}" for total in calls)
        print(f"| {name} | {means} | {paired['quiet']} of {diffs} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10)
