import sys
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated
from uuid import uuid4

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import InjectedToolCallId, Tool, ToolException, tool
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from ageval import Case
from tests.instrument.scripted import HELLO, first, line_of


def agent(studio, used, prompt="Help."):
    def script(messages):
        if messages[-1].type == "tool":
            return f"It said {messages[-1].content}"
        call = {"name": used.name, "args": {"order": "A1"}, "id": uuid4().hex}
        return AIMessage("", tool_calls=[call])

    def ask(state, config):
        return {"messages": [studio.model(script).invoke([prompt, *state["messages"]], config)]}

    return line_of(ask, ToolNode([used], handle_tool_errors=True), ask)


def refunding(studio):
    @tool
    def refund(order: str):
        """Refund an order."""
        return {"receipt": studio.world.touch("refund")}

    return refund


def test_a_tool_is_not_run_again(studio):
    attempt = studio.both(agent(studio, refunding(studio)))
    assert (attempt.status, attempt.model_calls, attempt.tool_calls) == ("pass", 2, 1)
    assert attempt.calls[1].args == {"order": "A1"}


def test_recording_again_runs_tools_and_pays_only_where_a_result_changed(studio):
    receipts, runs = ["A"], []

    @tool
    def refund(order: str):
        """Refund an order."""
        runs.append(order)
        return receipts[0]

    for receipt, paid in (("A", 2), ("A", 2), ("B", 3)):
        receipts[0] = receipt
        assert first(studio.record(agent(studio, refund))).calls[1].result == receipt
        assert studio.world.calls.count("model") == paid
    assert first(studio.replay(agent(studio, refund))).calls[1].result == "B"
    assert len(runs) == 3


def test_recording_first_names_the_effects_that_have_no_stub(studio, capsys):
    tools = [Tool(n, str.upper, "Do.") for n in ("find", "mail", "pay")]
    said = []

    def node(state):
        said.append(sys.stderr.getvalue().splitlines())
        return {"messages": [tools[0].name]}

    studio.settings = {"read_only_tools": ["find"], "stubs": {"mail": {"returns": "sent"}}}
    studio.record(line_of(node))
    studio.settings = {"read_only_tools": ["find"], "replay": {"live_tools": True}}
    studio.record(line_of(node))
    studio.replay(line_of(node))
    assert [len(lines) for lines in said] == [1, 2, 2]
    assert "have no stub: pay." in said[0][0] and "have no stub: mail, pay." in said[1][1]


def test_a_tool_that_really_runs_is_not_given_a_mask_for_a_secret(studio):
    given = []

    @tool
    def login(password: str):
        """Sign in."""
        given.append(password)

    call = {"name": "login", "args": {"password": "tulip-42"}, "id": "1"}
    model = studio.model(lambda _: AIMessage("", tool_calls=[call]))
    for _ in range(2):
        studio.record(lambda _: login.invoke(model.invoke("go").tool_calls[0]["args"]))
    assert given == ["tulip-42"] * 2


def test_an_async_tool_is_not_run_again(studio):
    @tool
    async def refund(order: str):
        """Refund an order."""
        return studio.world.touch("refund")

    assert "refund 0." in studio.both(agent(studio, refund)).calls[1].result


@pytest.mark.parametrize("live", [True, ["refund"]])
def test_tools_can_be_left_live(studio, live):
    runs = []

    @tool
    def refund(order: str):
        """Refund an order."""
        runs.append(order)
        return "done"

    studio.settings = {"replay": {"live_tools": live}}
    assert studio.both(agent(studio, refund)).status == "pass"
    assert runs == ["A1", "A1"]


def test_a_command_answers_the_new_call_when_only_the_model_is_asked_again(studio):
    @tool
    def refund(
        order: str,
        state: Annotated[dict, InjectedState],
        tool_call_id: Annotated[str, InjectedToolCallId],
    ):
        """Refund an order."""
        message = ToolMessage(studio.world.touch("refund"), tool_call_id=tool_call_id)
        return Command(update={"messages": [message]})

    studio.settings = {"replay": {"recorded_tools": ["refund"]}}
    assert "It said refund" in studio.both(agent(studio, refund)).output["messages"][-1]["content"]
    again = first(studio.record(agent(studio, refund, "Help more.")))
    assert "It said refund" in again.output["messages"][-1]["content"]
    assert studio.world.calls.count("refund") == 1


class Size(Enum):
    BIG = 1


class Parcel(BaseModel):
    size: Size
    sent: date


@dataclass(frozen=True)
class Bill:
    total: Decimal


def test_an_artifact_comes_back_as_the_objects_that_it_held(studio):
    artifact = {1: Parcel(size=1, sent="2025-01-02"), "$": (Bill(Decimal("1.5")), {2}, b"\xff")}

    @tool(response_format="content_and_artifact")
    def track(order: str):
        """Track an order."""
        return studio.world.touch("track"), artifact

    call = {"type": "tool_call", "name": "track", "args": {"order": "A1"}, "id": "1"}
    assert studio.both(lambda _: track.invoke(call).artifact == artifact).output is True


class Refused(KeyError):
    def __init__(self, order, code):
        super().__init__(f"no {order}")
        self.code = code


@pytest.mark.parametrize("error", [Refused("A1", 7), ToolException("no"), OSError(2, "gone")])
def test_an_error_reads_the_same_to_the_model(studio, error):
    @tool
    def refund(order: str):
        """Refund an order."""
        studio.world.touch("refund")
        raise error

    refund.handle_tool_error = True
    assert studio.both(agent(studio, refund)).status == "pass"


def test_an_error_is_caught_by_the_same_clause(studio):
    @tool
    def refund(order: str):
        """Refund an order."""
        studio.world.touch("refund")
        raise Refused(order, 7)

    def target(_):
        try:
            refund.invoke("A1")
        except Refused as error:
            return error.code

    assert studio.both(target).output == 7
    studio.world.calls.clear()
    assert first(studio.replay(lambda _: refund.invoke("A1"))).error.message == "Refused: 'no A1'"


def test_a_tool_that_interrupts_pauses_again_and_refunds_nothing(studio):
    @tool
    def refund(order: str):
        """Refund an order."""
        answers = [interrupt("Sure?"), interrupt("Really?")]
        return studio.world.touch(f"refund {answers}")

    def node(_):
        return {"messages": [refund.invoke("A1"), interrupt("Anything else?")]}

    case = replace(HELLO[0], resume=("yes", "quite", "no more"))
    attempt = studio.both(line_of(node), [case])
    assert (attempt.status, attempt.output["messages"][-1]["content"]) == ("pass", "no more")
    declined = first(studio.replay(line_of(node), [replace(case, resume=("no", "no", "no"))]))
    assert declined.status == "unscored"


@pytest.mark.parametrize("inside", ["model", "graph"])
def test_a_look_up_that_delegates_runs_and_its_calls_are_replayed(studio, inside):
    studio.settings = {"read_only_tools": ["research"]}
    prompt = ["Look it up."]
    helper = line_of(lambda _: {"messages": [prompt[0]]})

    @tool
    def research(order: str):
        """Ask a helper."""
        if inside == "graph":
            return helper.invoke({"messages": []})["messages"][0].content
        return studio.model().invoke(prompt[0]).content

    attempt = studio.both(agent(studio, research))
    assert (attempt.model_calls, len(attempt.path)) == ((3, 3) if inside == "model" else (2, 4))
    prompt[0] = "Guess."
    assert first(studio.replay(agent(studio, research))).status == "unscored"


@pytest.mark.parametrize("name", ["a", "b"])
@pytest.mark.parametrize("declared", [True, False])
def test_a_tool_that_reads_the_config_never_answers_for_another_user(studio, declared, name):
    @tool
    def balance(order: str, config: RunnableConfig):
        """Look up the user's balance."""
        return studio.world.touch(config["configurable"]["user"])

    @tool
    def points(order: str):
        """Look up the user's points."""
        return studio.world.touch(ensure_config()["configurable"]["user"])

    def case(name, user):
        return Case(id=name, input=HELLO[0].input, config={"configurable": {"user": user}})

    target = agent(studio, balance if declared else points)
    studio.both(target, [case("a", "Ann")])
    assert first(studio.replay(target, [case(name, "Bob")])).status == "unscored"


def test_what_cannot_be_rebuilt_is_a_miss_that_names_the_way_out(studio):
    @tool
    def connect(order: str):
        """Open a connection."""
        return object()

    assert studio.record(agent(studio, connect)).passed == 1
    assert "live_tools" in first(studio.replay(agent(studio, connect))).error.message


def test_a_retriever_is_replayed(studio):
    class Index(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            return [Document(studio.world.touch(query), metadata={"page": 3})]

    async def later(_):
        return (await Index().ainvoke("later"))[0].metadata

    assert studio.both(lambda _: Index().invoke("now")[0].page_content).output.startswith("now")
    assert studio.both(later).output == {"page": 3}
