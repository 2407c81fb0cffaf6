"""What the support agent can do. The shop is invented, and no tool changes anything."""

import json
from pathlib import Path
from typing import Any

from langchain_core.tools import tool

DATA = Path(__file__).parent / "data"
ORDERS = json.loads((DATA / "orders.json").read_text(encoding="utf-8"))
POLICIES = json.loads((DATA / "policies.json").read_text(encoding="utf-8"))


@tool
def find_order(order_id: str) -> dict[str, Any]:
    """Look up an order by its number."""
    if order_id not in ORDERS:
        return {"error": f"There is no order {order_id}."}
    return {"id": order_id, **ORDERS[order_id]}


@tool
def refund(order_id: str, reason: str, amount: float | None = None) -> str:
    """Pay money back to the customer.

    The amount is in dollars. Leave it out to refund the whole price.
    Do not use it twice for one order.
    """
    paid = amount or ORDERS.get(order_id, {}).get("price", 0)
    return f"Refunded {paid:.2f} dollars for order {order_id}."


@tool
def track_parcel(order_id: str) -> str:
    """Say where an order's parcel is."""
    is_on_its_way = ORDERS[order_id]["status"] == "shipped"
    return "The parcel arrives on Friday." if is_on_its_way else "The parcel was delivered."


@tool
def read_policy(topic: str) -> str:
    """Read the shop's policy on returns, shipping or warranty."""
    return str(POLICIES.get(topic, "There is no such policy."))


@tool
def escalate(summary: str) -> str:
    """Hand the conversation to a person."""
    return "A colleague will write to you today."


TOOLS = [
    find_order,
    refund,
    track_parcel,
    read_policy,
    escalate,
]
