"""Invented customers talk to the agent, and a `SqliteSaver` keeps their threads.

Usage: python traffic.py FILE [SEED]
"""

import random
import sys
from typing import Any

from agent import build
from langgraph.checkpoint.sqlite import SqliteSaver
from tools import ORDERS

THREADS = 100
OPENINGS = [
    "Where is order {order}?",
    "What did order {order} cost?",
    "Please refund order {order}.",
    "I want my money back for order {order}.",
    "Which email address is on order {order}?",
    "Where is my parcel?",
    "Can I return a lamp?",
    "What does shipping cost?",
    "Is there a warranty?",
    "Let me talk to a person.",
]
FOLLOW_UPS = ["Then refund it, please.", "And where is it now?", "Get me a manager."]


def conversation(chance: random.Random) -> list[str]:
    """One customer in four has a second question."""
    opening = chance.choice(OPENINGS).format(order=chance.choice(list(ORDERS)))
    return [opening, chance.choice(FOLLOW_UPS)] if chance.random() < 0.25 else [opening]


def serve(file: str, seed: int = 0) -> None:
    chance = random.Random(seed)
    graph: Any = build()
    with SqliteSaver.from_conn_string(file) as graph.checkpointer:
        for number in range(THREADS):
            config = {"configurable": {"thread_id": f"thread-{number}"}}
            for words in conversation(chance):
                graph.invoke({"messages": [{"role": "user", "content": words}]}, config)


if __name__ == "__main__":
    serve(sys.argv[1], *map(int, sys.argv[2:]))
