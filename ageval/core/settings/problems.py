"""What is wrong with a file of settings, in its own words. No value is shown: it may be secret."""

from collections import defaultdict
from typing import Any

from pydantic import ValidationError

_SHAPES = {
    "tuple_type": "a list, in [ ]",
    "dict_type": "a table, such as { key = value }",
    "model_type": "a table, such as { key = value }",
    "string_type": "text, in quotes",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}


def problems_in(data: Any, error: ValidationError) -> list[str]:
    """One for each place. A value that may take several forms has an error for each of them."""
    found: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for each in error.errors():
        found[_place(data, each["loc"])].append(_fault(each))
    outer = {place[:length] for place in found for length in range(len(place))}
    return [
        ": ".join(filter(None, [".".join(place), ", or ".join(faults)]))
        for place, faults in found.items()
        if place not in outer
    ]


def _place(data: Any, location: tuple[int | str, ...]) -> tuple[str, ...]:
    """Without the names of types, which pydantic puts among the keys."""
    keys = []
    for part in location:
        if _has(data, part):
            keys.append(str(part))
            data = data[part]
    return tuple(keys)


def _has(data: Any, part: int | str) -> bool:
    """A lone item that stands for a list has no number."""
    is_item = isinstance(part, int) and isinstance(data, list | tuple)
    return is_item or (isinstance(data, dict) and part in data)


def _fault(error: Any) -> str:
    if error["type"] == "missing":
        return f"add the key {error['loc'][-1]!r}"
    if shape := _SHAPES.get(error["type"]):
        return f"make it {shape}"
    return str(error["msg"]).replace("Value error, ", "").replace("Input should be", "make it")
