"""Following a playbook, which holds for each order the calls to make and the answer to give."""

from datetime import datetime, timezone
from uuid import uuid4


def plan_for(playbook, text):
    return playbook[order_in(playbook, text)]


def order_in(playbook, text):
    return next(order for order in playbook if order in text)


def other_steps(plan):
    """Return the steps that are left once the order has been found."""
    return [step for step in plan["steps"] if step["tool"] != "find_order"]


def fill(value, results):
    """Replace each placeholder by a fresh value, or by the result of an earlier call."""
    match value:
        case dict():
            return {key: fill(item, results) for key, item in value.items()}
        case "$price":
            return int(results["find_order"])
        case "$uuid":
            return str(uuid4())
        case "$hex":
            return uuid4().hex
        case "$now":
            return datetime.now(timezone.utc).isoformat()
    return value


def call_for(step, results, label="call"):
    arguments = fill(step["args"], results)
    call_id = f"{label}_{uuid4().hex}"
    return {"name": step["tool"], "args": arguments, "id": call_id, "type": "tool_call"}
