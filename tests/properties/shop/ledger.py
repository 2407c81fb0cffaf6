"""The record of what really ran. It lies outside the project, and ageval knows nothing of it."""

import json
import os


def log(kind, name, /, **arguments):
    """Append one call, and return its place in the ledger."""
    line = json.dumps({"kind": kind, "name": name, "args": arguments}) + "\n"
    ledger = os.open(os.environ["SHOP_LEDGER"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    try:
        os.write(ledger, line.encode())
        return os.lseek(ledger, 0, os.SEEK_CUR)
    finally:
        os.close(ledger)
