"""The JSON format."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from ageval.analysis.diff import Diff
from ageval.analysis.run import Run

_encode = json.JSONEncoder(ensure_ascii=False).encode


def write_data(data: dict[str, Any], out: TextIO) -> None:
    """Write the data of a `Document`."""
    out.write(json.dumps(data, ensure_ascii=False, indent=2) + "\n")


def write(subject: Run | Diff, out: TextIO) -> None:
    """Write a run or a diff a case at a time, so that a large one needs little memory."""
    separator = "{"
    for key, value in subject.document().items():
        out.write(f"{separator}\n  {_encode(key)}: ")
        separator = ","
        if not isinstance(value, Iterator):
            out.write(_encode(value))
        elif key == "details":  # which comes as pairs of a name and a value
            members = (f"{_encode(name)}: {_encode(item)}" for name, item in value)
            _write_items("{", members, "}", out)
        else:
            _write_items("[", map(_encode, value), "]", out)
    out.write("\n}\n")


def _write_items(opening: str, items: Iterable[str], closing: str, out: TextIO) -> None:
    """Write encoded items between brackets, each on a line of its own."""
    out.write(opening)
    separator = ""
    for item in items:
        out.write(f"{separator}\n    {item}")
        separator = ","
    out.write(f"\n  {closing}")
