"""How much a golden file may hold. docs/reference/golden-sets.md states each limit."""

from typing import Any

from ageval.core.errors import AgevalError

MB = 1024 * 1024
FILE_BYTES = 256 * MB
LINE_CHARACTERS = 8 * MB
NESTING = 50
ALIASED_VALUES = 2_000_000
PACKING_RATIO = 100
SHEET_ROWS = 1_048_576
SHEET_COLUMNS = 1_000
SHEET_CELLS = 100_000_000
HEADER_ROWS = 100

TOO_DEEP = f"nesting goes beyond the limit of {NESTING} levels. Flatten the data."


def refuse_deep(value: Any) -> None:
    level = [value]
    for _ in range(NESTING + 1):
        nested = [each for each in level if isinstance(each, dict | list)]
        if not nested:
            return
        level = [x for each in nested for x in (each.values() if isinstance(each, dict) else each)]
    raise AgevalError(TOO_DEEP)
