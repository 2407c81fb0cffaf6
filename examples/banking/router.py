"""Names the intent of a banking question, and sends it to the department that handles it."""

import re
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

from intents import FEATURES, Classifier
from langchain_core.runnables import Runnable
from langgraph.graph import START, StateGraph

# An intent goes to the first department whose pattern is in its name.
DEPARTMENTS = {
    "top_ups": "top_up|topping_up",
    "transfers": "transfer|beneficiary|receiving_money",
    "cash": "cash|atm",
    "payments": "payment|refund|charge|exchange|currenc",
    "cards": "card|pin|contactless",
    "accounts": "",
}


class Ticket(TypedDict, total=False):
    text: str
    label: str
    queue: str


def department_of(ticket: Ticket) -> str:
    intent = ticket["label"].lower()
    return next(name for name, pattern in DEPARTMENTS.items() if re.search(pattern, intent))


def enqueue(department: str, ticket: Ticket) -> Ticket:
    return {"queue": f"{department}/{ticket['label']}"}


def build(data: str, version: str) -> Runnable[Any, Any]:
    """`data` is the folder with Banking77's train.csv. v1 reads words; v2 also pairs of words."""
    classifier = Classifier(Path(data) / "train.csv", FEATURES[version])

    def classify(state: Ticket) -> Ticket:
        return {"label": classifier.intent_of(state["text"])}

    graph = StateGraph(Ticket)
    graph.add_node("classify", classify)
    graph.add_edge(START, "classify")
    graph.add_conditional_edges("classify", department_of, list(DEPARTMENTS))
    for department in DEPARTMENTS:
        graph.add_node(department, partial(enqueue, department))
        graph.set_finish_point(department)
    return graph.compile()
