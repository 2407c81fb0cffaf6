"""Drawing a small agent at random, and writing its source."""

import json
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).parent / "shop"
SHAPES = sorted(path.stem for path in (SOURCE / "shapes").glob("*.py"))
SHAPES_THAT_CALL_TOOLS = ("own_node", "function", "branches", "approval")
SYNC_CALLING = ["direct", "pool", "shared pool", "batch", "thread"]
ASYNC_CALLING = ["direct", "gather", "to_thread", "executor"]
UNSEEN_CALLING = ["queue", "detached"]  # these calls belong to no attempt

LOOK_UPS = ["find_order", "search_policy", "get_customer"]
EFFECTS = ["refund", "ship", "cancel", "reset_login", "send_mail", "close_account"]
FREE_TEXT = ["we are sorry for the trouble.", "it was agreed on the phone.", "the box was wet"]
# What an argument may be, by its name.
VALUES = {
    "order_id": ["A17", "B204", "C3", "1001"],
    "amount": ["$price", "$price", 79, 7900, 18.5, 18.51, 0],
    "to_card": [True, False],
    "city": ["Leeds", "New York", "York", "서울"],
    "street": ["1 High Street", "10 High Street", "the old mill on the green"],
    "floor": [0, 1, 12],
    "sku": ["lamp", "LAMP-2", "desk lamp", "3f2b8c1e-7d4a-4e9b-a6c5-0d1e2f3a4b5c"],
    "count": [1, 2, 10],
    "reason": ["the customer changed their mind", "the parcel came too late", "fraud"],
    "message": ["tell the customer", "say nothing"],
    "password": ["correct-horse", "battery-staple", "hunter2222"],
    "to": ["ann@example.com", "everyone@example.com"],
    "keep_days": [0, 30, 365],
}
# The ways in which a look-up reaches the fee. Each defines fee(), with FEE for its value.
FEE_SOURCES = {
    "constant": "RATE = FEE\ndef fee(): return RATE",
    "helper": "def helper(): return FEE\ndef fee(): return helper()",
    "default": "def fee(rate=FEE): return rate",
    "closure": "def make(rate): return lambda: rate\nfee = make(FEE)",
    "attribute": "class Rates:\n    flat = FEE\ndef fee(): return Rates().flat",
    "table": "def flat(): return FEE\ndef fee(): return globals()['fl' + 'at']()",
    "subclass": "class Rule: ...\nclass Flat(Rule):\n    def rate(self): return FEE\n"
    "def fee(): return sum(rule().rate() for rule in Rule.__subclasses__())",
    "dispatch": "@functools.singledispatch\ndef rate(item): return 0\n"
    "@rate.register\ndef _(item: str): return FEE\ndef fee(): return rate('lamp')",
    "cached": "@functools.cache\ndef fee(): return FEE",
    "computed at import": "def compute(): return FEE\nRATE = compute()\ndef fee(): return RATE",
    "file": "def fee(): return int(DATA.read_text())",
    "cached file": "@functools.cache\ndef fee(): return int(DATA.read_text())",
    "file at import": "RATE = int(DATA.read_text())\ndef fee(): return RATE",
    "module": "from .rates import RATE\ndef fee(): return RATE",
    "late import": "def fee():\n    from .rates import RATE\n    return RATE",
}
PRICING = """import functools
from pathlib import Path
DATA = Path(__file__).with_name("fee.txt")
{fee}
def price_of({name}):
    {body}
"""


@dataclass
class Agent:
    """One version of an agent. `playbook` holds the steps and the answer for each order."""

    shape: str
    is_async: bool
    calling: str
    tool_style: str
    calls_at_once: int
    is_package: bool
    playbook_is_data: bool
    fee_source: str
    playbook: dict
    fee: int = 5
    pricing_parameter: str = "order_id"
    pricing_raises: bool = False
    flaw: str = ""  # of the approval shape
    comment: str = ""

    @property
    def file(self):
        return "shop/agent.py" if self.is_package else "agent.py"

    def write(self, root, age=0):
        """Write the source as `age` seconds old, since Python's cache cannot tell closer edits."""
        folder = (root / self.file).parent
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in self._files().items():
            if not self.is_package:
                text = re.sub(r"from \.(?=\w)", "from ", text)
            path = folder / name
            if not path.exists() or path.read_text("utf-8") != text:
                path.write_text(text, "utf-8")
                os.utime(path, (time.time() - age,) * 2)

    def _files(self):
        files = {path.name: path.read_text("utf-8") for path in SOURCE.glob("*.py")}
        if not self.is_package:
            del files["__init__.py"]
        files["agent.py"] = (SOURCE / "shapes" / f"{self.shape}.py").read_text("utf-8")
        files["tools.py"] = self.comment + files["tools.py"]
        options = ("is_async", "calling", "tool_style", "calls_at_once", "flaw")
        files["options.py"] = "".join(f"{o.upper()} = {getattr(self, o)!r}\n" for o in options)
        return files | self._pricing_files() | self._playbook_files()

    def _pricing_files(self):
        name, source = self.pricing_parameter, FEE_SOURCES[self.fee_source]
        body = "raise ValueError" if self.pricing_raises else f"return 20 * len({name}) + fee()"
        fee = source.replace("FEE", str(self.fee))
        files = {"pricing.py": self.comment + PRICING.format(fee=fee, name=name, body=body)}
        if "DATA" in source:
            files["fee.txt"] = str(self.fee)
        if ".rates" in source:
            files["rates.py"] = f"RATE = {self.fee}\n"
        return files

    def _playbook_files(self):
        if not self.playbook_is_data:
            return {"playbook.py": f"PLAYBOOK = {self.playbook!r}\n"}
        return {
            "playbook.json": json.dumps(self.playbook, indent=1),
            "playbook.py": "import json, pathlib\n"
            "PLAYBOOK = json.loads(pathlib.Path(__file__).with_suffix('.json').read_text())\n",
        }


def draw_agent(dice):
    shape = dice.choice(SHAPES)
    is_async = shape != "approval" and dice.random() < 0.4
    calling = "direct"
    if shape in SHAPES_THAT_CALL_TOOLS:
        calling = dice.choice(ASYNC_CALLING if is_async else SYNC_CALLING * 2 + UNSEEN_CALLING)
    styles = ["decorator", "decorator", "subclass"]
    if is_async and calling in ("direct", "gather"):
        styles += ["coroutine", "coroutine"]
    orders = dice.sample(VALUES["order_id"], dice.choice([1, 2, 2, 3]))
    return Agent(
        shape=shape,
        is_async=is_async,
        calling=calling,
        tool_style=dice.choice(styles),
        calls_at_once=dice.choice([1, 2, 9]),
        is_package=dice.random() < 0.3,
        playbook_is_data=dice.random() < 0.5,
        fee_source=dice.choice(list(FEE_SOURCES)),
        playbook={order: draw_plan(dice, order) for order in orders},
    )


def draw_plan(dice, order):
    names = dice.sample(LOOK_UPS[1:], dice.randint(0, 1))
    names += dice.choices(["refund", *EFFECTS], k=dice.choice([0, 1, 1, 1, 2, 2, 3]))
    steps = [draw_step(dice, name, order) for name in ["find_order", *names]]
    return {"steps": steps, "answer": "your order is handled. It cost {find_order} dollars."}


def draw_step(dice, tool, order):
    def draw(*names):
        return {name: dice.choice(VALUES[name]) for name in names}

    if tool == "search_policy":
        return {"tool": tool, "args": {"query": dice.choice(["refunds", "how long returns take"])}}
    text = dice.choice(FREE_TEXT)
    request_id = {"request_id": dice.choice(["$uuid", "$hex", "$now"])}
    arguments = {
        "refund": draw("amount") | {"note": text} | dice.choice([{}, request_id, draw("to_card")]),
        "ship": {
            "address": draw("city", "street", "floor"),
            "items": [draw("sku", "count") for _ in range(dice.randint(1, 2))],
        },
        "cancel": draw("reason", "message"),
        "reset_login": draw("password"),
        "send_mail": draw("to") | {"body": text},
        "close_account": draw("keep_days"),
    }
    return {"tool": tool, "args": {"order_id": order} | arguments.get(tool, {})}
