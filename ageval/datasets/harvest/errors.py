"""Errors, from the texts in which savers and tracers keep them."""

import ast
import re
from contextlib import suppress

_REPR = re.compile(r"([A-Za-z_][\w.]*)\((.*)\)", re.DOTALL)
_HANDLED = re.compile(r"Error: (.*)\n Please fix your mistakes\.", re.DOTALL)


def error_in(text: str) -> str:
    """`Class: message`, from an exception's `repr`. A traceback after it is left out."""
    text = text.partition("Traceback (most recent call last)")[0].strip()
    if not (match := _REPR.fullmatch(text)):
        return text or "Exception"
    name, message = match.groups()
    with suppress(ValueError, SyntaxError):
        message = str(ast.literal_eval(message))
    return f"{name}: {message}" if message else name


def handled_in(content: object) -> str | None:
    """The error that a `ToolNode` turned into this content."""
    match = _HANDLED.fullmatch(content) if isinstance(content, str) else None
    return error_in(match[1]) if match else None


def class_of(error: str) -> str:
    """Empty where the source kept only the message."""
    name = error.partition(":")[0].rpartition(".")[2]
    return name if name.isidentifier() and name[0].isupper() else ""
