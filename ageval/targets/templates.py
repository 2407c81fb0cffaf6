"""This module reads `{{ name.path }}` placeholders, for prompts and for HTTP requests.

A template is filled in one pass, so a value that looks like a placeholder stays data. The `source`
argument of each function names the template in error messages.
"""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from ageval.core.errors import AgevalError, suggest
from ageval.core.values import MISSING, lookup

PLACEHOLDER = re.compile(r"\{\{\s*(?P<path>[^\W\d][\w.-]*(?: [\w.-]+)*)\s*\}\}")


def placeholder_paths(template: str, known_names: Collection[str], source: str) -> list[str]:
    """Return the path of each placeholder. Raise if one does not start with a known name."""
    paths = [match["path"] for match in PLACEHOLDER.finditer(template)]
    for path in paths:
        name = path.partition(".")[0]
        if name not in known_names:
            raise AgevalError(
                f"{source} has the unknown placeholder {placeholder(path)}. "
                f"{suggest(name, known_names)} "
                f"A key of the input is written {placeholder(f'input.{path}')}."
            )
    return paths


def placeholder_value(path: str, values: Mapping[str, Any], source: str) -> Any:
    """Return the value that a placeholder's path names. Raise if there is none."""
    name, dot, key_path = path.partition(".")
    value = lookup(values[name], key_path) if dot else values[name]
    if value is MISSING:
        keys = values[name] if isinstance(values[name], dict) else ()
        fix = suggest(key_path, keys) or f"It has no keys: write {placeholder(name)}."
        raise AgevalError(
            f"{source} has {placeholder(path)}, but the {name} has no {key_path!r}. {fix}"
        )
    return value


def as_text(value: Any) -> str:
    """Return a text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def placeholder(path: str) -> str:
    """Return a path as it is written in a template."""
    return "{{ " + path + " }}"
