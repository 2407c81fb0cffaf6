"""An agent whose only tool is another agent."""

import json

from langchain_core.messages import SystemMessage
from langchain_core.tools import tool

from .options import IS_ASYNC
from .parts import prebuilt_agent
from .playbook import PLAYBOOK
from .tools import TOOLS

desk = prebuilt_agent(list(TOOLS.values()))


def ask_desk(order_id: str):
    """Have the desk handle an order."""
    return desk.invoke({"messages": order_id})["messages"][-1].content


async def aask_desk(order_id: str):
    """Have the desk handle an order."""
    return (await desk.ainvoke({"messages": order_id}))["messages"][-1].content


playbook = {
    order: {"steps": [{"tool": "delegate", "args": {"order_id": order}}], "answer": "{delegate}"}
    for order in PLAYBOOK
}
delegate = tool("delegate")(aask_desk if IS_ASYNC else ask_desk)
target = prebuilt_agent([delegate], SystemMessage(json.dumps(playbook)))
