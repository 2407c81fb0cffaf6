"""A project's policy: its settings, with the baseline that approves effects and failures."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache

from ageval.analysis.policy import Policy
from ageval.analysis.run import Run
from ageval.core.errors import AgevalError
from ageval.core.settings import Project
from ageval.storage.finding import read_baseline


def policy_of(project: Project, fail_on: Collection[str] | None = None) -> Policy:
    """Return the policy of a diff in this project. `fail_on` outranks the settings."""

    @cache
    def baseline() -> Run | None:
        name = project.settings.baseline
        try:
            return read_baseline(project.root / name, name)
        except AgevalError:  # one that is missing or in conflict approves nothing
            return None

    return replace(Policy.of(project.settings, fail_on), baseline=baseline)
