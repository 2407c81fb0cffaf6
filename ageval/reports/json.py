"""JSON, written a case at a time so that a large run needs little memory."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from ageval.analysis.diff import Diff
from ageval.analysis.run import Run

_encode = json.JSONEncoder(ensure_ascii=False).encode


def write(subject: Run | Diff, out: TextIO) -> None:
    document = subject.document()
    for index, (key, value) in enumerate(document.items()):
        out.write(f"{',' if index else '{'}\n  {_encode(key)}: ")
        out.writelines(_pieces(key, value))
    out.write("\n}\n")


def _pieces(key: str, value: Any) -> Iterable[str]:
    if not isinstance(value, Iterator):
        return [_encode(value)]
    if key == "details":
        return _one_a_line("{}", (f"{_encode(name)}: {_encode(item)}" for name, item in value))
    return _one_a_line("[]", map(_encode, value))


def _one_a_line(brackets: str, items: Iterable[str]) -> Iterator[str]:
    yield brackets[0]
    for index, item in enumerate(items):
        yield f"{',' if index else ''}\n    {item}"
    yield f"\n  {brackets[1]}"
