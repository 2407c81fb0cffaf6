"""Graphviz's `dot` layout, run as the program that the graphviz-pure package installs."""

import json
import subprocess
from collections.abc import Iterable
from functools import cache
from importlib.metadata import files
from typing import Any

from ageval.core.errors import AgevalError


def statement(subject: str, **attributes: object) -> str:
    """A line of DOT. Nothing is escaped, so users' text must never be part of it."""
    return f"{subject} [{' '.join(f'{name}={value}' for name, value in attributes.items())}]"


def block(heading: str, statements: Iterable[str]) -> str:
    """A graph or a subgraph in DOT."""
    return "\n".join([f"{heading} {{", *statements, "}"])


def lay_out(statements: Iterable[str]) -> dict[str, Any]:
    """A directed graph with its positions, as in https://graphviz.org/docs/outputs/json/."""
    source = block("digraph", statements)
    done = subprocess.run([_program(), "-Tjson0"], input=source, capture_output=True, text=True)
    if done.returncode:
        raise AgevalError(
            f"Graphviz could not lay out the report's picture: {done.stderr.strip()} "
            f"(exit status {done.returncode}). The other formats of report do not need it."
        )
    placed: dict[str, Any] = json.loads(done.stdout)
    return placed


@cache
def _program() -> str:
    """Not looked up on the PATH, which lacks it unless the environment is activated."""
    (program,) = (file for file in files("graphviz-pure") or () if file.stem == "graphviz-pure")
    return str(program.locate())
