"""Reading values out of an output, also where they are JSON inside text, and showing them."""

import json
import re
from typing import Any

from ageval.core.answers import find_answer
from ageval.core.values import MISSING, brief, canonical_json, digest, lookup, to_plain

_BULK = 2000
_SHOWN = 80
_FENCED = re.compile(r"```[ \t]*(?:json\w?)?(.*?)```", re.DOTALL | re.IGNORECASE)


def _not_json(constant: str) -> Any:
    raise ValueError(f"{constant} is not JSON")


def json_in(text: str) -> Any:
    """The JSON that is the whole text or its only fenced block, or `MISSING`. Never repaired."""
    blocks = _FENCED.findall(text)
    outermost = _FENCED.fullmatch(text.strip())  # the JSON may itself hold a fence
    for candidate in (text, *([outermost[1]] if outermost else ()), *blocks[: len(blocks) == 1]):
        try:
            return to_plain(json.loads(candidate, parse_constant=_not_json))
        except (ValueError, RecursionError):
            continue
    return MISSING


def value_at(output: Any, key: str) -> Any:
    """The output's item at a dotted path, which may lead into JSON text; or `MISSING`."""
    found = lookup(output, key)
    if found is not MISSING:
        return found
    if key == "answer":
        answer = find_answer(output)
        return MISSING if answer is None else answer
    parent, dot, last = key.rpartition(".")
    holder = value_at(output, parent) if dot else output
    return lookup(json_in(holder) if isinstance(holder, str) else holder, last)


def data_at(output: Any, key: str | None) -> Any:
    """What a check of structure reads: the key, else the answer, else the whole output."""
    found = value_at(output, key or "answer")
    return output if found is MISSING and key is None else found


def without_bulk(value: Any) -> Any:
    """The value, or if it is large its start and a digest, which still tells values apart."""
    text = canonical_json(value) if isinstance(value, dict | list) else value
    if isinstance(text, str) and len(text) > _BULK:
        return f"{text[:200]}… #{digest(value)}"
    return value


def difference(expected: Any, actual: Any) -> str:
    """`expected a, got b`, written so that what differs can be seen."""
    if isinstance(expected, str) and isinstance(actual, str):
        wanted, found = brief(expected), brief(actual)
    else:
        wanted, found = brief(canonical_json(expected)), brief(canonical_json(actual))
    if wanted == found and len(wanted) == _SHOWN:
        first, second = canonical_json(expected), canonical_json(actual)
        fork = next((i for i, c in enumerate(first) if c != second[i : i + 1]), len(first))
        wanted, found = (brief("…" + text[max(0, fork - 20) :]) for text in (first, second))
    return f"expected {wanted}, got {found}"


def listing(items: Any, limit: int = 8) -> str:
    shown = [brief(item) for item in items]
    more = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more
