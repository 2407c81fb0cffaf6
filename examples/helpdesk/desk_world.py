"""What the agent meets in a case: a database of its own, and a customer."""

import sqlite3
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

SEED = """
create table orders (id integer primary key, item text, cents integer, email text, status text);
create table refunds (order_id integer, cents integer);
insert into orders values
  (7, 'kettle', 3900, 'ann@example.com', 'paid'),
  (8, 'lamp', 2500, 'ann@example.com', 'paid'),
  (9, 'rug', 8000, 'bo@example.com', 'refunded');
"""


def shop() -> Generator[dict[str, Any], None, dict[str, Any]]:
    with TemporaryDirectory() as folder:
        database = str(Path(folder, "shop.db"))
        with closing(sqlite3.connect(database)) as db:
            db.row_factory = sqlite3.Row
            db.executescript(SEED)
            yield {"context": {"database": database}}
            return {
                "orders": db.execute("select id, status from orders order by id").fetchall(),
                "refunds": db.execute("select * from refunds").fetchall(),
            }


def changes_her_mind(answer: str) -> str | None:
    if "Which order" in answer:
        return "Order 7"
    if "refund your kettle?" in answer:
        return "No, I will keep that. Refund order 8 instead"
    return "Yes, please" if "refund your lamp?" in answer else None
