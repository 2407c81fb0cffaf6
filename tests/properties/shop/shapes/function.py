"""A loop in a plain function, with no graph."""

from langchain_core.messages import HumanMessage

from .calling import acall_tools, call_tools
from .options import IS_ASYNC
from .parts import MODEL, PROMPT


def answer(request):
    messages = [PROMPT, HumanMessage(request["messages"])]
    while (reply := MODEL.invoke(messages)).tool_calls:
        messages += [reply, *call_tools(reply.tool_calls)]
    return reply.content


async def aanswer(request):
    messages = [PROMPT, HumanMessage(request["messages"])]
    while (reply := await MODEL.ainvoke(messages)).tool_calls:
        messages += [reply, *await acall_tools(reply.tool_calls)]
    return reply.content


target = aanswer if IS_ASYNC else answer
