"""Under `--replay` no effect runs, and the attempt is recorded just as the live one was."""

from dataclasses import replace
from typing import Annotated
from uuid import uuid4

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, InjectedStore, ToolNode
from langgraph.store.base import BaseStore
from langgraph.types import Command, interrupt

from ageval import Case
from ageval.core.errors import AgevalError
from tests.environment.cassette.test_tools import agent, refunding
from tests.instrument.scripted import HELLO, first, line_of
from tests.support import write


def delegating_to(studio, graph):
    @tool
    def desk(order: str):
        """Hand an order to the desk."""
        studio.world.touch("desk")
        return graph.invoke({"messages": [order]})["messages"][-1].content

    return desk


def test_an_effect_is_replayed_with_the_steps_and_calls_inside_it(studio):
    target = agent(studio, delegating_to(studio, agent(studio, refunding(studio), "Refund.")))
    attempt = studio.both(target)
    assert attempt.path == ("n0", "n1", "n1/n0", "n1/n1", "n1/n2", "n2")
    assert [call.name for call in attempt.calls if call.kind == "tool"] == ["desk", "refund"]
    assert (attempt.model_calls, attempt.tokens) == (4, 28)


def test_a_replay_matches_the_live_run_in_a_diff(studio):
    target = agent(studio, delegating_to(studio, agent(studio, refunding(studio), "Refund.")))
    cases = [replace(HELLO[0], checks=({"tools": ["desk", "refund"]},))]
    live = studio.record(target, cases)
    document = studio.diff(live, target, cases, replay=studio.file).to_dict()
    assert (live.passed, document["verdict"], document["changes"]) == (1, "pass", [])


def test_a_look_up_runs_and_the_effect_inside_it_does_not(studio):
    runs, refund = [], refunding(studio)
    helper = agent(studio, refund, "Refund.")

    @tool
    def ask(order: str):
        """Ask a helper."""
        runs.append(order)
        return helper.invoke({"messages": [order]})["messages"][-1].content

    studio.settings = {"read_only_tools": ["ask"]}
    studio.both(agent(studio, ask))
    assert len(runs) == 2
    studio.settings = {}
    assert "read_only_tools" in first(studio.replay(agent(studio, ask))).error.message
    assert len(runs) == 2


def test_a_request_inside_an_effect_and_after_it_each_keep_their_reply(studio):
    model = studio.model()

    @tool
    def mail(to: str):
        """Draft and send."""
        return model.invoke("Draft.").content

    drafts = studio.both(lambda _: [mail.invoke("ann"), model.invoke("Draft.").content]).output
    assert drafts[0] != drafts[1]


def test_an_effect_that_pauses_inside_a_graph_counts_each_call_once(studio):
    @tool
    def refund(order: str):
        """Refund an order."""
        return studio.world.touch(f"refund {interrupt('Sure?')}")

    target = agent(studio, delegating_to(studio, agent(studio, refund, "Refund.")))
    attempt = studio.both(target, [replace(HELLO[0], resume=("yes",))])
    assert [call.name for call in attempt.calls if call.kind == "tool"] == ["desk", "refund"]


def test_a_hand_off_of_the_users_own_passes_on_todays_messages(studio):
    @tool
    def hand_off(
        state: Annotated[dict, InjectedState], call_id: Annotated[str, InjectedToolCallId]
    ):
        """Hand the conversation on."""
        done = ToolMessage(studio.world.touch("handed"), tool_call_id=call_id)
        return Command(update={"messages": [*state["messages"], done]})

    ask = AIMessage("", tool_calls=[{"name": "hand_off", "args": {}, "id": "1"}])
    target = line_of(lambda _: {"messages": [ask.model_copy()]}, ToolNode([hand_off]))
    assert len(studio.both(target).output["messages"]) == 3


def test_an_effect_writes_to_the_store_without_running(studio):
    @tool
    def remember(store: Annotated[BaseStore, InjectedStore()]) -> int:
        """Note a visit."""
        studio.world.touch("remember")
        store.put(("visits",), uuid4().hex, {"seen": True})
        return len(store.search(("visits",)))

    def target(visits):
        def ask(state, *, store):
            for number in range(visits):
                store.put(("visits",), str(number), {"seen": True})
            return {"messages": [AIMessage("", tool_calls=[call])]}

        def count(state, *, store):
            return {"messages": [str(len(store.search(("visits",))))]}

        call = {"name": "remember", "args": {}, "id": "1"}
        nodes = [ask, ("tools", ToolNode([remember])), count]
        return StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "ask")

    cases = [replace(HELLO[0], store=({"namespace": ["other"], "key": "k", "value": {}},))]
    assert studio.both(target(1), cases).output["messages"][-1]["content"] == "2"
    assert "other items in the store" in first(studio.replay(target(2), cases)).error.message


MAILER = """
    from pathlib import Path
    from langchain_core.language_models import FakeListChatModel
    from langchain_core.tools import tool

    PROMPT = "Draft a mail."

    @tool
    def mail(to: str) -> str:
        "Draft and send."
        with Path("outbox").open("a") as outbox:
            outbox.write(to)
        return FakeListChatModel(responses=["Dear customer"]).invoke(PROMPT).content

    def answer(to): return mail.invoke({"to": to})
"""


@pytest.mark.parametrize("at_import", ["", "mail.invoke({'to': 'boss'})"])
def test_an_edited_effect_is_a_miss_and_never_runs(studio, monkeypatch, at_import):
    monkeypatch.chdir(studio.folder)
    cases, text = [Case(id="a", input="ann")], f"{MAILER}    {at_import}\n"
    write(studio.folder / "mailer.py", text)
    studio.record("mailer.py:answer", cases)
    sent = (studio.folder / "outbox").read_text()
    assert first(studio.replay("mailer.py:answer", cases)).output == "Dear customer"
    write(studio.folder / "mailer.py", text.replace("Draft a mail.", "Be rude."))
    try:
        miss = first(studio.replay("mailer.py:answer", cases)).error.message
    except AgevalError as error:
        miss = str(error)
    assert "tool mail depends on the top level of mailer.py" in miss
    assert (studio.folder / "outbox").read_text() == sent
