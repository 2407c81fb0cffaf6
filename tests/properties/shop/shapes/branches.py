"""A graph with no model of its own, which makes its calls in two parallel branches."""

from langgraph.graph import START, StateGraph

from .calling import acall_tools, call_tools
from .options import IS_ASYNC
from .parts import OrderState, alook, look
from .playbook import PLAYBOOK
from .steps import call_for, other_steps, plan_for


def branch(offset):
    def calls_of(state):
        steps = other_steps(plan_for(PLAYBOOK, state["messages"]))
        return [call_for(step, state["results"]) for step in steps[offset::2]]

    def act(state):
        call_tools(calls_of(state))

    async def aact(state):
        await acall_tools(calls_of(state))

    return aact if IS_ASYNC else act


def reply(state):
    return {"answer": plan_for(PLAYBOOK, state["messages"])["answer"].format(**state["results"])}


builder = StateGraph(OrderState)
builder.add_node("look", alook if IS_ASYNC else look)
builder.add_node("left", branch(0))
builder.add_node("right", branch(1))
builder.add_node("reply", reply)
builder.add_edge(START, "look")
builder.add_edge("look", "left")
builder.add_edge("look", "right")
builder.add_edge(["left", "right"], "reply")
target = builder.compile()
