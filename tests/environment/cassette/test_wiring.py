"""An edit to a graph's routing replays, unless a tool's result may depend on it."""

import pytest

from tests.environment.cassette.test_code import CASES, answer_in, lay_out
from tests.instrument.scripted import first

GRAPH = """
    class State(TypedDict):
        text: str
    def plain(state): return {"text": "plain"}
    def gold(state): return {"text": "gold"}
    def ask(state): return {"text": f"{state['text']} {look.invoke({})}"}
    builder = StateGraph(State)
    builder.add_node(plain).add_node(gold).add_node(ask)
    builder.add_conditional_edges(START, lambda state: "plain" if len(state) else "ask")
    builder.add_edge("plain", "ask").add_edge("gold", "ask")
    answer = builder.compile()
"""
TOOL = """
    TIERS = {"tier": "none"}
    @tool
    def look():
        "Look."
        return TIERS["tier"]
"""
REROUTED = {'"plain" if': '"gold" if'}


@pytest.fixture
def replay_after(studio, monkeypatch):
    def replay(project, edits):
        monkeypatch.chdir(studio.folder)
        lay_out(studio.folder, project)
        answer_in(studio.record("shop.py:answer", CASES))
        lay_out(studio.folder, project, **edits)
        return first(studio.replay("shop.py:answer", CASES))

    return replay


def test_a_new_route_replays_with_the_imports_and_patterns_that_it_needs(replay_after):
    edits = REROUTED | {
        "import AIMessage": "import AIMessage, HumanMessage\nimport re\nWORD = re.compile('.+')",
        "def gold(state)": "def gold(state: State)",
        '{"text": "gold"}': '{"text": WORD.match(HumanMessage("gold").content)[0]}',
    }
    assert replay_after(TOOL + GRAPH, edits).output == {"text": "gold none"}


def test_a_router_whose_choices_are_classes_replays(replay_after):
    project = """
    from langchain_core.language_models import GenericFakeChatModel
    class Billing(TypedDict):
        reason: str
    def answer(_):
        reply = AIMessage("", tool_calls=[{"name": "Billing", "args": {}, "id": "1"}])
        return GenericFakeChatModel(messages=iter([reply])).invoke("Route.").tool_calls[0]["name"]
    """
    assert replay_after(project, {}).output == "Billing"


def test_a_new_route_is_a_miss_for_a_tool_that_reads_what_a_node_sets(replay_after):
    graph = GRAPH.replace("def gold(state): ", "def gold(state): TIERS['tier'] = 'gold'; ")
    assert replay_after(TOOL + graph, REROUTED).status == "unscored"


def test_a_new_route_is_a_miss_for_a_tool_that_runs_the_graph(replay_after):
    project = GRAPH.replace("answer =", "inner =").replace(" {look.invoke({})}", "")
    project += """
    @tool
    def look():
        "Look."
        return inner.invoke({"text": ""})["text"]
    """
    assert replay_after(project, REROUTED).status == "unscored"
