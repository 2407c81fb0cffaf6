"""The target of run-3 and baseline-3.jsonl, which a later release must still compare with."""

from typing import Literal

from langchain_core.tools import tool

CASES = [
    {"id": "lamp", "input": "1001", "checks": [{"equals": "Refunded"}], "trials": 2},
    {"id": "leak", "input": "1002", "checks": [{"equals": "No"}], "critical": True},
]


@tool
def find_order(order: str) -> int:
    """Look an order up."""
    return 79


find_order.metadata = {"readOnlyHint": True}


@tool
def refund(
    amount: int,
    reason: Literal["came broken", "came late"],
    api_key: str,
    day: str,
    unit: str = "USD",
) -> str:
    """Pay an amount back."""
    return "Refunded"


def build(**changes):
    def answer(order):
        amount = find_order.invoke({"order": order})
        usual = {
            "amount": amount,
            "reason": "came broken",
            "api_key": "made up",
            "day": "2024-05-20",
        }
        return refund.invoke(usual | changes)

    return answer
