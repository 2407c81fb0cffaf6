import pytest

from tests.support import write, write_jsonl

AGENT = """
    from pathlib import Path
    from typing import TypedDict

    from langgraph.graph import START, StateGraph

    class State(TypedDict, total=False):
        question: str
        answer: str
        sources: list

    def route(state):
        broken = Path("broken").read_text().split() if Path("broken").exists() else []
        if "offline" in broken:
            raise ConnectionError("the service is down")
        if "crash" in state["question"]:
            raise KeyError("crash")
        is_broken = any(word in state["question"] for word in broken)
        return "news" if is_broken or "news" in state["question"] else "faq"

    builder = StateGraph(State)
    builder.add_node("read", lambda state: {"sources": []})
    builder.add_node("faq", lambda state: {"answer": "See the guide.", "sources": ["guide.md"]})
    builder.add_node("news", lambda state: {"answer": "Something happened."})
    builder.add_edge(START, "read")
    builder.add_conditional_edges("read", route, ["faq", "news"])
    graph = builder.compile()
"""
SETTINGS = """
    cases = "golden.jsonl"
    target = "agent.py:graph"

    [probe]
    model = "author.py:model"

    [probe.categories.help]

    [probe.categories.news]
    checks = [{ cites = true }]
"""


@pytest.fixture
def project(tmp_path):
    """A real graph, which misroutes the questions that hold a word of the file `broken`."""
    write(tmp_path / "agent.py", AGENT)
    write(tmp_path / "ageval.toml", SETTINGS)
    write_jsonl(
        tmp_path / "golden.jsonl",
        [
            {"id": name, "input": {"question": f"How do I {name}?"}, "checks": [{"cites": True}]}
            for name in ("pay", "return")
        ],
    )
    return tmp_path
