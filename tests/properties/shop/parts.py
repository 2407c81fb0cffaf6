"""What the shapes of agent have in common."""

import json
from typing import TypedDict

from langchain_core.messages import SystemMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

from .model import ScriptedModel
from .options import CALLS_AT_ONCE, IS_ASYNC
from .playbook import PLAYBOOK
from .steps import order_in
from .tools import TOOLS

MODEL = ScriptedModel(calls_at_once=CALLS_AT_ONCE)
PROMPT = SystemMessage(json.dumps(PLAYBOOK))


class OrderState(TypedDict, total=False):
    messages: str
    results: dict
    answer: str


def look(state):
    order = order_in(PLAYBOOK, state["messages"])
    return {"results": {"find_order": TOOLS["find_order"].invoke(order)}}


async def alook(state):
    order = order_in(PLAYBOOK, state["messages"])
    return {"results": {"find_order": await TOOLS["find_order"].ainvoke(order)}}


def prebuilt_agent(tools, prompt=PROMPT):
    try:
        from langchain.agents import create_agent
    except ImportError:
        from langgraph.prebuilt import create_react_agent

        return create_react_agent(MODEL, tools, state_modifier=prompt)
    return create_agent(MODEL, tools, system_prompt=prompt.content)


def tool_loop(tool_node):
    model = MODEL.bind(tools=[convert_to_openai_tool(tool) for tool in TOOLS.values()])

    def think(state):
        return {"messages": [model.invoke([PROMPT, *state["messages"]])]}

    async def athink(state):
        return {"messages": [await model.ainvoke([PROMPT, *state["messages"]])]}

    builder = StateGraph(MessagesState)
    builder.add_node("think", athink if IS_ASYNC else think)
    builder.add_node("tools", tool_node)
    builder.add_edge(START, "think")
    builder.add_conditional_edges("think", tools_condition)
    builder.add_edge("tools", "think")
    return builder.compile()
