"""A forbidden tool whose name is misspelt cannot fail its check, so it forbids a pass."""

import pytest
from langchain_core.tools import tool

import ageval


@tool
def refund_order(order: str) -> str:
    """Refund an order."""
    return "refunded"


def refunding(order):
    return refund_order.invoke(order)


def forbidding(name):
    return [{"input": "A1", "checks": [{"forbidden_tools": [name]}]}]


@pytest.mark.parametrize("name", ["refnud_order", "refundOrder", "refund_orders", "refund_*"])
def test_a_near_miss_of_a_real_tool_is_a_doubt(name):
    change = ageval.diff(refunding, refunding, forbidding(name))
    assert change.verdict == "inconclusive"
    assert "Write 'refund_order' instead" in change.new.manifest.doubts[0]
    assert ageval.run(refunding, forbidding(name)).manifest.doubts


@pytest.mark.parametrize("name", ["delete_order", "prefund_order", "refund_order_2"])
def test_a_guard_against_another_tool_is_no_doubt(name):
    assert ageval.diff(refunding, refunding, forbidding(name)).verdict == "pass"
