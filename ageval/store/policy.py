"""A project's policy: its settings, with the baseline that approves effects and failures."""

from collections.abc import Collection

from ageval.analysis.gate import Policy
from ageval.settings import Project


def policy_of(project: Project, fail_on: Collection[str] | None = None) -> Policy:
    return Policy.of(project.settings, fail_on)
