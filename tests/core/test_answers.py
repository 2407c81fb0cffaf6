"""Which part of an output is its answer."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from ageval.core.answers import find_answer
from ageval.core.values import to_plain


def asking(*ids):
    return AIMessage("One moment.", tool_calls=[{"name": "t", "args": {}, "id": n} for n in ids])


def result(call_id, content="12 euros"):
    return ToolMessage(content, tool_call_id=call_id)


@pytest.mark.parametrize(
    ("messages", "state", "answer"),
    [
        ([asking("a"), result("a")], {}, "12 euros"),
        ([asking("a"), result("a", [{"type": "text", "text": "in a block"}])], {}, "in a block"),
        ([asking("a", "b"), result("a"), result("b", "paid")], {}, "12 euros\n\npaid"),
        ([asking("a"), result("a"), AIMessage("You owe 12.")], {}, "You owe 12."),
        ([asking("a"), result("a"), HumanMessage("And?")], {}, None),
        ([asking("a", "b"), result("a")], {}, "One moment."),
        ([asking("a"), result("a")], {"__interrupt__": ["Go on?"]}, "One moment."),
        ([asking("a"), result("a")], {"structured_response": {"owed": 12}}, "One moment."),
    ],
)
def test_the_results_of_tools_are_the_answer_only_where_they_end_the_turn(messages, state, answer):
    assert (
        find_answer(to_plain({"messages": [HumanMessage("My balance?"), *messages], **state}))
        == answer
    )


def test_commentary_alone_is_no_answer():
    commentary = {"type": "text", "text": "Let me see.", "phase": "commentary"}
    assert find_answer(to_plain(AIMessage([commentary]))) == ""
