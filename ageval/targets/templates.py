"""`{{ name.path }}` placeholders. A template is filled in one pass, so values stay data."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from ageval.core.errors import AgevalError, suggest
from ageval.core.values import MISSING, lookup

PLACEHOLDER = re.compile(r"\{\{\s*(?P<path>[^\W\d][\w.-]*(?: [\w.-]+)*)\s*\}\}")


def paths_in(template: str, names: Collection[str], place: str) -> list[str]:
    """The paths of its placeholders, each of which must start with one of `names`."""
    paths = [match["path"] for match in PLACEHOLDER.finditer(template)]
    for path in paths:
        if (name := path.partition(".")[0]) not in names:
            raise AgevalError(
                f"{place} has the unknown placeholder {written(path)}. {suggest(name, names)} "
                f"A key of the input is written {written(f'input.{path}')}."
            )
    return paths


def value_of(path: str, values: Mapping[str, Any], place: str) -> Any:
    name, dot, rest = path.partition(".")
    found = lookup(values[name], rest) if dot else values[name]
    if found is MISSING:
        keys = values[name] if isinstance(values[name], dict) else ()
        fix = suggest(rest, keys) or f"It has no keys: write {written(name)}."
        raise AgevalError(f"{place} has {written(path)}, but the {name} has no {rest!r}. {fix}")
    return found


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def written(path: str) -> str:
    return "{{ " + path + " }}"
