"""Checks: from a case and an attempt to scores, metrics and a status."""

# Importing a module of checks registers them.
from ageval.checks import (  # noqa: F401
    custom,
    grounding,
    scripts,
    structure,
    text,
    trajectory,
    world,
)
from ageval.checks.judge import grading  # noqa: F401
from ageval.checks.registry import names, problems
from ageval.checks.scorer import Scorer

__all__ = ["Scorer", "names", "problems"]
