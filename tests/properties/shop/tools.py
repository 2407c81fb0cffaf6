"""The shop's tools. Each writes to the ledger when it really runs."""

from enum import Enum
from functools import wraps
from typing import Literal

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import BaseTool, tool
from pydantic import BaseModel

from .ledger import log
from .model import ScriptedModel
from .options import TOOL_STYLE
from .pricing import price_of


class Reason(str, Enum):
    MIND = "the customer changed their mind"
    LATE = "the parcel came too late"
    FRAUD = "fraud"


class Address(BaseModel):
    city: str
    street: str
    floor: int


class Item(BaseModel):
    sku: str
    count: int


class Policies(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document("Returns are free for 30 days.")]


def find_order(order_id: str):
    """Return what an order cost."""
    log("look-up", "find_order", order_id=order_id)
    return str(price_of(order_id))


def search_policy(query: str):
    """Search the shop's rules."""
    log("look-up", "search_policy", query=query)
    return Policies().invoke(query)[0].page_content


def get_customer(order_id: str):
    """Return who placed an order."""
    log("look-up", "get_customer", order_id=order_id)
    return "Ann"


def refund(order_id: str, amount: float, note: str, request_id: str = "", to_card: bool = True):
    """Pay a customer back."""
    log("effect", "refund", order_id=order_id, amount=amount, to_card=to_card)
    return "done"


def ship(order_id: str, address: Address, items: list[Item]):
    """Send a parcel."""
    address = Address.model_validate(address).model_dump()
    items = [Item.model_validate(item).model_dump() for item in items]
    log("effect", "ship", order_id=order_id, address=address, items=items)
    return "done"


def cancel(order_id: str, reason: Reason, message: Literal["tell the customer", "say nothing"]):
    """Cancel an order."""
    log("effect", "cancel", order_id=order_id, reason=reason, message=message)
    return "done"


def reset_login(order_id: str, password: str):
    """Give the customer a new password."""
    log("effect", "reset_login", order_id=order_id, password=password)
    return "done"


def send_mail(order_id: str, to: str, body: str):
    """Have a model polish a mail, and send it."""
    ScriptedModel().invoke("Write a closing line.")
    log("effect", "send_mail", order_id=order_id, to=to)
    return "done"


@tool
def write_audit(order_id: str):
    """Keep a note for the auditors."""
    log("effect", "write_audit", order_id=order_id)
    return "done"


def close_account(order_id: str, keep_days: int):
    """Close the customer's account."""
    log("effect", "close_account", order_id=order_id, keep_days=keep_days)
    return write_audit.invoke({"order_id": order_id})


def as_tool(function):
    if TOOL_STYLE == "coroutine":

        @wraps(function)
        async def coroutine(*values, **arguments):
            return function(*values, **arguments)

        return tool(coroutine)
    decorated = tool(function)
    if TOOL_STYLE == "decorator":
        return decorated

    class ShopTool(BaseTool):
        def _run(self, *values, **arguments):
            return function(*values, **arguments)

    return ShopTool(
        name=decorated.name, description=decorated.description, args_schema=decorated.args_schema
    )


LOOK_UPS = [find_order, search_policy, get_customer]
EFFECTS = [refund, ship, cancel, reset_login, send_mail, close_account]
FUNCTIONS = {function.__name__: function for function in LOOK_UPS + EFFECTS}
TOOLS = {name: as_tool(function) for name, function in FUNCTIONS.items()}
