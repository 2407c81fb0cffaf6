"""A graph with no model of its own, which waits for a person's approval before it acts."""

from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import MemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from .calling import call_tools
from .options import FLAW
from .parts import OrderState, look
from .playbook import PLAYBOOK
from .steps import call_for, other_steps, plan_for


def act(state):
    plan = plan_for(PLAYBOOK, state["messages"])
    failures = [TimeoutError()] if FLAW == "retries" else []

    def make_calls(steps):
        call_tools([call_for(step, state["results"]) for step in steps])
        if failures:
            raise failures.pop()

    if FLAW != "asks late":
        interrupt("May I?")
    retrying = RunnableLambda(make_calls).with_retry(
        retry_if_exception_type=(TimeoutError,), wait_exponential_jitter=False
    )
    retrying.invoke(other_steps(plan))
    if FLAW == "asks late":  # the node starts again when it is resumed
        interrupt("May I?")
    return {"answer": plan["answer"].format(**state["results"])}


builder = StateGraph(OrderState)
builder.add_node("look", look)
builder.add_node("act", act)
builder.add_edge(START, "look")
builder.add_edge("look", "act")
target = builder.compile(checkpointer=MemorySaver())
